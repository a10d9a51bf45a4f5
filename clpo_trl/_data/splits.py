"""Which files of a folder, and which rows of a table with a `split` column, belong to a split."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from clpo_trl._data.names import name_words, path_of
from clpo_trl._data.rows import SourceRow
from clpo_trl._errors import InputError
from clpo_trl._files import COMPRESSED, open_text, unpacked_name
from clpo_trl._yaml import read_yaml

logger = logging.getLogger(__name__)

SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
FORMATS = "Parquet, JSONL, JSON, CSV or TSV"
ALL = "all"

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devset"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "testset", "eval", "evaluation", "heldout", "holdout"), "test"),
}
_METADATA = {"dataset_info.json", "dataset_infos.json", "config.json", "metadata.json", "croissant.json"}
_SPLIT_COLUMNS = ("split", "data_split", "dataset_split", "set", "partition")


def rows_of_split(rows: Iterable[SourceRow], split: str, counts: Counter[str]) -> Iterator[SourceRow]:
    """Without a `split` column, or with one value in it, these are all the rows."""
    held: list[tuple[str, SourceRow]] = []
    found = False
    for row in rows:
        label = row.values[column] if (column := _split_column(tuple(row.values))) else None
        label = label.strip() if isinstance(label, str) else ""
        if column is None or _is_split(label or "train", split):  # A row with no label is training data.
            found = True
            yield row
        else:
            counts["other_splits"] += 1
            held += [] if found else [(label, row)]
    labels = [] if found else list(dict.fromkeys(label for label, _ in held))
    # As among files, what is not marked as another split is training data.
    chosen = {label for label in labels if len(labels) == 1 or (label and not _splits(Path(label)))}
    if len(labels) > 1 and not (chosen and (_usual(split) == "train" or len(chosen) == len(labels))):
        fix = f"but not '{split}'. Name one of them, or {ALL}, with --dataset_train_split."
        raise InputError(f"{row.source}: the split column holds {_names([*filter(None, labels)])}, {fix}")
    for row in (row for label, row in held if label in chosen):
        counts["other_splits"] -= 1
        yield row


@lru_cache(maxsize=64)
def _split_column(names: tuple[str, ...]) -> str | None:
    return next((path[0] for name in _SPLIT_COLUMNS if (path := path_of(names, name))), None)


@lru_cache(maxsize=64)
def _is_split(label: str, split: str) -> bool:
    wanted = [part.partition("[")[0].strip().lower() for part in split.split("+")]  # as in train[:10%]+test
    return any(name in (ALL, label.lower()) or _splits(Path(label)) == {_usual(name)} for name in wanted)


def _usual(split: str) -> str | None:
    return _SPLIT_OF_WORD.get(split.lower())


def split_files(folder: Path, config: str | None, split: str) -> list[Path]:
    """The data files of `split`, in order. `datasets.data_files` would train on heldout.json and Test.json."""
    declared = _declared(folder, config)
    if declared and declared.get("data_files"):
        return _declared_files(folder / str(declared.get("data_dir") or ""), declared["data_files"], split)
    root = folder / str(declared.get("data_dir") or "") if declared else _config_folder(folder, config)
    everything = _visible(root, "**/*")
    files = [file for file in everything if unpacked_name(file).suffix.lower() in SUFFIXES]
    if not files:
        raise InputError(f"{folder} holds no {FORMATS} file. Name a folder that does, or the file itself.")
    chosen = _choose(files, split)
    if not chosen:
        fix = "Name another split with --dataset_train_split, or give a file itself."
        raise InputError(f"{root} has no file of the split '{split}'. It holds {_names(files)}. {fix}")
    configs = sorted({file.parts[0] for file in chosen if len(file.parts) > 1 and not _splits(Path(file.parts[0]))})
    if len(configs) > 1:
        raise InputError(f"{root} has several configurations: {', '.join(configs)}. Choose one with --dataset_config.")
    guessed = not any(map(_splits, chosen))
    if skipped := [file for file in files if file not in chosen and (guessed or not _splits(file))]:
        logger.warning("%s: left out %s, not named as part of the split '%s'.", root, _names(skipped), split)
    if unread := [file for file in everything if file not in files and _splits(file) == {_usual(split)}]:
        logger.warning("%s: left out %s, not a %s file.", root, _names(unread), FORMATS)
    return [root / file for file in chosen]


def _visible(root: Path, pattern: str) -> list[Path]:
    """Relative to `root`. Of a file and its compressed copy, the file."""
    files = {file.relative_to(root) for file in root.glob(pattern) if file.is_file()}
    return [
        file
        for file in sorted(files)
        if file.name not in _METADATA
        and not any(part.startswith((".", "__")) for part in file.parts)
        and not (file.suffix.lower() in COMPRESSED and unpacked_name(file) in files)
    ]


def _declared(folder: Path, config: str | None) -> dict[str, Any] | None:
    """The configuration, if the folder's README lists any, as on the Hub."""
    card = folder / "README.md"
    if not card.is_file():
        return None
    with open_text(card) as file:
        header = re.match(r"\s*---\s*\n(.*?)\n---", file.read(), re.DOTALL)
    metadata = read_yaml(header[1], card, most_values=1_000_000) if header and "configs:" in header[1] else None
    listed = metadata.get("configs") if isinstance(metadata, dict) else None
    if not isinstance(listed, list):
        return None
    configs = {str(entry.get("config_name", "default")): entry for entry in listed if isinstance(entry, dict)}
    usual = [name for name, entry in configs.items() if len(configs) == 1 or name == "default" or entry.get("default")]
    name = config or next(iter(usual), None)
    if name in configs or not configs or (config and (folder / config).is_dir()):
        return configs.get(name or "")
    raise InputError(f"{card} lists the configurations {', '.join(configs)}. Choose one with --dataset_config.")


