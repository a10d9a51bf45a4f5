"""The charts that are drawn from run logs, by section of the page."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean

from clpo_trl._report import charts
from clpo_trl._report.charts import WHOLE_RANGE, Bar, Bars, Chart, Json, axis, percent_axis, share_bar
from clpo_trl._report.curves import Axis, metric_line, set_names, set_sizes, validation_curve, validation_line
from clpo_trl._report.runs import ACCEPTED_FATES, OWN, Run, fates_of, summed, totals
from clpo_trl._report.study import View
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
_from_zero = partial(axis, rangemode="tozero")


def curriculum(view: View) -> Iterator[Chart]:
    notes = ["By each run's own thresholds."] * 3
    first, *rest = ([run.settings.get(f"{level}_threshold") for level in ("hard", "medium")] for run in view.runs)
    known = [f"{100 * threshold:.3g}%" for threshold in first if isinstance(threshold, int | float)]
    if len(known) == 2 and all(pair == first for pair in rest):
        hard, medium = known
        notes = [f"Accuracy at most {hard}.", f"Accuracy above {hard}, at most {medium}.", f"Accuracy above {medium}."]
    for level, note in zip(("hard", "medium", "easy"), notes, strict=True):
        yield _lines(view, f"share/{level}", f"{level.title()} problems", note, _share_of("problems"))


def accuracy(view: View) -> Iterator[Chart]:
    for number, name in enumerate(names := set_names(view.runs)):
        yield from _validation(view, name, number)
    if not names:
        yield Chart("validation", "Validation", "", None, "No validation has been logged.")
    note = "On each rollout's original problems."
    yield _lines(view, "accuracy", "Training accuracy", note, percent_axis("Accuracy"))
    if totals(view.runs, "failed/"):
        note = "Or interrupted. The others ended, and were wrong."
        yield _lines(view, "failed", "Failures that were cut off", note, _share_of("failures"))
    if totals(view.runs, "forced/"):
        note, absent = "Some of them may be guesses.", "No answer was forced."
        yield _lines(view, "forced", "Forced answers that were right", note, _share_of("forced answers"), absent)


def cost(view: View) -> Iterator[Chart]:
    def by_phase(kind: str, title: str, x: str, size: float, worded: Callable[[float], str]) -> Chart:
        def bars(runs: Sequence[Run]) -> Bars:
            means = {phase: total / len(runs) for phase, total in totals(runs, f"{kind}/").items()}
            return {_PHASES.get(phase, phase): Bar(n / size, worded(n)) for phase, n in means.items()}

        figure = charts.bar_figure({key: bars(runs) for key, runs in view.setups.items()}, axis(x), _PHASES.values())
        return Chart(kind, title, "Over all rollouts of a run, without validation.", figure, _why(view, _NOT_LOGGED))

    size, symbol = unit = time_unit(max(sum(totals([run], "seconds/").values()) for run in view.runs))
    yield by_phase("tokens", "Where the tokens went", "Generated tokens", 1, count)
    yield by_phase("seconds", "Where the time went", f"Time ({symbol})", size, partial(duration, unit=unit))
    yield _lines(view, "rollout-tokens", "Tokens per rollout", "In all rounds.", _from_zero("Generated tokens"))


def rewrites(view: View) -> Iterator[Chart]:
    bars = {key: _fate_bars(runs) for key, runs in view.setups.items()}
    figure = charts.bar_figure(bars, percent_axis("Share of rewrites"), ACCEPTED_FATES)
    note = "Of all rewrites, in all rollouts."
    yield Chart("fates", "What became of the rewrites", note, figure, _why(view, _NO_REWRITE))

    bars = {key: _accuracy_bars(runs) for key, runs in view.setups.items()}
    figure = charts.bar_figure(bars, percent_axis("Mean accuracy"), sorted(set().union(*bars.values())))
    note = "In brackets, the number scored. Hard problems were picked for a low score, so some rise is chance."
    absent = _why(view, "No rewrite was scored beside its original.")
    yield Chart("change", "Accuracy before and after", note, figure, absent)

    chart = partial(_lines, view, absent=_NO_REWRITE)
    yield chart("accepted", "Accepted rewrites", "Those that passed every check.", _share_of("rewrites"))
    if any(run.settings.get("train_rewriter") for run in view.runs):
        share = percent_axis("Share of rewrites", rangemode="tozero")
        note = "Caught giving the answer away. A trained rewriter may learn leaks that the check misses."
        yield chart("rewrites/leak_rate", "Rewrites that leak", note, share)
        note = "Rejected as another problem, or with completions that agree on another answer."
        yield chart("rewrites/drift_rate", "Rewrites that drift", note, share)


def guests(view: View) -> Iterator[Chart]:
    if totals(view.runs, "guests/"):
        bars, absent = {key: _guest_bars(runs) for key, runs in view.setups.items()}, "None was asked for."
        figure = charts.bar_figure(bars, percent_axis("Share of guests"), _GUEST_FATES.values())
        yield Chart("guest-fates", "What became of the guests", "Of all guests, in all rollouts.", figure, absent)
        yield _lines(view, "guests/trained", "Guests trained on", "In each rollout.", _from_zero("Guests"), absent)


def own_metrics(view: View) -> Iterator[Chart]:
    """Those that users' methods have logged. A name may be any text, so the charts are numbered."""
    for number, name in enumerate(sorted(totals(view.runs, OWN))):
        chart = _lines(view, OWN + name, name, "Logged by the method.", axis("Mean in the rollout"))
        yield chart._replace(id=f"own-{number}")


