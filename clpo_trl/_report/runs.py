"""Read a run from its logs, in one pass. Rewrites, which are nearly all of them, are only counted and packed."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._files import reading
from clpo_trl._report.sources import Source, parsing
from clpo_trl._report.wording import setting_text
from clpo_trl._runs import migrations
from clpo_trl._runs.log import FILE_NAME, HOLDOUT, read_records
from clpo_trl._runs.settings import Changes, changes_between, settings_at, spread_out
from clpo_trl.methods._rewriting.checks import REASONS
from clpo_trl.methods._rewriting.records import ACCEPTED

TRAINED = "Trained on"
CARRIED = "Carried back"
NEVER_RIGHT = "Accepted, never right"
ALWAYS_RIGHT = "Accepted, always right"
SOMETIMES_RIGHT = "Accepted, sometimes right"
UNUSED = "Accepted, not scored"
ACCEPTED_FATES = (TRAINED, CARRIED, NEVER_RIGHT, ALWAYS_RIGHT, SOMETIMES_RIGHT, UNUSED)
# A user's own check keeps the name that they gave it.
_REASONS = {reason: reason.replace("_", " ") for reason in (*REASONS, *migrations.FORMER_VERDICTS)}
_REASONS["leak"] = "leaks the answer"
OWN = "own/"
"""Goes before the name of each metric that a user's method has added."""
_DOCUMENTED = re.compile(
    r"rollout|generated_tokens|problems|refills|reward|accuracy|entropy|sampler_gap|length"
    r"|(kl|truncated)(/(hard|medium|easy))?"
    r"|share/(hard|medium|easy|unscorable|unsolved)|(tokens|seconds|rewrites/rejected|guests/rejected)/.*"
    r"|rewrites/(asked|accepted|rejected|kept|rescued|carried_back|accuracy|leak_rate|drift_rate|credited)"
    r"|prefixes/(asked|given|rescued|accuracy)|resampled/(asked|rescued)|guests/(asked|trained|spare|wrong)|updates/(applied|empty|non_finite)"
    r"|batch/(groups|originals|rewrites|hard|medium|easy|replayed|tokens|padding)"
    r"|failed/(wrong|cut_off)|forced/(answers|right)|teacher/(requests|failed|prompt_tokens|completion_tokens)"
)


class LoggedRewrite(NamedTuple):
    rollout: int
    group_size: int
    """0 if the log does not say."""
    difficulty: str
    question: str
    text: str
    solution: str | None
    verdict: str
    accuracy: float | None
    rewrite_accuracy: float | None
    trained: bool
    carried_back: bool
    system: str

    @property
    def fate(self) -> str:
        if self.verdict != ACCEPTED:
            return f"Rejected: {_REASONS.get(self.verdict, self.verdict)}"
        if self.carried_back:
            return CARRIED
        if self.trained:
            return TRAINED
        return {None: UNUSED, 0.0: NEVER_RIGHT, 1.0: ALWAYS_RIGHT}.get(self.rewrite_accuracy, SOMETIMES_RIGHT)


Take = Callable[[list[LoggedRewrite]], str] | None
"""Gets each rollout's rewrites, and gives what is to be kept of them."""


class LoggedRollout(NamedTuple):
    number: int
    step: int
    metrics: dict[str, float]
    """Without those that are null, and with the totals and shares that charts derive."""
    wholes: dict[str, float]
    """For each metric that is a share, of how many it was taken, or 0 if the log does not say."""
    fates: Counter[str]
    pairs: Counter[tuple[str, float, float]]
    """The rewrites that have both accuracies, by their difficulty, the original's accuracy and their own."""
    packed: str


class LoggedValidation(NamedTuple):
    scores: dict[str, float]
    problems: int


class Resume(NamedTuple):
    rollout: int
    """The last before it."""
    checkpoint: str
    changes: Changes | None
    """None if they were not logged."""

    @property
    def changed(self) -> list[str]:
        return [f"{key}: {setting_text(old)} → {setting_text(new)}" for key, (old, new) in (self.changes or {}).items()]


