"""Decide what a `dataset_name` is, choose the files of its split, and read their rows."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from clpo_trl._data.columns import SourceRow
from clpo_trl._data.hub import is_hub_id
from clpo_trl._data.json_files import read_json
from clpo_trl._data.table_files import read_table
from clpo_trl._errors import InputError
from clpo_trl._files import reading

logger = logging.getLogger(__name__)

_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_FORMATS = "Parquet, JSONL, JSON, CSV or TSV"
_HUB_PREFIX = "hf://datasets/"


def read_rows(
    source: str | os.PathLike[str], *, config: str | None = None, split: str = "train"
) -> Iterator[SourceRow]:
    """The raw rows of a Hub id, a folder or a file. A single file has no configurations or splits: it is read whole."""
    name = os.fspath(source)
    if not name.strip():
        raise InputError(f"The data set's name is empty. Give a Hub id, a folder, or a {_FORMATS} file.")
    path = Path(os.path.expanduser(name))
    with reading(name):
        if path.is_dir():
            yield from _read_folder(path, config, split)
        elif path.exists():
            yield from _read_file(path, split)
        elif isinstance(source, str) and _is_on_the_hub(name):
            yield from _read_hub(name.removeprefix(_HUB_PREFIX), config, split)
        else:
            raise InputError(_not_found(name, path))


def _read_folder(folder: Path, config: str | None, split: str) -> Iterator[SourceRow]:
    root = folder / (config or "")
    if (root / "dataset_dict.json").exists() or (root / "state.json").exists():
        yield from _read_saved(root, split)
        return
    for file in _split_files(folder, config, split):
        yield from _read_file(file, split)


def _read_file(path: Path, split: str) -> Iterator[SourceRow]:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"{path} is not named as a {_FORMATS} file. Save or unpack it as one: {', '.join(_SUFFIXES)}.")
    with path.open("rb") as file:
        start = file.read(40)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise InputError(f"{path} is a workbook or an archive, despite its name. Save or unpack it as {_FORMATS}.")
    if suffix == ".parquet":
        return _read_parquet(path)
    return read_table(path) if suffix in (".csv", ".tsv") else read_json(path, split)


def _is_on_the_hub(name: str) -> bool:
    """`owner/name` is also the shape of a relative path, and a mistyped path must not become a network error."""
    if name.startswith(_HUB_PREFIX):
        return True
    return (
        "/" in name
        # A mistyped extension is still an extension; "Qwen2.5-Math" and "data-v1.1" have none.
        and not re.search(r"\.[A-Za-z]{2,8}\d?$", name)
        and not Path(name).parent.is_dir()
        and is_hub_id(name)
        and _mistyped_folder(Path(name)) is None
    )


def _not_found(name: str, path: Path) -> str:
    meant = next(iter(_similar(path)), None) or _mistyped_folder(path)
    fix = f"Did you mean {meant}?" if meant else "Check the path."
    return (
        f"{name}: no such file or folder (looked for {path.absolute()}). {fix} "
        f"A Hub id is written owner/name, or {_HUB_PREFIX}owner/name."
    )


def _mistyped_folder(path: Path) -> Path | None:
    """A path that exists, and differs from this one by a slip in its folder's name."""
    return next((folder / path.name for folder in _similar(path.parent) if (folder / path.name).exists()), None)


def _similar(path: Path) -> list[Path]:
    neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
    return [path.parent / name for name in difflib.get_close_matches(path.name, neighbours)]


_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devset"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "testset", "eval", "evaluation", "heldout", "holdout"), "test"),
}
_METADATA = {"dataset_info.json", "dataset_infos.json", "config.json", "metadata.json", "croissant.json"}


def _split_files(folder: Path, config: str | None, split: str) -> list[Path]:
    """The data files of `split`, in order. `datasets.data_files` would train on heldout.json and Test.json."""
    root = _config_folder(folder, config)
    files = sorted(file.relative_to(root) for file in root.rglob("*") if file.suffix.lower() in _SUFFIXES)
    files = [file for file in files if (root / file).is_file() and not _is_bookkeeping(file)]
    if not files:
        raise InputError(f"{folder} holds no {_FORMATS} file. Name a folder that does, or the file itself.")
    chosen = _choose(files, split)
    if not chosen:
        raise InputError(
            f"{root} has no file of the split '{split}'. It holds {_names(files)}. "
            "Name another split with --dataset_train_split, or give a file itself."
        )
    configs = sorted({file.parts[0] for file in chosen if len(file.parts) > 1 and not _splits(Path(file.parts[0]))})
    if len(configs) > 1:
        raise InputError(f"{root} has several configurations: {', '.join(configs)}. Choose one with --dataset_config.")
    if skipped := [file for file in files if file not in chosen and not _splits(file)]:
        logger.warning("%s: left out %s, not named as part of the split '%s'.", root, _names(skipped), split)
    return [root / file for file in chosen]


