"""Find and name the run logs and evaluations behind the user's paths, and never write the output over one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from clpo_trl._errors import InputError
from clpo_trl._evaluation.results import FILE_NAME as RESULTS_NAME
from clpo_trl._evaluation.results import FORMAT
from clpo_trl._evaluation.samples import FILE_NAME as SAMPLES_NAME
from clpo_trl._files import reading, replacing
from clpo_trl._probe.results import FILE_NAME as PROBE_NAME
from clpo_trl._runs.log import FILE_NAME as LOG_NAME

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    file: Path
    name: str


@dataclass(frozen=True)
class Sources:
    logs: list[Source]
    results: list[Source]
    probes: list[Source]

    @property
    def files(self) -> list[Path]:
        return [source.file for source in (*self.logs, *self.results, *self.probes)]


def as_path(path: AnyPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{path!r} is not a path. Give each run, and the output, as a str or a Path.")
    return Path(os.path.expanduser(path))


def find_sources(paths: Sequence[AnyPath]) -> Sources:
    """Each file once, in the order given."""
    if not paths:
        raise InputError("No run is named. Give the output_dir of `clpo train` or `clpo eval`.")
    unique: dict[Path, Path] = {}
    for path in paths:
        for file in _files_of(as_path(path)):
            # Not resolved: a link such as `runs/baseline` is the name by which the user knows the run.
            unique.setdefault(file.resolve(), Path(os.path.abspath(file)))
    logs = [file for file in unique.values() if file.suffix.lower() == ".jsonl"]
    probes = [file for file in unique.values() if file.match("probe*.json")]
    results = [file for file in unique.values() if file not in (*logs, *probes)]
    return Sources(_named(logs, set()), _named(results, {log.parent for log in logs}), _named(probes, set()))


@contextmanager
def output_file(output: Path, sources: Sources) -> Iterator[BinaryIO]:
    """Opened before the work, so that a bad place is refused at once. It is written whole or not at all."""
    target = Path(os.path.realpath(output))
    try:
        if target.exists():
            if not target.is_file():
                raise InputError(f"{output} is a folder or a device. Set --output to a file.")
            if any(map(target.samefile, sources.files)):
                raise InputError(f"{output} is an input of this command. Set --output to another file.")
            if target.name == LOG_NAME:
                raise InputError(f"{output} is the log of a run. Set --output to another file.")
            if target.name in (RESULTS_NAME, SAMPLES_NAME):
                raise InputError(f"{output} has the name of an evaluation's file. Set --output to another file.")
            if target.name == PROBE_NAME:
                raise InputError(f"{output} has the name of a probe's file. Set --output to another file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            yield file
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror or error}. Choose another --output.") from error


def _files_of(path: Path) -> list[Path]:
    with reading(path):
        if path.is_file() and path.name == SAMPLES_NAME:
            path = path.parent
        if path.is_file() and path.suffix.lower() in (".jsonl", ".json"):
            return [path]
        if not path.exists():
            raise InputError(f"{path} does not exist. Give the output_dir of `clpo train` or `clpo eval`.")
        files = [file for file in (path / LOG_NAME, path / RESULTS_NAME, path / PROBE_NAME) if file.is_file()]
        if path / LOG_NAME in files:
            # Other tools also write a results.json, and the user did not ask for these.
            files += [file for file in sorted(path.glob(f"*/{RESULTS_NAME}")) if FORMAT.encode() in file.read_bytes()]
    if not files:
        inside = sorted(file.parent for name in (LOG_NAME, RESULTS_NAME) for file in path.glob(f"*/{name}"))
        fix = f"Did you mean {inside[0]}?" if inside else "Give the output_dir of `clpo train` or `clpo eval`."
        raise InputError(f"{path} holds no run log ({LOG_NAME}) and no finished evaluation ({RESULTS_NAME}). {fix}")
    return files


def _named(files: Sequence[Path], run_folders: set[Path]) -> list[Source]:
    """The shortest ending of each path that tells it from the others. An evaluation in a run keeps the run's name."""
    paths = [file.parent if file.name in (LOG_NAME, RESULTS_NAME, PROBE_NAME) else file for file in files]
    sources = []
    for file, path in zip(files, paths, strict=True):
        depth = 2 if path.parent in run_folders else 1
        while any(other != path and other.parts[-depth:] == path.parts[-depth:] for other in paths):
            depth += 1
        sources.append(Source(file, Path(*path.parts[-depth:]).as_posix()))
    return sources
