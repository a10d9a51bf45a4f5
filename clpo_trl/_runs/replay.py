"""Fill the places that wrong completions leave in an update with right ones from earlier rollouts.

A right completion stays right, and cross-entropy does not ask which policy wrote it.
"""

import random
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from clpo_trl._files import require_known_version
from clpo_trl.methods._records import Difficulty, Lot, Objective, Row, Sample

FILE_NAME = "replay.pt"
VERSION = 1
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


def save_replay(replay: Replay, checkpoint: Path) -> None:
    rollouts = [list(map(_stored, rows)) for rows in replay.rollouts]
    torch.save({"version": VERSION, "rollouts": rollouts}, checkpoint / FILE_NAME)


def load_replay(checkpoint: Path, limit: float) -> Replay:
    """Empty if the run has not used `replay` so far. It leaves out completions of more than `limit` tokens."""
    if not (path := checkpoint / FILE_NAME).exists():
        return Replay()
    stored = torch.load(path, weights_only=True)
    require_known_version(stored, VERSION, path)
    return Replay([_row(row) for row in rows if len(row["token_ids"]) <= limit] for rows in stored["rollouts"])


def _stored(row: Row) -> dict[str, Any]:
    return {
        "prompt_ids": torch.tensor(row.sample.prompt_ids),
        "token_ids": torch.tensor(row.sample.token_ids),
        "kl_scale": row.kl_scale,
        "difficulty": row.difficulty and row.difficulty.value,
    }


def _row(stored: dict[str, Any]) -> Row:
    sample = Sample(stored["prompt_ids"].numpy(), stored["token_ids"].numpy(), "", truncated=False)
    difficulty = stored["difficulty"] and Difficulty(stored["difficulty"])
    return Row(sample, 1.0, stored["kl_scale"], Objective.CROSS_ENTROPY, difficulty)
