"""Join a run that was resumed into a new folder to the part of it that the old folder's log holds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from clpo_trl._errors import InputError
from clpo_trl._report.runs import Run
from clpo_trl._report.sources import Source
from clpo_trl._runs.log import FILE_NAME
from clpo_trl._runs.settings import changes_between


def whole_runs(sources: Sequence[Source], read: Callable[[Source], Run]) -> tuple[dict[Path, Run], set[Path]]:
    """Each log's run from its beginning, and the logs that hold no result of their own after another took them up."""
    given = {source.file.resolve(): read(source) for source in sources}
    continued: set[Path] = set()

    def whole(run: Run) -> Run:
        for file in _places_of_past(run):
            with suppress(InputError):
                past = given.get(file) or read(Source(file, file.parent.name))
                if step := _step_taken_up(past, run):
                    validated = any(max(steps) > step for steps in past.validations.values())
                    if not validated and not (past.finished and past.done > run.start):
                        continued.add(file)
                    return _joined(whole(past), run, step)
        return run

    return {file: whole(run) for file, run in given.items()}, continued


def _places_of_past(run: Run) -> list[Path]:
    """Beside the run, since both may have been moved or copied, and else where the checkpoint was."""
    if not run.start or not (checkpoint := run.resumes[0].checkpoint):
        return []
    folder = Path(checkpoint).parent
    return [(place / FILE_NAME).resolve() for place in (run.folder.parent / folder.name, folder)]


def _step_taken_up(past: Run, run: Run) -> int | None:
    """None if the old folder has since been used for another run."""
    for rollout, tokens in zip(past.rollouts, past.tokens[1:], strict=True):
        if rollout.number == run.start and (tokens == run.tokens[0] or not run.rollouts):
            return rollout.step
    return None


def _joined(past: Run, run: Run, step: int) -> Run:
    resume, *later = run.resumes
    if resume.changes is None:
        resume = resume._replace(changes=changes_between(past.settings, run.settings))
    validations = {name: {at: one for at, one in its.items() if at <= step} for name, its in past.validations.items()}
    for name, its in run.validations.items():
        validations[name] = its | validations.get(name, {})
    return replace(
        run,
        resumes=[*(one for one in past.resumes if one.rollout < run.start), resume, *later],
        rollouts=[*(one for one in past.rollouts if one.step <= step), *run.rollouts],
        validations={name: its for name, its in validations.items() if its},
    )
