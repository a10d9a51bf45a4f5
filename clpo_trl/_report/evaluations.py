"""Read `results.json`."""

from dataclasses import dataclass
from typing import Any

from clpo_trl._evaluation.results import FORMAT, VERSION
from clpo_trl._report.estimates import Estimate
from clpo_trl._report.runs import Run
from clpo_trl._report.sources import Source, written_by


@dataclass(frozen=True)
class BenchmarkScore:
    """One model on one benchmark."""

    pass_at: dict[int, Estimate]
    samples: int
    cut_off: float
    unanswered: float
    ungraded: float
    partial: bool
    """Whether `--limit`, or a run that was not finished, left problems out."""
    right_by_problem: dict[str, int]
    unscreened: bool


@dataclass(frozen=True, eq=False)
class Evaluation:
    source: Source
    model: str
    settings: dict[str, Any]
    benchmarks: dict[str, BenchmarkScore]
    run: Run | None = None
    """The run that trained its model, if that can be found."""
    checkpoint: str = ""
    """Its model's folder inside that run's, unless it is the final model. If the run has none yet, "unfinished"."""
    untrained: bool = False
    """Whether its model is the one from which some run started."""


def read_evaluation(source: Source) -> Evaluation:
    with written_by("clpo eval", source.file, FORMAT, VERSION) as results:
        benchmarks = {name: _scores(entry) for name, entry in results["benchmarks"].items()}
        return Evaluation(source, str(results.get("model") or ""), dict(results.get("settings") or {}), benchmarks)


def _fraction(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{value} is not a fraction between 0 and 1")
    return float(value)


def _scores(entry: dict[str, Any]) -> BenchmarkScore:
    ks = sorted({1} | {int(name.removeprefix("pass@")) for name in entry if name.startswith("pass@")})
    if int(entry["samples"]) < 1 or not entry["right_by_problem"]:
        raise ValueError("a benchmark has no samples")
    return BenchmarkScore(
        pass_at={k: Estimate(*map(_fraction, [entry[f"pass@{k}"], *entry["intervals"][f"pass@{k}"]])) for k in ks},
        samples=int(entry["samples"]),
        cut_off=_fraction(entry.get("cut_off") or 0),
        unanswered=_fraction(entry.get("unanswered") or 0),
        ungraded=_fraction(entry.get("ungraded") or 0),
        partial=not {"limit", "unfinished"}.isdisjoint(entry.get("left_out") or ()),
        right_by_problem={problem: int(right) for problem, right in entry["right_by_problem"].items()},
        unscreened=bool(entry.get("unscreened")),
    )