def _declared_files(root: Path, data_files: Any, split: str) -> list[Path]:
    patterns: dict[str, list[str]] = defaultdict(list)
    for entry in data_files if isinstance(data_files, list) else [data_files]:
        parts = entry if isinstance(entry, dict) else {"train": entry}
        for name, paths in ({parts["split"]: parts.get("path")} if "split" in parts else parts).items():
            patterns[str(name)] += map(str, paths if isinstance(paths, list) else [paths])
    names = [split] if split in patterns else [name for name in patterns if _is_split(name, split)]
    if not names:
        raise InputError(
            f"{root}: its README has no split '{split}'. Set --dataset_train_split to one of: {', '.join(patterns)}."
        )
    files = []
    for pattern in (pattern for name in names for pattern in patterns[name]):
        try:  # The Hub's `**` also stands for files.
            found = _visible(root, re.sub(r"\*\*(?!/)", "**/*", pattern))
        except (ValueError, NotImplementedError):
            found = []
        if not found:
            raise InputError(f"{root}: its README puts {pattern} in the split '{split}', and there is no such file.")
        files += [root / file for file in found]
    return list(dict.fromkeys(files))


def _config_folder(folder: Path, config: str | None) -> Path:
    for path in (folder / (config or ""), folder / "data" / (config or ""), *([folder] if config == "default" else [])):
        if path.is_dir():
            return path
    raise InputError(f"{folder} has no subfolder '{config}'. Correct --dataset_config, or leave it out.")


def _choose(files: list[Path], split: str) -> list[Path]:
    usual = _usual(split)
    unnamed = [file for file in files if not _splits(file)]
    if usual is None:
        name = re.compile(rf"(?<![a-z]){re.escape(split.lower())}(?![a-z])")
        return [file for file in files if name.search(file.as_posix().lower())] or (files if split == ALL else [])
    named = [file for file in files if _splits(file) == {usual}]
    # Beside test.jsonl, problems.jsonl is the training data. Beside train.jsonl, it is not the test data.
    return named or (unnamed if usual == "train" or unnamed == files else [])


def _splits(file: Path) -> set[str]:
    """The splits that the file's name mentions, or else those of the nearest folder that mentions any."""
    for part in reversed(file.parts):
        if splits := {_SPLIT_OF_WORD[word] for word in name_words(part) if word in _SPLIT_OF_WORD}:
            return splits
    return set()


def _names(names: list[Path] | list[str]) -> str:
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(map(str, names[:6])) + more