def _config_folder(folder: Path, config: str | None) -> Path:
    if not config:
        return folder
    for candidate in (folder / config, folder / "data" / config):
        if candidate.is_dir():
            return candidate
    if config == "default":
        return folder
    raise InputError(f"{folder} has no subfolder '{config}'. Correct --dataset_config, or leave it out.")


def _choose(files: list[Path], split: str) -> list[Path]:
    usual = _SPLIT_OF_WORD.get(split.lower())
    if usual is None:
        name = re.compile(rf"(?<![a-z]){re.escape(split.lower())}(?![a-z])")
        return [file for file in files if name.search(file.as_posix().lower())]
    named = [file for file in files if _splits(file) == {usual}]
    unnamed = [file for file in files if not _splits(file)]
    # Beside test.jsonl, problems.jsonl is the training data. Beside train.jsonl, it is not the test data.
    return named or (unnamed if usual == "train" or unnamed == files else [])


def _splits(file: Path) -> set[str]:
    """The splits that the file's name mentions, or else those of the nearest folder that mentions any."""
    for part in reversed(file.parts):
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)]
        if splits := {_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD}:
            return splits
    return set()


def _is_bookkeeping(file: Path) -> bool:
    return file.name in _METADATA or any(part.startswith((".", "__")) for part in file.parts)


def _names(files: list[Path]) -> str:
    more = f" and {len(files) - 6} more" if len(files) > 6 else ""
    return ", ".join(map(str, files[:6])) + more


# Only one batch at a time becomes Python objects, so memory does not grow with the file.
_BATCH_ROWS = 1024


def _read_parquet(path: Path) -> Iterator[SourceRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Without a buffer size Arrow reads whole column chunks, and one row group can be the whole file.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from _arrow_rows(file.iter_batches(_BATCH_ROWS, use_threads=False), str(path))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Download or export it again.") from error


def _read_saved(folder: Path, split: str) -> Iterator[SourceRow]:
    import datasets

    try:
        dataset = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is not a complete save_to_disk folder ({error}). Save it again.") from error
    if not isinstance(dataset, datasets.DatasetDict):
        return _dataset_rows(dataset, str(folder))
    if split not in dataset:
        raise InputError(f"{folder} has no split '{split}'. Set --dataset_train_split to one of: {', '.join(dataset)}.")
    return _dataset_rows(dataset[split], str(folder / split))


def _read_hub(name: str, config: str | None, split: str) -> Iterator[SourceRow]:
    import datasets

    try:
        dataset = datasets.load_dataset(name, config, split=split)
    except Exception as error:  # datasets, the Hub's client and its HTTP library share no base class.
        raise InputError(
            f"{name} is not a local file or folder, and the Hub did not give it: {error}\n"
            "Check the name, --dataset_config, --dataset_train_split and the network. "
            "A gated or private data set needs access on its Hub page, and `hf auth login`."
        ) from error
    return _dataset_rows(dataset, f"{name} ({split})")


def _dataset_rows(dataset: Any, source: str) -> Iterator[SourceRow]:
    # The Arrow format leaves pictures undecoded, so a data set that has some needs no Pillow.
    return _arrow_rows(dataset.with_format("arrow").iter(_BATCH_ROWS), source)


def _arrow_rows(batches: Iterable[Any], source: str) -> Iterator[SourceRow]:
    number = 0
    for batch in batches:
        for values in _widen_floats(batch).to_pylist():
            number += 1
            yield SourceRow(values, source, number)


def _widen_floats(batch: Any) -> Any:
    """A float32 0.1 would reach Python as 0.10000000149. By way of text it stays 0.1."""
    for index, field in enumerate(batch.schema):
        if field.type == "float32":
            batch = batch.set_column(index, field.name, batch.column(index).cast("string").cast("float64"))
    return batch
