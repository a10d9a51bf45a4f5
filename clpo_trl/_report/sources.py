"""Find the run logs and evaluation results behind the paths that the user gave, and name them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from clpo_trl._errors import InputError
from clpo_trl._evaluation.results import FILE_NAME as RESULTS_NAME
from clpo_trl._evaluation.results import FORMAT
from clpo_trl._evaluation.samples import FILE_NAME as SAMPLES_NAME
from clpo_trl._runs.log import FILE_NAME as LOG_NAME


@dataclass(frozen=True)
class Source:
    file: Path
    name: str


@dataclass(frozen=True)
class Sources:
    logs: list[Source]
    results: list[Source]

    @property
    def files(self) -> list[Path]:
        return [source.file for source in (*self.logs, *self.results)]


def find_sources(paths: Iterable[Path]) -> Sources:
    """Each file once, in the order given."""
    unique: dict[Path, Path] = {}
    for path in paths:
        for file in _files_of(path):
            # Not resolved: a link such as `runs/baseline` is the name by which the user knows the run.
            unique.setdefault(file.resolve(), Path(os.path.abspath(file)))
    logs = [file for file in unique.values() if file.suffix.lower() == ".jsonl"]
    results = [file for file in unique.values() if file not in logs]
    run_folders = {log.parent for log in logs}
    return Sources(_named(logs, set()), _named(results, run_folders))


def _files_of(path: Path) -> list[Path]:
    try:
        if path.is_file() and path.name == SAMPLES_NAME:
            path = path.parent
        if path.is_file() and path.suffix.lower() in (".jsonl", ".json"):
            return [path]
        if not path.exists():
            raise InputError(f"{path} does not exist. Give the output_dir of `clpo train` or `clpo eval`.")
        files = [file for file in (path / LOG_NAME, path / RESULTS_NAME) if file.is_file()]
        if path / LOG_NAME in files:
            files += [file for file in sorted(path.glob(f"*/{RESULTS_NAME}")) if _is_ours(file)]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
    if not files:
        inside = sorted(file.parent for name in (LOG_NAME, RESULTS_NAME) for file in path.glob(f"*/{name}"))
        fix = f"Did you mean {inside[0]}?" if inside else "Give the output_dir of `clpo train` or `clpo eval`."
        raise InputError(f"{path} holds no run log ({LOG_NAME}) and no finished evaluation ({RESULTS_NAME}). {fix}")
    return files


def _is_ours(results: Path) -> bool:
    """Other tools also write a results.json, and the user did not ask for this one."""
    return FORMAT.encode() in results.read_bytes()


def _named(files: Sequence[Path], run_folders: set[Path]) -> list[Source]:
    """The shortest ending of each path that tells it from the others. An evaluation in a run keeps the run's name."""
    paths = [file.parent if file.name in (LOG_NAME, RESULTS_NAME) else file for file in files]
    sources = []
    for file, path in zip(files, paths, strict=True):
        depth = 2 if path.parent in run_folders else 1
        while any(other != path and other.parts[-depth:] == path.parts[-depth:] for other in paths):
            depth += 1
        sources.append(Source(file, Path(*path.parts[-depth:]).as_posix()))
    return sources
