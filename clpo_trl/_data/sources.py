"""Decide what a `dataset_name` is, and read its rows."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from clpo_trl._data.arrow_files import read_parquet, read_saved, read_with_datasets
from clpo_trl._data.json_files import read_json
from clpo_trl._data.rows import SourceRow
from clpo_trl._data.splits import FORMATS, SUFFIXES, split_files
from clpo_trl._data.table_files import read_table
from clpo_trl._errors import InputError
from clpo_trl._files import open_bytes, reading, unpacked_name
from clpo_trl._hub import is_hub_id

_HUB_PREFIX = "hf://datasets/"


def read_rows(
    source: str | os.PathLike[str],
    *,
    config: str | None = None,
    split: str = "train",
    streaming: bool = False,
    encoding: str = "utf-8",
) -> Iterator[SourceRow]:
    """The raw rows of a Hub id, a folder or a file. A single file has no configurations or splits: it is read whole."""
    name = os.fspath(source)
    if not name.strip():
        raise InputError(f"The data set's name is empty. Give a Hub id, a folder, or a {FORMATS} file.")
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"dataset_encoding: {encoding!r} is no text encoding. Name one, such as cp1252.") from None
    path = Path(os.path.expanduser(name))
    with reading(name):
        if path.is_dir() and any((path / (config or "") / its).exists() for its in ("dataset_dict.json", "state.json")):
            yield from read_saved(path / (config or ""), split)
        elif path.exists():
            for file in split_files(path, config, split) if path.is_dir() else [path]:
                with reading(file):
                    yield from _read_file(file, split, encoding)
        elif isinstance(source, str) and _is_on_the_hub(name):
            yield from read_with_datasets(name.removeprefix(_HUB_PREFIX), config, split, streaming=streaming)
        else:
            meant = next(iter(_similar(path)), None) or _mistyped_folder(path)
            raise InputError(
                f"{name}: no such file or folder (looked for {path.absolute()}). "
                f"{f'Did you mean {meant}?' if meant else 'Check the path.'} "
                f"A Hub id is written owner/name, or {_HUB_PREFIX}owner/name."
            )


def _read_file(path: Path, split: str, encoding: str) -> Iterator[SourceRow]:
    suffix = unpacked_name(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not named as a {FORMATS} file. Save or unpack it as one: {', '.join(SUFFIXES)}.")
    with path.open("rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    with open_bytes(path) as file:
        if file.read(4).startswith((b"PK\x03\x04", b"\x1f\x8b")):
            raise InputError(f"{path} is a workbook or an archive, despite its name. Save or unpack it as {FORMATS}.")
    if suffix == ".parquet":
        return read_parquet(path)
    return read_table(path, encoding) if suffix in (".csv", ".tsv") else read_json(path, split, encoding)


def _is_on_the_hub(name: str) -> bool:
    """`owner/name` is also the shape of a relative path, and a mistyped path must not become a network error."""
    return name.startswith(_HUB_PREFIX) or (
        "/" in name
        # A mistyped extension is still an extension; "Qwen2.5-Math" and "data-v1.1" have none.
        and not re.search(r"\.[A-Za-z]{2,8}\d?$", name)
        and not Path(name).parent.is_dir()
        and is_hub_id(name)
        and _mistyped_folder(Path(name)) is None
    )


def _mistyped_folder(path: Path) -> Path | None:
    """A path that exists, and differs from this one by a slip in its folder's name."""
    return next((folder / path.name for folder in _similar(path.parent) if (folder / path.name).exists()), None)


def _similar(path: Path) -> list[Path]:
    neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
    return [path.parent / name for name in difflib.get_close_matches(path.name, neighbours)]
