"""pass@k, and 95% intervals: over problems, over seeds and over benchmarks."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def pass_at_k(samples: int, right: int, k: int) -> float:
    """The unbiased estimate of the chance that k samples hold a right one (Chen et al. 2021)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def ks_up_to(samples: int) -> list[int]:
    """The k that are reported: the powers of two, and the number of samples itself."""
    return sorted({2**power for power in range(samples.bit_length())} | {samples})


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of one score per problem.

    It is the normal interval after adding z²/2 (about two) imaginary problems at each end of the scale. On scores of
    0 and 1 that is the Agresti-Coull interval. Unlike a bootstrap, it keeps a width when every problem scores the same.
    """
    return _padded_interval(scores, {0.0: _Z**2 / 2, 1.0: _Z**2 / 2})


def gain_interval(gains: Sequence[float]) -> tuple[float, float]:
    """The same for paired differences. With one sample a problem, it is Agresti and Min's interval."""
    return _padded_interval(gains, {-1.0: 0.5, 0.0: 1.0, 1.0: 0.5})


def _padded_interval(scores: Sequence[float], imaginary: dict[float, float]) -> tuple[float, float]:
    """`imaginary` gives the number of problems to add at each score, the ends of the scale among them."""
    weighted = [*((score, 1.0) for score in scores), *imaginary.items()]
    count = len(scores) + sum(imaginary.values())
    centre = sum(score * weight for score, weight in weighted) / count
    spread = sum((score - centre) ** 2 * weight for score, weight in weighted) / count
    margin = _Z * math.sqrt(spread / count)
    return max(min(imaginary), centre - margin), min(max(imaginary), centre + margin)


def over_seeds(values: Sequence[float], least: float = 0, most: float = math.inf) -> Estimate | None:
    """Student's interval, cut off at `least` and at `most`. None for one seed."""
    if len(values) < 2:
        return None
    mean, margin = fmean(values), seed_margin(values)
    return Estimate(mean, max(mean - margin, least), min(mean + margin, most))


def seed_margin(values: Sequence[float]) -> float:
    return _t(len(values) - 1) * math.sqrt(variance(values) / len(values))


def lead_over_seeds(ours: Sequence[float], theirs: Sequence[float]) -> Estimate | None:
    """Welch's interval for the difference of two shares. None if one side has a single seed, or no seeds differ."""
    sides = ours, theirs
    if any(len(side) < 2 for side in sides) or all(math.isclose(min(side), max(side)) for side in sides):
        return None
    variances = [variance(side) / len(side) for side in sides]
    freedom = sum(variances) ** 2 / sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    lead, margin = fmean(ours) - fmean(theirs), _t(freedom) * math.sqrt(sum(variances))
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
