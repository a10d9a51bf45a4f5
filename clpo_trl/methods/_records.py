"""What a method handles, from single samples up to the rows that are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from clpo_trl._grading import strip_thinking
from clpo_trl._questions import Problem

PATIENCE = 3
"""Rollouts in a row with a fault, before the run speaks of it."""


class Settings(Protocol):
    """What the built-in methods read of the run's `CLPOConfig`."""

    num_generations: int
    generation_batch_size: int
    max_completion_length: int | None
    interrupt_at: int | None
    temperature: float
    hard_threshold: float
    medium_threshold: float
    hard_kl_scale: float
    non_hard_kl_scale: float
    filter_groups: bool
    scale_rewards: str
    multi_objective_aggregation: str
    log_completions: bool
    bf16: bool
    device: Any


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
class Sample:
    prompt_ids: Sequence[int]
    token_ids: Sequence[int]
    text: str
    """With its thinking between `<think>` and `</think>`, however the model itself marks that."""
    truncated: bool
    log_probs: Sequence[float] | None = None
    """As vLLM reported them under this prompt. Without them, the loss makes no correction for the sampler."""
    candidates: Any = None
    """A (tokens, k) array of the ids that top-k or top-p left to choose from, filled up with -1."""
    prefix_ids: Sequence[int] = ()
    """What it was given to go on from. These tokens end `prompt_ids` and begin `text`."""
    inserted: range = range(0)
    """Where `interrupt_text` stands in `token_ids`, if the answer was forced. It is not trained on."""

    @property
    def length(self) -> int:
        """Of what the model wrote itself."""
        return len(self.token_ids) - len(self.inserted)

    @property
    def was_stopped(self) -> bool:
        """Cut off, or interrupted."""
        return self.truncated or bool(self.inserted)

    @property
    def reply(self) -> str | None:
        """What follows the thinking. None if that never ends."""
        return strip_thinking(self.text)


@dataclass(frozen=True)
class Reply:
    """What the policy or the teacher wrote, other than a solution."""

    text: str = ""
    truncated: bool = False
    fault: str | None = None
    """Why there is no text: `too_long` or `request_failed`."""
    sample: Sample | None = None
    """Only the policy gives one."""
    thinking: str = ""
    """The teacher's, which is not in its text."""

    @property
    def tokens(self) -> int:
        """Of the policy. The teacher's are counted apart."""
        return self.sample.length if self.sample else 0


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
    """The completions of one problem."""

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
    def failures(self) -> tuple[int, int]:
        """How many ended by themselves and were wrong, and how many failed after being cut off or interrupted."""
        stopped = [c.sample.was_stopped for c in self.completions if c.correct is False]
        return stopped.count(False), stopped.count(True)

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
    """The mean length of the rows that it is averaged with, if not the whole update. The engine fills it in."""


@dataclass(frozen=True)
class Lot:
    """Rows that share an update."""

    group: Group | None
    """None if the rows are replies of `Context.write`, which are averaged apart from the solutions."""
    rows: tuple[Row, ...]
    difficulty: Difficulty | None = None
    is_rewrite: bool = False
    """Whether the group is of another wording than the problem's own."""

    @property
    def is_imitated(self) -> bool:
        """Such rows have no advantages, only a weight of 1."""
        return self.rows[0].objective is Objective.CROSS_ENTROPY
