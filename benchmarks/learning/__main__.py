"""Compare the methods on the testbed: a sweep of learning rates for each, then six fresh runs at its best.

python -m benchmarks.learning                                  # goes on where it stopped
python -m benchmarks.learning --cell final/hard/clpo/0.0002/3  # runs that one again
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.learning import results, task
from benchmarks.learning.base import train_base
from benchmarks.learning.cell import BASES, Cell, one_quiet_core
from benchmarks.learning.grid import Grid
from benchmarks.learning.methods import METHODS
from benchmarks.learning.tables import tables
from benchmarks.pool import run_missing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-learning"), help="For the bases and the cells.")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/learning.json"))
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="Cells at a time, one core each.")
    parser.add_argument("--cell", type=_cell, metavar="PHASE/REGIME/METHOD/RATE/SEED")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="Beside grpo and rewrite-first.")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    grid = Grid(args.folder, [method for method in METHODS if method in ("grpo", "rewrite-first", *args.methods)])
    bases = {args.folder / f"base-{seed}": seed for seed in range(BASES)}
    untrained = {folder: seed for folder, seed in bases.items() if not folder.exists()}
    # glibc would give each large tensor back to the system, and map it afresh for the next.
    os.environ |= dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(2**30))
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), one_quiet_core) as pool:
        if untrained:
            print(f"Training {len(untrained)} base model(s)", flush=True)
            list(pool.map(train_base, untrained, untrained.values()))
        if args.cell:
            return pool.submit(grid.run, args.cell).result()
        run_missing(pool, args.workers, grid.run, grid.missing)
    summary = results.summary(grid)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(results.as_json(summary), encoding="utf-8")
    print(tables(summary))


def _cell(text: str) -> Cell:
    phase, regime, method, rate, seed = text.split("/")
    methods = list(METHODS)
    if phase not in ("sweep", "final") or regime not in task.REGIMES or method not in methods:
        raise argparse.ArgumentTypeError(f"use sweep or final, one of {list(task.REGIMES)} and one of {methods}")
    return Cell(phase, regime, method, float(rate), int(seed))


if __name__ == "__main__":
    main()
