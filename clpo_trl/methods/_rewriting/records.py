"""A rewrite, from the request for it to what came of it."""

from dataclasses import dataclass
from typing import Any

from clpo_trl._questions import Problem
from clpo_trl.methods._records import Difficulty, Group, Sample

ACCEPTED = "accepted"


@dataclass(frozen=True)
class RewriteRequest:
    problem: Problem
    question: str
    difficulty: Difficulty

    @property
    def solution(self) -> Any:
        return self.problem.get("solution")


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
