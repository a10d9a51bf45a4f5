"""The charts that are drawn from run logs, by section of the page."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import fmean

from clpo_trl._report import charts
from clpo_trl._report.charts import WHOLE_RANGE, Bar, Bars, Chart, Json, axis, percent_axis, share_bar
from clpo_trl._report.curves import Axis, curves_of, mean_curve, set_names, set_sizes
from clpo_trl._report.lines import metric_line, validation_line
from clpo_trl._report.runs import ACCEPTED_FATES, OWN, Run, summed
from clpo_trl._report.study import Setups, every_run
from clpo_trl._report.wording import count, duration, time_unit

_PHASES = {
    "solve": "Solving problems",
    "rewrite": "Writing rewrites",
    "judge": "Judging rewrites",
    "solve_rewrites": "Solving rewrites",
    "resample": "Sampling again",
    "traces": "Getting traces",
    "solve_prefixes": "Solving from prefixes",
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


def curriculum(setups: Setups) -> list[Chart]:
    notes = dict.fromkeys(("hard", "medium", "easy"), "By each run's own thresholds.")
    thresholds = [[run.settings.get(f"{level}_threshold") for level in ("hard", "medium")] for run in every_run(setups)]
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
        _over_rollouts(setups, f"share/{level}", f"{level.title()} problems", note, y) for level, note in notes.items()
    ]


def accuracy(setups: Setups) -> list[Chart]:
    found = [chart for number, name in enumerate(set_names(setups)) for chart in _validation(setups, name, number)]
    note = "On each rollout's original problems."
    training = _over_rollouts(setups, "accuracy", "Training accuracy", note, percent_axis("Accuracy"))
    share, note = partial(percent_axis, range=WHOLE_RANGE), "Or interrupted. The others ended, and were wrong."
    stopped = []
    if any(run.totals("failed/") for run in every_run(setups)):
        stopped.append(_over_rollouts(setups, "failed", "Failures that were cut off", note, share("Share of failures")))
    if any(run.totals("forced/") for run in every_run(setups)):
        y, guess, none = share("Share of forced answers"), "Some of them may be guesses.", "No answer was forced."
        stopped.append(_over_rollouts(setups, "forced", "Forced answers that were right", guess, y, none))
    return [*(found or [Chart("validation", "Validation", "No validation has been logged.")]), training, *stopped]


def cost(setups: Setups) -> list[Chart]:
    def by_phase(kind: str, title: str, x: str, size: float, worded: Callable[[float], str]) -> Chart:
        def bars(runs: Sequence[Run]) -> Bars:
            means = {phase: n / len(runs) for phase, n in summed(run.totals(f"{kind}/") for run in runs).items()}
            return {_PHASES.get(phase, phase): Bar(n / size, worded(n)) for phase, n in means.items()}

        note = "Over all rollouts of a run, without validation."
        return _bar_chart(setups, Chart(kind, title, note), bars, axis(x), _NOT_LOGGED, _PHASES.values())

    size, symbol = unit = time_unit(max(sum(run.totals("seconds/").values()) for run in every_run(setups)))
    tokens = axis("Generated tokens", rangemode="tozero")
    return [
        by_phase("tokens", "Where the tokens went", "Generated tokens", 1, count),
        by_phase("seconds", "Where the time went", f"Time ({symbol})", size, partial(duration, unit=unit)),
        _over_rollouts(setups, "rollout-tokens", "Tokens per rollout", "In all rounds.", tokens),
    ]


def rewrites(setups: Setups) -> list[Chart]:
    fates = Chart("fates", "What became of the rewrites", "Of all rewrites, in all rollouts.")
    note = "In brackets, the number scored. Hard problems were picked for a low score, so some rise is chance."
    change = Chart("change", "Accuracy before and after", note)
    levels = sorted(category for runs in setups.values() for category in _accuracy_bars(runs))
    unpaired = "No rewrite was scored beside its original."
    share = percent_axis("Share of rewrites", range=WHOLE_RANGE)
    return [
        _bar_chart(setups, fates, _fate_bars, percent_axis("Share of rewrites"), _NO_REWRITE, ACCEPTED_FATES),
        _bar_chart(setups, change, _accuracy_bars, percent_axis("Mean accuracy"), unpaired, levels),
        _over_rollouts(setups, "accepted", "Accepted rewrites", "Those that passed every check.", share, _NO_REWRITE),
        *(_rewriter_rates(setups) if any(run.settings.get("train_rewriter") for run in every_run(setups)) else ()),
    ]


def _rewriter_rates(setups: Setups) -> list[Chart]:
    share = percent_axis("Share of rewrites", rangemode="tozero")
    leaks = "Caught giving the answer away. A trained rewriter may learn leaks that the check misses."
    drift = "Rejected as another problem, or with completions that agree on another answer."
    return [
        _over_rollouts(setups, "rewrites/leak_rate", "Rewrites that leak", leaks, share, _NO_REWRITE),
        _over_rollouts(setups, "rewrites/drift_rate", "Rewrites that drift", drift, share, _NO_REWRITE),
    ]


def guests(setups: Setups) -> list[Chart]:
    """No chart, and so no section, unless a run has guests."""
    if not any(run.totals("guests/") for run in every_run(setups)):
        return []
    fates = Chart("guest-fates", "What became of the guests", "Of all guests, in all rollouts.")
    share, number, absent = percent_axis("Share of guests"), axis("Guests", rangemode="tozero"), "None was asked for."
    return [
        _bar_chart(setups, fates, _guest_bars, share, absent, _GUEST_FATES.values()),
        _over_rollouts(setups, "guests/trained", "Guests trained on", "In each rollout.", number, absent),
    ]


def stability(setups: Setups) -> list[Chart]:
    chart = partial(_over_rollouts, setups)
    kl = axis("KL per token (nats)", rangemode="tozero", exponentformat="e")
    no_kl = "Not measured: beta is 0, or nothing was trained on."
    no_hard_kl = "Not measured: beta is 0, or no hard problem was trained on."
    share = percent_axis("Share of completions", range=WHOLE_RANGE)
    return [
        chart("kl", "KL to the starting model", "Over all trained tokens.", kl, no_kl),
        chart("entropy", "Entropy", "Over all trained tokens.", axis("Entropy (nats)"), "Nothing was trained on."),
        chart("length", "Completion length", "On the original problems.", axis("Mean tokens")),
        chart("kl/hard", "KL on hard problems", "Where hard_kl_scale applies.", kl, no_hard_kl),
        chart("truncated", "Completions cut off", "They reached the length limit.", share),
        chart("batch/groups", "Groups trained on", "Originals and rewrites.", axis("Groups", rangemode="tozero")),
    ]


def own_metrics(setups: Setups) -> list[Chart]:
    """Those that users' methods have logged. A name may be any text, so the charts are numbered."""
    names = sorted({name for run in every_run(setups) for name in run.totals(OWN)})
    note, y = "Logged by the method.", axis("Mean in the rollout")
    return [
        _over_rollouts(setups, OWN + name, name, note, y)._replace(id=f"own-{number}")
        for number, name in enumerate(names)
    ]


