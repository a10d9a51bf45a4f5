"""The completions that `replay` has kept, as a file of a checkpoint."""

from pathlib import Path
from typing import Any

import torch

from clpo_trl._files import require_known_version
from clpo_trl._runs.replay import Replay
from clpo_trl.methods._records import Difficulty, Objective, Row, Sample

FILE_NAME = "replay.pt"
VERSION = 1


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
