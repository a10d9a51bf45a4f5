"""What one rollout produces, from single samples up to the rows that are trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

Problem = Mapping[str, Any]
"""One row of the data set: `prompt`, usually `solution`, and whatever else the reward functions read."""
Prompt = str | list[dict[str, Any]]

ACCEPTED = "accepted"


class Difficulty(StrEnum):
    HARD = "hard"
    MEDIUM = "medium"
    EASY = "easy"


class Objective(StrEnum):
    CLIPPED = "clipped"
    """The run's `loss_type`, for what the policy sampled."""
    UNCLIPPED = "unclipped"
    """The advantage times the ratio, for what the policy sampled (LUFFY)."""
    SHAPED = "shaped"
    """The advantage times p / (p + 0.1), which stresses the tokens that the policy finds unlikely (LUFFY)."""
    CROSS_ENTROPY = "cross_entropy"
    """The advantage times log p. With an advantage of 1, this is supervised fine-tuning."""


@dataclass(frozen=True)
class SamplingParams:
    n: int
    seed: str
    """With the run's seed and the step, this decides what vLLM samples."""
    temperature: float | None = None
    max_tokens: int | None = None
    """None, here and for the temperature, is the run's own."""
    is_solution: bool = True
    """Anything else is written without thinking, and without the grammar that the run may impose on solutions."""


@dataclass(frozen=True)
class Sample:
    prompt_ids: Sequence[int]
    token_ids: Sequence[int]
    text: str
    truncated: bool
    log_probs: Sequence[float] | None = None
    """As vLLM reported them under this prompt. Without them, the loss makes no correction for the sampler."""
    candidates: Any = None
    """A (tokens, k) array of the ids that top-k or top-p left to choose from, filled up with -1."""

    @property
    def length(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True)
class Term:
    """What one reward function gave a completion."""

    reward: float | None
    weight: float


@dataclass(frozen=True)
class Completion:
    """A sample that has been scored."""

    sample: Sample
    correct: bool | None
    """None when the verifier could not judge."""
    reward: float | None
    """The weighted sum of the reward functions. None when none of them scored it."""
    grade: float | None = None
    """The verifier's own reward."""
    terms: tuple[Term, ...] = ()
    """One for each reward function."""
    is_guest: bool = False
    """Whether it was written under another prompt, or by someone else."""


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
    def tokens(self) -> int:
        return sum(completion.sample.length for completion in self.completions)

    @property
    def mixed(self) -> bool:
        return self.accuracy is not None and 0 < self.accuracy < 1

    @property
    def ranked(self) -> bool:
        """Whether the verifier prefers some completion to another. With partial credit, the group need not be mixed."""
        return self.mixed or len({c.grade for c in self.completions} - {None}) > 1


@dataclass(frozen=True)
class Row:
    """All that the loss needs to know of one sample."""

    sample: Sample
    advantage: float
    kl_scale: float = 1.0
    """The factor on beta."""
    objective: Objective = Objective.CLIPPED
    difficulty: Difficulty | None = None
    """Only says under which name its KL is logged."""
    peer_length: float = 1.0
    """For `loss_type="bnpo"`, the mean length of the rows that it is averaged with. The engine fills it in."""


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
    """What the rewriter wrote."""

    text: str
    rejection: str | None = None
    """Why it will not be solved, once a reason has been found."""
    generated_tokens: int = 0
    judge_tokens: int = 0
    """What the policy wrote to judge it."""
    sample: Sample | None = None
    """The policy's reply, if the policy wrote it."""
    earlier: tuple["Draft", ...] = ()
    """The attempts before this one, which were all rejected."""

    @property
    def attempts(self) -> tuple["Draft", ...]:
        return *self.earlier, self


@dataclass(frozen=True)
class Rewrite:
    request: RewriteRequest
    draft: Draft
    original: Group
    group: Group | None
    """None when the draft was rejected, and so never solved."""
    trained: bool
    carried_back: bool = False

    @property
    def verdict(self) -> str:
        return self.draft.rejection or ACCEPTED

    @property
    def tokens(self) -> int:
        """The policy's, for writing, judging and solving it. One that was rejected has been paid for too."""
        written = sum(attempt.generated_tokens + attempt.judge_tokens for attempt in self.draft.attempts)
        return written + (self.group.tokens if self.group else 0)


@dataclass(frozen=True)
class Attempt:
    problem: Problem
    sample: Sample


@dataclass(frozen=True)
class Critique:
    text: str
    tokens: int = 0
    """Of the policy."""
    follow_up: Prompt | None = None
    """The request to solve the problem again."""
    fault: str | None = None
    """Why there is no such request."""


@dataclass(frozen=True)
class Guest:
    """What came of asking for a trace, a refinement or a critique to train on."""

    problem: Problem
    text: str = ""
    completion: Completion | None = None
    """None if it was rejected."""
    rejection: str | None = None
    critique: str = ""
    """What a refinement was written after."""
    trained: bool = False

    @property
    def fate(self) -> str:
        if self.completion is None:
            return f"rejected/{self.rejection}"
        return "wrong" if not self.completion.correct else "trained" if self.trained else "spare"


@dataclass(frozen=True)
class BatchGroup:
    """A group that is trained on. A rewrite has the difficulty of its original."""

    group: Group
    rows: tuple[Row, ...]
    difficulty: Difficulty | None
    is_rewrite: bool

    @property
    def is_imitated(self) -> bool:
        """Such rows have no advantages, only a weight of 1. A batch holds either them alone, or none."""
        return self.rows[0].objective is Objective.CROSS_ENTROPY


@dataclass(frozen=True)
class Rollout:
    originals: tuple[Group, ...]
    difficulties: tuple[Difficulty | None, ...]
    """One for each original; None where it could not be scored."""
    rewrites: tuple[Rewrite, ...]
    batch: tuple[BatchGroup, ...]
    refills: int = 0
    """How often further problems were drawn. They are among the originals."""
    guests: tuple[Guest, ...] = ()
    """A completion that was carried back is told of by its rewrite."""
    resampled: tuple[tuple[Group, Group], ...] = ()
    """An original, and the further samples of its problem."""
