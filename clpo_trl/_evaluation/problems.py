"""A benchmark's problem, the rule that grades it, and the id that pairs it across runs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

RuleKind = Literal["math", "choice", "minerva", "olympiad", "integers", "floats"]


@dataclass(frozen=True)
class Rule:
    """How an answer is compared with the gold. Saved with each sample, so that regrading needs no data set."""

    kind: RuleKind = "math"
    unit: str | None = None
    error: float | None = None
    """An absolute tolerance."""


@dataclass(frozen=True)
class Problem:
    id: str
    question: str
    """As the benchmark words it, without options."""
    text: str
    """What the model is asked: the question, its options, and the form that the answer must take."""
    gold: str
    rule: Rule = Rule()


def number_repeats(problems: Iterable[Problem]) -> list[Problem]:
    """A benchmark that asks a question twice counts it twice, so the second copy needs an id of its own."""
    seen: Counter[str] = Counter()
    numbered = []
    for problem in problems:
        seen[problem.id] += 1
        numbered.append(problem if seen[problem.id] == 1 else replace(problem, id=f"{problem.id}-{seen[problem.id]}"))
    return numbered


def choose(problems: list[Problem], limit: int | None) -> list[Problem]:
    """Those with the lowest ids. The first rows would be no fair sample: several benchmarks are sorted by subject."""
    chosen = set(sorted(problem.id for problem in problems)[:limit])
    return [problem for problem in problems if problem.id in chosen]
