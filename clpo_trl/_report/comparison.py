"""Each setup against the baseline, on a validation set: what it spends to match it, and its score at equal cost."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.curves import (
    Axis,
    Curve,
    MeanPoint,
    Point,
    are_unlike,
    curves_of,
    mean_curve,
    point_at,
    set_names,
    shared_range,
)
from clpo_trl._report.estimates import Estimate, lead_over_seeds, over_seeds
from clpo_trl._report.runs import Run
from clpo_trl._report.study import View
from clpo_trl._report.tables import Cell, Table, setup_cell
from clpo_trl._report.wording import between, count, counted, duration, points, span, verdict

_HEAD = ["Setup", "Last pass@1", "Tokens to match", "Time to match", "At equal tokens", "At equal rollouts"]


class AtEqualCost(NamedTuple):
    cost: float
    """The most that every seed of both setups had spent at its last validation."""
    score: float
    baseline: float
    lead: Estimate | None


class Standing(NamedTuple):
    runs: Sequence[Run]
    seeds: int
    """Those of the runs that were validated on this set."""
    last: MeanPoint
    match: Point | None
    """The first validation at which the mean reaches the baseline's last."""
    at_equal: dict[Axis, AtEqualCost | None]


class Comparison(NamedTuple):
    set_name: str
    baseline: Key
    standings: Mapping[Key, Standing]
    """Empty if the baseline was not validated on this set."""


def compare(view: View) -> list[Comparison]:
    if view.baseline is None or len(view.setups) < 2:
        return []
    comparisons = []
    for name in set_names(view.setups):
        curves = {key: its for key, its in curves_of(view.setups, name).items() if mean_curve(its)}
        theirs = curves.get(view.baseline)
        standings = {key: _standing(view.setups[key], ours, theirs) for key, ours in curves.items()} if theirs else {}
        comparisons.append(Comparison(name, view.baseline, standings))
    return comparisons


def _standing(runs: Sequence[Run], ours: Sequence[Curve], theirs: Sequence[Curve]) -> Standing:
    means, target = mean_curve(ours), mean_curve(theirs)[-1].mean.score
    match = next((one.mean for one in means if one.mean.score >= target - 1e-9), None)
    axes: tuple[Axis, ...] = ("tokens", "rollouts")
    return Standing(runs, len(ours), means[-1], match, {axis: _at_equal(ours, theirs, axis) for axis in axes})


def _at_equal(ours: Sequence[Curve], theirs: Sequence[Curve], axis: Axis) -> AtEqualCost | None:
    start, end = shared_range([*ours, *theirs], axis)
    if end < start:
        return None
    first, second = ([point_at(curve, axis, end).score for curve in curves] for curves in (ours, theirs))
    return AtEqualCost(end, fmean(first), fmean(second), lead_over_seeds(first, second))


def records(comparison: Comparison) -> list[dict[str, Any]]:
    """As `report` returns them. A figure that does not exist is None."""
    rows = []
    for key, (runs, seeds, last, match, at_equal) in comparison.standings.items():
        row = {"set": comparison.set_name, "method": key.name, "baseline": comparison.baseline.name, "seeds": seeds}
        row |= {"score": last.mean.score, "tokens_to_match": match and match.tokens}
        row["hours_to_match"] = match.seconds / 3600 if match and not math.isnan(match.seconds) else None
        for axis, equal in at_equal.items():
            row |= {f"equal_{axis}": equal and equal.cost, f"score_at_equal_{axis}": equal and equal.score}
            row[f"baseline_at_equal_{axis}"] = equal and equal.baseline
            lead = equal.lead if equal and key != comparison.baseline else None
            row[f"separated_at_equal_{axis}"] = bool(lead and lead.excludes_zero)
        rows.append(row | {"finished": runs[0].finished})
    return rows


def comparison_table(view: View, comparison: Comparison, number: int) -> Table:
    name, baseline, standings = comparison
    title = f"Against {baseline.name}" + (f", on {name}" if name else "")
    lacks = "has no validation on this set that all its seeds have reached."
    if not standings:
        return Table(f"comparison-{number}", [], [], [f"{baseline.name} {lacks}"], title)
    target = standings[baseline]
    rows = [[setup_cell(key, its.runs), *_cells(its, target)] for key, its in standings.items()]
    notes = [f"To match is to reach {points(target.last.mean.score)}% pass@1, the last score of {baseline.name}."]
    if target.match and not target.match.rollouts:
        notes.append(f"{baseline.name} ends no higher than it began, so matching it shows nothing.")
    if view.baseline_stands_in:
        notes.append(f"The baseline is no run in this report, so {baseline.name} stands in for it.")
    if are_unlike(view.setups, name):
        notes.append("The runs were not all validated on the same problems, so their scores may not compare.")
    for key in view.setups:
        if key not in standings:
            notes.append(f"{key.name} {lacks}")
        elif key != baseline and (equal := standings[key].at_equal["tokens"]):
            seeds = standings[key].seeds, target.seeds
            notes.append(verdict((key.name, baseline.name), seeds, equal.lead, " at equal tokens"))
    return Table(f"comparison-{number}", [Cell(text) for text in _HEAD], rows, notes, title, records(comparison))


def _cells(standing: Standing, baseline: Standing) -> list[Cell]:
    last, spread = standing.last.mean, over_seeds(standing.last.scores, most=1)
    details = [f"{span(spread)} over {standing.seeds} seeds" if spread else "1 seed"]
    details.append(f"at rollout {last.rollouts:,g}" + ", unfinished" * (not standing.runs[0].finished))
    cells = [Cell(points(last.score), details), *_match_cells(standing)]
    if standing is baseline:
        return [*cells, *[Cell("baseline")] * 2]
    if standing.match and baseline.match and baseline.match.tokens:
        cells[1] = cells[1]._replace(details=[f"{standing.match.tokens / baseline.match.tokens:.2f} × the baseline's"])
    return [*cells, *(_equal_cell(equal, axis) for axis, equal in standing.at_equal.items())]


def _match_cells(standing: Standing) -> list[Cell]:
    spent = standing.match or standing.last.mean
    time = "" if math.isnan(spent.seconds) else duration(spent.seconds)
    if not standing.match:
        return [Cell("not reached", [f"in {amount}"] if amount else []) for amount in (count(spent.tokens), time)]
    if not time:
        return [Cell(count(spent.tokens)), Cell("–", ["the log lacks the run's beginning"])]
    processes = between(run.processes for run in standing.runs)
    return [Cell(count(spent.tokens)), Cell(time, [f"on {processes} processes"] * (processes != "1"))]


def _equal_cell(equal: AtEqualCost | None, axis: Axis) -> Cell:
    if equal is None:
        return Cell("–", ["the two curves do not overlap"])
    cost = f"{count(equal.cost)} tokens" if axis == "tokens" else counted(equal.cost, "rollout")
    lead = points(equal.score - equal.baseline, signed=True)
    lead += f" ({span(equal.lead, signed=True)})" if equal.lead else ""
    details = [f"against {points(equal.baseline)}, at {cost}", lead]
    return Cell(points(equal.score), details, strong=bool(equal.lead and equal.lead.excludes_zero))
