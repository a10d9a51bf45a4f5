"""Find, name and open the run logs, evaluations and probes behind the user's paths."""

import glob
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._evaluation import results, samples
from clpo_trl._files import reading, require_known_version
from clpo_trl._runs import probe_file as probe
from clpo_trl._runs.log import FILE_NAME as LOG_NAME

AnyPath = str | os.PathLike[str]

DEEPEST = 3
"""How many levels below the folder that the user names a run may lie, and below a run its evaluations."""
_FORMAT = re.compile(rb'"format":\s*"(clpo-[a-z-]+)"')
_WHAT_TO_GIVE = "Give the output_dir of `clpo train` or `clpo eval`, or a folder of those."


class Source(NamedTuple):
    file: Path
    name: str
    group: str = ""
    """The setup that the user has put it in, as NAME=PATH."""


class Inputs(NamedTuple):
    logs: list[Source]
    results: list[Source]
    probes: list[Source]
    idle: list[Path]
    """Places that hold nothing to read yet."""

    @property
    def files(self) -> list[Path]:
        return [source.file for source in (*self.logs, *self.results, *self.probes)]


def as_path(path: AnyPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{path!r} is not a path. Give each run, and the output, as a str or a Path.")
    return Path(os.path.expanduser(path))


def format_of(file: Path, within: int = -1) -> str | None:
    """Which of our formats the file names, `within` so many bytes."""
    with reading(file), file.open("rb") as opened:
        found = _FORMAT.search(opened.read(within))
    return found[1].decode() if found else None


@contextmanager
def parsing(what: str | Path, way_out: str) -> Iterator[None]:
    """Explain a stored value that is missing or of the wrong kind."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        cause = f"it is not valid JSON ({error})" if isinstance(error, json.JSONDecodeError) else cause
        raise InputError(f"{what} is damaged: {cause}. {way_out}") from None


@contextmanager
def written_by(command: str, file: Path, its_format: str, version: int) -> Iterator[dict[str, Any]]:
    """The content of a command's JSON file, to be parsed in this block."""
    with parsing(file, f"Run `{command}` again to write it anew."), reading(file):
        stored = json.loads(file.read_bytes())
        if not isinstance(stored, dict) or stored.get("format") != its_format:
            raise InputError(f"{file} was not written by `{command}`: it does not name the format {its_format!r}.")
        require_known_version(stored, version, file)
        yield stored


def find_sources(paths: Sequence[AnyPath]) -> Inputs:
    """Each file once, in the order given."""
    if not paths:
        raise InputError(f"No run is named. {_WHAT_TO_GIVE}")
    unique: dict[Path, Path] = {}
    groups: dict[Path, str] = {}
    idle: list[Path] = []
    for group, places in map(group_and_places, paths):
        found = [file for place in places for file in _files_of(place)]
        files = list(filter(_has_begun, found))
        idle += [file.parent for file in found if file not in files]
        for file in files:
            # Not resolved: a link such as `runs/baseline` is the name by which the user knows the run.
            known = unique.setdefault(file.resolve(), Path(os.path.abspath(file)))
            # An evaluation beside runs follows its model, which may be none of theirs.
            if group and (_is_log(file) or not any(map(_is_log, files))) and groups.setdefault(known, group) != group:
                raise InputError(f"{file.parent} is named both {groups[known]} and {group}. Give it one name.")
    if not unique:
        missing = f"no run log ({LOG_NAME}), or one that is empty, and no finished evaluation ({results.FILE_NAME})"
        raise InputError(f"{paths[0]} holds {missing}. {_WHAT_TO_GIVE}")
    logs = list(filter(_is_log, unique.values()))
    probes = [file for file in unique.values() if file not in logs and _is_probe(file)]
    scored = [file for file in unique.values() if file not in logs + probes]
    return Inputs(named(logs, groups), named(scored, groups), named(probes, groups), list(dict.fromkeys(idle)))


def group_and_places(word: AnyPath) -> tuple[str, list[Path]]:
    """A name and a path may both hold `=`. No shell expands a pattern that follows a name."""
    if os.path.exists(path := as_path(word)):
        return "", [path]
    signs = list(re.finditer("=(?=.)", word)) if isinstance(word, str) else []
    for sign in signs:
        name, place = sign.string[: sign.start()].strip(), str(as_path(sign.string[sign.end() :]))
        if name and (found := [place] if os.path.exists(place) else glob.glob(place)):
            return name, sorted(map(Path, found), key=_natural)
    nor = ", and is no NAME=PATH with a path that does" * bool(signs)
    raise InputError(f"{path} does not exist{nor}. {_WHAT_TO_GIVE}")


def _is_log(file: Path) -> bool:
    return file.suffix.lower() == ".jsonl"


def _has_begun(file: Path) -> bool:
    """A run has, once its log holds a whole line."""
    if file.name != LOG_NAME or not os.path.isfile(file):
        return os.path.isfile(file)
    with reading(file), file.open("rb") as opened:
        return opened.readline().endswith(b"\n")


def _is_probe(file: Path) -> bool:
    """One that is too damaged to name its format goes by its name."""
    stated = format_of(file)
    return stated == probe.FORMAT if stated else file.name == probe.FILE_NAME


def _files_of(path: Path) -> list[Path]:
    with reading(path):
        if path.is_file() and path.name == samples.FILE_NAME:
            path = path.parent
        if path.is_file() and path.suffix.lower() in (".jsonl", ".json"):
            return [path]
        return _ours_in(path, DEEPEST) or _present(path, results.FILE_NAME, probe.FILE_NAME) or [path / LOG_NAME]


def _ours_in(folder: Path, depth: int, in_run: bool = False) -> list[Path]:
    """With the log that a new run's folder still lacks. Other tools also write a results.json."""
    own = _present(folder, LOG_NAME) + list(filter(format_of, _present(folder, results.FILE_NAME, probe.FILE_NAME)))
    if not in_run and (in_run := folder / LOG_NAME in own):
        depth = DEEPEST
    # What a run has set aside starts with `_`.
    inner = [path for path in folder.glob("*/") if depth and not path.name.startswith(("_", "."))]
    found = own + [file for path in sorted(inner, key=_natural) for file in _ours_in(path, depth - 1, in_run)]
    is_new = _present(folder, "_lock") or not any(folder.glob("*"))
    return list(filter(os.path.isfile, found)) if own else found or [folder / LOG_NAME] * bool(is_new)


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _present(folder: Path, *names: str) -> list[Path]:
    return [folder / name for name in names if os.path.isfile(folder / name)]


def named(files: Collection[Path], groups: Mapping[Path, str]) -> list[Source]:
    return [Source(file, name_among(file, files), groups.get(file, "")) for file in files]


def name_among(file: Path, others: Iterable[Path]) -> str:
    """The shortest ending of its path that tells it from the others."""
    usual = LOG_NAME, results.FILE_NAME, probe.FILE_NAME
    own, *rest = (one.parts[:-1] if one.name in usual else one.parts for one in (file, *others))
    depth = next(n for n in count(1) if all(other == own or other[-n:] != own[-n:] for other in rest))
    return Path(*own[-depth:]).as_posix()
