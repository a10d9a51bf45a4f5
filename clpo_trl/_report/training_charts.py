"""The charts that are drawn from run logs, by section of the page."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clpo_trl._report.charts import Chart, Key, Line, axis, bar_figure, count, line_figure, percent_axis, time_unit
from clpo_trl._report.runs import ACCEPTED_FATES, Measurement, Run

Runs = Mapping[Key, Run]

_PHASES = {
    "solve": "Solving problems",
    "rewrite": "Writing rewrites",
    "solve_rewrites": "Solving rewrites",
    "train": "Training",
}
_NO_ROLLOUT = "No rollout has finished yet."
_NO_REWRITE = "No problem was rewritten."


def curriculum(runs: Runs) -> list[Chart]:
    notes = dict.fromkeys(("hard", "medium", "easy"), "By each run's own thresholds.")
    hard, medium = (_shared_setting(runs, f"{level}_threshold") for level in ("hard", "medium"))
    if isinstance(hard, int | float) and isinstance(medium, int | float):
        hard, medium = (f"{100 * threshold:.3g}%" for threshold in (hard, medium))
        notes = {
            "hard": f"Accuracy at most {hard}.",
            "medium": f"Accuracy above {hard}, at most {medium}.",
            "easy": f"Accuracy above {medium}.",
        }
    y = percent_axis("Share of problems", range=[-0.03, 1.03])
    return [
        _over_rollouts(runs, f"share/{level}", f"{level.title()} problems", note, y) for level, note in notes.items()
    ]


def accuracy(runs: Runs) -> list[Chart]:
    names = list(dict.fromkeys(name for run in runs.values() for name in run.validations))
    charts = [chart for number, name in enumerate(names) for chart in _validation(runs, name, number, len(names) > 1)]
    if not charts:
        charts = [Chart("validation", "Validation", "No validation has been logged.")]
    note = "On each rollout's original problems."
    return [*charts, _over_rollouts(runs, "accuracy", "Training accuracy", note, percent_axis("Accuracy"))]


def cost(runs: Runs) -> list[Chart]:
    unit, symbol = time_unit(max(run.total("seconds/") for run in runs.values()))
    tokens = _from_zero("Generated tokens")

    def in_unit(seconds: float) -> str:
        return f"{seconds / unit:,.1f} {symbol}"

    return [
        _by_phase(runs, "tokens", "Where the tokens went", axis("Generated tokens"), 1, count),
        _by_phase(runs, "seconds", "Where the time went", axis(f"Time ({symbol})"), unit, in_unit),
        _over_rollouts(
            runs, "rollout-tokens", "Tokens per rollout", "In all three rounds.", tokens, derive=lambda one: one.tokens
        ),
    ]


def rewrites(runs: Runs) -> list[Chart]:
    def accepted_share(one: Measurement) -> float | None:
        asked = one.metrics.get("rewrites/asked")
        return one.metrics.get("rewrites/accepted", 0) / asked if asked else None

    y = percent_axis("Share of rewrites", range=[-0.03, 1.03])
    note = "Those that passed every check."
    accepted = _over_rollouts(runs, "accepted", "Accepted rewrites", note, y, _NO_REWRITE, accepted_share)
    return [_fates(runs), _accuracy_change(runs), accepted]


def stability(runs: Runs) -> list[Chart]:
    no_kl = "Not measured: beta is 0, or nothing was trained on."
    kl, nothing = _from_zero("KL per token (nats)", exponentformat="e"), "Nothing was trained on."
    return [
        _over_rollouts(runs, "kl", "KL to the starting model", "Over all trained tokens.", kl, no_kl),
        _over_rollouts(runs, "entropy", "Entropy", "Over all trained tokens.", axis("Entropy (nats)"), nothing),
        _over_rollouts(runs, "length", "Completion length", "On the original problems.", axis("Mean tokens")),
        _over_rollouts(
            runs,
            "kl/hard",
            "KL on hard problems",
            "Where CLPO loosens the KL penalty.",
            kl,
            "Not measured: beta is 0, or no hard problem was trained on.",
        ),
        _over_rollouts(
            runs,
            "truncated",
            "Completions cut off",
            "They reached the length limit.",
            percent_axis("Share of completions", range=[-0.03, 1.03]),
        ),
        _over_rollouts(runs, "batch/groups", "Groups trained on", "Originals and rewrites.", _from_zero("Groups")),
    ]


def positions(run: Run, validations: Sequence[Measurement]) -> tuple[list[float], list[float]]:
    """For each validation, the rollouts done and the tokens generated in training before it.

    One that falls between two updates of a rollout has used all of that rollout's tokens.
    """
    steps = [one.step for one in run.rollouts]
    tokens = [0, *itertools.accumulate(one.tokens for one in run.rollouts)]
    rollouts: list[float] = []
    spent = []
    for validation in validations:
        index = bisect.bisect_left(steps, validation.step)
        if not validation.step or index == len(steps) or validation.rollout + 1 < run.rollouts[index].rollout:
            rollouts.append(validation.rollout)
            spent.append(tokens[index])
            continue
        start = steps[index - 1] if index else 0
        rollouts.append(run.rollouts[index].rollout - (steps[index] - validation.step) / (steps[index] - start))
        spent.append(tokens[index + 1])
    return rollouts, spent


def _shared_setting(runs: Runs, name: str) -> Any:
    first, *others = (run.settings.get(name) for run in runs.values())
    return first if all(other == first for other in others) else None


def _from_zero(title: str, **options: Any) -> dict[str, Any]:
    return axis(title, rangemode="tozero", **options)


def _rollout_axis(runs: Runs) -> dict[str, Any]:
    """The same in every chart."""
    return _counting_axis("Rollout", max((one.rollout for run in runs.values() for one in run.rollouts), default=0))


def _counting_axis(title: str, last: float) -> dict[str, Any]:
    """From 0 to `last`, with whole numbers as ticks."""
    last = max(last, 1)
    return axis(title, range=[-0.04 * last, 1.04 * last], **({"dtick": 1} if last < 8 else {}))


def _over_rollouts(
    runs: Runs,
    metric: str,
    title: str,
    note: str,
    y: dict[str, Any],
    absent: str = "Not in the log.",
    derive: Callable[[Measurement], float | None] | None = None,
) -> Chart:
    lines = []
    for key, run in runs.items():
        values = [derive(one) if derive else one.metrics.get(metric) for one in run.rollouts]
        if any(value is not None for value in values):
            lines.append(Line(key, [one.rollout for one in run.rollouts], values))
    chart_id = metric.replace("/", "-")
    if not lines:
        return _empty(runs, chart_id, title, absent)
    figure = line_figure(lines, _rollout_axis(runs), y, smooth=True)
    return Chart(chart_id, title, note, [line.key for line in lines], figure)


def _validation(runs: Runs, name: str, number: int, several: bool) -> list[Chart]:
    logged = {key: run.validations[name] for key, run in runs.items() if name in run.validations}
    places = {key: positions(runs[key], validations) for key, validations in logged.items()}
    shared = set.intersection(*(set(validations[-1].metrics) for validations in logged.values()))
    largest_k = max((int(metric[5:]) for metric in shared if metric[5:].isdigit()), default=1)
    most_tokens = max(runs[key].total("tokens/") for key in logged)
    x_axes = (_rollout_axis(runs), _counting_axis("Tokens generated in training", most_tokens))
    sizes = sorted({one.problems for validations in logged.values() for one in validations} - {0})
    size = f"{' or '.join(f'{problems:,}' for problems in sizes)} problems. " if sizes else ""
    prefix = f"Validation ({name.removeprefix('eval_')})" if several else "Validation"

    def chart(suffix: str, k: int, x: int, title: str, note: str) -> Chart:
        lines = [
            Line(key, places[key][x], [one.metrics.get(f"pass@{k}") for one in validations])
            for key, validations in logged.items()
        ]
        figure = line_figure(lines, x_axes[x], percent_axis(f"pass@{k}"))
        return Chart(f"validation-{number}-{suffix}", f"{prefix} {title}", note, list(logged), figure)

    charts = [
        chart("rollouts", 1, 0, "by rollout", f"{size}At equal rollouts, as the paper compares."),
        chart("tokens", 1, 1, "by generated tokens", f"{size}At equal cost: rewriting counts too."),
    ]
    if largest_k > 1:
        charts.append(chart("k", largest_k, 0, f"pass@{largest_k}", f"Solved at least once in {largest_k} tries."))
    return charts


def _by_phase(
    runs: Runs, kind: str, title: str, x: dict[str, Any], unit: float, worded: Callable[[float], str]
) -> Chart:
    bars: dict[Key, dict[str, tuple[float, str]]] = {}
    for key, run in runs.items():
        if totals := run.totals(f"{kind}/"):
            bars[key] = {_PHASES.get(phase, phase): (total / unit, worded(total)) for phase, total in totals.items()}
    if not bars:
        return _empty(runs, kind, title, "Not in the log.")
    note = "Over all rollouts, without validation."
    return Chart(kind, title, note, list(bars), bar_figure(bars, _ordered(bars, list(_PHASES.values())), x))


def _fates(runs: Runs) -> Chart:
    title = "What became of the rewrites"
    bars = {
        key: {fate: (n / run.fates.total(), f"{n:,}") for fate, n in run.fates.most_common()}
        for key, run in runs.items()
        if run.fates
    }
    if not bars:
        return _empty(runs, "fates", title, _NO_REWRITE)
    figure = bar_figure(bars, _ordered(bars, ACCEPTED_FATES), percent_axis("Share of rewrites"))
    return Chart("fates", title, "The label is the number of rewrites.", list(bars), figure)


def _accuracy_change(runs: Runs) -> Chart:
    def bar(total: float, pairs: float) -> tuple[float, str]:
        return total / pairs, f"{total / pairs:.0%} ({count(pairs)})"

    title = "Accuracy before and after"
    bars = {
        key: {
            f"{level.title()}: {side}": bar(sums[side], sums["pairs"])
            for level, sums in run.accuracy_sums.items()
            for side in ("original", "rewrite")
        }
        for key, run in runs.items()
        if run.accuracy_sums
    }
    if not bars:
        return _empty(runs, "change", title, "No rewrite was scored.")
    figure = bar_figure(bars, sorted(_ordered(bars, ())), percent_axis("Mean accuracy"))
    note = "In brackets, the number scored. Hard problems were picked for a low score, so some rise is chance."
    return Chart("change", title, note, list(bars), figure)


def _ordered(bars: Mapping[Key, Mapping[str, Any]], first: Sequence[str]) -> list[str]:
    found = dict.fromkeys(category for values in bars.values() for category in values)
    return [*(name for name in first if name in found), *(name for name in found if name not in first)]


def _empty(runs: Runs, chart_id: str, title: str, reason: str) -> Chart:
    return Chart(chart_id, title, reason if any(run.rollouts for run in runs.values()) else _NO_ROLLOUT)