@dataclass(eq=False)
class Run:
    source: Source
    model: str
    processes: int
    planned: int
    settings: dict[str, Any]
    """The latest, with the model and whatever else a script gave the trainer."""
    finished: bool = False
    resumes: list[Resume] = field(default_factory=list)
    rollouts: list[LoggedRollout] = field(default_factory=list)
    validations: dict[str, dict[int, LoggedValidation]] = field(default_factory=dict)
    """By the set's name and the step. A run's only set, or the training data that it holds out, has the name ""."""

    @property
    def folder(self) -> Path:
        return self.source.file.parent

    @property
    def start(self) -> int:
        """How many rollouts came before the first that the log holds."""
        if self.rollouts:
            return self.rollouts[0].number - 1
        return self.resumes[0].rollout if self.resumes else 0

    @property
    def done(self) -> int:
        return self.rollouts[-1].number if self.rollouts else self.start

    @property
    def tokens(self) -> list[float]:
        """Generated since the run began: before the first logged rollout, and after each."""
        first = self.rollouts[0].metrics if self.rollouts else {}
        spent = [max(first.get("generated_tokens", 0) - first.get("rollout-tokens", 0), 0)]
        for one in self.rollouts:
            spent.append(one.metrics.get("generated_tokens", spent[-1] + one.metrics["rollout-tokens"]))
        return spent

    def tokens_at(self, resume: Resume) -> float:
        return self.tokens[sum(one.number <= resume.rollout for one in self.rollouts)]


def summed(counters: Iterable[Mapping[Any, Any]]) -> Counter[Any]:
    """Unlike `sum`, it keeps a total of 0."""
    total: Counter[Any] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def fates_of(runs: Sequence[Run]) -> Counter[str]:
    return summed(one.fates for run in runs for one in run.rollouts)


def totals(runs: Sequence[Run], prefix: str) -> dict[str, float]:
    """The sum of each metric that starts with `prefix`, by the rest of its name."""
    every = summed(one.metrics for run in runs for one in run.rollouts)
    return {name.removeprefix(prefix): total for name, total in every.items() if name.startswith(prefix)}


def read_run(source: Source, take: Take = None) -> Run:
    """One pass, so that the figures and the rewrites of a log that is still growing agree."""
    with reading(source.file):
        records = read_records(source.file)
        if not (header := next(records, None)):
            raise InputError(f"{source.file} is empty. Give the folder of a run that has started.")
        with parsing(f"{source.file}, record 1", "Restore it."):
            run = _begun(source, header)
        for number, record in enumerate(records, start=2):
            with parsing(f"{source.file}, record {number}", "Restore or remove it."):
                _add(run, record, header, take)
    if resume := migrations.unlogged_resume(run.start, [one.rollout for one in run.resumes], run.settings):
        run.resumes.insert(0, Resume(**resume))
    return run


def _begun(source: Source, header: dict[str, Any]) -> Run:
    model = str(header.get("model") or "")
    settings = spread_out({"model_name_or_path": model, **header.get("inputs", {}), **(header.get("settings") or {})})
    if passes := settings.get("steps_per_generation"):  # a script's log has only the passes
        updates = passes // (settings.get("gradient_accumulation_steps") or 1)
        settings.setdefault("steps_per_rollout", updates * settings.get("num_iterations", 1))
    run = Run(source, model, int(header.get("processes") or 1), int(header.get("rollouts") or 0), settings)
    for resume in header.get("resumes", ()):
        changes = {key: (old, new) for key, (old, new) in resume["changes"].items()}
        run.resumes.append(Resume(int(resume["rollout"]), str(resume["checkpoint"]), changes))
    return run


def _add(run: Run, record: dict[str, Any], header: dict[str, Any], take: Take) -> None:
    match record["type"]:
        case "rollout":
            run.rollouts.append(_rollout(record, header, take))
        case "validation":
            name, step = str(record.get("name", "eval")), int(record["step"])
            name = "" if name in ("eval", f"eval_{HOLDOUT}") else name.removeprefix("eval_")
            if "pass@1" in (scores := _metrics(record)):
                # A resume may validate its checkpoint again.
                validation = LoggedValidation(scores, int(record.get("problems") or 0))
                run.validations.setdefault(name, {}).setdefault(step, validation)
        case "end":
            run.finished = True