def stability(view: View) -> Iterator[Chart]:
    chart, kl = partial(_lines, view), _from_zero("KL per token (nats)", exponentformat="e")
    no_kl = "Not measured: beta is 0, or {} was trained on."
    yield chart("kl", "KL to the starting model", "Over all trained tokens.", kl, no_kl.format("nothing"))
    yield chart("entropy", "Entropy", "Over all trained tokens.", axis("Entropy (nats)"), "Nothing was trained on.")
    yield chart("length", "Completion length", "On the original problems.", axis("Mean tokens"))
    yield chart("kl/hard", "KL on hard problems", "Where hard_kl_scale applies.", kl, no_kl.format("no hard problem"))
    yield chart("truncated", "Completions cut off", "They reached the length limit.", _share_of("completions"))
    yield chart("batch/groups", "Groups trained on", "Originals and rewrites.", _from_zero("Groups"))


SECTIONS = {draw.__name__: draw for draw in (curriculum, accuracy, cost, rewrites, guests, own_metrics, stability)}
"""One that has no chart is left out."""


def _share_of(whole: str) -> Json:
    return percent_axis(f"Share of {whole}", range=WHOLE_RANGE)


def _counting_axis(title: str, last: float) -> Json:
    """From 0 to `last`, with whole numbers as ticks."""
    last = max(last, 1)
    return axis(title, range=[-0.04 * last, 1.04 * last], **({"dtick": 1} if last < 8 else {}))


def _rollout_axis(view: View) -> Json:
    """The same in every chart."""
    return _counting_axis("Rollout", max(run.done for run in view.runs))


def _lines(view: View, metric: str, title: str, note: str, y: Json, absent: str = _NOT_LOGGED) -> Chart:
    lines = {key: line for key, runs in view.setups.items() if (line := metric_line(runs, metric))}
    figure = charts.line_figure(lines, _rollout_axis(view), y) if lines else None
    return Chart(metric.replace("/", "-"), title, note, figure, _why(view, absent))


def _why(view: View, reason: str) -> str:
    return reason if any(run.rollouts for run in view.runs) else "No rollout has finished yet."


def _validation(view: View, name: str, number: int) -> Iterator[Chart]:
    runs = [run for run in view.runs if name in run.validations]
    shared = set.intersection(*(set(its[max(its)].scores) for its in (run.validations[name] for run in runs)))
    most = max((int(metric[5:]) for metric in shared if metric[5:].isdigit()), default=1)
    most_tokens = max(run.tokens[-1] for run in runs)
    x_axes = {"rollouts": _rollout_axis(view), "tokens": _counting_axis("Tokens generated in training", most_tokens)}
    sizes = set_sizes(runs, name)
    size = f"{' or '.join(f'{problems:,}' for problems in sizes)} problems. " if sizes else ""
    prefix = f"Validation on {name}" if name else "Validation"

    def chart(suffix: str, k: int, x: Axis, title: str, note: str) -> Chart:
        curves = {key: validation_curve(seeds, name, f"pass@{k}") for key, seeds in view.setups.items()}
        lines = {key: validation_line(view.setups[key], curve, x) for key, curve in curves.items() if curve}
        figure = charts.line_figure(lines, x_axes[x], percent_axis(f"pass@{k}"))
        return Chart(f"validation-{number}-{suffix}", f"{prefix}, {title}", size + note, figure)

    yield chart("rollouts", 1, "rollouts", "by rollout", "At equal rollouts, as the paper compares.")
    yield chart("tokens", 1, "tokens", "by generated tokens", "At equal cost: rewriting counts too.")
    if most > 1:
        yield chart("k", most, "rollouts", f"pass@{most}", f"Solved at least once in {most} tries.")


def _fate_bars(runs: Sequence[Run]) -> Bars:
    fates = fates_of(runs)
    return {fate: share_bar(n, fates.total()) for fate, n in fates.most_common()}


def _guest_bars(runs: Sequence[Run]) -> Bars:
    fates = totals(runs, "guests/")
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
