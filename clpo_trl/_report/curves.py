"""A run's validations, placed by what the run had spent, and the mean of several seeds' curves."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Literal, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.runs import Run
from clpo_trl._report.study import Setups, every_run
from clpo_trl._runs.log import HOLDOUT

Axis = Literal["rollouts", "tokens"]


class Point(NamedTuple):
    rollouts: float
    tokens: float
    seconds: float
    """NaN if the log lacks the run's beginning."""
    score: float


class MeanPoint(NamedTuple):
    mean: Point
    scores: list[float]
    """Of each seed."""


Curve = list[Point]


def set_names(setups: Setups) -> list[str]:
    return list(dict.fromkeys(name for run in every_run(setups) for name in run.validations))


def set_sizes(setups: Setups, name: str) -> list[int]:
    return sorted({one.problems for run in every_run(setups) for one in run.validations.get(name, {}).values()} - {0})


def are_unlike(setups: Setups, name: str) -> bool:
    """Whether the runs are known to have had different problems in this set."""
    logged = (run.settings.get("validation_problems") for run in every_run(setups))
    digests = {str(its[name or HOLDOUT]) for its in logged if isinstance(its, dict) and (name or HOLDOUT) in its}
    return len(digests) > 1 or len(set_sizes(setups, name)) > 1


def curves_of(setups: Setups, name: str, metric: str = "pass@1") -> Mapping[Key, list[Curve]]:
    """The curve of each seed that has been validated on this set."""
    found = {key: [its for run in runs if (its := _curve(run, name, metric))] for key, runs in setups.items()}
    return {key: curves for key, curves in found.items() if curves}


def _curve(run: Run, name: str, metric: str) -> Curve:
    """A validation that falls between two updates of a rollout has paid for all of that rollout."""
    steps = max((one.step / one.number for one in run.rollouts), default=1)
    numbers, tokens = [one.number for one in run.rollouts], run.tokens
    seconds = list(accumulate((one.total("seconds/") for one in run.rollouts), initial=math.nan if run.start else 0))
    points = []
    for step, validation in sorted(run.validations.get(name, {}).items()):
        begun = math.ceil(step / steps)
        if metric in validation.scores and (not step or (run.rollouts and begun <= run.done)):
            index = bisect_right(numbers, begun)
            place = begun if index and run.rollouts[index - 1].step == step else step / steps
            point = Point(place, tokens[index], seconds[index], validation.scores[metric])
            points.append(point if step else point._replace(tokens=0, seconds=0))
    return points


def shared_range(curves: Sequence[Curve], axis: Axis) -> tuple[float, float]:
    """It is empty if its end comes before its start."""
    return max(getattr(curve[0], axis) for curve in curves), min(getattr(curve[-1], axis) for curve in curves)


def point_at(curve: Curve, axis: Axis, place: float) -> Point:
    """On the straight line between the validations on either side of a place that the curve covers."""
    index = bisect_right(curve, place, key=lambda point: getattr(point, axis))
    before = curve[index - 1]
    if getattr(before, axis) == place:
        return before
    after = curve[index]
    share = (place - getattr(before, axis)) / (getattr(after, axis) - getattr(before, axis))
    return Point(*(old + share * (new - old) for old, new in zip(before, after, strict=True)))


def mean_curve(curves: Sequence[Curve]) -> list[MeanPoint]:
    """At the validations of the seed that ends first, since a mean of fewer and fewer seeds would jump."""
    start, _ = shared_range(curves, "rollouts")
    shortest = min(curves, key=lambda curve: curve[-1].rollouts)
    places = [point.rollouts for point in shortest if point.rollouts >= start]
    seeds = ([point_at(curve, "rollouts", place) for curve in curves] for place in places)
    return [MeanPoint(Point(*map(fmean, zip(*its, strict=True))), [one.score for one in its]) for its in seeds]