def _metrics(record: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in record["metrics"].items() if _number(value) is not None}


def _rollout(record: dict[str, Any], header: dict[str, Any], take: Take) -> LoggedRollout:
    metrics = {name if _DOCUMENTED.fullmatch(name) else OWN + name: value for name, value in _metrics(record).items()}
    number, step = int(record["rollout"]), int(record["step"])
    if min(number, step) < 1:
        raise ValueError("rollouts and their steps count from 1")
    if metrics.get("problems") == 0:  # a share of nothing is a gap in its line
        metrics = {name: value for name, value in metrics.items() if not name.startswith("share/")}
    for spent in ("tokens", "seconds"):
        metrics[f"rollout-{spent}"] = sum(value for name, value in metrics.items() if name.startswith(f"{spent}/"))
    settings = settings_at(step, header)
    size = int(settings.get("num_generations") or 0)
    rewrites = [logged_rewrite(number, size, values) for values in record.get("rewrites") or ()]
    fates = Counter(rewrite.fate for rewrite in rewrites)
    pairs = Counter(
        (rewrite.difficulty, rewrite.accuracy, rewrite.rewrite_accuracy)
        for rewrite in rewrites
        if rewrite.accuracy is not None and rewrite.rewrite_accuracy is not None
    )
    wholes = _wholes(metrics, size, settings.get("rewrite_attempts", 1))
    parts = {"accepted": "rewrites/accepted", "failed": "failed/cut_off", "forced": "forced/right"}
    metrics |= {share: metrics.get(part, 0) / wholes[share] for share, part in parts.items() if wholes[share]}
    return LoggedRollout(number, step, metrics, wholes, fates, pairs, take(rewrites) if take and rewrites else "")


def _wholes(metrics: dict[str, float], group_size: int, attempts: int) -> dict[str, float]:
    problems, asked = metrics.get("problems", 0), metrics.get("rewrites/asked", 0)
    # A method may sample groups of another size than the setting's. The tokens tell, unless they hold further groups.
    sampled = metrics.get("tokens/solve", 0) / (problems * metrics.get("length", 0) or math.inf)
    size = round(sampled) if sampled and math.isclose(sampled, round(sampled)) else group_size
    return {
        **dict.fromkeys(("share/hard", "share/medium", "share/easy"), problems),
        **dict.fromkeys(("accuracy", "truncated"), problems * size),
        # The number of attempts is logged only where each rewrite has one.
        **dict.fromkeys(("rewrites/leak_rate", "rewrites/drift_rate"), asked if attempts == 1 else 0),
        "accepted": asked,
        "failed": metrics.get("failed/wrong", 0) + metrics.get("failed/cut_off", 0),
        "forced": metrics.get("forced/answers", 0),
    }


def logged_rewrite(rollout: int, group_size: int, values: dict[str, Any]) -> LoggedRewrite:
    solution = values.get("solution")
    return LoggedRewrite(
        rollout=rollout,
        group_size=group_size,
        difficulty=str(values["difficulty"]),
        question=str(values["question"]),
        text=str(values["rewrite"] or ""),
        solution=None if solution is None else str(solution),
        verdict=str(values["verdict"]),
        accuracy=_number(values.get("accuracy")),
        rewrite_accuracy=_number(values.get("rewrite_accuracy")),
        trained=bool(values.get("trained")),
        carried_back=bool(values.get("carried_back")),
        system=str(values.get("system") or ""),
    )


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def whole_runs(sources: Sequence[Source], take: Take = None) -> tuple[dict[Path, Run], set[Path]]:
    """Each log's run from its beginning, though it was resumed into a new folder, and the logs that such runs cover."""
    given = {source.file.resolve(): read_run(source, take) for source in sources}
    continued: set[Path] = set()

    def whole(run: Run) -> Run:
        for file in _places_of_past(run):
            with suppress(InputError):
                past = given.get(file) or read_run(Source(file, file.parent.name), take)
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
