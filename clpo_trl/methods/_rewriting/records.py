"""A rewrite, from the request for it to what came of it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clpo_trl._grading import extract_answer
from clpo_trl._grading.golds import usable_gold
from clpo_trl._questions import Problem
from clpo_trl.methods._records import Completion, Difficulty, Group, Sample
from clpo_trl.methods._rewriting.parts import Parts, parts_of

ACCEPTED = "accepted"
_ENDING = 1024
"""How many characters of a completion are read for its answer. Every process reads all the candidates."""


@dataclass(frozen=True)
class RewriteRequest:
    problem: Problem
    question: str
    difficulty: Difficulty

    @property
    def solution(self) -> Any:
        return self.problem.get("solution")

    @cached_property
    def parts(self) -> Parts:
        return parts_of(self.question, usable_gold(self.solution))

    def wordings(self, rewrite: str) -> tuple[str, str]:
        """Of the question and of this rewrite. Options and code are the same in both."""
        return self.parts.wording, parts_of(rewrite, self.parts.gold).wording


@dataclass(frozen=True)
class Draft:
    """What the rewriter wrote in one attempt."""

    text: str
    rejection: str | None = None
    """Why it will not be solved, once a reason has been found."""
    tokens: int = 0
    """The policy's, for writing and judging it."""
    sample: Sample | None = None
    """The policy's reply, if the policy wrote it."""


@dataclass(frozen=True)
class Rewrite:
    request: RewriteRequest
    attempts: tuple[Draft, ...]
    """All but the last were rejected."""
    group: Group | None
    """None until it is solved, which one that was rejected never is."""

    @property
    def text(self) -> str:
        return self.attempts[-1].text

    @property
    def verdict(self) -> str:
        return self.attempts[-1].rejection or ACCEPTED

    @property
    def tokens(self) -> int:
        """The policy's, for writing, judging and solving it. One that was rejected has been paid for too."""
        return sum(attempt.tokens for attempt in self.attempts) + (self.group.tokens if self.group else 0)

    @property
    def fit_to_carry(self) -> list[Completion]:
        """Back to the original: its completions that are right and whole, or none if it seems to have drifted."""
        if self.group is None or is_outvoted(self.group):
            return []
        return [c for c in self.group.completions if c.correct and not c.sample.was_stopped]


def is_outvoted(rewrite: Group) -> bool:
    """Whether completions agree on another answer more often than on the gold: a sign that the rewrite has drifted."""
    others = [c.sample for c in rewrite.completions if not c.correct and not c.sample.was_stopped]
    rivals = Counter(filter(None, (extract_answer(sample.text[-_ENDING:], lenient=True) for sample in others)))
    return max(rivals.values(), default=0) > max(1, sum(bool(c.correct) for c in rewrite.completions))
