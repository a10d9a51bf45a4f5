"""The benchmarks that have names, what a word after `--benchmarks` stands for, and how its problems are loaded."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from clpo_trl._data import SourceRow, read_rows
from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import SourceOptions
from clpo_trl._evaluation.own_data import Reading, load_own
from clpo_trl._evaluation.problems import (
    Benchmark,
    Reader,
    number_repeats,
    read_gpqa,
    read_math,
    read_minerva,
    read_mmlu_pro,
    read_olympiad,
    read_theorem,
)
from clpo_trl._hub import offline_if_unreachable


@dataclass(frozen=True)
class Spec:
    """A benchmark to read. Without a reader, it is the user's own data, read as `clpo train` would."""

    name: str
    source: str
    split: str = "test"
    read: Reader | None = None
    config: str | None = None
    aliases: tuple[str, ...] = ()
    gated: bool = False


PAPER = (
    Spec("math500", "HuggingFaceH4/MATH-500", "test", read_math),
    Spec("minerva", "knoveleng/Minerva-Math", "train", read_minerva, aliases=("minerva_math",)),
    Spec("olympiadbench", "Hothan/OlympiadBench", "train", read_olympiad, "OE_TO_maths_en_COMP", ("olympiad",)),
    Spec("amc23", "math-ai/amc23", "test", read_math, aliases=("amc2023",)),
    Spec("aime24", "HuggingFaceH4/aime_2024", "train", read_math, aliases=("aime2024",)),
    Spec("mmlu_pro", "TIGER-Lab/MMLU-Pro", "test", read_mmlu_pro),
    Spec("theoremqa", "TIGER-Lab/TheoremQA", "test", read_theorem),
    Spec("gpqa_diamond", "Idavidrein/gpqa", "train", read_gpqa, "gpqa_diamond", ("gpqa",), gated=True),
)
CATALOGUE = (
    *PAPER,
    Spec("aime25", "math-ai/aime25", "test", read_math, aliases=("aime2025",)),
    Spec("gsm8k", "openai/gsm8k", "test", read_math, "main"),
)
NAMES = [entry.name for entry in CATALOGUE]


def parse_specs(words: Sequence[str]) -> list[Spec]:
    """In the order given. `NAME=FILE` takes the place of the Hub's copy, also within `paper`."""
    specs: dict[str, Spec] = {}
    for word in words:
        for part in [word] if _exists(word) or _exists(word.partition("=")[2]) else word.split(","):
            for spec in _parse(part.strip()):
                earlier = specs.setdefault(spec.name, spec)
                if earlier in CATALOGUE:
                    specs[spec.name] = spec
                elif spec != earlier and spec not in CATALOGUE:
                    raise InputError(
                        f"{earlier.source} and {spec.source} would both be called '{spec.name}'. "
                        "Give each a name of its own, as NAME=FILE."
                    )
    return list(specs.values())


def find_entry(name: str) -> Spec | None:
    return next((entry for entry in CATALOGUE if _fold(name) in map(_fold, (entry.name, *entry.aliases))), None)


def resembles(name: str) -> Spec | None:
    """The benchmark that a name of the user's own may have been meant as."""
    close = difflib.get_close_matches(name.lower(), NAMES, n=1, cutoff=0.75)
    extended = (entry for entry in CATALOGUE if _fold(name).startswith(_fold(entry.name)))
    return find_entry(close[0]) if close else next(extended, None)


def _parse(word: str) -> list[Spec]:
    if not word:
        return []
    if word.lower() == "paper":
        return list(PAPER)
    name, equals, source = word.partition("=")
    if equals and "/" not in name and not _exists(word):
        if not name or not source or name.lower() == "paper":
            raise InputError(f"'{word}' is not NAME=FILE. Write one benchmark's name and its file: aime24=aime.jsonl.")
        return [replace(find_entry(name) or Spec(name, source), source=source)]
    if entry := find_entry(word) or next((entry for entry in CATALOGUE if entry.source == word), None):
        return [entry]
    if "/" in word or "." in word or _exists(word):
        path = Path(word).expanduser().absolute()
        return [Spec(path.stem if path.is_file() else path.name, word)]
    meant = resembles(word)
    raise InputError(
        f"There is no benchmark or file called '{word}'. {f'Did you mean {meant.name}? ' if meant else ''}"
        f"Give paper, a file, NAME=FILE, or any of: {', '.join(NAMES)}."
    )


def _exists(word: str) -> bool:
    return bool(word) and os.path.exists(os.path.expanduser(word))


def _fold(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


class Unavailable(InputError):
    """The Hub did not give a named benchmark."""

    def __init__(self, entry: Spec, reason: str) -> None:
        access = f"accept its terms at https://huggingface.co/datasets/{entry.source} and run `hf auth login`, or "
        super().__init__(
            f"{entry.name}: {entry.source} cannot be fetched: {reason}. "
            f"{f'It is gated: {access}' if entry.gated else 'Check the network, or '}"
            f"give a local copy as {entry.name}=FILE."
        )
        self.reason = reason


def load_benchmark(
    spec: Spec, options: SourceOptions | None = None, seed: int = 0, reading: Reading | None = None
) -> Benchmark:
    options = options or SourceOptions()
    try:
        if spec.read:
            return _load_named(spec, spec.read, options, seed)
        return load_own(spec.name, spec.source, options, reading or Reading())
    except Unavailable:
        raise
    except InputError as error:
        # The loader speaks of `clpo train`'s option.
        raise InputError(str(error).replace("--dataset_train_split", "--dataset_split")) from None


def _load_named(spec: Spec, read: Reader, options: SourceOptions, seed: int) -> Benchmark:
    rows = _fetch(spec) if spec in CATALOGUE else _read_copy(spec, options)
    problems = []
    for row in rows:
        try:
            if problem := read(row, seed):
                problems.append(problem)
        except InputError as error:
            raise row.error(str(error)) from None
    if not problems:
        raise InputError(f"{spec.source} has no problem that can be asked without a picture. Check the file.")
    pictures = len(rows) - len(problems)
    return Benchmark(spec.name, spec.source, number_repeats(problems), {"pictures": pictures} if pictures else {})


def _fetch(entry: Spec) -> list[SourceRow]:
    import datasets  # noqa: F401  Imported inside the block below, it would stay offline for good.

    with offline_if_unreachable() as offline:
        try:
            return list(read_rows(f"hf://datasets/{entry.source}", config=entry.config, split=entry.split))
        except InputError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
            raise Unavailable(entry, "the Hub is out of reach, and no copy is cached" if offline else cause) from None


def _read_copy(entry: Spec, options: SourceOptions) -> list[SourceRow]:
    has_config = entry.config and (Path(entry.source).expanduser() / entry.config).is_dir()
    config = options.dataset_config or (entry.config if has_config else None)
    read = partial(read_rows, entry.source, config=config, encoding=options.dataset_encoding)
    try:
        return list(read(split=options.dataset_split or entry.split))
    except InputError as error:
        if options.dataset_split or entry.split == "test":
            raise
        # Some publishers call a test set "train", and copies of it often do not. The reverse would be training data.
        try:
            return list(read(split="test"))
        except InputError:
            raise error from None
