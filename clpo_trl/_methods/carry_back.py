"""Carry a right solution of a rewrite back to its unsolved original. This is ours, not the paper's."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from clpo_trl._methods.records import Completion, Group


class Carrier(Protocol):
    def answers(self, group: Group) -> Sequence[str | None]:
        """The answer that each completion gives, right or wrong."""

    def move(self, completion: Completion, group: Group) -> Completion:
        """The completion as if it had been sampled under the group's prompt."""


def carried_back(original: Group, rewrite: Group, carrier: Carrier, scale_rewards: bool) -> Group | None:
    """The original with a right completion of the rewrite in place of one of its own, or None."""
    right = next((c for c in rewrite.completions if c.correct and not c.truncated), None)
    if original.accuracy != 0 or right is None or is_outvoted(rewrite, carrier.answers(rewrite)):
        return None
    # One that the verifier could not judge goes first, so that a wrong one always stays.
    kept = sorted(original.completions, key=lambda completion: completion.correct is None)[:-1]
    return Group(original.problem, _with_advantages([*kept, carrier.move(right, original)], scale_rewards))


def is_outvoted(rewrite: Group, answers: Sequence[str | None]) -> bool:
    """Whether completions agree on another answer more often than on the gold: a sign that the rewrite has drifted."""
    rivals = Counter(answer for c, answer in zip(rewrite.completions, answers, strict=True) if answer and not c.correct)
    return max(rivals.values(), default=0) > max(1, sum(bool(c.correct) for c in rewrite.completions))


def _with_advantages(completions: Sequence[Completion], scale_rewards: bool) -> tuple[Completion, ...]:
    """What TRL would have given this group, had it been sampled whole."""
    rewards = [c.reward for c in completions if c.reward is not None]
    mean, spread = statistics.fmean(rewards), (statistics.stdev(rewards) + 1e-4 if scale_rewards else 1.0)
    return tuple(replace(c, advantage=0.0 if c.reward is None else (c.reward - mean) / spread) for c in completions)
