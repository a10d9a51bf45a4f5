"""TRL's advantages, in two steps: within each group, and then, for some options, over the whole batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clpo_trl._methods.records import BatchGroup, Difficulty, Group, Row

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig

_EPSILON = 1e-4


def rows_of(
    group: Group, settings: CLPOConfig, kl_scale: float = 1.0, difficulty: Difficulty | None = None
) -> tuple[Row, ...]:
    """The first step. An unscored completion gets an advantage of 0."""
    pairs = zip(group.completions, _within(group, settings), strict=True)
    return tuple(Row(c.sample, advantage or 0.0, kl_scale, difficulty=difficulty) for c, advantage in pairs)


def scaled_together(batch: Sequence[BatchGroup], settings: CLPOConfig) -> Sequence[BatchGroup]:
    """The second step. The batch must be complete: rewrites and refills in, and dropped groups out."""
    deviation = batch_deviation([entry.group for entry in batch], settings)
    if deviation is None or any(entry.is_imitated for entry in batch):
        return batch

    def scaled(row: Row) -> Row:
        return replace(row, advantage=row.advantage / (deviation + _EPSILON))

    return [replace(entry, rows=tuple(map(scaled, entry.rows))) for entry in batch]


def plain_rows(groups: Sequence[Group], settings: CLPOConfig) -> list[Row]:
    """Both steps, for a batch of just these groups."""
    batch = [BatchGroup(group, rows_of(group, settings), None, is_rewrite=False) for group in groups]
    return [row for entry in scaled_together(batch, settings) for row in entry.rows]


def batch_deviation(groups: Sequence[Group], settings: CLPOConfig) -> float | None:
    """What the second step divides by. None if the options ask for no such step."""
    if settings.multi_objective_aggregation == "normalize_then_sum":
        # TRL also subtracts the batch's mean, which is 0 because each group's is.
        return _deviation([value for group in groups for value in _within(group, settings)])
    if settings.scale_rewards == "batch":
        return _deviation([c.reward for group in groups for c in group.completions])
    return None


def _within(group: Group, settings: CLPOConfig) -> list[float | None]:
    if settings.multi_objective_aggregation != "normalize_then_sum":
        return _centred([c.reward for c in group.completions], scaled=settings.scale_rewards == "group")
    functions = zip(*(c.terms for c in group.completions), strict=True)
    columns = [_centred([term.reward for term in terms], scaled=True) for terms in functions]
    return [
        None if c.reward is None else math.fsum(t.weight * (v or 0.0) for t, v in zip(c.terms, values, strict=True))
        for c, values in zip(group.completions, zip(*columns, strict=True), strict=True)
    ]


def _centred(rewards: Sequence[float | None], scaled: bool) -> list[float | None]:
    known = [reward for reward in rewards if reward is not None]
    scale = _deviation(known) + _EPSILON if scaled else 1.0
    mean = math.fsum(known) / max(len(known), 1)
    return [None if reward is None else (reward - mean) / scale for reward in rewards]


def _deviation(rewards: Sequence[float | None]) -> float:
    known = [reward for reward in rewards if reward is not None]
    if len(known) < 2:
        return 0.0
    mean = math.fsum(known) / len(known)
    return math.sqrt(math.fsum((reward - mean) ** 2 for reward in known) / (len(known) - 1))
