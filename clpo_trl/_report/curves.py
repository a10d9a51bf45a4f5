"""A setup's curves: the mean of its seeds' metrics by rollout, and of their validations by what they had spent."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import Literal, NamedTuple

from clpo_trl._report.charts import SMOOTH_RADIUS, Count, Line
from clpo_trl._report.runs import OWN, LoggedRollout, Run
from clpo_trl._statistics import Estimate, over_seeds

SMOOTH_FROM = 40
"""Points from which a noisy line is drawn faint, under its moving average."""
Axis = Literal["rollouts", "tokens"]


class Point(NamedTuple):
    rollouts: float
    tokens: float
    seconds: float
    """NaN if the log lacks the run's beginning."""
    score: float


class Curve(NamedTuple):
    seeds: list[list[Point]]
    """The validations of each run that has any on this set."""
    mean: list[Point]
    intervals: list[Estimate | None]


def set_names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.validations))


def set_sizes(runs: Sequence[Run], name: str) -> list[int]:
    return sorted({one.problems for run in runs for one in run.validations.get(name, {}).values()} - {0})


def validation_curve(runs: Sequence[Run], name: str, metric: str = "pass@1") -> Curve | None:
    """The mean is at the validations of the seed that ends first, since a mean of fewer and fewer seeds would jump."""
    seeds = [points for run in runs if (points := _points(run, name, metric))]
    shortest = min(seeds, key=lambda points: points[-1].rollouts, default=[])
    places = [point.rollouts for point in shortest if all(point.rollouts >= its[0].rollouts for its in seeds)]
    found = [[point_at(points, "rollouts", place) for points in seeds] for place in places]
    mean = [Point(*map(fmean, zip(*its, strict=True))) for its in found]
    return Curve(seeds, mean, [over_seeds([one.score for one in its], most=1) for its in found]) if mean else None


def _points(run: Run, name: str, metric: str) -> list[Point]:
    """A validation that falls between two updates of a rollout has paid for all of that rollout."""
    steps = max((one.step / one.number for one in run.rollouts), default=1)
    numbers, tokens = [one.number for one in run.rollouts], run.tokens
    each = (one.metrics["rollout-seconds"] for one in run.rollouts)
    seconds = list(accumulate(each, initial=math.nan if run.start else 0))
    points = []
    for step, validation in sorted(run.validations.get(name, {}).items()):
        begun = math.ceil(step / steps)
        if metric in validation.scores and (not step or (run.rollouts and begun <= run.done)):
            index = bisect_right(numbers, begun)
            place = begun if index and run.rollouts[index - 1].step == step else step / steps
            point = Point(place, tokens[index], seconds[index], validation.scores[metric])
            points.append(point if step else point._replace(tokens=0, seconds=0))
    return points


def point_at(curve: Sequence[Point], axis: Axis, place: float) -> Point:
    """On the straight line between the validations on either side of a place that the curve covers."""
    index = bisect_right(curve, place, key=lambda point: getattr(point, axis))
    before = curve[index - 1]
    if getattr(before, axis) == place:
        return before
    after = curve[index]
    share = (place - getattr(before, axis)) / (getattr(after, axis) - getattr(before, axis))
    return Point(*(old + share * (new - old) for old, new in zip(before, after, strict=True)))


def validation_line(runs: Sequence[Run], curve: Curve, axis: Axis) -> Line:
    x, y = [getattr(point, axis) for point in curve.mean], [point.score for point in curve.mean]
    return Line(x, y, curve.intervals, resumes=_resumes(runs, axis))


def metric_line(runs: Sequence[Run], metric: str) -> Line | None:
    """Over the rollouts that all seeds have made."""
    seeds = [{one.number: one for one in run.rollouts} for run in runs]
    numbers = [number for number in seeds[0] if all(number in its for its in seeds)]
    series = [[its[number].metrics.get(metric) for number in numbers] for its in seeds]
    if not any(map(_known, series)):
        return None
    unsmoothed = []
    if len(numbers) >= SMOOTH_FROM:
        unsmoothed, series = list(map(_mean, zip(*series, strict=True))), list(map(moving_average, series))
    least = -math.inf if metric.startswith(OWN) else 0
    most = 1 if metric in runs[0].rollouts[0].wholes else math.inf
    means = list(map(_mean, zip(*series, strict=True)))
    intervals = [over_seeds(_known(values), least, most) for values in zip(*series, strict=True)]
    counts = [_counted([its[number] for its in seeds], metric) for number in numbers]
    total = _counted([its[number] for number in numbers for its in seeds], metric)
    return Line(numbers, means, intervals, counts, _resumes(runs, "rollouts"), unsmoothed, total)


def _counted(rollouts: Sequence[LoggedRollout], metric: str) -> Count | None:
    """Behind a share. One that is no whole count, as when a sample went unjudged, is left out."""
    parts = [(one.metrics[metric], one.wholes.get(metric, 0)) for one in rollouts if metric in one.metrics]
    known = [(share * total, total) for share, total in parts if total and abs(math.remainder(share * total, 1)) < 1e-4]
    return Count(*(round(sum(its)) for its in zip(*known, strict=True))) if known else None


def moving_average(values: Sequence[float | None]) -> list[float | None]:
    """Centred, and over the values that exist."""
    windows = (values[max(0, i - SMOOTH_RADIUS) : i + SMOOTH_RADIUS + 1] for i in range(len(values)))
    return list(map(_mean, windows))


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Sequence[float | None]) -> float | None:
    return fmean(known) if (known := _known(values)) else None


def _resumes(runs: Sequence[Run], axis: Axis) -> list[tuple[float, list[str]]]:
    return [
        (
            resume.rollout if axis == "rollouts" else run.tokens_at(resume),
            [f"{run.source.name} resumed after rollout {resume.rollout:,}", *resume.changed],
        )
        for run in runs
        for resume in run.resumes
    ]
