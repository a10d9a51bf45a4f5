"""Read and write files: one writer for a folder, a file replaced whole or not at all, a clear word on failure."""

import errno
import io
import json
import lzma
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO

from filelock import FileLock, Timeout

from clpo_trl._errors import InputError

GB = 2**30
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


@contextmanager
def locked(
    folder: str | Path, holder: str = "Another run is using", name: str = "_lock", reentrant: bool = True
) -> Iterator[None]:
    """Make the folder and hold its lock, which the system releases if this process dies.

    If `reentrant`, a thread may take it more than once.
    """
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder.resolve() / name, is_singleton=reentrant)
        held.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{holder} {folder}. Wait for it, stop it, or choose another output_dir.") from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):  # Some cluster file systems have no locks.
            raise InputError(f"{folder} cannot be written to: {error.strerror}. Choose another output_dir.") from None
    try:
        yield
    finally:
        held.release()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft that takes the place of `path` if the block ends well. A kill leaves the old file or the new one."""
    # The folder may be a running run's, and its pushes to the Hub leave out names that start with `_`.
    draft = path.with_name(f"_{path.name[:40]}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            flush(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, lzma.LZMAError) as error:
        if not isinstance(error, OSError) or not error.errno:  # from a decompressor
            raise InputError(f"{path} cannot be read: {error}. Download or save it again.") from error
        cause = f"{error.filename or path} cannot be read: {error.strerror}"
        raise InputError(f"{cause}. Check the path and its permissions.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid {error.encoding}: {error.reason}. Save the file as UTF-8.") from None


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def open_bytes(path: Path) -> IO[bytes]:
    """What the file holds, unpacked if its name says that it is compressed."""
    if path.suffix.lower() not in COMPRESSED:
        return path.open("rb")
    import pyarrow as pa

    return lzma.open(path) if path.suffix.lower() == ".xz" else pa.input_stream(path)


def encoding_of(path: Path, unmarked: str) -> str:
    """What the file's byte-order mark says, or else `unmarked`. Any guess would garble × or ² in some file."""
    with open_bytes(path) as file:
        found = json.detect_encoding(file.read(4))
    return found if found in ("utf-8-sig", "utf-16", "utf-32") else unmarked


@contextmanager
def open_text(path: Path, dataset_encoding: str | None = None, newline: str | None = None) -> Iterator[TextIO]:
    """`dataset_encoding` is None for a file to which that option does not apply."""
    encoding = encoding_of(path, dataset_encoding or "utf-8")
    try:
        with open_bytes(path) as data:
            if "\0" in data.read(4).decode(encoding, "ignore"):  # valid, but no text starts so
                raise UnicodeError("it has null bytes, as UTF-16 does")
        with io.TextIOWrapper(open_bytes(path), encoding, newline=newline) as file:
            yield file
    except UnicodeError as error:
        option = ", or name its encoding with --dataset_encoding, such as cp1252" if dataset_encoding else ""
        raise InputError(
            f"{_place_of_bad_bytes(path, encoding)}: not valid {encoding} ({getattr(error, 'reason', error)}). "
            f"Save the file as UTF-8{option}."
        ) from None


def _place_of_bad_bytes(path: Path, encoding: str) -> str:
    with suppress(UnicodeError), io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if re.search("[\0\udc80-\udcff]", line):
                return f"{path}, line {number}"
    return str(path)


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
