"""Write to a run's folder safely: one run at a time, and with a clear word when the disk is full."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clpo_trl._errors import InputError

GB = 2**30


@contextmanager
def locked(folder: str | Path) -> Iterator[None]:
    """Hold the folder's lock, which the system releases if this process dies. A thread may take it more than once."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    held = FileLock(Path(folder).resolve() / "_lock", is_singleton=True)
    try:
        held.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it, stop it, or choose another output_dir."
        ) from None
    try:
        yield
    finally:
        held.release()


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path.absolute(), *path.absolute().parents) if p.exists())).free


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failed write. torch and safetensors each have an exception of their own for a full disk."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Could not write {path}: {type(error).__name__}: {error}\nIts disk has {free_bytes(path) / GB:.1f} GB "
            "free. Earlier checkpoints are whole. If the disk or your quota is full, make room and resume."
        ) from error


def require_known_version(stored: Any, latest: int, path: str | Path) -> None:
    """`stored` is the JSON object that should hold the `version`."""
    version = stored.get("version") if isinstance(stored, dict) else None
    if not isinstance(version, int | float):
        raise InputError(f"{path} is damaged: its format version is {version!r:.40}, not a number. Restore the file.")
    if version > latest:
        raise InputError(f"{path} has format version {version}. Upgrade clpo-trl to read it.")
