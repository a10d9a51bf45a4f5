"""Deal a rollout's groups to updates, and an update's rows to passes and ranks. Pure, so all ranks agree."""

import math
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_USUAL_RANKS = 8
"""Updates are sized to fill this many ranks. The real count must not matter, or the updates would depend on it."""


def deal_updates(groups: Sequence[T], updates: int, group_size: int, seed: str) -> list[list[T]]:
    """Whole groups, at random, in shares as even as full passes allow. With too few, the last updates are empty."""
    shuffled = random.Random(seed).sample(groups, len(groups))
    block = _USUAL_RANKS // math.gcd(_USUAL_RANKS, group_size)
    if len(groups) < 2 * block * updates:
        block = 1  # blocks would make some updates twice the size of others
    return [[group for i, group in enumerate(shuffled) if i // block % updates == u] for u in range(updates)]


def deal_passes(rows: Sequence[T], length: Callable[[T], int], ranks: int, per_rank: int) -> list[list[list[T | None]]]:
    """`result[p][r]` is rank r's rows in pass p. None is a filler.

    TRL's loss gathers a value for each row, so within a pass all ranks need the same number of rows, and all wait for
    the longest. Sorting puts like lengths together, and the fillers into the cheapest pass.
    """
    ordered: list[T | None] = [*sorted(rows, key=length, reverse=True), *[None] * (-len(rows) % ranks)]
    chunks = [ordered[start : start + ranks * per_rank] for start in range(0, len(ordered), ranks * per_rank)]
    return [[chunk[rank::ranks] for rank in range(ranks)] for chunk in chunks]


def token_slots(passes: Sequence[Sequence[Sequence[T | None]]], length: Callable[[T], int]) -> int:
    """The tokens that these passes could have held: each row of a pass costs as much as its longest."""
    flattened = [[row for rows in ranks for row in rows] for ranks in passes]
    return sum(len(rows) * max(length(row) for row in rows if row is not None) for rows in flattened)
