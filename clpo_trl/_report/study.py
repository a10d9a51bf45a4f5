"""From the files that the user names to what a report compares: methods, their evaluations, and a baseline."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from clpo_trl._errors import InputError
from clpo_trl._report.charts import Key, key_for
from clpo_trl._report.entries import Entries, entries_of, joined
from clpo_trl._report.evaluations import Evaluation, read_evaluation
from clpo_trl._report.owners import owner_of
from clpo_trl._report.probes import Probe, read_probe
from clpo_trl._report.resumes import whole_runs
from clpo_trl._report.runs import Run, Take, read_run
from clpo_trl._report.seeds import grouped, method_names, method_of, seed_of
from clpo_trl._report.sources import Inputs, named
from clpo_trl._runs.log import FILE_NAME as LOG_NAME

Methods = Mapping[Key, Sequence[Run]]
"""Each method's seeds."""
_Item = Run | Evaluation


@dataclass(frozen=True)
class View:
    methods: Methods
    unfinished: Sequence[Run]
    """Left out of `methods`, where they would cut short the lines of seeds that have finished."""
    entries: Entries
    baseline: Key | None
    baseline_entry: Key | None
    baseline_stands_in: bool
    """Whether the baseline that was asked for has no run here, so that the first method is taken."""
    entry_stands_in: bool
    """The same, if it has no evaluation."""


@dataclass(frozen=True)
class Study:
    by_method: View
    by_run: View
    probes: Mapping[Key, Probe]


def read_study(sources: Inputs, take: Take, baseline: str | None) -> Study:
    shown, evaluations = _read(sources, take)
    runs = list(dict.fromkeys([*shown, *(one.run for one in evaluations if one.run)]))
    groups = grouped(runs, method_of, seed_of)
    methods = {
        key_for(name, i): seeds for i, (name, seeds) in enumerate(zip(method_names(groups), groups, strict=True))
    }
    singles = {
        key.variant(run.source.name, index): [run] for key, seeds in methods.items() for index, run in enumerate(seeds)
    }
    both = [
        (its, entries_of(evaluations, {run: key for key, seeds in its.items() for run in seeds}, len(methods)))
        for its in (methods, singles)
    ]
    chosen = set() if baseline is None else _chosen(baseline, both)
    by_method, by_run = (_view(its, entries, shown, chosen) for its, entries in both)
    probes = {key_for(one.name, index): read_probe(one, take) for index, one in enumerate(sources.probes, len(methods))}
    return Study(by_method, by_run, probes)


def _read(sources: Inputs, take: Take) -> tuple[list[Run], list[Evaluation]]:
    """The runs to show, and the evaluations. The run of one of those is read even if it is not to be shown."""
    found = [read_evaluation(source) for source in sources.results]
    given = [source.file for source in sources.logs]
    owners = [owner_of(evaluation, [file.parent for file in given]) for evaluation in found]
    logs = {log.resolve(): log for log in (owner.folder / LOG_NAME for owner in owners if owner)}
    known = {file.resolve() for file in given}
    every = named([*given, *(log for place, log in logs.items() if place not in known)])
    runs, continued = whole_runs(every[: len(given)], partial(read_run, take=take))
    shown = [run for place, run in runs.items() if place not in continued]
    for source in every[len(given) :]:
        with suppress(InputError):
            runs |= whole_runs([source], read_run)[0]

    starts = {run.model for run in runs.values()}
    evaluations = []
    for one, owner in zip(found, owners, strict=True):
        if owner and (run := runs.get((owner.folder / LOG_NAME).resolve())) and one.model != run.model:
            evaluations.append(replace(one, run=run, checkpoint=owner.checkpoint))
        else:
            evaluations.append(replace(one, untrained=one.model in starts))
    return shown, joined(evaluations)


def _view(every: Methods, entries: Entries, shown: Sequence[Run], chosen: set[_Item]) -> View:
    methods, unfinished = {}, []
    for key, runs in every.items():
        if seeds := [run for run in runs if run in shown]:
            methods[key] = [run for run in seeds if run.finished] or seeds
            unfinished += [run for run in seeds if run not in methods[key]]
    baselines = [key for key in methods if chosen.intersection(every[key])]
    rows = [key for key, seeds in entries.items() if chosen.intersection(seeds)]
    rows += [key for key, seeds in entries.items() if chosen.intersection(one.run for one in seeds)]
    return View(
        methods,
        unfinished,
        entries,
        baseline=next(iter(baselines or methods), None),
        baseline_entry=next(iter(rows or entries), None),
        baseline_stands_in=bool(chosen and not baselines),
        entry_stands_in=bool(chosen and not rows),
    )


def every_run(methods: Methods) -> list[Run]:
    return [run for runs in methods.values() for run in runs]


def _chosen(baseline: str, groupings: Sequence[tuple[Methods, Entries]]) -> set[_Item]:
    """The baseline may be given by any name that the report shows, or by a path that holds one method and no other."""
    rows: list[tuple[Key, Sequence[_Item]]] = []
    for methods, entries in groupings:
        rows += [*methods.items(), *entries.items()]
    items = [item for key, its in rows if key.name == baseline for item in its]
    if not items:
        place = Path(os.path.realpath(os.path.expanduser(baseline)))
        inside = [item for _, its in rows for item in its if item.source.file.resolve().is_relative_to(place)]
        items = [item for item in inside if isinstance(item, Run)] or inside
        if not items or not any({*items} <= {*its} for _, its in rows):
            names = ", ".join(dict.fromkeys(key.name for key, _ in rows)) or "it has none"
            raise InputError(f"--baseline {baseline} is none of those in the report: {names}.")
    return {*items, *(item.run for item in items if isinstance(item, Evaluation) and item.run)}
