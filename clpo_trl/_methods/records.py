"""What one rollout produces, from single completions up to the training batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

Problem = Mapping[str, Any]
"""One row of the data set: `prompt`, usually `solution`, and whatever else the reward functions read."""

ACCEPTED = "accepted"


class Difficulty(StrEnum):
    HARD = "hard"
    MEDIUM = "medium"
    EASY = "easy"


@dataclass(frozen=True)
class Completion:
    correct: bool | None
    """None when the verifier could not judge."""
    advantage: float
    length: int
    truncated: bool
    tokens: Mapping[str, Any]
    """The arrays that the loss needs, under TRL's names. Only the engine looks inside."""
    reward: float | None = None
    """The weighted sum of the reward functions. None when none of them scored it."""


@dataclass(frozen=True)
class Group:
    """The G completions of one problem."""

    problem: Problem
    completions: tuple[Completion, ...]

    @property
    def accuracy(self) -> float | None:
        """Eq. 3, over the completions that the verifier judged. None when it judged none."""
        judged = [c.correct for c in self.completions if c.correct is not None]
        return sum(judged) / len(judged) if judged else None

    @property
    def mixed(self) -> bool:
        return self.accuracy is not None and 0 < self.accuracy < 1


@dataclass(frozen=True)
class Request:
    """A problem that is to be rewritten."""

    problem: Problem
    question: str
    difficulty: Difficulty

    @property
    def solution(self) -> Any:
        return self.problem.get("solution")


@dataclass(frozen=True)
class Draft:
    """What the rewriter wrote, and what the checks made of it."""

    text: str
    verdict: str = ACCEPTED
    """`ACCEPTED`, or the reason for the rejection."""
    generated_tokens: int = 0


@dataclass(frozen=True)
class Rewrite:
    request: Request
    draft: Draft
    original: Group
    group: Group | None
    """None when the draft was rejected, and so never solved."""
    trained: bool
    carried_back: bool = False


@dataclass(frozen=True)
class BatchGroup:
    """A group that is trained on. A rewrite carries the difficulty and KL scale of its original."""

    group: Group
    difficulty: Difficulty | None
    kl_scale: float
    is_rewrite: bool


@dataclass(frozen=True)
class Rollout:
    originals: tuple[Group, ...]
    difficulties: tuple[Difficulty | None, ...]
    """One for each original; None where it could not be scored."""
    rewrites: tuple[Rewrite, ...]
    batch: tuple[BatchGroup, ...]
    refills: int = 0
    """How often further problems were drawn. They are among the originals."""
