"""Which cells the benchmark needs, and where their results lie."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.learning import task
from benchmarks.learning.cell import Cell, run_cell
from benchmarks.learning.methods import METHODS
from clpo_trl._files import replacing

LADDER = (2.5e-5, 3.5e-5, 5e-5, 7e-5, 1e-4, 1.4e-4, 2e-4, 2.8e-4, 4e-4, 5.6e-4, 8e-4, 1.1e-3, 1.6e-3, 2.2e-3, 3.2e-3)
FIRST_RATES = (2e-4, 4e-4)
"""A sweep starts with these, and goes on until it has tried half and twice its best rate."""
FINELY_TUNED = ("grpo", "rewrite-first", "no_replay")
"""These then also try the rungs on either side."""
SWEEP_SEEDS, FINAL_SEEDS = (102, 103, 104), tuple(range(6))
"""One and two for each base model. The last learns too little to rank rates, so only the finely tuned sweep on it."""
FRESH_SEEDS, RECHECKED = (6, 7, 8), ("grpo", "rewrite-first")
"""The final seeds had a part in choosing `rewrite-first`, so the headline is checked on seeds that had none."""


class Grid:
    def __init__(self, folder: Path, methods: Sequence[str] = tuple(METHODS)) -> None:
        self._folder, self.methods = folder, methods

    def path(self, cell: Cell) -> Path:
        return self._folder / f"{cell}.json"

    def read(self, cell: Cell) -> dict[str, Any]:
        return json.loads(self.path(cell).read_text())

    def run(self, cell: Cell) -> None:
        result, path = run_cell(cell, self._folder), self.path(cell)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps(result).encode())
        print(f"{cell}  pass@1 {result['curve'][-1]['pass@1']:.3f}  {result['seconds']} s", flush=True)

    def missing(self) -> list[Cell]:
        """The cells that can run now, in the order of the methods."""
        return [cell for method in self.methods for regime in task.REGIMES for cell in self._next(regime, method)]

    def sweep(self, regime: str, method: str) -> dict[float, list[float]]:
        """The last scores at each rate that has all its seeds."""
        cells = {rate: sweep_cells(regime, method, [rate]) for rate in LADDER}
        done = {rate: its for rate, its in cells.items() if not self._unrun(its)}
        return {rate: [self.read(cell)["curve"][-1]["pass@1"] for cell in its] for rate, its in done.items()}

    def best_rate(self, regime: str, method: str) -> float:
        sweep = self.sweep(regime, method)
        return max(sweep, key=lambda rate: fmean(sweep[rate]))

    def finals(self, regime: str, method: str, seeds: Sequence[int] = FINAL_SEEDS) -> list[Cell]:
        return [Cell("final", regime, method, self.best_rate(regime, method), seed) for seed in seeds]

    def fresh(self, regime: str, method: str) -> list[Cell]:
        return self.finals(regime, method, FRESH_SEEDS) if method in RECHECKED else []

    def _next(self, regime: str, method: str) -> list[Cell]:
        if cells := self._unrun(sweep_cells(regime, method, FIRST_RATES)):
            return cells
        best = LADDER.index(self.best_rate(regime, method))
        strides = (2, 1) if method in FINELY_TUNED else (2,)
        for stride in strides[best % 2 :]:  # an odd rung lies between two that have been tried
            rates = [LADDER[i] for i in (best - stride, best + stride) if 0 <= i < len(LADDER)]
            if cells := self._unrun(sweep_cells(regime, method, rates)):
                return cells
        return self._unrun(self.finals(regime, method) + self.fresh(regime, method))

    def _unrun(self, cells: list[Cell]) -> list[Cell]:
        return [cell for cell in cells if not self.path(cell).exists()]


def sweep_cells(regime: str, method: str, rates: Sequence[float]) -> list[Cell]:
    seeds = SWEEP_SEEDS if method in FINELY_TUNED else SWEEP_SEEDS[:-1]
    return [Cell("sweep", regime, method, rate, seed) for rate in rates for seed in seeds]
