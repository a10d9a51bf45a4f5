"""Which cells the grid needs, and what they add up to."""

import json
import re
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.learning import task
from benchmarks.learning.cell import METHODS, ROLLOUTS, TOKENS, Cell, run_cell

LADDER = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3)
FIRST_RATES = (1e-4, 3e-4, 1e-3)
"""A sweep starts with these, and takes a further rung while its best rate is at an end."""
SWEEP_SEEDS, FINAL_SEEDS = (101, 102), (0, 1, 2, 3, 4)
T_95 = 2.776
"""Student's t for five seeds."""
RATE_OF = dict.fromkeys(("clpo_hard_only", "clpo_medium_only", "clpo_no_kl_scaling"), "clpo")
RATE_OF |= {"clpo_carry_back": "clpo_carry_back_unsolved"}
"""The methods that take another's learning rate."""


class Grid:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, cell: Cell) -> Path:
        return self._folder / f"{cell}.json"

    def run(self, cell: Cell) -> None:
        result, path = run_cell(cell, self._folder / "base"), self.path(cell)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_text(json.dumps(result))
        path.with_suffix(".tmp").replace(path)
        print(f"{cell}  pass@1 {result['equal_tokens']['pass@1']:.3f}  {result['seconds']} s", flush=True)

    def missing(self) -> list[Cell]:
        """The cells that can run now. Those of the sweeps come first, since they decide the others."""
        pairs = [(regime, method) for method in METHODS for regime in task.REGIMES]
        sweeps = [
            Cell("sweep", regime, method, rate, seed)
            for regime, method in pairs
            for rate in (self._rates(regime, method) if method not in RATE_OF else ())
            for seed in SWEEP_SEEDS
        ]
        return self._unrun(sweeps) or self._unrun([cell for pair in pairs for cell in self._finals(*pair)])

    def summary(self, before: dict[str, float]) -> dict[str, Any]:
        def each(mark: str, key: str) -> dict[str, dict[str, list[float]]]:
            return {
                regime: {method: [self._read(c)[mark][key] for c in self._finals(regime, method)] for method in METHODS}
                for regime in task.REGIMES
            }

        tuned = [method for method in METHODS if method not in RATE_OF]
        watched = [cell for regime in task.REGIMES for cell in self._finals(regime, "clpo_carry_back_unsolved")]
        return {
            "version": 1,
            "seeds": FINAL_SEEDS,
            "before": before,
            "pass@1": each("equal_tokens", "pass@1"),
            "rollouts": each("equal_tokens", "rollouts"),
            "pass@1_at_equal_rollouts": each("equal_rollouts", "pass@1"),
            "tokens_at_equal_rollouts": each("equal_rollouts", "tokens"),
            "learning_rate": {r: {method: self._best_rate(r, method) for method in METHODS} for r in task.REGIMES},
            "drift": dict(sum((Counter(self._read(cell)["drift"]) for cell in watched), Counter())),
            "sweep": {r: {method: self._sweep(r, method) for method in tuned} for r in task.REGIMES},
        }

    def _unrun(self, cells: list[Cell]) -> list[Cell]:
        return [cell for cell in cells if not self.path(cell).exists()]

    def _read(self, cell: Cell) -> dict[str, Any]:
        return json.loads(self.path(cell).read_text())

    def _sweep(self, regime: str, method: str) -> dict[float, list[float]]:
        """The scores of each rate that has all its seeds."""
        cells = {rate: [Cell("sweep", regime, method, rate, seed) for seed in SWEEP_SEEDS] for rate in LADDER}
        done = {rate: its for rate, its in cells.items() if not self._unrun(its)}
        return {rate: [self._read(cell)["equal_tokens"]["pass@1"] for cell in its] for rate, its in done.items()}

    def _best_rate(self, regime: str, method: str) -> float:
        sweep = self._sweep(regime, RATE_OF.get(method, method))
        return max(sweep, key=lambda rate: sum(sweep[rate]))

    def _rates(self, regime: str, method: str) -> tuple[float, ...]:
        if not set(FIRST_RATES) <= self._sweep(regime, method).keys():
            return FIRST_RATES
        best = LADDER.index(self._best_rate(regime, method))
        return LADDER[max(best - 1, 0) : best + 2]

    def _finals(self, regime: str, method: str) -> list[Cell]:
        return [Cell("final", regime, method, self._best_rate(regime, method), seed) for seed in FINAL_SEEDS]


def interval(values: list[float]) -> tuple[float, float]:
    """The mean, and the half-width of its 95% interval over seeds."""
    return statistics.fmean(values), T_95 * statistics.stdev(values) / len(values) ** 0.5


def as_json(summary: dict[str, Any]) -> str:
    return re.sub(r"\[[^]]*\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(summary, indent=2)) + "\n"


def _points(values: list[float], sign: str = "") -> str:
    mean, margin = interval(values)
    return f"{100 * mean:{sign}.1f} ± {100 * margin:.1f}"


def _gain(values: list[float], baselines: list[float]) -> str:
    return _points([value - baseline for value, baseline in zip(values, baselines, strict=True)], "+")


def table(summary: dict[str, Any]) -> str:
    lines = []
    for regime, scores in summary["pass@1"].items():
        lines += [
            f"\n{regime.title()} regime, from {100 * summary['before'][regime]:.1f}:\n",
            f"| Method | Rate | At {TOKENS:,} tokens | Over `grpo` | Rollouts | At {ROLLOUTS} rollouts | Tokens |",
            "|---|---:|---:|---:|---:|---:|---:|",
        ]
        for method, values in scores.items():
            cells = [
                f"`{method}`",
                f"{summary['learning_rate'][regime][method]:.0e}".replace("e-0", "e-"),
                _points(values),
                "" if method == "grpo" else _gain(values, scores["grpo"]),
                f"{statistics.fmean(summary['rollouts'][regime][method]):.0f}",
                _points(summary["pass@1_at_equal_rollouts"][regime][method]),
                f"{statistics.fmean(summary['tokens_at_equal_rollouts'][regime][method]) / 1000:.0f}k",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
