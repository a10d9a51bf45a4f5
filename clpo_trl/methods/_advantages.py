"""A group's difficulty, and TRL's advantages: within each group, and then, for some options, over the whole batch."""

import math
from collections.abc import Sequence
from dataclasses import replace

from clpo_trl.methods._records import Difficulty, Group, Lot, Row, Settings

_EPSILON = 1e-4


def classify(accuracy: float | None, settings: Settings) -> Difficulty | None:
    """Eq. 4 and 5."""
    if accuracy is None:
        return None
    if accuracy <= settings.hard_threshold:
        return Difficulty.HARD
    return Difficulty.MEDIUM if accuracy <= settings.medium_threshold else Difficulty.EASY


def rows_of(group: Group, settings: Settings) -> tuple[Row, ...]:
    """The first step. An unscored completion gets an advantage of 0."""
    pairs = zip(group.completions, _within(group, settings), strict=True)
    return tuple(Row(c.sample, advantage or 0.0) for c, advantage in pairs)


def scaled_together(batch: Sequence[Lot], settings: Settings) -> Sequence[Lot]:
    """The second step. The batch must be complete: rewrites and refills in, and dropped groups out."""
    deviation = batch_deviation([lot.group for lot in batch if lot.group and not lot.is_imitated], settings)
    if deviation is None:
        return batch

    def scaled(row: Row) -> Row:
        return replace(row, advantage=row.advantage / (deviation + _EPSILON))

    return [lot if lot.is_imitated else replace(lot, rows=tuple(map(scaled, lot.rows))) for lot in batch]


def plain_lots(groups: Sequence[Group], settings: Settings) -> Sequence[Lot]:
    """Both steps, for a batch of just these groups."""
    return scaled_together([Lot(group, rows_of(group, settings)) for group in groups], settings)


def batch_deviation(groups: Sequence[Group], settings: Settings) -> float | None:
    """What the second step divides by. None if the options ask for no such step."""
    if settings.multi_objective_aggregation == "normalize_then_sum":
        # TRL also subtracts the batch's mean, which is 0 because each group's is.
        return _deviation([value for group in groups for value in _within(group, settings)])
    if settings.scale_rewards == "batch":
        return _deviation([c.reward for group in groups for c in group.completions])
    return None


def _within(group: Group, settings: Settings) -> list[float | None]:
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
