"""Read `results.json`, and compare two evaluations problem by problem."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._evaluation.intervals import gain_interval
from clpo_trl._evaluation.results import FORMAT, VERSION
from clpo_trl._files import require_known_version
from clpo_trl._report.sources import Source


class Estimate(NamedTuple):
    """A fraction and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Scores:
    """One model on one benchmark."""

    pass_at: dict[int, Estimate]
    samples: int
    cut_off: float
    unanswered: float
    ungraded: float
    partial: bool
    """Whether `--limit`, or a run that was not finished, left problems out."""
    right_by_problem: dict[str, int]


@dataclass(frozen=True)
class Evaluation:
    source: Source
    model: str
    settings: dict[str, Any]
    benchmarks: dict[str, Scores]


def read_evaluation(source: Source) -> Evaluation:
    try:
        results = json.loads(source.file.read_bytes())
    except OSError as error:
        raise InputError(f"{source.file} cannot be read: {error.strerror}. Check its permissions.") from error
    except ValueError:
        raise InputError(f"{source.file} is not valid JSON. Run `clpo eval` again to write it anew.") from None
    if not isinstance(results, dict) or results.get("format") != FORMAT:
        raise InputError(f"{source.file} was not written by `clpo eval`: it does not name the format {FORMAT!r}.")
    require_known_version(results, VERSION, source.file)
    try:
        benchmarks = {name: _scores(entry) for name, entry in results["benchmarks"].items()}
        return Evaluation(source, str(results.get("model") or ""), dict(results.get("settings") or {}), benchmarks)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{source.file} is damaged: {cause}. Run `clpo eval` again to write it anew.") from None


def paired_difference(scores: Scores, baseline: Scores) -> tuple[Estimate, int] | None:
    """The gain in pass@1 on the problems that both have, and their number. None if they share none."""
    gains = [
        right / scores.samples - baseline.right_by_problem[problem] / baseline.samples
        for problem, right in scores.right_by_problem.items()
        if problem in baseline.right_by_problem
    ]
    return (Estimate(fmean(gains), *gain_interval(gains)), len(gains)) if gains else None


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Each benchmark counts once, as in the paper's table. They are independent, so margins add in squares."""
    value = fmean(estimate.value for estimate in estimates)
    below = math.hypot(*(estimate.value - estimate.low for estimate in estimates)) / len(estimates)
    above = math.hypot(*(estimate.high - estimate.value for estimate in estimates)) / len(estimates)
    return Estimate(value, value - below, value + above)


def _fraction(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{value} is not a fraction between 0 and 1")
    return float(value)


def _scores(entry: dict[str, Any]) -> Scores:
    ks = sorted({1} | {int(name.removeprefix("pass@")) for name in entry if name.startswith("pass@")})
    if int(entry["samples"]) < 1:
        raise ValueError("a benchmark has no samples")
    return Scores(
        pass_at={k: Estimate(*map(_fraction, [entry[f"pass@{k}"], *entry["intervals"][f"pass@{k}"]])) for k in ks},
        samples=int(entry["samples"]),
        cut_off=_fraction(entry.get("cut_off") or 0),
        unanswered=_fraction(entry.get("unanswered") or 0),
        ungraded=_fraction(entry.get("ungraded") or 0),
        partial=not {"limit", "unfinished"}.isdisjoint(entry.get("left_out") or ()),
        right_by_problem={problem: int(right) for problem, right in entry["right_by_problem"].items()},
    )
