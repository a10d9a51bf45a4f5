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


def deal_passes(
    rows: Sequence[T], length: Callable[[T], int], ranks: int, per_rank: int, pass_cost: int | None = None
) -> list[list[list[T | None]]]:
    """`result[p][r]` is rank r's rows in pass p, at most `per_rank` of them. None is an empty place.

    Each row of a pass costs as much as the longest, for which all ranks wait. So the rows are sorted, and a pass ends
    early where that saves more token slots than the `pass_cost` of a further one. Without a cost, passes are full.
    """
    ordered: list[T | None] = [*sorted(rows, key=length, reverse=True), *[None] * (-len(rows) % ranks)]
    widths = [length(row) for row in ordered[::ranks] if row is not None]
    starts = range(0, len(widths), per_rank) if pass_cost is None else _cheapest_starts(widths, per_rank, pass_cost)
    ends = [*starts[1:], len(widths)]
    chunks = [ordered[start * ranks : end * ranks] for start, end in zip(starts, ends, strict=False)]
    return [[chunk[rank::ranks] for rank in range(ranks)] for chunk in chunks]


def _cheapest_starts(widths: Sequence[int], most: int, pass_cost: int) -> list[int]:
    """Where to cut the falling widths into runs of at most `most`, by dynamic programming from the end."""
    best = {len(widths): (0, 0)}  # for each start: the cost of all that follows, and the length of its first run
    for start in reversed(range(len(widths))):
        sizes = range(1, min(most, len(widths) - start) + 1)
        best[start] = min((pass_cost + size * widths[start] + best[start + size][0], size) for size in sizes)
    starts, start = [], 0
    while start < len(widths):
        starts.append(start)
        start += best[start][1]
    return starts


def token_slots(passes: Sequence[Sequence[Sequence[T | None]]], length: Callable[[T], int]) -> int:
    """The tokens that these passes could have held."""
    flattened = [[row for rows in ranks for row in rows] for ranks in passes]
    return sum(len(rows) * max(length(row) for row in rows if row is not None) for rows in flattened)
