"""pass@k, and intervals over problems."""

import math
from collections.abc import Sequence
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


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
    variance = sum((score - centre) ** 2 * weight for score, weight in weighted) / count
    margin = _Z * math.sqrt(variance / count)
    return max(min(imaginary), centre - margin), min(max(imaginary), centre + margin)
