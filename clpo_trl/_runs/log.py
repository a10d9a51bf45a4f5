"""The run log: one JSON object a line, each on the disk before training goes on."""

import itertools
import json
import math
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._files import flush, replacing, require_known_version, writing

FILE_NAME = "_run_log.jsonl"
ANY_NAME = "_run_log*.jsonl"
"""Also of its numbered copies."""
FORMAT = "clpo-run-log"
VERSION = 1
HOLDOUT = "holdout"
"""The validation problems that come from the training data, beside sets with names of their own."""
_FIELDS = {"step": int, "rollout": int, "metrics": dict}


class RunLog:
    def __init__(self, folder: str | Path) -> None:
        self.path = Path(folder) / FILE_NAME

    def start(self, header: Mapping[str, Any], step: int, rollouts_done: int, validates_again: bool = False) -> None:
        """Begin a run at this step. Lines that it will write again, or cannot read, move to a numbered copy."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        superseded = damaged = False
        with writing(self.path), replacing(self.path) as file:
            file.write(_line({"type": "run", "format": FORMAT, "version": VERSION, **header}))
            for record in self._salvaged():
                if record is None:
                    damaged = True
                elif (
                    step
                    and record["step"] <= step
                    and (record["type"] != "rollout" or record["rollout"] <= rollouts_done)
                    and not (validates_again and (record["type"], record["step"]) == ("validation", step))
                ):
                    file.write(_line(record))
                else:
                    superseded = True
            if superseded or damaged:
                names = (self.path.with_suffix(f".{number}.jsonl") for number in itertools.count(1))
                copy = shutil.copyfile(self.path, next(name for name in names if not name.exists()))
        if damaged:
            warnings.warn(f"{self.path} was damaged, and is now {copy.name}. Its whole lines are kept.", stacklevel=2)

    def header(self) -> dict[str, Any]:
        """Empty if the log is missing or damaged, which must not block a run."""
        with suppress(InputError, FileNotFoundError):
            return next(read_records(self.path), {})
        return {}

    def append(self, kind: str, **values: Any) -> None:
        with writing(self.path), self.path.open("ab") as file:
            file.write(_line({"type": kind, **values}))
            flush(file)

    def _salvaged(self) -> Iterator[dict[str, Any] | None]:
        """The rollouts and validations of the log so far, with None for each line that is damaged."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in filter(bytes.strip, file):
                try:
                    record = json.loads(line)
                    if record["type"] == "run" and record["version"] > VERSION:
                        require_known_version(record, VERSION, self.path)
                    if record["type"] not in ("run", "end", "with_room"):
                        whole = all(isinstance(record[key], kind) for key, kind in _FIELDS.items())
                        yield record if whole and (record["type"] != "rollout" or "rewrites" in record) else None
                except InputError:
                    raise
                except (ValueError, KeyError, TypeError):
                    if line.endswith(b"\n"):  # otherwise a kill cut it short
                        yield None


def read_records(path: str | Path) -> Iterator[dict[str, Any]]:
    """Each record in turn, the header first. A last line that is only partly written is left out."""
    with open(path, "rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                kind = record["type"]
            except (ValueError, KeyError, TypeError):
                if not line.endswith(b"\n") and number > 1:
                    return
                raise InputError(f"{path}, line {number}: not a record of a run log. Restore or remove it.") from None
            if number == 1 and (kind != "run" or record.get("format") != FORMAT):
                raise InputError(f"{path} is not a CLPO run log: its first line does not name the format {FORMAT!r}.")
            if number == 1:
                require_known_version(record, VERSION, path)
            yield record


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(_strict(record), default=str).encode() + b"\n"


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
