"""What `defer_rewrites` costs in pass@1 on the testbed: six pairs of runs that share a base, a seed and problems.

python -m benchmarks.deferring   # goes on where it stopped

Both sides use the rate that `make bench-learning` found best for `clpo`, so deferring gets no tuning of its own.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks import markdown
from benchmarks.learning import task
from benchmarks.learning.base import train_base
from benchmarks.learning.cell import BASES, Cell, one_quiet_core
from benchmarks.learning.grid import FINAL_SEEDS, Grid
from benchmarks.learning.tables import paired_gain

RESULTS = Path(__file__).with_name("results")
SIDES = ("clpo", "deferred")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-learning"), help="For the bases and the cells.")
    parser.add_argument("--regimes", nargs="+", choices=task.REGIMES, default=["hard", "mixed"])
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args()
    rates, grid = json.loads((RESULTS / "learning.json").read_text())["learning_rate"], Grid(args.folder)
    pairs = {
        regime: [[Cell("final", regime, side, rates[regime]["clpo"], seed) for side in SIDES] for seed in FINAL_SEEDS]
        for regime in args.regimes
    }
    untrained = {path: seed for seed in range(BASES) if not (path := args.folder / f"base-{seed}").exists()}
    unrun = [cell for its in pairs.values() for pair in its for cell in pair if not grid.path(cell).exists()]
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), one_quiet_core) as pool:
        list(pool.map(train_base, untrained, untrained.values()))
        list(pool.map(grid.run, unrun))
    scores = {
        regime: {side: [grid.read(pair[n])["curve"][-1]["pass@1"] for pair in its] for n, side in enumerate(SIDES)}
        for regime, its in pairs.items()
    }
    (RESULTS / "deferring.json").write_text(json.dumps({"version": 1, "pass@1": scores}) + "\n")
    print(table(scores))


def table(scores: dict[str, dict[str, list[float]]]) -> str:
    rows = [
        [regime, *(f"{100 * fmean(its[side]):.1f}" for side in SIDES), paired_gain(its["deferred"], its["clpo"])]
        for regime, its in scores.items()
    ]
    return markdown.table(["Regime", "`clpo`", "Deferred", "Gain, with its 95% interval"], rows)


if __name__ == "__main__":
    main()
