"""The tables at the top of the page: how far each method has come, and where its runs were resumed."""

from collections.abc import Sequence
from statistics import fmean

from clpo_trl._report.charts import Key
from clpo_trl._report.curves import curves_of, mean_curve, set_names, set_sizes
from clpo_trl._report.runs import ACCEPTED_FATES, CARRIED, TRAINED, Resume, Run, summed
from clpo_trl._report.study import Methods
from clpo_trl._report.tables import ABSENT, Cell, Table, method_cell, setting_text
from clpo_trl._report.wording import between, count, counted, duration


def overview(methods: Methods) -> Table:
    several = any(runs[1:] for runs in methods.values())
    head = [
        "Method" if several else "Run",
        "Rollouts",
        "Best validation pass@1",
        "Generated tokens",
        "Time",
        "Rewrites",
    ]
    rows = [
        [
            method_cell(key, runs, runs[0].model),
            _progress(runs),
            _best_validation(key, runs),
            Cell(count(fmean(run.tokens[-1] for run in runs))),
            Cell(duration(fmean(sum(run.totals("seconds/").values()) for run in runs))),
            _rewrites(runs),
        ]
        for key, runs in methods.items()
    ]
    notes = ["Scores, tokens and time are means over the seeds. Rewrites are those of all seeds."] * several
    for key, runs in methods.items():
        if len({run.done for run in runs}) > 1:
            notes.append(f"The seeds of {key.name} are not equally far, so its lines end with the shortest.")
        for run in (run for run in runs if run.start):
            lacking = "its time and rewrites" if run.tokens[0] else "its tokens, time and rewrites"
            where = (
                f"The log of {run.source.name} starts at rollout {run.start + 1}, and the one before it was not found"
            )
            notes.append(f"{where}, so {lacking} count from there.")
    return Table("run-table", [Cell(text) for text in head], rows, notes)


def resume_table(methods: Methods) -> Table:
    rows = [
        [
            Cell(run.source.name, key=key),
            Cell(f"{resume.rollout:,}"),
            Cell(count(tokens_at(run, resume))),
            _changes(resume),
        ]
        for key, runs in methods.items()
        for run in runs
        for resume in run.resumes
    ]
    head = [Cell(text) for text in ("Run", "After rollout", "Generated tokens", "Changed settings")]
    return Table("resumes", head, rows, ["A diamond marks each resume in the charts."], "Resumes")


def tokens_at(run: Run, resume: Resume) -> float:
    return run.tokens[sum(one.number <= resume.rollout for one in run.rollouts)]


def changed(resume: Resume) -> list[str]:
    changes = resume.changes or {}
    return [f"{key}: {setting_text(old)} → {setting_text(new)}" for key, (old, new) in changes.items()]


def _changes(resume: Resume) -> Cell:
    return Cell("not logged" if resume.changes is None else str(len(resume.changes) or "none"), changed(resume))


def _progress(runs: Sequence[Run]) -> Cell:
    done, planned = between(run.done for run in runs), runs[0].planned
    state = "finished" if runs[0].finished else "running or interrupted"
    return Cell(f"{done} of {planned:,}" if planned else done, [state])


def _best_validation(key: Key, runs: Sequence[Run]) -> Cell:
    """Of the first validation set; the charts show the others."""
    name = next(iter(set_names({key: runs})), "")
    curves = curves_of({key: runs}, name).get(key)
    if not curves or not (means := [point.mean for point in mean_curve(curves)]):
        return ABSENT
    best = max(means, key=lambda point: point.score)
    detail = f"at rollout {best.rollouts:,g}" if best.rollouts else "before training"
    if best.rollouts and not means[0].rollouts:
        detail += f", from {means[0].score:.1%}"
    sizes = [counted(size, "problem") for size in set_sizes({key: runs}, name)]
    return Cell(f"{best.score:.1%}", [detail, *filter(None, [", ".join(filter(None, [name, *sizes]))])])


def _rewrites(runs: Sequence[Run]) -> Cell:
    fates = summed(run.fates for run in runs)
    if not fates:
        return Cell("none")
    accepted = sum(fates[fate] for fate in ACCEPTED_FATES)
    return Cell(f"{fates.total():,}", [f"{accepted:,} accepted, {fates[TRAINED] + fates[CARRIED]:,} trained on"])
