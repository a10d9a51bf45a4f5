"""From a group to its place in the batch: its difficulty, whether it is kept, and its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clpo_trl._methods.advantages import rows_of
from clpo_trl._methods.records import BatchGroup, Difficulty, Group, Guest, Objective, Rollout, Row

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig


def classify(accuracy: float | None, settings: CLPOConfig) -> Difficulty | None:
    """Eq. 4 and 5."""
    if accuracy is None:
        return None
    if accuracy <= settings.hard_threshold:
        return Difficulty.HARD
    return Difficulty.MEDIUM if accuracy <= settings.medium_threshold else Difficulty.EASY


def kl_scale(difficulty: Difficulty | None, settings: CLPOConfig) -> float:
    return settings.hard_kl_scale if difficulty is Difficulty.HARD else settings.non_hard_kl_scale


def reinforced(
    group: Group, original: Group, settings: CLPOConfig, shaped: bool = False, is_rewrite: bool = False
) -> BatchGroup | None:
    """The whole group with its advantages, unless the filter drops it (Eq. 7 and 8).

    With `shaped`, the loss is LUFFY's: shaped for a guest, and unclipped for the policy's own samples.
    """
    if settings.filter_groups and not group.mixed:
        return None
    difficulty = classify(original.accuracy, settings)
    rows = rows_of(group, settings, kl_scale(difficulty, settings), difficulty)
    if shaped:
        objectives = (Objective.SHAPED if c.is_guest else Objective.UNCLIPPED for c in group.completions)
        rows = tuple(replace(row, objective=objective) for row, objective in zip(rows, objectives, strict=True))
    return BatchGroup(group, rows, difficulty, is_rewrite)


def imitated(group: Group, original: Group, settings: CLPOConfig, is_rewrite: bool = False) -> BatchGroup | None:
    """The group's right completions under cross-entropy, if it has any."""
    return imitated_as(classify(original.accuracy, settings), group, settings, is_rewrite)


def imitated_as(
    difficulty: Difficulty | None, group: Group, settings: CLPOConfig, is_rewrite: bool
) -> BatchGroup | None:
    # The loss is over the whole vocabulary. Among the sampler's candidates alone, a sure token would have no gradient.
    right = [replace(c.sample, log_probs=None, candidates=None) for c in group.completions if c.correct]
    rows = tuple(
        Row(sample, 1.0, kl_scale(difficulty, settings), Objective.CROSS_ENTROPY, difficulty) for sample in right
    )
    return BatchGroup(group, rows, difficulty, is_rewrite) if rows else None


def rollout_of(
    originals: Sequence[Group], batch: Sequence[BatchGroup | None], settings: CLPOConfig, guests: Sequence[Guest] = ()
) -> Rollout:
    difficulties = tuple(classify(group.accuracy, settings) for group in originals)
    return Rollout(tuple(originals), difficulties, (), tuple(filter(None, batch)), guests=tuple(guests))
