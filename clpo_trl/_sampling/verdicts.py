"""Decide from the verifier's rewards which completions are right."""

import math
import warnings
from collections.abc import Sequence

import torch

_MOST_LEVELS = 3
"""A reward that is all or nothing may still tell a wrong answer from a malformed one."""


class Verdicts:
    def __init__(self, name: str, threshold: float | None, warns: bool) -> None:
        self._name = name
        # TRL holds rewards in float32, where 0.7 is a little less than Python's 0.7.
        self._least = None if threshold is None else torch.tensor(threshold, dtype=torch.float32).item()
        self._watching = warns and threshold is None
        self._seen: set[float] = set()

    def of(self, rewards: Sequence[float | None]) -> list[bool | None]:
        """None where the verifier could not judge."""
        if self._watching:
            self._watch(rewards)
        return [None if reward is None else self._is_right(reward) for reward in rewards]

    def _is_right(self, reward: float) -> bool:
        return reward > 0 if self._least is None else reward >= self._least

    def _watch(self, rewards: Sequence[float | None]) -> None:
        self._seen |= {round(reward, 5) for reward in rewards if reward is not None}
        credits = [reward for reward in self._seen if reward > 0]
        if len(credits) > 1 or min(credits, default=math.inf) < 1 or len(self._seen) > _MOST_LEVELS:
            self._watching = False
            warnings.warn(
                f"The rewards of {self._name} look graded: they run from {min(self._seen):g} to {max(self._seen):g} so "
                "far. Any reward above 0 counts as solved, which decides a problem's difficulty, the filter and "
                "pass@k. Set accuracy_threshold to the least reward that should count.",
                stacklevel=2,
            )
