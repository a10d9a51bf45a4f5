"""Tell which runs differ only in their seed, and name each such method."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import takewhile
from typing import TypeVar

from clpo_trl._report.runs import Run
from clpo_trl._report.tables import setting_text
from clpo_trl._runs.settings import On, bears

T = TypeVar("T")

_DIGESTS = {"dataset_name": "problems", "validation_sets": "validation_problems"}
"""A digest of some problems says more than the path by which they were reached."""
_PIECE = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_SEED_WORD = r"(?:[-_./ =(\[#]|Seed|(?<![^\W_])(?i:seed|s|run)(?![^\W\d_]))*"


def seed_of(run: Run) -> str:
    return json.dumps([run.settings.get(name) for name in ("seed", "data_seed")])


def method_of(run: Run) -> str:
    """Equal for runs that were set up alike but for their seed, and that changed the same settings on the way."""
    ignored = {path for path, digest in _DIGESTS.items() if digest in run.settings}
    settings = {key: value for key, value in run.settings.items() if key not in ignored and bears(key, On.METHOD)}
    changes = [
        (resume.rollout, key, old)
        for resume in run.resumes
        for key, (old, _) in sorted((resume.changes or {}).items())
        if key not in ignored and bears(key, On.LEARNING)
    ]
    return json.dumps([settings, changes], sort_keys=True)


def grouped(items: Iterable[T], kind: Callable[[T], Hashable], seed: Callable[[T], Hashable]) -> list[list[T]]:
    """Items of one kind together. A seed that comes again is no further evidence, so it starts another group."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for item in items:
        which = kind(item), seed(item)
        groups[which[0], seen[which]].append(item)
        seen[which] += 1
    return list(groups.values())


def method_names(methods: Sequence[Sequence[Run]]) -> list[str]:
    """What the names of each one's runs share, as mine-seed1 and mine-seed2 share mine. Else they are listed."""
    shared = list(map(_shared_name, methods))
    options = [_telling_options(runs[0], [others[0] for others in methods]) for runs in methods]
    short = list(zip(shared, options, strict=True))
    return [
        (name if name and short.count((name, its)) == 1 else " + ".join(run.source.name for run in runs)) + its
        for (name, its), runs in zip(short, methods, strict=True)
    ]


def _telling_options(run: Run, others: Sequence[Run]) -> str:
    """Those of a user's method in which its other runs differ, as in " (share=0.5)"."""
    alike = [other.settings for other in others if other.settings.get("method") == run.settings.get("method")]
    options = [
        f"{key.removeprefix('method_options.')}={setting_text(value)}"
        for key, value in run.settings.items()
        if key.startswith("method_options.") and any(other.get(key) != value for other in alike)
    ]
    return f" ({', '.join(options)})" if options else ""


def _shared_name(runs: Sequence[Run]) -> str:
    if len(runs) == 1:
        seed = re.escape(str(runs[0].settings.get("seed")))
        return re.sub(rf"(?<=.)[-_./ ]seed[-_=]?{seed}$", "", runs[0].source.name, flags=re.IGNORECASE)
    if all(re.fullmatch(rf"{_SEED_WORD}\d+", run.source.name) for run in runs):
        parents = {run.folder.parent.name for run in runs}
        return parents.pop() if len(parents) == 1 else ""
    pieces = [_PIECE.findall(run.source.name) for run in runs]
    start = [same[0] for same in takewhile(lambda column: len(set(column)) == 1, zip(*pieces, strict=False))]
    endings = {"".join(its[len(start) + 1 :]) for its in pieces}  # after the one piece in which they differ
    after = endings.pop().lstrip(")]") if len(endings) == 1 else ""
    return (re.sub(rf"{_SEED_WORD}$", "", "".join(start)) + after).strip("-_./ ")
