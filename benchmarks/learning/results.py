"""What the cells add up to."""

import json
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.learning import task
from benchmarks.learning.cell import BASES, MARKS, TOKENS
from benchmarks.learning.grid import FINAL_SEEDS, FRESH_SEEDS, RECHECKED, Grid, sweep_cells

_WATCHED = ("clpo", "train_rewriter", "carry_back", "rewrite-first")
Curve = Sequence[float]
"""pass@1 at each of `MARKS`."""


def summary(grid: Grid) -> dict[str, Any]:
    def each(value: Callable[[str, str], Any]) -> dict[str, dict[str, Any]]:
        return {regime: {method: value(regime, method) for method in grid.methods} for regime in task.REGIMES}

    runs = each(lambda regime, method: [grid.read(cell) for cell in grid.finals(regime, method)])
    curves = each(lambda regime, method: [on_marks(run["curve"]) for run in runs[regime][method]])

    def last(key: str) -> dict[str, dict[str, Any]]:
        return each(lambda regime, method: [round(run["curve"][-1][key], 4) for run in runs[regime][method]])

    def rewrites(regime: str, method: str) -> list[Counter[str]]:
        quarters = zip(*(run["rewrites"] for run in runs[regime][method]), strict=True)
        return [sum(map(Counter, quarter), Counter()) for quarter in quarters]

    def seconds(regime: str, method: str) -> int:
        swept = sweep_cells(regime, method, list(grid.sweep(regime, method)))
        cells = swept + grid.finals(regime, method) + grid.fresh(regime, method)
        return sum(grid.read(cell)["seconds"] for cell in cells)

    def fresh(regime: str) -> dict[str, list[Curve]]:
        return {m: [on_marks(grid.read(cell)["curve"]) for cell in grid.fresh(regime, m)] for m in RECHECKED}

    return {
        "version": 2,
        "seeds": FINAL_SEEDS,
        "base_models": [seed % BASES for seed in FINAL_SEEDS],
        "before": {regime: [curve[0] for curve in curves[regime]["grpo"][:BASES]] for regime in task.REGIMES},
        "pass@1": last("pass@1"),
        "tokens_to_match_grpo": each(lambda r, m: _rounded(share_to_match(curves[r][m], curves[r]["grpo"]))),
        "tokens_to_match_grpo_interval": each(lambda r, m: share_interval(curves[r][m], curves[r]["grpo"])),
        **{key: last(key) for key in ("pass@4", "entropy", "rollouts")},
        "marks": MARKS,
        "curves": curves,
        "fresh_seeds": FRESH_SEEDS,
        "fresh_curves": {regime: fresh(regime) for regime in task.REGIMES},
        "learning_rate": each(grid.best_rate),
        "sweep": each(lambda r, m: {rate: [round(x, 4) for x in its] for rate, its in grid.sweep(r, m).items()}),
        "rewrites": {m: {r: rewrites(r, m) for r in task.REGIMES} for m in grid.methods if m in _WATCHED},
        "core_hours": round(sum(sum(its.values()) for its in each(seconds).values()) / 3600, 1),
    }


def on_marks(points: Sequence[dict[str, float]]) -> Curve:
    """A run passes a mark inside a rollout, so its score there is read from the line between two of its points."""
    shares, scores = [point["tokens"] / TOKENS for point in points], [point["pass@1"] for point in points]
    return np.interp(MARKS, shares, scores).round(4).tolist()


def share_to_match(curves: Sequence[Curve], baselines: Sequence[Curve]) -> float:
    """Where the mean curve first reaches the baselines' mean at their end. Infinite for never."""
    target, mean = fmean(curve[-1] for curve in baselines), [fmean(scores) for scores in zip(*curves, strict=True)]
    return first_reaching(list(zip(MARKS, mean, strict=True)), target)


def margin(gains: Sequence[float]) -> float:
    """Half the width of Student's 95% interval for their mean."""
    return float(stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains))


def first_reaching(points: Sequence[tuple[float, float]], target: float) -> float:
    """Where the line through these costs and scores does. Infinite for never."""
    if points[0][1] >= target:
        return 0.0
    for (start, below), (end, above) in pairwise(points):
        if above >= target:
            return start + (end - start) * (target - below) / (above - below)
    return inf


def share_interval(curves: Sequence[Curve], baselines: Sequence[Curve]) -> list[float | None]:
    """95%, by a bootstrap that draws the base models, and then each one's seeds. Runs stay paired by seed."""
    draw, shares = random.Random(0), []
    for _ in range(2000):
        seeds = [range(base, len(curves), BASES) for base in draw.choices(range(BASES), k=BASES)]
        drawn = [seed for its in seeds for seed in draw.choices(its, k=len(its))]
        shares.append(share_to_match([curves[i] for i in drawn], [baselines[i] for i in drawn]))
    return [_rounded(share) for share in np.quantile(shares, [0.025, 0.975], method="nearest").tolist()]


def _rounded(share: float) -> float | None:
    return None if share == inf else round(share, 3)


def as_json(results: dict[str, Any]) -> str:
    """With each list of numbers, and each mapping of counts, on one line."""
    flat = r'\[[^][{}]*\]|\{(?:\s*"[\w/]+": \d+,?)+\s*\}'
    return re.sub(flat, lambda found: json.dumps(json.loads(found[0])), json.dumps(results, indent=2)) + "\n"
