"""Tell which runs are seeds of one setup and which attempt at a seed counts, and name each setup."""

import json
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from clpo_trl._report.charts import Key
from clpo_trl._report.runs import Run
from clpo_trl._report.sources import name_among
from clpo_trl._report.wording import distinct, setting_text
from clpo_trl._runs.settings import On, bears

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Setups = Mapping[Key, Sequence[Run]]
"""The seeds of each. A setup is the runs that differ only in their seed, or that the user gave one name."""

_DIGESTS = {"dataset_name": "problems", "validation_sets": "validation_problems"}
"""A digest of some problems says more than the path by which they were reached."""
_PIECE = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_SEED_WORD = r"(?:[-_./ =(\[#]|Seed|(?<![^\W_])(?i:seed|s|run)(?![^\W\d_]))*"


def grouped(items: Iterable[T], kind: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(kind(item), []).append(item)
    return groups


def seed_of(run: Run) -> Hashable:
    """A run that has logged none is like no other."""
    return json.dumps([run.settings["seed"], run.settings.get("data_seed")]) if "seed" in run.settings else run


def learning(run: Run) -> dict[str, Any]:
    """Equal for runs that were set up to learn alike, and that changed the same settings on the way."""
    ignored = {path for path, digest in _DIGESTS.items() if digest in run.settings}
    settings = {key: value for key, value in run.settings.items() if key not in ignored and bears(key, On.METHOD)}
    return settings | {
        f"{key} up to rollout {resume.rollout}": old
        for resume in run.resumes
        for key, (old, _) in (resume.changes or {}).items()
        if key not in ignored and bears(key, On.LEARNING)
    }


def counted_attempts(runs: Sequence[Run], evaluated: Collection[Run | None]) -> dict[Hashable, Run]:
    """For each seed of one setup, the attempt that got furthest. Of equals it is the last, whatever they scored."""
    return {
        seed: max(reversed(attempts), key=lambda run: (run.finished, run.done, run in evaluated))
        for seed, attempts in grouped(runs, seed_of).items()
    }


def setups_of(runs: Sequence[Run], evaluated: Collection[Run | None]) -> dict[str, list[Run]]:
    """Every attempt, under the name that the user gave it, or else that the runs like it share."""
    kinds = {run: json.dumps(learning(run), sort_keys=True) if "seed" in run.settings else run for run in runs}
    setups = list(grouped((run for run in runs if not run.source.group), kinds.get).values())
    files = {run.source.file: (kinds[run], seed_of(run)) for run in runs}
    # Attempts at one seed need not be told apart, so a retry in another folder lengthens no name.
    endings = {file: name_among(file, (one for one in files if files[one] != files[file])) for file in files}
    short = [(_shared_name(its, endings), _telling_options(its[0], [other[0] for other in setups])) for its in setups]
    # What crashed with other settings takes no name away from a setup that has finished.
    finished = [name for name, its in zip(short, setups, strict=True) if any(run.finished for run in its)]
    names = []
    for its, (name, options) in zip(setups, short, strict=True):
        if not name or (finished if any(run.finished for run in its) else short).count((name, options)) > 1:
            name = " + ".join(run.source.name for run in counted_attempts(its, evaluated).values())
        names.append(name + options)
    name_of = {run: name for name, its in zip(distinct(names), setups, strict=True) for run in its}
    return grouped(runs, lambda run: run.source.group or name_of[run])


def _telling_options(run: Run, others: Sequence[Run]) -> str:
    """Those of a user's method in which its other runs differ, as in " (share=0.5)"."""
    alike = [other.settings for other in others if other.settings.get("method") == run.settings.get("method")]
    options = [
        f"{key.removeprefix('method_options.')}={setting_text(value)}"
        for key, value in run.settings.items()
        if key.startswith("method_options.") and any(other.get(key) != value for other in alike)
    ]
    return f" ({', '.join(options)})" if options else ""


def _shared_name(runs: Sequence[Run], names: Mapping[Path, str]) -> str:
    """As mine-seed1 and mine-seed2 share mine. A retry may have any name, so the pattern of the most seeds decides."""
    patterns = grouped(runs, lambda run: re.sub(r"[-_=]?\d+", "0", names[run.source.file]).lower())
    seeds = {pattern: len({*map(seed_of, its)}) for pattern, its in patterns.items()}
    usual = max(patterns, key=lambda pattern: (seeds[pattern], "seed0" in pattern, -len(pattern)))
    runs = patterns[usual] if seeds[usual] > 1 or usual.endswith("seed0") else runs
    if len({names[run.source.file] for run in runs}) == 1:
        seed = re.escape(str(runs[0].settings.get("seed")))
        return re.sub(rf"(?<=.)[-_./ ]seed[-_=]?{seed}$", "", names[runs[0].source.file], flags=re.IGNORECASE)
    pieces = [_PIECE.findall(names[run.source.file]) for run in runs]
    start = [same[0] for same in takewhile(lambda column: len(set(column)) == 1, zip(*pieces, strict=False))]
    endings = {"".join(its[len(start) + 1 :]) for its in pieces}  # after the one piece in which they differ
    after = endings.pop().lstrip(")]") if len(endings) == 1 else ""
    name = (re.sub(rf"{_SEED_WORD}$", "", "".join(start)) + after).strip("-_./ ")
    parents = {run.folder.parent.name if re.match(rf"{_SEED_WORD}\d", run.folder.name) else "" for run in runs}
    return name or (parents.pop() if len(parents) == 1 else "")
