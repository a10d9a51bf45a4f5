"""The tables at the top of the page: how far each setup has come, and where its runs were resumed."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from clpo_trl._report.charts import Key
from clpo_trl._report.curves import set_names, set_sizes, validation_curve
from clpo_trl._report.runs import ACCEPTED_FATES, CARRIED, TRAINED, Run, fates_of, totals
from clpo_trl._report.seeds import Setups
from clpo_trl._report.tables import ABSENT, Cell, Table, seed_list
from clpo_trl._report.wording import Record, between, count, counted, duration, in_cells, percent


def overview(setups: Setups) -> Table:
    several = any(runs[1:] for runs in setups.values())
    first = "Setup" if several else "Run"
    head = [first, "Rollouts", "Best validation pass@1", "Generated tokens", "Time", "Rewrites"]
    rows = [_row(key, runs) for key, runs in setups.items()]
    notes = ["Scores, tokens and time are means over the seeds. Rewrites are those of all seeds."] * several
    for key, runs in setups.items():
        if len({run.done for run in runs}) > 1:
            notes.append(f"The seeds of {key.name} are not equally far, so its lines end with the shortest.")
        for run in (one for one in runs if one.start):
            lacking = "its time and rewrites" if run.tokens[0] else "its tokens, time and rewrites"
            where = f"The log of {run.source.name} starts at rollout {run.start + 1}"
            notes.append(f"{where}, and the one before it was not found, so {lacking} count from there.")
    return Table("run-table", list(map(Cell, head)), [row for row, _ in rows], notes, "", [its for _, its in rows])


def resume_table(setups: Setups) -> Table:
    titles, rows = ("Run", "After rollout", "Generated tokens"), []
    records: list[Record] = []
    resumes = [(key, run, resume) for key, runs in setups.items() for run in runs for resume in run.resumes]
    for key, run, resume in resumes:
        start = [f"from {'/'.join(Path(resume.checkpoint).parts[-2:])}"] * bool(resume.checkpoint)
        name, tokens, changes = run.source.name, run.tokens_at(resume), resume.changes or {}
        changed_cell = Cell("not logged" if resume.changes is None else str(len(changes) or "none"), resume.changed)
        rows.append([Cell(name, start, key), Cell(f"{resume.rollout:,}"), Cell(count(tokens)), changed_cell])
        old, new = (in_cells({setting: its[side] for setting, its in changes.items()}) for side in (0, 1))
        where: Record = {titles[0]: name, titles[1]: resume.rollout, titles[2]: tokens}
        records += [
            {**where, "Setting": its, "Old": old.get(its), "New": new.get(its)} for its in {**old, **new} or [""]
        ]
    head = list(map(Cell, (*titles, "Changed settings")))
    return Table("resumes", head, rows, ["A diamond marks each resume in the charts."], "Resumes", records)


def _row(key: Key, runs: Sequence[Run]) -> tuple[list[Cell], Record]:
    first, done, fates = runs[0], [run.done for run in runs], fates_of(runs)
    tokens, seconds = fmean(run.tokens[-1] for run in runs), sum(totals(runs, "seconds/").values()) / len(runs)
    accepted, trained = sum(fates[fate] for fate in ACCEPTED_FATES), fates[TRAINED] + fates[CARRIED]
    best_cell, best_numbers = _best_validation(runs)
    state = "finished" if first.finished else "running or interrupted"
    folders = ", ".join(run.source.name for run in runs)
    cells = [
        Cell(key.name, [first.model, *seed_list(runs), *[folders] * (folders != key.name)], key),
        Cell(between(done) + f" of {first.planned:,}" * bool(first.planned), [state]),
        best_cell,
        Cell(count(tokens)),
        Cell(duration(seconds)),
        Cell(f"{fates.total():,}", [f"{accepted:,} accepted, {trained:,} trained on"]) if fates else Cell("none"),
    ]
    return cells, {
        **{"Method": key.name, "Model": first.model, "Seeds": len(runs), "Finished": first.finished},
        **{"Fewest rollouts": min(done), "Most rollouts": max(done), "Planned rollouts": first.planned or None},
        **{**best_numbers, "Generated tokens": tokens, "Time (s)": seconds},
        **{"Rewrites": fates.total(), "Rewrites accepted": accepted, "Rewrites trained on": trained},
    }


def _best_validation(runs: Sequence[Run]) -> tuple[Cell, Record]:
    """On the first validation set. The charts show the others."""
    name = next(iter(set_names(runs)), "")
    means = curve.mean if (curve := validation_curve(runs, name)) else []
    best = max(means, key=lambda point: point.score, default=None)
    start = next((point.score for point in means if not point.rollouts), None)
    numbers: Record = {
        **{"Validation set": name, "Starting pass@1 (%)": percent(start)},
        **{"Best pass@1 (%)": best and 100 * best.score, "Best at rollout": best and best.rollouts},
    }
    if not best:
        return ABSENT, numbers
    when = f"at rollout {best.rollouts:,g}" + ("" if start is None else f", from {start:.1%}")
    on = ", ".join(filter(None, [name, *(counted(size, "problem") for size in set_sizes(runs, name))]))
    return Cell(f"{best.score:.1%}", [when if best.rollouts else "before training", *filter(None, [on])]), numbers
