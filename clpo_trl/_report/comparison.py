"""Each setup against the baseline, on a validation set: what it spends to match it, and its score at equal cost."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.curves import Axis, Curve, Point, point_at, set_names, set_sizes, validation_curve
from clpo_trl._report.runs import Run
from clpo_trl._report.study import View
from clpo_trl._report.tables import Cell, Table, seed_list
from clpo_trl._report.wording import Record, between, count, counted, duration, points, span, verdict
from clpo_trl._runs.log import HOLDOUT
from clpo_trl._statistics import Estimate, lead_over_seeds

_HEAD = ["Setup", "Last pass@1", "Tokens to match", "Time to match", "At equal tokens", "At equal rollouts"]
_AXES: tuple[Axis, ...] = ("tokens", "rollouts")


class _AtEqualCost(NamedTuple):
    cost: float
    """The most that every seed of both setups had spent at its last validation."""
    score: float
    baseline: float
    lead: Estimate | None


def comparison_tables(view: View) -> list[Table]:
    """One for each validation set. `report` returns their records."""
    if view.baseline is None or len(view.setups) < 2:
        return []
    return [_table(view, view.baseline, name, f"comparison-{n}") for n, name in enumerate(set_names(view.runs))]


def _table(view: View, baseline: Key, name: str, table_id: str) -> Table:
    title = f"Against {baseline.name}" + (f", on {name}" if name else "")
    lacks = "has no validation on this set that all its seeds have reached."
    if not (theirs := validation_curve(view.setups[baseline], name)):
        return Table(table_id, [], [], [f"{baseline.name} {lacks}"], title)
    rows, records = [], []
    notes = [f"To match is to reach {points(theirs.mean[-1].score)}% pass@1, the last score of {baseline.name}."]
    if (own := _match(theirs, theirs)) and not own.rollouts:
        notes.append(f"{baseline.name} ends no higher than it began, so matching it shows nothing.")
    if view.baseline_stands_in:
        notes.append(f"The baseline is no run in this report, so {baseline.name} stands in for it.")
    if _are_unlike(view.runs, name):
        notes.append("The runs were not all validated on the same problems, so their scores may not compare.")
    for key, runs in view.setups.items():
        if not (ours := theirs if key == baseline else validation_curve(runs, name)):
            notes.append(f"{key.name} {lacks}")
            continue
        rows.append([Cell(key.name, seed_list(runs), key), *_cells(runs, ours, theirs)])
        names = {"set": name, "method": key.name, "baseline": baseline.name}
        records.append({**names, **_numbers(ours, theirs), "finished": runs[0].finished})
        if key != baseline and (equal := _at_equal(ours, theirs, "tokens")):
            seeds = len(ours.seeds), len(theirs.seeds)
            notes.append(verdict((key.name, baseline.name), seeds, equal.lead, " at equal tokens"))
    return Table(table_id, list(map(Cell, _HEAD)), rows, notes, title, records)


def _are_unlike(runs: Sequence[Run], name: str) -> bool:
    """Whether the runs are known to have had different problems in this set."""
    logged = (run.settings.get("validation_problems") for run in runs)
    digests = {str(its[name or HOLDOUT]) for its in logged if isinstance(its, dict) and (name or HOLDOUT) in its}
    return len(digests) > 1 or len(set_sizes(runs, name)) > 1


def _match(ours: Curve, theirs: Curve) -> Point | None:
    """The first validation at which our mean reaches their last."""
    return next((point for point in ours.mean if point.score >= theirs.mean[-1].score - 1e-9), None)


def _at_equal(ours: Curve, theirs: Curve, axis: Axis) -> _AtEqualCost | None:
    end = min(getattr(seed[-1], axis) for seed in ours.seeds + theirs.seeds)
    if any(getattr(seed[0], axis) > end for seed in ours.seeds + theirs.seeds):
        return None
    first, second = ([point_at(seed, axis, end).score for seed in curve.seeds] for curve in (ours, theirs))
    return _AtEqualCost(end, fmean(first), fmean(second), lead_over_seeds(first, second))


def _numbers(ours: Curve, theirs: Curve) -> Record:
    """A figure that does not exist is None."""
    match = _match(ours, theirs)
    row = {"seeds": len(ours.seeds), "score": ours.mean[-1].score, "tokens_to_match": match and match.tokens}
    row["hours_to_match"] = match.seconds / 3600 if match and not math.isnan(match.seconds) else None
    for axis in _AXES:
        cost, score, baseline, lead = _at_equal(ours, theirs, axis) or (None, None, None, None)
        row |= {f"equal_{axis}": cost, f"score_at_equal_{axis}": score, f"baseline_at_equal_{axis}": baseline}
        row[f"separated_at_equal_{axis}"] = bool(lead and lead.excludes_zero)
    return row


def _cells(runs: Sequence[Run], ours: Curve, theirs: Curve) -> list[Cell]:
    last, spread, match = ours.mean[-1], ours.intervals[-1], _match(ours, theirs)
    details = [f"{span(spread)} over {len(ours.seeds)} seeds" if spread else "1 seed"]
    details.append(f"at rollout {last.rollouts:,g}" + ", unfinished" * (not runs[0].finished))
    cells = [Cell(points(last.score), details), *_match_cells(runs, match, last)]
    if ours is theirs:
        return [*cells, *[Cell("baseline")] * 2]
    if match and (own := _match(theirs, theirs)) and own.tokens:
        cells[1] = cells[1]._replace(details=[f"{match.tokens / own.tokens:.2f} × the baseline's"])
    return [*cells, *(_equal_cell(_at_equal(ours, theirs, axis), axis) for axis in _AXES)]


def _match_cells(runs: Sequence[Run], match: Point | None, last: Point) -> list[Cell]:
    spent = match or last
    time = "" if math.isnan(spent.seconds) else duration(spent.seconds)
    if not match:
        return [Cell("not reached", [f"in {amount}"] if amount else []) for amount in (count(spent.tokens), time)]
    if not time:
        return [Cell(count(spent.tokens)), Cell("–", ["the log lacks the run's beginning"])]
    processes = between(run.processes for run in runs)
    return [Cell(count(spent.tokens)), Cell(time, [f"on {processes} processes"] * (processes != "1"))]


def _equal_cell(equal: _AtEqualCost | None, axis: Axis) -> Cell:
    if equal is None:
        return Cell("–", ["the two curves do not overlap"])
    cost = f"{count(equal.cost)} tokens" if axis == "tokens" else counted(equal.cost, "rollout")
    lead = points(equal.score - equal.baseline, signed=True)
    lead += f" ({span(equal.lead, signed=True)})" if equal.lead else ""
    details = [f"against {points(equal.baseline)}, at {cost}", lead]
    return Cell(points(equal.score), details, strong=bool(equal.lead and equal.lead.excludes_zero))
