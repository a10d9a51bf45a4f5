"""The charts that are drawn from run logs, by section of the page."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from clpo_trl._report import charts
from clpo_trl._report.charts import WHOLE_RANGE, Bars, Chart, Json, Key, Line, axis, count, percent_axis
from clpo_trl._report.runs import ACCEPTED_FATES, Measurement, Run

Runs = Mapping[Key, Run]

_PHASES = {
    "solve": "Solving problems",
    "rewrite": "Writing rewrites",
    "judge": "Judging rewrites",
    "solve_rewrites": "Solving rewrites",
    "resample": "Sampling again",
    "traces": "Getting traces",
    "critique": "Writing critiques",
    "refine": "Solving after critiques",
    "train": "Training",
}
_GUEST_FATES = {
    "trained": "Trained on",
    "spare": "Right, but not needed",
    "wrong": "Wrong",
    "rejected/copies_gold": "Rejected: only copies the gold",
    "rejected/mentions_critique": "Rejected: speaks of its critique",
}
_NOT_LOGGED = "Not in the log."
_NO_REWRITE = "No problem was rewritten."


def curriculum(runs: Runs) -> list[Chart]:
    notes = dict.fromkeys(("hard", "medium", "easy"), "By each run's own thresholds.")
    thresholds = [[run.settings.get(f"{level}_threshold") for level in ("hard", "medium")] for run in runs.values()]
    hard, medium = thresholds[0]
    shared = all(pair == [hard, medium] for pair in thresholds)
    if shared and isinstance(hard, int | float) and isinstance(medium, int | float):
        hard, medium = (f"{100 * threshold:.3g}%" for threshold in (hard, medium))
        notes = {
            "hard": f"Accuracy at most {hard}.",
            "medium": f"Accuracy above {hard}, at most {medium}.",
            "easy": f"Accuracy above {medium}.",
        }
    y = percent_axis("Share of problems", range=WHOLE_RANGE)
    return [
        _over_rollouts(runs, f"share/{level}", f"{level.title()} problems", note, y) for level, note in notes.items()
    ]


def accuracy(runs: Runs) -> list[Chart]:
    names = list(dict.fromkeys(name for run in runs.values() for name in run.validations))
    found = [chart for number, name in enumerate(names) for chart in _validation(runs, name, number, len(names) > 1)]
    note = "On each rollout's original problems."
    training = _over_rollouts(runs, "accuracy", "Training accuracy", note, percent_axis("Accuracy"))
    return [*(found or [Chart("validation", "Validation", "No validation has been logged.")]), training]


def cost(runs: Runs) -> list[Chart]:
    def by_phase(kind: str, title: str, x: str, size: float, worded: Callable[[float], str]) -> Chart:
        def bars(run: Run) -> Bars:
            return {_PHASES.get(phase, phase): (n / size, worded(n)) for phase, n in run.totals(f"{kind}/").items()}

        note = "Over all rollouts, without validation."
        return _bar_chart(runs, Chart(kind, title, note), bars, axis(x), _NOT_LOGGED, list(_PHASES.values()))

    size, symbol = unit = charts.time_unit(max(run.total("seconds/") for run in runs.values()))
    tokens = axis("Generated tokens", rangemode="tozero")
    return [
        by_phase("tokens", "Where the tokens went", "Generated tokens", 1, count),
        by_phase("seconds", "Where the time went", f"Time ({symbol})", size, partial(charts.duration, unit=unit)),
        _over_rollouts(runs, "rollout-tokens", "Tokens per rollout", "In all rounds.", tokens),
    ]


def rewrites(runs: Runs) -> list[Chart]:
    fates = Chart("fates", "What became of the rewrites", "The label is the number of rewrites.")
    note = "In brackets, the number scored. Hard problems were picked for a low score, so some rise is chance."
    change = Chart("change", "Accuracy before and after", note)
    levels = sorted(category for run in runs.values() for category in _accuracy_bars(run))
    unpaired = "No rewrite was scored beside its original."
    share = percent_axis("Share of rewrites", range=WHOLE_RANGE)
    return [
        _bar_chart(runs, fates, _fate_bars, percent_axis("Share of rewrites"), _NO_REWRITE, ACCEPTED_FATES),
        _bar_chart(runs, change, _accuracy_bars, percent_axis("Mean accuracy"), unpaired, levels),
        _over_rollouts(runs, "accepted", "Accepted rewrites", "Those that passed every check.", share, _NO_REWRITE),
        *(_rewriter_rates(runs) if any(run.settings.get("train_rewriter") for run in runs.values()) else ()),
    ]


def _rewriter_rates(runs: Runs) -> list[Chart]:
    share = percent_axis("Share of rewrites", rangemode="tozero")
    leaks = "Caught giving the answer away. A trained rewriter may learn leaks that the check misses."
    drift = "Rejected as another problem, or with completions that agree on another answer."
    return [
        _over_rollouts(runs, "rewrites/leak_rate", "Rewrites that leak", leaks, share, _NO_REWRITE),
        _over_rollouts(runs, "rewrites/drift_rate", "Rewrites that drift", drift, share, _NO_REWRITE),
    ]


def guests(runs: Runs) -> list[Chart]:
    """No chart, and so no section, unless a run has guests."""
    if not any(run.totals("guests/") for run in runs.values()):
        return []
    fates = Chart("guest-fates", "What became of the guests", "The label is the number of guests.")
    share, number, absent = percent_axis("Share of guests"), axis("Guests", rangemode="tozero"), "None was asked for."
    return [
        _bar_chart(runs, fates, _guest_bars, share, absent, list(_GUEST_FATES.values())),
        _over_rollouts(runs, "guests/trained", "Guests trained on", "In each rollout.", number, absent),
    ]


def stability(runs: Runs) -> list[Chart]:
    chart = partial(_over_rollouts, runs)
    kl = axis("KL per token (nats)", rangemode="tozero", exponentformat="e")
    no_kl = "Not measured: beta is 0, or nothing was trained on."
    no_hard_kl = "Not measured: beta is 0, or no hard problem was trained on."
    share = percent_axis("Share of completions", range=WHOLE_RANGE)
    return [
        chart("kl", "KL to the starting model", "Over all trained tokens.", kl, no_kl),
        chart("entropy", "Entropy", "Over all trained tokens.", axis("Entropy (nats)"), "Nothing was trained on."),
        chart("length", "Completion length", "On the original problems.", axis("Mean tokens")),
        chart("kl/hard", "KL on hard problems", "Where CLPO loosens the KL penalty.", kl, no_hard_kl),
        chart("truncated", "Completions cut off", "They reached the length limit.", share),
        chart("batch/groups", "Groups trained on", "Originals and rewrites.", axis("Groups", rangemode="tozero")),
    ]


SECTIONS = {section.__name__: section for section in (curriculum, accuracy, cost, rewrites, guests, stability)}


def positions(run: Run, validations: Sequence[Measurement]) -> tuple[list[float], list[float]]:
    """For each validation, the rollouts done and the tokens generated in training before it.

    One that falls between two updates of a rollout has used all of that rollout's tokens.
    """
    steps = [one.step for one in run.rollouts]
    tokens = [0, *itertools.accumulate(one.metrics["rollout-tokens"] for one in run.rollouts)]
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


def _rollout_axis(runs: Runs) -> Json:
    """The same in every chart."""
    return _counting_axis("Rollout", max((one.rollout for run in runs.values() for one in run.rollouts), default=0))


def _counting_axis(title: str, last: float) -> Json:
    """From 0 to `last`, with whole numbers as ticks."""
    last = max(last, 1)
    return axis(title, range=[-0.04 * last, 1.04 * last], **({"dtick": 1} if last < 8 else {}))


def _over_rollouts(runs: Runs, metric: str, title: str, note: str, y: Json, absent: str = _NOT_LOGGED) -> Chart:
    lines = {
        key: Line([one.rollout for one in run.rollouts], [one.metrics.get(metric) for one in run.rollouts])
        for key, run in runs.items()
        if any(metric in one.metrics for one in run.rollouts)
    }
    chart = Chart(metric.replace("/", "-"), title, note, list(lines))
    if not lines:
        return _empty(runs, chart, absent)
    return chart._replace(figure=charts.line_figure(lines, _rollout_axis(runs), y, smooth=True))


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
        lines = {key: Line(places[key][x], [one.metrics.get(f"pass@{k}") for one in logged[key]]) for key in logged}
        figure = charts.line_figure(lines, x_axes[x], percent_axis(f"pass@{k}"))
        return Chart(f"validation-{number}-{suffix}", f"{prefix} {title}", note, list(logged), figure)

    found = [
        chart("rollouts", 1, 0, "by rollout", f"{size}At equal rollouts, as the paper compares."),
        chart("tokens", 1, 1, "by generated tokens", f"{size}At equal cost: rewriting counts too."),
    ]
    if largest_k > 1:
        found.append(chart("k", largest_k, 0, f"pass@{largest_k}", f"Solved at least once in {largest_k} tries."))
    return found


def _bar_chart(
    runs: Runs, chart: Chart, of: Callable[[Run], Bars], x: Json, absent: str, first: Sequence[str]
) -> Chart:
    """The categories in `first` lead, and the others follow as they occur."""
    bars = {key: values for key, run in runs.items() if (values := of(run))}
    if not bars:
        return _empty(runs, chart, absent)
    found = [category for values in bars.values() for category in values]
    categories = [category for category in dict.fromkeys([*first, *found]) if category in found]
    return chart._replace(keys=list(bars), figure=charts.bar_figure(bars, categories, x))


def _fate_bars(run: Run) -> Bars:
    return {fate: (n / run.fates.total(), f"{n:,}") for fate, n in run.fates.most_common()}


def _guest_bars(run: Run) -> Bars:
    fates = run.totals("guests/")
    asked = fates.pop("asked", 0)
    names = {fate: _GUEST_FATES.get(fate, fate.replace("rejected/", "Rejected: ").replace("_", " ")) for fate in fates}
    return {names[fate]: (n / asked, count(n)) for fate, n in fates.items() if n and asked}


def _accuracy_bars(run: Run) -> Bars:
    bars = {}
    for (level, sums), side in itertools.product(run.accuracy_sums.items(), ("original", "rewrite")):
        mean = sums[side] / sums["pairs"]
        bars[f"{level.title()}: {side}"] = mean, f"{mean:.0%} ({count(sums['pairs'])})"
    return bars


def _empty(runs: Runs, chart: Chart, reason: str) -> Chart:
    return chart._replace(note=reason if any(run.rollouts for run in runs.values()) else "No rollout has finished yet.")
