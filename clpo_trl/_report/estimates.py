"""Means with 95% intervals: over the seeds of a setup, and over benchmarks."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def over_seeds(values: Sequence[float], least: float = 0, most: float = math.inf) -> Estimate | None:
    """Student's interval, cut off at `least` and at `most`. None for one seed."""
    if len(values) < 2:
        return None
    mean, margin = fmean(values), seed_margin(values)
    return Estimate(mean, max(mean - margin, least), min(mean + margin, most))


def seed_margin(values: Sequence[float]) -> float:
    return _t(len(values) - 1) * math.sqrt(variance(values) / len(values))


def lead_over_seeds(ours: Sequence[float] | float, theirs: Sequence[float] | float) -> Estimate | None:
    """Welch's interval for the difference of two shares. A bare number is the score of a model that has no seed.

    None if the seeds cannot tell their spread: one side has a single seed, or all seeds score alike.
    """
    sides = [side for side in (ours, theirs) if isinstance(side, Sequence)]
    if any(len(side) < 2 for side in sides) or all(math.isclose(min(side), max(side)) for side in sides):
        return None
    variances = [variance(side) / len(side) for side in sides]
    freedom = sum(variances) ** 2 / sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    first, second = (fmean(side) if isinstance(side, Sequence) else side for side in (ours, theirs))
    lead, margin = first - second, _t(freedom) * math.sqrt(sum(variances))
    return Estimate(lead, max(lead - margin, -1), min(lead + margin, 1))


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Each benchmark counts once, as in the paper's table. They are independent, so margins add in squares."""
    value = fmean(estimate.value for estimate in estimates)
    below = math.hypot(*(estimate.value - estimate.low for estimate in estimates)) / len(estimates)
    above = math.hypot(*(estimate.high - estimate.value for estimate in estimates)) / len(estimates)
    return Estimate(value, value - below, value + above)


def _t(freedom: float) -> float:
    """The value that Student's t exceeds in size 5% of the time."""
    from scipy.special import stdtrit  # slow to import, and of no use with one seed

    return float(stdtrit(freedom, 0.975))
