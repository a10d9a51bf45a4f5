"""Read `results.json`, compare evaluations problem by problem, and draw their tables and curves."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._evaluation.results import FORMAT, VERSION
from clpo_trl._files import reading, require_known_version
from clpo_trl._report.charts import WHOLE_RANGE, Chart, Key, Line, axis, line_figure, percent_axis, points
from clpo_trl._report.sources import Source
from clpo_trl._report.tables import ABSENT, Cell, Table
from clpo_trl._statistics import gain_interval, ks_up_to

ALL_PAIRS_UP_TO = 4
"""With more evaluations than this, each is compared with the first alone."""


class Estimate(NamedTuple):
    """A fraction and its 95% interval."""

    value: float
    low: float
    high: float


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


@dataclass(frozen=True)
class Evaluation:
    source: Source
    model: str
    settings: dict[str, Any]
    benchmarks: dict[str, BenchmarkScore]


def read_evaluation(source: Source) -> Evaluation:
    with reading(source.file):
        stored = source.file.read_bytes()
    try:
        results = json.loads(stored)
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


def paired_difference(scores: BenchmarkScore, baseline: BenchmarkScore) -> tuple[Estimate, int] | None:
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


def _scores(entry: dict[str, Any]) -> BenchmarkScore:
    ks = sorted({1} | {int(name.removeprefix("pass@")) for name in entry if name.startswith("pass@")})
    if int(entry["samples"]) < 1:
        raise ValueError("a benchmark has no samples")
    return BenchmarkScore(
        pass_at={k: Estimate(*map(_fraction, [entry[f"pass@{k}"], *entry["intervals"][f"pass@{k}"]])) for k in ks},
        samples=int(entry["samples"]),
        cut_off=_fraction(entry.get("cut_off") or 0),
        unanswered=_fraction(entry.get("unanswered") or 0),
        ungraded=_fraction(entry.get("ungraded") or 0),
        partial=not {"limit", "unfinished"}.isdisjoint(entry.get("left_out") or ()),
        right_by_problem={problem: int(right) for problem, right in entry["right_by_problem"].items()},
    )


Evaluations = Mapping[Key, Evaluation]


def score_table(evaluations: Evaluations) -> Table:
    rows = [
        [Cell(name), *(_score_cell(one.benchmarks.get(name)) for one in evaluations.values())]
        for name in _names(evaluations)
    ]
    shared = [name for name in _names(evaluations) if all(name in one.benchmarks for one in evaluations.values())]
    if len(shared) > 1:
        means = [mean_of([one.benchmarks[name].pass_at[1] for name in shared]) for one in evaluations.values()]
        label = Cell("Mean", [f"of {len(shared)} benchmarks" + (" that all have" if len(shared) < len(rows) else "")])
        rows.append([label, *(Cell(points(mean.value), [_span(mean)]) for mean in means)])
    head = [Cell("Benchmark"), *(Cell(key.name, [one.model], key) for key, one in evaluations.items())]
    note = "pass@1 in percent, its 95% interval over problems, and the number of problems × samples of each."
    return Table("scores", head, rows, [note])


def difference_table(evaluations: Evaluations) -> Table | None:
    pairs = list(itertools.combinations(evaluations, 2))
    if len(evaluations) > ALL_PAIRS_UP_TO:
        pairs = pairs[: len(evaluations) - 1]
    names = _names(evaluations)
    columns = [_differences(evaluations[key], evaluations[baseline], names) for baseline, key in pairs]
    if all(cell == ABSENT for column in columns for cell in column):
        return None
    rows = [[Cell(name), *cells] for name, *cells in zip([*names, "Mean"], *columns, strict=True)]
    head = [Cell("Benchmark"), *(Cell(key.name, [f"minus {baseline.name}"], key) for baseline, key in pairs)]
    note = (
        "Points of pass@1 on the problems that both were given, with a 95% interval; bold where it leaves out zero. "
        "The interval covers the choice of problems and samples, not the luck of one training run."
    )
    return Table("differences", head, rows[:-1] if set(rows[-1][1:]) == {ABSENT} else rows, [note])


def pass_at_k_charts(evaluations: Evaluations) -> list[Chart]:
    charts = []
    for number, name in enumerate(_names(evaluations)):
        curves = {key: one.benchmarks[name].pass_at for key, one in evaluations.items() if name in one.benchmarks}
        largest = max(max(curve) for curve in curves.values())
        if largest == 1:
            continue
        lines = {
            key: Line(list(curve), [at.value for at in curve.values()], [(at.low, at.high) for at in curve.values()])
            for key, curve in curves.items()
        }
        x = axis("k (samples per problem)", type="log", tickvals=ks_up_to(largest))
        figure = line_figure(lines, x, percent_axis("pass@k", range=WHOLE_RANGE))
        charts.append(Chart(f"pass-at-k-{number}", name, "Bars are 95% intervals.", list(curves), figure))
    return charts


def _names(evaluations: Evaluations) -> list[str]:
    return list(dict.fromkeys(name for one in evaluations.values() for name in one.benchmarks))


def _span(estimate: Estimate, signed: bool = False) -> str:
    return f"{points(estimate.low, signed)} to {points(estimate.high, signed)}"


def _score_cell(scores: BenchmarkScore | None) -> Cell:
    if scores is None:
        return ABSENT
    size = f"{len(scores.right_by_problem):,} problems × {scores.samples}" + (", only a part" if scores.partial else "")
    shares = {"cut off": scores.cut_off, "unanswered": scores.unanswered, "ungraded": scores.ungraded}
    lost = [f"{points(share)}% {name}" for name, share in shares.items() if share]
    return Cell(points(scores.pass_at[1].value), [_span(scores.pass_at[1]), size, *lost])


def _differences(evaluation: Evaluation, baseline: Evaluation, names: list[str]) -> list[Cell]:
    """A cell for each benchmark, and one for their mean."""
    cells, estimates = [], []
    for name in names:
        ours, theirs = evaluation.benchmarks.get(name), baseline.benchmarks.get(name)
        if ours is None or theirs is None:
            cells.append(ABSENT)
        elif paired := paired_difference(ours, theirs):
            estimates.append(paired[0])
            cells.append(_difference_cell(paired[0], f"{paired[1]:,} problems"))
        else:
            cells.append(Cell("–", ["no problem in common"]))
    return [*cells, _difference_cell(mean_of(estimates), f"{len(estimates)} benchmarks") if estimates[1:] else ABSENT]


def _difference_cell(estimate: Estimate, size: str) -> Cell:
    clear = estimate.low > 0 or estimate.high < 0
    return Cell(points(estimate.value, signed=True), (f"{_span(estimate, signed=True)}, {size}",), strong=clear)
