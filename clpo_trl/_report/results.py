"""The table of results: a row for each setup, a column for each benchmark, and their mean."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.entries import Entries
from clpo_trl._report.estimates import Estimate, lead_over_seeds, over_seeds
from clpo_trl._report.evaluations import BenchmarkScore, Evaluation
from clpo_trl._report.study import View, every_run
from clpo_trl._report.tables import Table, differing_settings
from clpo_trl._report.wording import verdict

TITLES = {
    "math500": "MATH-500",
    "minerva": "Minerva",
    "olympiadbench": "Olympiad",
    "amc23": "AMC23",
    "aime24": "AIME24",
    "aime25": "AIME25",
    "gsm8k": "GSM8K",
    "mmlu_pro": "MMLU-Pro",
    "theoremqa": "TheoremQA",
    "gpqa_diamond": "GPQA-D",
}
"""In the order of the paper's Table 1."""


class Score(NamedTuple):
    seeds: list[float]
    """The pass@1 of each."""
    partial: bool

    @property
    def value(self) -> float:
        return fmean(self.seeds)

    @property
    def interval(self) -> Estimate | None:
        return over_seeds(self.seeds, most=1)


class SetupScores(NamedTuple):
    seeds: int
    scores: dict[str, Score]
    mean: Score | None


class Results(NamedTuple):
    benchmarks: list[str]
    shared: list[str]
    """Those that every evaluation has, and over which the mean is taken."""
    rows: dict[Key, SetupScores]


def benchmark_names(entries: Entries) -> list[str]:
    found = dict.fromkeys(name for seeds in entries.values() for one in seeds for name in one.benchmarks)
    return [name for name in dict.fromkeys([*TITLES, *found]) if name in found]


def scores_on(seeds: Sequence[Evaluation], name: str) -> list[BenchmarkScore]:
    return [one.benchmarks[name] for one in seeds if name in one.benchmarks]


def seed_means(seeds: Sequence[Evaluation], names: Sequence[str]) -> list[float]:
    """Of each seed that has all of these benchmarks."""
    whole = [one for one in seeds if one.benchmarks.keys() >= set(names)]
    return [fmean(one.benchmarks[name].pass_at[1].value for name in names) for one in whole]


def tabulate(entries: Entries) -> Results:
    """A score is partial if it lacks a seed, a problem that others were given, or one that the benchmark has."""
    every = [one for seeds in entries.values() for one in seeds]
    names = benchmark_names(entries)
    shared = [name for name in names if len(scores_on(every, name)) == len(every)]
    sizes = {name: len(set().union(*(its.right_by_problem for its in scores_on(every, name)))) for name in names}
    rows = {}
    for key, seeds in entries.items():
        scores = {}
        for name in names:
            if found := scores_on(seeds, name):
                lacking = any(its.partial or len(its.right_by_problem) < sizes[name] for its in found)
                scores[name] = Score(seed_means(seeds, [name]), lacking or len(found) < len(seeds))
        partial = shared != names or any(score.partial for score in scores.values())
        rows[key] = SetupScores(len(seeds), scores, Score(seed_means(seeds, shared), partial) if shared else None)
    return Results(names, shared, rows)


def seed_lead(ours: Sequence[Evaluation], theirs: Sequence[Evaluation], names: Sequence[str]) -> Estimate | None:
    """In the mean over these benchmarks. The model from which training starts has no seed."""
    first, second = (seed_means(seeds, names) for seeds in (ours, theirs))
    if not first or not second:
        return None
    return lead_over_seeds(first[0] if ours[0].untrained else first, second[0] if theirs[0].untrained else second)


def seed_verdict(entries: Entries, key: Key, baseline: Key, names: Sequence[str]) -> str:
    ours, theirs = entries[key], entries[baseline]
    return verdict((key.name, baseline.name), (len(ours), len(theirs)), seed_lead(ours, theirs, names))


def settings_table(entries: Entries) -> Table:
    settings = {key: {one.source.name: one.settings for one in seeds} for key, seeds in entries.items()}
    return differing_settings("evaluation-settings", settings)


def remarks(view: View, results: Results) -> list[str]:
    """What a reader of the bare table cannot see."""
    entries, baseline, notes = view.entries, view.baseline_entry, [*view.notes]
    if results.shared != results.benchmarks:
        over = f"is over {', '.join(results.shared)} alone" if results.shared else "is left out"
        notes.append(f"The mean {over}, since not every evaluation has the other benchmarks.")
    if baseline and view.entry_stands_in and len(entries) > 1:
        notes.append(f"The baseline has no evaluation, so {baseline.name} stands in for it.")
    if baseline and results.shared:
        notes += [seed_verdict(entries, key, baseline, results.shared) for key in entries if key != baseline]
    scores = (score for row in results.rows.values() for score in (*row.scores.values(), row.mean) if score)
    if any(score.seeds[1:] and math.isclose(min(score.seeds), max(score.seeds)) for score in scores):
        notes.append("An interval with no width means that the seeds tied, and not that the score is certain.")
    unlike = [row[0].text for row in settings_table(entries).rows if row[0].text != "seed"]
    every = [one for seeds in entries.values() for one in seeds]
    if any(len({its.samples for its in scores_on(every, name)}) > 1 for name in results.benchmarks):
        unlike.append("num_samples")
    if unlike:
        notes.append(f"The evaluations differ in {', '.join(unlike)}.")
    for key, seeds in entries.items():
        if names := [name for name in results.benchmarks if any(its.unscreened for its in scores_on(seeds, name))]:
            notes.append(f"The training data of {key.name} was not checked for overlap with {', '.join(names)}.")
    evaluated = {one.run for one in every}
    if missing := [run.source.name for run in every_run(view.setups) if run not in evaluated]:
        notes.append(f"No evaluation was found for {', '.join(missing)}.")
    return notes


def records(results: Results) -> list[dict[str, Any]]:
    """As `report` returns them."""

    def record(score: Score) -> dict[str, Any]:
        spread = score.interval
        return {"pass@1": score.value, "interval": spread and [spread.low, spread.high], "partial": score.partial}

    return [
        {
            "method": key.name,
            "seeds": row.seeds,
            "benchmarks": {name: record(score) for name, score in row.scores.items()},
            "mean": row.mean and record(row.mean),
        }
        for key, row in results.rows.items()
    ]
