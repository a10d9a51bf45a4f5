"""The table of results: a row for each setup, a column for each benchmark, and their mean."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.evaluations import BenchmarkScore, Evaluation
from clpo_trl._report.study import View
from clpo_trl._report.tables import differing_settings
from clpo_trl._report.wording import verdict
from clpo_trl._statistics import Estimate, lead_over_seeds, over_seeds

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

    def record(self) -> dict[str, Any]:
        return {"pass@1": self.value, "interval": self.interval and list(self.interval[1:]), "partial": self.partial}


class Results:
    """A score is partial if it lacks a seed, a problem that others were given, or one that the benchmark has."""

    def __init__(self, view: View) -> None:
        self.entries = entries = view.entries
        self._every = every = [one for seeds in entries.values() for one in seeds]
        found = dict.fromkeys(name for one in every for name in one.benchmarks)
        self.benchmarks = [name for name in dict.fromkeys([*TITLES, *found]) if name in found]
        self.shared = [name for name in self.benchmarks if len(scores_on(every, name)) == len(every)]
        """Those that every evaluation has, and over which the mean is taken."""
        self.scores = {name: dict(self._column(name)) for name in self.benchmarks}
        self.means: dict[Key, Score] = {}
        for key, seeds in entries.items() if self.shared else ():
            partial = self.shared != self.benchmarks or any(its[key].partial for its in self.scores.values())
            self.means[key] = Score(seed_means(seeds, self.shared), partial)
        settings = {key: {one.source.name: one.settings for one in seeds} for key, seeds in entries.items()}
        self.settings = differing_settings("evaluation-settings", settings)
        self.remarks = [*view.notes, *self._remarks(view)]
        """What a reader of the bare table cannot see."""

    def _column(self, name: str) -> Iterator[tuple[Key, Score]]:
        size = len(set().union(*(its.right_by_problem for its in scores_on(self._every, name))))
        for key, seeds in self.entries.items():
            if found := scores_on(seeds, name):
                lacking = any(its.partial or len(its.right_by_problem) < size for its in found)
                yield key, Score(seed_means(seeds, [name]), lacking or len(found) < len(seeds))

    def _remarks(self, view: View) -> Iterator[str]:
        entries, baseline = self.entries, view.baseline_entry
        if self.shared != self.benchmarks:
            over = f"is over {', '.join(self.shared)} alone" if self.shared else "is left out"
            yield f"The mean {over}, since not every evaluation has the other benchmarks."
        if baseline and view.entry_stands_in and len(entries) > 1:
            yield f"The baseline has no evaluation, so {baseline.name} stands in for it."
        if baseline and self.shared:
            yield from (self.verdict(key, baseline, self.shared) for key in entries if key != baseline)
        scores = (score for column in (*self.scores.values(), self.means) for score in column.values())
        if any(score.seeds[1:] and math.isclose(min(score.seeds), max(score.seeds)) for score in scores):
            yield "An interval with no width means that the seeds tied, and not that the score is certain."
        unlike = [row[0].text for row in self.settings.rows if row[0].text != "seed"]
        if any(len({its.samples for its in scores_on(self._every, name)}) > 1 for name in self.benchmarks):
            unlike.append("num_samples")
        if unlike:
            yield f"The evaluations differ in {', '.join(unlike)}."
        for key, seeds in entries.items():
            if names := [name for name in self.benchmarks if any(its.unscreened for its in scores_on(seeds, name))]:
                yield f"The training data of {key.name} was not checked for overlap with {', '.join(names)}."
        if missing := [run.source.name for run in view.runs if all(one.run is not run for one in self._every)]:
            yield f"No evaluation was found for {', '.join(missing)}."

    def lead(self, key: Key, other: Key, names: Sequence[str]) -> Estimate | None:
        """In the mean over these benchmarks. The model from which training starts counts as two seeds that tie."""
        sides = [(seed_means(self.entries[its], names), self.entries[its][0].untrained) for its in (key, other)]
        return lead_over_seeds(*(means[:1] * 2 if untrained else means for means, untrained in sides))

    def verdict(self, key: Key, other: Key, names: Sequence[str]) -> str:
        seeds = len(self.entries[key]), len(self.entries[other])
        return verdict((key.name, other.name), seeds, self.lead(key, other, names))

    def records(self) -> list[dict[str, Any]]:
        """As `report` returns them."""
        return [
            {
                "method": key.name,
                "seeds": len(seeds),
                "benchmarks": {name: its[key].record() for name, its in self.scores.items() if key in its},
                "mean": self.means[key].record() if self.means else None,
            }
            for key, seeds in self.entries.items()
        ]


def scores_on(seeds: Sequence[Evaluation], name: str) -> list[BenchmarkScore]:
    return [one.benchmarks[name] for one in seeds if name in one.benchmarks]


def seed_means(seeds: Sequence[Evaluation], names: Sequence[str]) -> list[float]:
    """Of each seed that has all of these benchmarks."""
    whole = [one for one in seeds if one.benchmarks.keys() >= set(names)]
    return [fmean(one.benchmarks[name].pass_at[1].value for name in names) for one in whole]
