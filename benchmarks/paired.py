"""A variant beside its baseline on the testbed: six pairs of runs that share a base, a seed and problems.

python -m benchmarks.paired deferring   # or filter; goes on where it stopped

Both sides use the rate that `make bench-learning` found best for the baseline, so the variant gets no tuning.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks import markdown
from benchmarks.learning.base import train_base
from benchmarks.learning.cell import BASES, Cell, one_quiet_core
from benchmarks.learning.grid import FINAL_SEEDS, Grid
from benchmarks.learning.tables import paired_gain

RESULTS = Path(__file__).with_name("results")
STUDIES = {
    "deferring": (("clpo", "deferred"), ("hard", "mixed")),
    "filter": (("grpo", "filter"), ("hard", "mixed", "plain")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-learning"), help="For the bases and the cells.")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args()
    (sides, regimes), grid = STUDIES[args.study], Grid(args.folder)
    rates = json.loads((RESULTS / "learning.json").read_text())["learning_rate"]
    pairs = {
        regime: [[Cell("final", regime, side, rates[regime][sides[0]], seed) for side in sides] for seed in FINAL_SEEDS]
        for regime in regimes
    }
    untrained = {path: seed for seed in range(BASES) if not (path := args.folder / f"base-{seed}").exists()}
    unrun = [cell for its in pairs.values() for pair in its for cell in pair if not grid.path(cell).exists()]
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), one_quiet_core) as pool:
        list(pool.map(train_base, untrained, untrained.values()))
        list(pool.map(grid.run, unrun))
    scores = {
        regime: {side: [grid.read(pair[n])["curve"][-1]["pass@1"] for pair in its] for n, side in enumerate(sides)}
        for regime, its in pairs.items()
    }
    (RESULTS / f"{args.study}.json").write_text(json.dumps({"version": 1, "pass@1": scores}) + "\n")
    print(table(args.study))


def table(study: str) -> str:
    scores, (sides, _) = json.loads((RESULTS / f"{study}.json").read_text())["pass@1"], STUDIES[study]
    rows = [
        [regime, *(f"{100 * fmean(its[side]):.1f}" for side in sides), paired_gain(its[sides[1]], its[sides[0]])]
        for regime, its in scores.items()
    ]
    return markdown.table(["Regime", *(f"`{side}`" for side in sides), "Gain, with its 95% interval"], rows)


if __name__ == "__main__":
    main()
