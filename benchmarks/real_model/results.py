"""Which runs the benchmark needs, and what they add up to."""

from statistics import fmean
from typing import Any

import numpy as np

from benchmarks import markdown
from benchmarks.real_model.runs import METHODS, SAMPLES, Bench, Run

LADDER = (5e-7, 1.5e-6, 5e-6, 1.5e-5, 5e-5, 1.5e-4, 5e-4)
FIRST_RATES = (1.5e-5, 5e-5)
"""A sweep starts with these, and goes on until it has tried the rungs on both sides of its best rate."""
SWEEP_SEED, FINAL_SEEDS = 100, (0, 1, 2)
_K = f"pass@{SAMPLES['final']}"


def missing(bench: Bench) -> list[Run]:
    """The runs that can start now, those of the sweeps first."""

    def unrun(runs: list[Run]) -> list[Run]:
        return [run for run in runs if not bench.path(run).exists()]

    def next_of(method: str) -> list[Run]:
        if runs := unrun([Run("sweep", method, rate, SWEEP_SEED) for rate in FIRST_RATES]):
            return runs
        best = LADDER.index(_best_rate(bench, method))
        beside = [Run("sweep", method, rate, SWEEP_SEED) for rate in LADDER[max(best - 1, 0) : best + 2]]
        return unrun(beside) or unrun(_finals(bench, method))

    runs = [run for method in METHODS for run in next_of(method)] + unrun([Run("final")])
    return sorted(runs, key=lambda run: (run.phase == "final", run.seed))


def _sweep(bench: Bench, method: str) -> dict[float, float]:
    runs = [Run("sweep", method, rate, SWEEP_SEED) for rate in LADDER]
    return {run.rate: bench.read(run)["pass@1"] for run in runs if bench.path(run).exists()}


def _best_rate(bench: Bench, method: str) -> float:
    sweep = _sweep(bench, method)
    return max(sweep, key=sweep.__getitem__)


def _finals(bench: Bench, method: str) -> list[Run]:
    return [Run("final", method, _best_rate(bench, method), seed) for seed in FINAL_SEEDS]


def summary(bench: Bench) -> dict[str, Any]:
    runs = {"before": [bench.read(Run("final"))]} | {m: list(map(bench.read, _finals(bench, m))) for m in METHODS}
    scores = {name: np.array([run["right"] for run in its]) / SAMPLES["final"] for name, its in runs.items()}
    results: dict[str, Any] = {}
    for name, its in runs.items():
        keys = dict.fromkeys(key for run in its for key in run if key != "right")
        results[name] = {key: [round(run.get(key, 0), 4) for run in its] for key in keys}
        results[name]["pass@1_interval"] = interval(scores[name])
        if name in METHODS:
            results[name] |= {"learning_rate": _best_rate(bench, name), "sweep": _sweep(bench, name)}
            results[name]["over_grpo_interval"] = interval(scores[name], scores["grpo"])
    seconds = sum(
        bench.read(Run("sweep", m, rate, SWEEP_SEED))["seconds"] for m in METHODS for rate in _sweep(bench, m)
    )
    seconds += sum(run["seconds"] for its in runs.values() for run in its)
    return {"version": 1, "tokens": bench.tokens, "core_hours": round(seconds / 3600, 1), "methods": results}


def interval(scores: Any, baselines: Any = None) -> list[float]:
    """95% for the mean, or for its gain, by a bootstrap over both seeds (the rows) and problems (the columns)."""
    values, draw = scores if baselines is None else scores - baselines, np.random.default_rng(0)
    means = [values[np.ix_(*(draw.integers(n, size=n) for n in values.shape))].mean() for _ in range(4000)]
    return np.quantile(means, [0.025, 0.975]).round(4).tolist()


def tables(results: dict[str, Any]) -> str:
    """The final scores, and the sweeps that chose their rates."""
    return f"{_final_table(results)}\n\n{_sweep_table(results)}"


def _sweep_table(results: dict[str, Any]) -> str:
    sweeps = {m: {float(rate): score for rate, score in results["methods"][m]["sweep"].items()} for m in METHODS}
    rates = sorted({rate for sweep in sweeps.values() for rate in sweep})
    rows = [
        [f"`{method}`", *(f"{100 * sweep[rate]:.1f}" if rate in sweep else "" for rate in rates)]
        for method, sweep in sweeps.items()
    ]
    return markdown.table(["Sweep's pass@1", *map(markdown.learning_rate, rates)], rows)


def _final_table(results: dict[str, Any]) -> str:
    head = ["Method", "Rate", "pass@1", "Over `grpo`", "Each seed", _K, "Entropy", "Cut off", "Length"]
    rows = []
    baseline = fmean(results["methods"]["grpo"]["pass@1"])
    for name, its in results["methods"].items():
        mean = fmean(its["pass@1"])
        gain = [mean - baseline, *its["over_grpo_interval"]] if name not in ("before", "grpo") else []
        cells = [
            f"`{name}`" if name in METHODS else "Before training",
            markdown.learning_rate(its["learning_rate"]) if name in METHODS else "",
            "{:.1f} ({:.1f} to {:.1f})".format(*(100 * value for value in (mean, *its["pass@1_interval"]))),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in gain)) if gain else "",
            ", ".join(f"{100 * score:.1f}" for score in its["pass@1"]) if name in METHODS else "",
            f"{100 * fmean(its[_K]):.1f}",
            f"{fmean(its['entropy']):.2f}",
            f"{fmean(its['cut_off']):.1%}",
            f"{fmean(its['length']):.1f}",
            f"{100 * fmean(its['pass@1_with_room']):.1f}",
        ]
        rows.append(cells)
    return markdown.table([*head, "pass@1 with twice the room"], rows)
