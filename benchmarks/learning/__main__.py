"""Compare the methods on the testbed: a sweep of learning rates for each, then five fresh seeds at its best.

python -m benchmarks.learning                                  # goes on where it stopped
python -m benchmarks.learning --cell final/hard/clpo/0.0003/3  # runs that one again
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from transformers import AutoModelForCausalLM

from benchmarks.learning import drift, results, task
from benchmarks.learning.base import train_base, word_tokenizer
from benchmarks.learning.cell import METHODS, Cell, held_out, one_quiet_core, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-learning"), help="For the base and the cells.")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/learning.json"))
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="Cells at a time, one core each.")
    parser.add_argument("--cell", type=_cell, metavar="PHASE/REGIME/METHOD/RATE/SEED")
    args = parser.parse_args()

    one_quiet_core()
    if not (args.folder / "base").exists():
        print("Training the base model", flush=True)
        args.folder.mkdir(parents=True, exist_ok=True)
        train_base(args.folder / "base")
    grid = results.Grid(args.folder)
    if args.cell:
        grid.run(args.cell)
        return

    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), one_quiet_core) as pool:
        while cells := grid.missing():
            list(pool.map(grid.run, cells))
    base = AutoModelForCausalLM.from_pretrained(args.folder / "base")
    before = {regime: score(base, word_tokenizer(), held_out("final", regime)) for regime in task.REGIMES}
    summary = grid.summary(before)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(results.as_json(summary), encoding="utf-8")
    print(results.table(summary), drift.table(summary["drift"]), sep="\n\n")


def _cell(text: str) -> Cell:
    phase, regime, method, rate, seed = text.split("/")
    methods = list(METHODS)
    if phase not in ("sweep", "final") or regime not in task.REGIMES or method not in methods:
        raise argparse.ArgumentTypeError(f"use sweep or final, one of {list(task.REGIMES)} and one of {methods}")
    return Cell(phase, regime, method, float(rate), int(seed))


if __name__ == "__main__":
    main()
