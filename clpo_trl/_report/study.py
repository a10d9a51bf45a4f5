"""From the files that the user names to what a report compares: setups, their evaluations, and a baseline."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._report.charts import Key, key_for
from clpo_trl._report.entries import UNFINISHED, Entries, Heirs, entries_of, joined, repeats
from clpo_trl._report.evaluations import Evaluation, apart_by_grader, owners, read_evaluation
from clpo_trl._report.probes import Probe, read_probe
from clpo_trl._report.runs import Run, Take, whole_runs
from clpo_trl._report.seeds import Setups, counted_attempts, learning, seed_of, setups_of
from clpo_trl._report.sources import Inputs, named
from clpo_trl._report.wording import between
from clpo_trl._runs.log import FILE_NAME as LOG_NAME

_Items = set[Run | Evaluation]


class View(NamedTuple):
    setups: Setups
    notes: Sequence[str]
    """What was left out, and what is not final."""
    entries: Entries
    baseline: Key | None
    baseline_entry: Key | None
    baseline_stands_in: bool
    """Whether the baseline that was asked for has no run here, so that the first setup is taken."""
    entry_stands_in: bool
    """The same, if it has no evaluation."""

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.setups.values() for run in runs]


class Study(NamedTuple):
    by_setup: View
    by_run: View
    probes: Mapping[Key, Probe]


def read_study(sources: Inputs, take: Take, baseline: str | None) -> Study:
    shown, found = _read(sources, take)
    again = repeats(found)
    evaluations = joined([one for one in found if one not in again])
    notes = [f"{place} is left out, since it holds no run that has begun and no results." for place in sources.idle]
    notes += [f"Left out as superseded: {old.source.name}. {new.source.name} covers it." for old, new in again.items()]
    runs = list(dict.fromkeys([*shown, *(one.run for one in evaluations if one.run)]))
    evaluated = {one.run for one in evaluations if not one.checkpoint}
    setups = {key_for(name, i): its for i, (name, its) in enumerate(setups_of(runs, evaluated).items())}
    singles = {key.variant(run.source.name, i): [run] for key, its in setups.items() for i, run in enumerate(its)}
    heirs = {run: counted_attempts(its, evaluated)[seed_of(run)] for its in setups.values() for run in its}
    entries = entries_of(evaluations, setups, heirs, len(setups))
    single_entries = entries_of(evaluations, singles, None, len(setups))
    chosen = set() if baseline is None else _chosen(baseline, setups, entries, singles, single_entries)
    probes = enumerate(sources.probes, len(setups))
    return Study(
        _view(setups, heirs, entries, shown, chosen, [*notes]),
        _view(singles, {run: run for run in runs}, single_entries, shown, chosen, [*notes]),
        {key_for(one.group or one.name, index): read_probe(one, take) for index, one in probes},
    )


def _read(sources: Inputs, take: Take) -> tuple[list[Run], list[Evaluation]]:
    """The runs to show, and the evaluations. The run of one of those is read even if it is not to be shown."""
    found = apart_by_grader([read_evaluation(source) for source in sources.results])
    given = [source.file for source in sources.logs]
    owned = {one: owner for one in found if (owner := next(owners(one, [file.parent for file in given]), None))}
    logs = [(folder / LOG_NAME, one.source.group) for one, (folder, _) in owned.items()]
    known = {file.resolve() for file in given}
    others = {log.resolve(): (log, group) for log, group in logs if log.resolve() not in known}
    groups = {source.file: source.group for source in sources.logs} | dict(others.values())
    every = named(groups, groups)
    runs, continued = whole_runs(every[: len(given)], take)
    shown = [run for place, run in runs.items() if place not in continued]
    for source in every[len(given) :]:
        with suppress(InputError):
            runs |= whole_runs([source])[0]

    starts = {run.model for run in runs.values()}
    evaluations = {one: replace(one, untrained=one.model in starts) for one in found}
    for one, (folder, checkpoint) in owned.items():
        if (run := runs.get((folder / LOG_NAME).resolve())) and one.model != run.model:
            evaluations[one] = replace(one, run=run, checkpoint=checkpoint or UNFINISHED * (not run.finished))
    return shown, list(evaluations.values())


def _view(every: Setups, heirs: Heirs, entries: Entries, shown: list[Run], chosen: _Items, notes: list[str]) -> View:
    setups = {}
    for key, runs in every.items():
        seeds = [run for run in runs if heirs[run] is run and run in shown]
        # A mean ends with its shortest seed, so one that lags would cut the others short.
        far = [run for run in seeds if 2 * len(run.rollouts) >= max(len(other.rollouts) for other in seeds)]
        if kept := [run for run in seeds if run.finished] or far:
            setups[key] = kept
        notes += _notes(key.name, {run: heirs[run] for run in runs}, seeds, kept)
    family = {run for runs in every.values() if chosen.intersection(runs) for run in runs}
    baselines = [key for key in setups if family.intersection(every[key])]
    baselines.sort(key=lambda key: not setups[key][0].finished)
    rows = [key for key, seeds in entries.items() if chosen.intersection(seeds)]
    rows += [key for key, seeds in entries.items() if family.intersection(one.run for one in seeds)]
    return View(
        setups,
        notes,
        entries,
        baseline=next(iter(baselines or sorted(setups, key=lambda key: not setups[key][0].rollouts)), None),
        baseline_entry=next(iter(rows or entries), None),
        baseline_stands_in=bool(chosen and not baselines),
        entry_stands_in=bool(chosen and not rows),
    )


def _notes(setup: str, heirs: Heirs, seeds: Sequence[Run], kept: Sequence[Run]) -> Iterator[str]:
    for run, heir in heirs.items():
        if heir is not run:
            how = "as far" if (heir.finished, heir.done) == (run.finished, run.done) else "further"
            yield f"Left out as superseded: {run.source.name}. {heir.source.name} has its seed, and got {how}."
        elif run in seeds and run not in kept:
            yield f"Left out as unfinished: {run.source.name}. It is at rollout {run.done:,}."
    if kept and not kept[0].finished:
        yield f"{setup} is unfinished, at rollout {between(run.done for run in kept)}, so its figures are not final."
    settings = list(map(learning, heirs))
    if unlike := {key for one in settings for key in one if any(one[key] != other.get(key) for other in settings)}:
        yield f"The runs that you named {setup} differ in {', '.join(sorted(unlike))}."


def _chosen(baseline: str, *groupings: Mapping[Key, Sequence[Run | Evaluation]]) -> _Items:
    """The baseline may be given by any name that the report shows, or by a path that holds one setup and no other."""
    rows = [row for grouping in groupings for row in grouping.items()]
    items = [item for key, its in rows if key.name == baseline for item in its]
    if not items:
        place = Path(os.path.realpath(os.path.expanduser(baseline)))
        inside = [item for _, its in rows for item in its if item.source.file.resolve().is_relative_to(place)]
        items = [item for item in inside if isinstance(item, Run)] or inside
        if not items or not any({*items} <= {*its} for _, its in rows):
            names = ", ".join(dict.fromkeys(key.name for key, _ in rows)) or "it has none"
            raise InputError(f"--baseline {baseline} is none of those in the report: {names}.")
    return {*items, *(item.run for item in items if isinstance(item, Evaluation) and item.run)}
