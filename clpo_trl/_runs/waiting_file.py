"""The work that a rollout has deferred to the next, as a file of a checkpoint. Reading it runs no code."""

import datetime
import decimal
import io
import pickle
from pathlib import Path
from typing import IO, Any

import torch

from clpo_trl._errors import InputError
from clpo_trl._files import require_known_version

FILE_NAME = "waiting.pt"
VERSION = 1
_OF_COLUMNS: list[Any] = [datetime.datetime, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal]


def save_waiting(waiting: list[Any], method: object, checkpoint: Path) -> None:
    torch.save({"version": VERSION, "method": type(method).__qualname__, "waiting": waiting}, checkpoint / FILE_NAME)


def load_waiting(method: object, checkpoint: Path) -> list[Any]:
    if not (path := checkpoint / FILE_NAME).exists():
        return []
    require_known_version(stored := _read(path), VERSION, path)
    return list(stored["waiting"]) if stored["method"] == type(method).__qualname__ else []


def require_storable(problem: Any, note: Any = None) -> None:
    for what, value in (*((f"The column {name!r}", cell) for name, cell in problem.items()), ("The note", note)):
        try:
            torch.save(value, file := io.BytesIO())
            _read(io.BytesIO(file.getvalue()))
        except (pickle.PickleError, AttributeError, TypeError):
            fix = "Make it of texts, numbers, lists and mappings, or defer nothing."
            raise InputError(f"{what} holds {value!r:.80}, which cannot wait in a checkpoint. {fix}") from None


def _read(file: Path | IO[bytes]) -> Any:
    with torch.serialization.safe_globals(_OF_COLUMNS):
        return torch.load(file, weights_only=True)
