"""The page's tables and curves of evaluations."""

import itertools
from collections import defaultdict
from statistics import fmean

from clpo_trl._report.charts import WHOLE_RANGE, Chart, Key, Line, axis, line_figure, percent_axis
from clpo_trl._report.evaluations import BenchmarkScore
from clpo_trl._report.results import Results, Score, scores_on
from clpo_trl._report.tables import Cell, Table
from clpo_trl._report.wording import Record, between, counted, distinct, ends, points, span
from clpo_trl._statistics import Estimate, gain_interval, ks_up_to, mean_of, over_seeds

ALL_PAIRS_UP_TO = 4
"""With more rows of results than this, each is compared with the baseline alone."""
_PART = "only a part"
_Shown = tuple[Cell, Record]


def score_table(results: Results) -> Table:
    entries = results.entries
    rows = [[Cell(name), *(_score_cell(results, key, name) for key in entries)] for name in results.benchmarks]
    if results.benchmarks[1:]:
        label = Cell("Mean", [f"of {_of_benchmarks(len(results.shared), len(results.benchmarks))}"])
        rows.append([label, *(_mean_cell(results, key) for key in entries)])
    head = [Cell(key.name, [f"{len(its)} seeds" if its[1:] else its[0].model], key) for key, its in entries.items()]
    note = (
        "pass@1 in percent, its 95% interval, and the number of problems × samples of each. The interval is over "
        "seeds where there are several, and otherwise over problems."
    )
    return Table("scores", [Cell("Benchmark"), *head], rows, [note, *results.remarks])


def _of_benchmarks(some: int, every: int) -> str:
    return counted(some, "benchmark") if some == every else f"{some} of the {every} benchmarks"


def _interval(score: Score, over_problems: Estimate) -> str:
    spread = score.interval
    return f"{span(spread)} over {len(score.seeds)} seeds" if spread else span(over_problems)


def _score_cell(results: Results, key: Key, benchmark: str) -> Cell:
    if not (seeds := scores_on(results.entries[key], benchmark)):
        return Cell("–", ["not evaluated"])
    score = results.scores[benchmark][key]
    size = f"{between(len(its.right_by_problem) for its in seeds)} problems × {between(its.samples for its in seeds)}"
    drawn = [len(its.right_by_problem) * its.samples for its in seeds]
    right = sum(sum(its.right_by_problem.values()) for its in seeds)
    details = [_interval(score, seeds[0].pass_at[1]), size + f", {_PART}" * score.partial]
    details.append(f"{right:,} of {sum(drawn):,} right")
    for name in ("cut_off", "unanswered", "ungraded"):
        if share := fmean([getattr(its, name) for its in seeds], drawn):
            details.append(f"{points(share)}% {name.replace('_', ' ')} ({share * sum(drawn):,.0f})")
    details += ["overlap with training not checked"] * any(its.unscreened for its in seeds)
    return Cell(points(score.value), details)


def _mean_cell(results: Results, key: Key) -> Cell:
    if not (mean := results.means.get(key)):
        return Cell("–", ["no benchmark that all have"])
    over_problems = mean_of([results.entries[key][0].benchmarks[name].pass_at[1] for name in results.shared])
    return Cell(points(mean.value), [_interval(mean, over_problems), *[_PART] * mean.partial])


def difference_table(results: Results, baseline: Key) -> Table:
    entries, names, title = results.entries, results.benchmarks, "Paired differences"
    if len(entries) < 2:
        return Table("differences", [], [], ["There is nothing to compare with: give a second evaluation."], title)
    pairs = list(itertools.combinations(sorted(entries, key=lambda key: key != baseline), 2))
    notes = [
        "Points of pass@1 on the problems that both were given, with a 95% interval over problems, and one over seeds "
        "where there are enough. A difference is bold where every interval leaves out zero. With one seed, that does "
        "not rule out the luck of a training run."
    ]
    if len(entries) > ALL_PAIRS_UP_TO:
        pairs = pairs[: len(entries) - 1]
        alone = f"each is compared with {baseline.name} alone"
        notes.append(f"With more than {ALL_PAIRS_UP_TO}, {alone}. --baseline picks another.")
    titles = distinct([*names, "Mean"]) if names[1:] else names
    columns: list[list[Cell]] = []
    records: list[Record] = []
    for other, key in pairs:
        found, paired = _differences(results, key, other)
        columns.append([cell for cell, _ in found])
        for title, (_, numbers) in zip(titles, found, strict=False):
            records.append({"Method": key.name, "Minus": other.name, "Benchmark": title, **numbers})
        if paired and other != baseline:  # those against the baseline stand under the scores
            notes.append(results.verdict(key, other, paired))
    rows = [[Cell(name), *cells] for name, *cells in zip(titles, *columns, strict=False)]
    head = [Cell("Benchmark"), *(Cell(key.name, [f"minus {other.name}"], key) for other, key in pairs)]
    return Table("differences", head, rows, notes, title, records)


