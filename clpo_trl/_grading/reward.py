"""Grade a completion against its gold, alone or as a TRL reward function."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from clpo_trl._grading.comparison import compare
from clpo_trl._grading.extraction import extract_answer
from clpo_trl._grading.golds import usable_gold
from clpo_trl._grading.worker import DeadlineExceeded, NoVerdict, one_deadline


class Outcome(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    UNANSWERED = "unanswered"
    TIMEOUT = "timeout"
    ERROR = "error"
    BAD_GOLD = "bad_gold"


class Grade(NamedTuple):
    outcome: Outcome
    answer: str | None = None  # The extracted span, as written.

    @property
    def right(self) -> bool:
        return self.outcome is Outcome.RIGHT


def grade(text: str, gold: object, *, lenient: bool = False, truncated: bool = False) -> Grade:
    """Grade a completion. One that was cut off has not given its final answer, whatever it holds."""
    wanted = usable_gold(gold)
    if wanted is None:
        return Grade(Outcome.BAD_GOLD)
    answer = None
    try:
        with one_deadline():
            answer = None if truncated else extract_answer(text, lenient=lenient, gold=wanted)
            if answer is None:
                return Grade(Outcome.UNANSWERED)
            return Grade(Outcome.RIGHT if compare(answer, wanted) else Outcome.WRONG, answer)
    except NoVerdict as failure:
        return Grade(Outcome.TIMEOUT if isinstance(failure, DeadlineExceeded) else Outcome.ERROR, answer)


class Shown(str):
    """A completion as TRL shows it to a reward function, which may have lost the marks of its thinking.

    A function that makes another text of it and passes that on gets that text graded.
    """

    read: str  # With those marks as `<think>` and `</think>`.


TextOrMessages = str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | None


def math_reward(
    completions: Sequence[TextOrMessages], solution: Sequence[object] | None, *, lenient: bool = False, **kwargs: Any
) -> list[float | None]:
    r"""Reward +1 for a completion whose declared answer equals the gold, and -1 for any other.

    Args:
        completions: Strings, or lists of chat messages. Thinking is never graded.
        solution: One gold for each completion: a string, a number or a boolean.
        lenient: Grade the last number of a completion that declares no answer (`Answer: 42`, `\boxed{42}`).
        **kwargs: What TRL passes to every reward function. `completion_truncated`, one flag for each completion,
            marks those that were cut off, which score -1. So does one whose `completion_reply` is None, since it never
            stopped thinking. `log_metric` receives the shares `verifier/timeout`,
            `verifier/error` and `verifier/unanswered`.

    Returns:
        One reward for each completion; None where the gold is missing or unusable.
    """
    golds = [None] * len(completions) if solution is None else solution
    if (truncated := kwargs.get("completion_truncated")) is None:
        truncated = [False] * len(completions)
    if isinstance(golds, str) or not len(completions) == len(golds) == len(truncated):
        raise ValueError(
            f"math_reward got {len(completions)} completions: `solution`, and `completion_truncated` if given, "
            "must be lists with one entry for each."
        )
    if len(replies := kwargs.get("completion_reply") or ()) == len(completions):
        completions = [None if reply is None else its for its, reply in zip(completions, replies, strict=True)]
    outcomes = [
        grade(_reply_text(completion), gold, lenient=lenient, truncated=bool(cut_off)).outcome
        for completion, gold, cut_off in zip(completions, golds, truncated, strict=True)
    ]
    if log_metric := kwargs.get("log_metric"):
        # Always all three, so that every process logs the same keys.
        for outcome in (Outcome.TIMEOUT, Outcome.ERROR, Outcome.UNANSWERED):
            log_metric(f"verifier/{outcome.value}", outcomes.count(outcome) / max(1, len(outcomes)))
    return [None if outcome is Outcome.BAD_GOLD else 1.0 if outcome is Outcome.RIGHT else -1.0 for outcome in outcomes]


def _reply_text(completion: TextOrMessages) -> str:
    """What the model said last. A tool's output and `reasoning_content` are not its answer."""
    if completion is None or isinstance(completion, str):
        return completion.read if isinstance(completion, Shown) else completion or ""
    messages = [completion] if isinstance(completion, Mapping) else completion
    replies = [message for message in messages if message.get("role", "assistant") == "assistant"]
    content = replies[-1].get("content") if replies else None
    if content is None or isinstance(content, str):
        return _reply_text(content)
    return "".join(block.get("text") or "" for block in content if block.get("type") == "text")
