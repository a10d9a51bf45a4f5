"""A setup's line in a chart: the mean of its seeds, with its interval, its counts and its resumes."""

import math
from collections.abc import Sequence
from statistics import fmean

from clpo_trl._report.charts import SMOOTH_RADIUS, Count, Line, Mark
from clpo_trl._report.curves import Axis, MeanPoint
from clpo_trl._report.estimates import over_seeds
from clpo_trl._report.overview import changed, tokens_at
from clpo_trl._report.runs import OWN, Run

SMOOTH_FROM = 40
"""Points from which a noisy line is drawn faint, under its moving average."""


def metric_line(runs: Sequence[Run], metric: str) -> Line | None:
    """Over the rollouts that all seeds have made."""
    seeds = [{one.number: one for one in run.rollouts} for run in runs]
    numbers = [number for number in seeds[0] if all(number in its for its in seeds)]
    series = [[its[number].metrics.get(metric) for number in numbers] for its in seeds]
    means = _means(series)
    if all(mean is None for mean in means):
        return None
    unsmoothed = []
    if len(numbers) >= SMOOTH_FROM:
        series = list(map(moving_average, series))
        unsmoothed, means = means, _means(series)
    least = -math.inf if metric.startswith(OWN) else 0
    most = 1 if metric in runs[0].rollouts[0].wholes else math.inf
    intervals = [over_seeds(_known(values), least, most) for values in zip(*series, strict=True)]
    parts = [
        [(one.metrics[metric], one.wholes.get(metric, 0)) for its in seeds if metric in (one := its[number]).metrics]
        for number in numbers
    ]
    total = _counted([pair for its in parts for pair in its])
    return Line(numbers, means, intervals, list(map(_counted, parts)), _marks(runs, "rollouts"), unsmoothed, total)


def _counted(parts: Sequence[tuple[float, float]]) -> Count | None:
    """Of shares, each with its total. One that is no whole count, as when a sample went unjudged, is left out."""
    known = [(share * total, total) for share, total in parts if total and abs(math.remainder(share * total, 1)) < 1e-4]
    return Count(*(round(sum(its)) for its in zip(*known, strict=True))) if known else None


def validation_line(runs: Sequence[Run], means: Sequence[MeanPoint], axis: Axis) -> Line:
    x, y = [getattr(point.mean, axis) for point in means], [point.mean.score for point in means]
    return Line(x, y, [over_seeds(point.scores, most=1) for point in means], marks=_marks(runs, axis))


def moving_average(values: Sequence[float | None]) -> list[float | None]:
    """Centred, and over the values that exist."""
    windows = (values[max(0, i - SMOOTH_RADIUS) : i + SMOOTH_RADIUS + 1] for i in range(len(values)))
    return list(map(_mean, windows))


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Sequence[float | None]) -> float | None:
    return fmean(known) if (known := _known(values)) else None


def _means(series: Sequence[Sequence[float | None]]) -> list[float | None]:
    return list(map(_mean, zip(*series, strict=True)))


def _marks(runs: Sequence[Run], axis: Axis) -> list[Mark]:
    return [
        Mark(
            resume.rollout if axis == "rollouts" else tokens_at(run, resume),
            [f"{run.source.name} resumed after rollout {resume.rollout:,}", *changed(resume)],
        )
        for run in runs
        for resume in run.resumes
    ]