def _accuracies(seeds: list[BenchmarkScore]) -> dict[str, float]:
    """By problem, over the seeds that were given it."""
    found = defaultdict(list)
    for its in seeds:
        for problem, right in its.right_by_problem.items():
            found[problem].append(right / its.samples)
    return {problem: fmean(values) for problem, values in found.items()}


def _differences(results: Results, key: Key, other: Key) -> tuple[list[_Shown], list[str]]:
    """One for each benchmark and one for their mean, and the benchmarks on which the two could be paired."""
    entries, names = results.entries, results.benchmarks

    def cell(gain: Estimate, size: str, on: list[str], partial: bool) -> _Shown:
        lead = results.lead(key, other, on)
        details = [f"{span(gain, signed=True)}, {size}" + f", {_PART}" * partial]
        details += [f"{span(lead, signed=True)} over seeds"] if lead else []
        clear = gain.excludes_zero and (lead.excludes_zero if lead else len(entries[key]) == len(entries[other]) == 1)
        return Cell(points(gain.value, signed=True), details, strong=clear), {
            "Gain (points)": 100 * gain.value,
            **ends("Over problems, {} (points)", gain),
            **ends("Over seeds, {} (points)", lead),
            **{"Problems": sum(sizes[name] for name in on), "Clear": clear, "Partial": partial},
        }

    cells, estimates, partial, sizes = [], {}, {}, {}
    for name in names:
        sides = [scores_on(entries[its], name) for its in (key, other)]
        ours, theirs = map(_accuracies, sides)
        if gains := [value - theirs[problem] for problem, value in ours.items() if problem in theirs]:
            estimates[name], sizes[name] = Estimate(fmean(gains), *gain_interval(gains)), len(gains)
            partial[name] = len(gains) < len(ours | theirs) or any(its.partial for side in sides for its in side)
            cells.append(cell(estimates[name], f"{len(gains):,} problems", [name], partial[name]))
        else:
            lacking = " or ".join(its.name for its, found in ((key, ours), (other, theirs)) if not found)
            cells.append((Cell("–", [f"not evaluated for {lacking}" if lacking else "no problem in common"]), {}))
    if not estimates:
        return [*cells, (Cell("–", ["no benchmark in common"]), {})], []
    size, whole = _of_benchmarks(len(estimates), len(names)), len(estimates) == len(names) and not any(partial.values())
    return [*cells, cell(mean_of(list(estimates.values())), size, list(estimates), not whole)], list(estimates)


def pass_at_k_charts(results: Results) -> list[Chart]:
    charts = []
    for number, name in enumerate(results.benchmarks):
        lines = {key: _pass_at_k(scores_on(results.entries[key], name)) for key in results.scores[name]}
        largest = int(max(line.x[-1] for line in lines.values()))
        if largest > 1:
            x = axis("k (samples per problem)", type="log", tickvals=ks_up_to(largest))
            figure = line_figure(lines, x, percent_axis("pass@k", range=WHOLE_RANGE), bars=True)
            note = "Bars are 95% intervals: over seeds where there are several, and otherwise over problems."
            charts.append(Chart(f"pass-at-k-{number}", f"pass@k on {name}", note, figure))
    return charts


def _pass_at_k(seeds: list[BenchmarkScore]) -> Line:
    ks = [k for k in seeds[0].pass_at if all(k in its.pass_at for its in seeds)]
    found = [over_seeds([its.pass_at[k].value for its in seeds], most=1) or seeds[0].pass_at[k] for k in ks]
    return Line(ks, [estimate.value for estimate in found], found)
