"""Fill the places that wrong completions leave in an update with right ones from earlier rollouts.

A right completion stays right, and cross-entropy does not ask which policy wrote it.
"""

import random
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from clpo_trl.methods._records import Lot, Row

ROLLOUTS = 32
"""For how many a completion is kept, which also bounds how often it is trained on."""


class Replay:
    def __init__(self, rollouts: Iterable[list[Row]] = ()) -> None:
        self.rollouts = deque(rollouts, maxlen=ROLLOUTS)

    def remember(self, batch: Sequence[Lot]) -> None:
        """One row of each group, so that easy problems do not crowd out hard ones. None that was stopped."""
        rows = [row for lot in batch for row in [row for row in lot.rows if not row.sample.was_stopped][:1]]
        self.rollouts.append([replace(row, sample=replace(row.sample, text="", log_probs=None)) for row in rows])

    def filled(self, updates: Sequence[Sequence[Row]], size: int, seed: str) -> list[list[Row]]:
        """No row is drawn twice. If there are too few to go round, the smallest updates get them."""
        kept, filled = [row for rows in self.rollouts for row in rows], [list(rows) for rows in updates]
        free = sum(max(size - len(rows), 0) for rows in updates)
        for row in random.Random(seed).sample(kept, min(free, len(kept))):
            min(filled, key=len).append(row)
        return filled
