"""Put evaluations into the rows of the table of results."""

import json
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, count

from clpo_trl._report.charts import Key, key_for
from clpo_trl._report.evaluations import Evaluation
from clpo_trl._report.runs import Run
from clpo_trl._report.seeds import Setups, grouped

Entries = Mapping[Key, Sequence[Evaluation]]
"""Each row, with an evaluation for each of its seeds."""
Heirs = Mapping[Run, Run]
"""For each run, the attempt at its seed that counts."""
UNFINISHED = "unfinished"


def repeats(evaluations: Sequence[Evaluation]) -> dict[Evaluation, Evaluation]:
    """Each one that was made again alike, with the attempt that holds all its problems. Of equals it is the last."""
    alike = grouped(evaluations, lambda one: (one.maker, _protocol(one, ()), one.source.group))
    found: dict[Evaluation, Evaluation] = {}
    for attempts in (its for its in alike.values() if its[1:]):
        work = {one: _graded(one) for one in attempts}
        ranked = sorted(attempts, key=lambda one: len(work[one]))
        found |= {one: other for one, other in combinations(ranked, 2) if work[one] <= work[other]}
    return found


def _graded(evaluation: Evaluation) -> set[Hashable]:
    return {(name, its.samples, id) for name, its in evaluation.benchmarks.items() for id in its.right_by_problem}


def joined(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """One model's benchmarks may have been scored by several commands."""
    whole: list[Evaluation] = []
    for one in evaluations:
        for index, other in enumerate(whole):
            alike = _protocol(one) == _protocol(other) and one.source.group == other.source.group
            if one.maker == other.maker and alike and one.benchmarks.keys().isdisjoint(other.benchmarks):
                whole[index] = replace(other, benchmarks=other.benchmarks | one.benchmarks)
                break
        else:
            whole.append(one)
    return whole


def entries_of(evaluations: Sequence[Evaluation], setups: Setups, heirs: Heirs | None, colours_used: int) -> Entries:
    """A setup's final model, in the row with the most seeds, takes its name and its look. The others get a label.

    Without `heirs`, each run and each other model stays by itself.
    """
    keys = {key.name: key for key in setups}
    names: dict[Run | None, str] = {run: key.name for key, runs in setups.items() for run in runs}

    def setup(one: Evaluation) -> str | Evaluation:
        return (heirs is not None and one.source.group) or names.get(one.run, one)

    entries: dict[Key, list[Evaluation]] = {}
    colours = count(colours_used)
    inherited = filter(None, (_inherited(one, heirs) for one in evaluations)) if heirs else evaluations
    # A seed that is left out as unfinished gets no row of its own.
    finished = {name for run, name in names.items() if run and run.finished}
    counted = (one for one in inherited if one.checkpoint != UNFINISHED or setup(one) not in finished)
    for name, its in grouped(counted, setup).items():
        name = name if isinstance(name, str) else name.source.name
        owner = keys[name] if name in keys and (its[0].run or its[0].source.group) else key_for(name, next(colours))
        rows = sorted(_rows(its), key=lambda row: (True, 0) if row[0].checkpoint else (False, -len(row)))
        for number, row in enumerate(rows):
            has_rival = sum(not other[0].checkpoint and len(other) >= len(row) for other in rows) > 1
            label = row[0].checkpoint or (_folder_in_run(row[0]) if has_rival else "")
            title = f"{name}/{label}" if label else name
            if any(title == other.name for other in entries):
                title = " + ".join(one.source.name for one in row)
            taken = {key[1:] for key in (*setups, *entries)} if number else set()
            entries[next(key for n in count() if (key := owner.variant(title, n))[1:] not in taken)] = row
    return entries


def _inherited(one: Evaluation, heirs: Heirs) -> Evaluation | None:
    """Of a superseded attempt, only a checkpoint counts through which a resume has since gone on."""
    if one.run is None or (heir := heirs[one.run]) is one.run:
        return one
    saved = {id(its) for its in one.run.rollouts if one.checkpoint == f"checkpoint-{its.step}"}
    return replace(one, run=heir) if saved.intersection(map(id, heir.rollouts)) else None


def _rows(evaluations: Sequence[Evaluation]) -> list[list[Evaluation]]:
    """Those of one setup. A model that comes again is no further seed, so it starts another row."""
    models = [(one.maker, _protocol(one)) for one in evaluations]
    repeated = {protocol for (_, protocol), times in Counter(models).items() if times > 1}
    seen: Counter[Hashable] = Counter()

    def row(one: Evaluation) -> Hashable:
        sizes = frozenset((name, scores.samples) for name, scores in one.benchmarks.items())
        kind = _protocol(one), sizes if _protocol(one) in repeated else None
        seen[kind, one.maker] += 1
        return kind, seen[kind, one.maker]

    return list(grouped(evaluations, row).values())


def _protocol(evaluation: Evaluation, but: Sequence[str] = ("seed", "model_fingerprint")) -> str:
    settings = {key: value for key, value in evaluation.settings.items() if key not in but}
    return json.dumps([evaluation.checkpoint, settings], sort_keys=True)


def _folder_in_run(evaluation: Evaluation) -> str:
    folder = evaluation.source.file.parent
    return folder.name if evaluation.run and evaluation.run.folder.resolve() in folder.resolve().parents else ""
