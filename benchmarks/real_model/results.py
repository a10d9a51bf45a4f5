"""What the runs add up to."""

from collections.abc import Mapping, Sequence
from math import inf
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks import markdown
from benchmarks.learning.results import first_reaching, margin
from benchmarks.real_model.plan import FINAL_SEEDS, RATES, RECIPES, RECOMMENDED, SAMPLES, Run, finals

Record = Mapping[Run, dict[str, Any]]
_K = f"pass@{SAMPLES}"
_MEANS = ("entropy", "cut_off", "length", "tokens", "seconds")
_COMPARED = {"pass@1": "pass@1", "pass@1_with_room": "With room", _K: _K}


def scores(result: Mapping[str, Any]) -> dict[str, Any]:
    """For each problem."""
    right, with_room = (np.array(list(map(int, result[key]))) for key in ("right", "right_with_room"))
    found = {"pass@1": right / SAMPLES, "pass@1_with_room": with_room / SAMPLES, _K: (right > 0) * 1.0}
    if half := result.get("halfway"):
        found["halfway"] = np.array(list(map(int, half["right"]))) / half["samples"]
    return found


def summary(record: Record) -> dict[str, Any]:
    """Scores are in percent, and gains in points."""
    done = [name for name in RATES if all(run in record for run in finals() if run.setting == name)]
    settings = {name: _setting(record, name) for name in done}
    headline = {
        name: {"gain_over_grpo": ours["over_grpo"]["pass@1"][0], "tokens_to_match_grpo": ours["tokens_to_match_grpo"]}
        for name, ours in ((name, its[RECOMMENDED]) for name, its in settings.items())
    }
    sweep = [
        {"setting": run.setting, "method": run.method, "rate": run.rate, "seed": run.seed} | _means([result])
        for run, result in record.items()
        if run.phase == "sweep" and run.method
    ]
    hours = round(sum(result["all_seconds"] for result in record.values()) / 3600, 1)
    head = {"version": 2, "headline": headline, "recommended": RECOMMENDED, "core_hours": hours}
    return head | {"settings": settings, "sweep": sweep}


def _setting(record: Record, setting: str) -> dict[str, Any]:
    runs = {m: [run for run in finals() if (run.setting, run.method) == (setting, m)] for m in RECIPES}
    results = {method: [record[run] for run in its] for method, its in runs.items()}
    found = {"before": _means([record[Run("final", setting)]]), **{m: _means(its) for m, its in results.items()}}
    for method, its in results.items():
        ours, grpo = (
            {key: np.array([scores(r)[key] for r in side]) for key in _COMPARED} for side in (its, results["grpo"])
        )
        share = 1.0
        if method != "grpo":
            curve = [
                (0.0, found["before"]["pass@1"]),
                (fmean(result["halfway"]["tokens"] for result in its), found[method]["halfway"]),
                (found[method]["tokens"], found[method]["pass@1"]),
            ]
            share = first_reaching(curve, found["grpo"]["pass@1"]) / found["grpo"]["tokens"]
        found[method] |= {
            "learning_rate": runs[method][0].rate,
            "each_seed": (100 * ours["pass@1"].mean(1)).round(1).tolist(),
            "over_grpo": {key: gain(ours[key] - grpo[key]) for key in _COMPARED},
            "tokens_to_match_grpo": None if share == inf else round(share, 2),
        }
    return found


def _means(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    each = list(map(scores, results))
    means = {key: round(100 * fmean(its[key].mean() for its in each), 2) for key in each[0]}
    return means | {key: round(fmean(its[key] for its in results), 3) for key in _MEANS if key in results[0]}


def gain(differences: Any) -> list[float]:
    """The mean, and its 95% interval: the wider of a bootstrap over seeds (the rows) and problems, and a t interval.

    With a few seeds that differ much, the bootstrap alone is too narrow.
    """
    draw = np.random.default_rng(0)
    means = [differences[np.ix_(*(draw.integers(n, size=n) for n in differences.shape))].mean() for _ in range(4000)]
    mean, half = differences.mean(), margin(differences.mean(1))
    ends = [*np.quantile(means, [0.025, 0.975]), mean - half, mean + half]
    return [round(100 * float(value), 1) for value in (mean, min(ends), max(ends))]


def tables(results: dict[str, Any]) -> list[str]:
    return [*(_final_table(*its) for its in results["settings"].items()), _sweep_table(results["sweep"])]


def _final_table(setting: str, methods: dict[str, Any]) -> str:
    def scored(name: str, key: str) -> str:
        over = methods[name].get("over_grpo") if name != "grpo" else None
        return f"{methods[name][key]:.1f}" + (", {:+.1f} ({:+.1f} to {:+.1f})".format(*over[key]) if over else "")

    def trained(key: str, form: str) -> list[str]:
        return ["", *(format(methods[name][key], form) for name in RECIPES)]

    shares = [methods[name]["tokens_to_match_grpo"] for name in RECIPES]
    rows = [[title, *(scored(name, key) for name in methods)] for key, title in _COMPARED.items()]
    rows += [
        [
            f"pass@1 of the {len(FINAL_SEEDS)} seeds",
            "",
            *(", ".join(map(str, methods[m]["each_seed"])) for m in RECIPES),
        ],
        ["Entropy", *(f"{its['entropy']:.2f}" for its in methods.values())],
        ["Cut off", *(f"{its['cut_off']:.0%}" for its in methods.values())],
        ["Tokens", *trained("tokens", ",.0f")],
        ["Share of them to match `grpo`", "", *("never" if share is None else str(share) for share in shares)],
        ["Seconds of training", *trained("seconds", ",.0f")],
    ]
    return markdown.table([setting.title(), "Untrained", *(f"`{name}`" for name in RECIPES)], rows)


def _sweep_table(sweep: Sequence[dict[str, Any]]) -> str:
    rows = [
        [
            f"{its['setting']}, `{its['method']}`",
            markdown.learning_rate(its["rate"]),
            str(its["seed"]),
            *(f"{its[key]:.1f}" for key in ("halfway", *_COMPARED)),
            f"{its['cut_off']:.0%}",
            f"{its['seconds']:,.0f}",
        ]
        for its in sorted(
            sweep, key=lambda its: (its["setting"] != "short", its["method"] != "grpo", its["method"], its["rate"])
        )
    ]
    return markdown.table(["Sweep", "Rate", "Seed", "Halfway", *_COMPARED.values(), "Cut off", "Seconds"], rows)