SECTIONS = {draw.__name__: draw for draw in (curriculum, accuracy, cost, rewrites, guests, own_metrics, stability)}


def _rollout_axis(setups: Setups) -> Json:
    """The same in every chart."""
    return _counting_axis("Rollout", max(run.done for run in every_run(setups)))


def _counting_axis(title: str, last: float) -> Json:
    """From 0 to `last`, with whole numbers as ticks."""
    last = max(last, 1)
    return axis(title, range=[-0.04 * last, 1.04 * last], **({"dtick": 1} if last < 8 else {}))


def _over_rollouts(setups: Setups, metric: str, title: str, note: str, y: Json, absent: str = _NOT_LOGGED) -> Chart:
    lines = {key: line for key, runs in setups.items() if (line := metric_line(runs, metric))}
    figure = charts.line_figure(lines, _rollout_axis(setups), y) if lines else None
    return Chart(metric.replace("/", "-"), title, note if figure else _why_empty(setups, absent), figure)


def _validation(setups: Setups, name: str, number: int) -> list[Chart]:
    runs = [run for run in every_run(setups) if name in run.validations]
    lasts = [its[max(its)].scores for its in (run.validations[name] for run in runs)]
    shared = set.intersection(*map(set, lasts))
    largest_k = max((int(metric[5:]) for metric in shared if metric[5:].isdigit()), default=1)
    most_tokens = max(run.tokens[-1] for run in runs)
    x_axes = {"rollouts": _rollout_axis(setups), "tokens": _counting_axis("Tokens generated in training", most_tokens)}
    sizes = set_sizes(setups, name)
    size = f"{' or '.join(f'{problems:,}' for problems in sizes)} problems. " if sizes else ""
    prefix = f"Validation on {name}" if name else "Validation"

    def chart(suffix: str, k: int, x: Axis, title: str, note: str) -> Chart:
        curves = curves_of(setups, name, f"pass@{k}")
        lines = {key: validation_line(setups[key], means, x) for key in curves if (means := mean_curve(curves[key]))}
        figure = charts.line_figure(lines, x_axes[x], percent_axis(f"pass@{k}"))
        return Chart(f"validation-{number}-{suffix}", f"{prefix}, {title}", size + note, figure)

    found = [
        chart("rollouts", 1, "rollouts", "by rollout", "At equal rollouts, as the paper compares."),
        chart("tokens", 1, "tokens", "by generated tokens", "At equal cost: rewriting counts too."),
    ]
    if largest_k > 1:
        found.append(
            chart("k", largest_k, "rollouts", f"pass@{largest_k}", f"Solved at least once in {largest_k} tries.")
        )
    return found


def _bar_chart(
    setups: Setups, chart: Chart, of: Callable[[Sequence[Run]], Bars], x: Json, absent: str, first: Iterable[str]
) -> Chart:
    figure = charts.bar_figure({key: of(runs) for key, runs in setups.items()}, x, first)
    return chart._replace(figure=figure) if figure else chart._replace(note=_why_empty(setups, absent))


def _fate_bars(runs: Sequence[Run]) -> Bars:
    fates = summed(run.fates for run in runs)
    return {fate: share_bar(n, fates.total()) for fate, n in fates.most_common()}


def _guest_bars(runs: Sequence[Run]) -> Bars:
    fates = summed(run.totals("guests/") for run in runs)
    asked = fates.pop("asked", 0)
    names = {fate: _GUEST_FATES.get(fate, fate.replace("rejected/", "Rejected: ").replace("_", " ")) for fate in fates}
    return {names[fate]: share_bar(n, asked) for fate, n in fates.items() if n and asked}


def _accuracy_bars(runs: Sequence[Run]) -> Bars:
    pairs = summed(one.pairs for run in runs for one in run.rollouts)
    bars = {}
    for level in dict.fromkeys(level for level, _, _ in pairs):
        _, before, after = zip(*(pair for pair in pairs.elements() if pair[0] == level), strict=True)
        for side, mean in (("original", fmean(before)), ("rewrite", fmean(after))):
            label = f"{mean:.0%} ({count(len(before))})"
            bars[f"{level.title()}: {side}"] = Bar(mean, label, {"Rewrites scored": len(before)})
    return bars


def _why_empty(setups: Setups, reason: str) -> str:
    return reason if any(run.rollouts for run in every_run(setups)) else "No rollout has finished yet."
