"""Read a run log in one pass. Rewrites, which are nearly all of it, are kept only as counts and packed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from clpo_trl._errors import InputError
from clpo_trl._files import reading
from clpo_trl._report.sources import Source
from clpo_trl._runs.log import HOLDOUT, read_records
from clpo_trl._runs.settings import Changes
from clpo_trl.methods._rewriting.checks import REASONS
from clpo_trl.methods._rewriting.records import ACCEPTED

T = TypeVar("T")

TRAINED = "Trained on"
CARRIED = "Carried back"
NEVER_RIGHT = "Accepted, never right"
ALWAYS_RIGHT = "Accepted, always right"
SOMETIMES_RIGHT = "Accepted, sometimes right"
UNUSED = "Accepted, not scored"
ACCEPTED_FATES = (TRAINED, CARRIED, NEVER_RIGHT, ALWAYS_RIGHT, SOMETIMES_RIGHT, UNUSED)
# A user's own check keeps the name that they gave it.
_REASONS = {reason: reason.replace("_", " ") for reason in (*REASONS, "relations_changed")}  # the last is in older logs
_REASONS["leak"] = "leaks the answer"
UNNAMED = ""
"""The name of a run's only validation set, or of the part of its training data that it holds out."""


class LoggedRewrite(NamedTuple):
    rollout: int
    difficulty: str
    question: str
    text: str
    solution: str | None
    verdict: str
    accuracy: float | None
    rewrite_accuracy: float | None
    trained: bool
    carried_back: bool

    @property
    def fate(self) -> str:
        if self.verdict != ACCEPTED:
            return f"Rejected: {_REASONS.get(self.verdict, self.verdict)}"
        if self.carried_back:
            return CARRIED
        if self.trained:
            return TRAINED
        return {None: UNUSED, 0.0: NEVER_RIGHT, 1.0: ALWAYS_RIGHT}.get(self.rewrite_accuracy, SOMETIMES_RIGHT)


Take = Callable[[list[LoggedRewrite]], str]
"""Gets each rollout's rewrites, and gives what is to be kept of them."""


class Rollout(NamedTuple):
    number: int
    step: int
    metrics: dict[str, float]
    """Without those that are null, and with two that charts derive."""
    fates: Counter[str]
    accuracy_sums: Counter[tuple[str, str]]
    """By difficulty, over rewrites with both accuracies: `pairs`, `original` and `rewrite`."""
    packed: str

    def total(self, prefix: str) -> float:
        return sum(value for name, value in self.metrics.items() if name.startswith(prefix))


class Validation(NamedTuple):
    scores: dict[str, float]
    problems: int


class Resume(NamedTuple):
    rollout: int
    """The last before it."""
    checkpoint: str
    changes: Changes | None
    """None if they were not logged."""


@dataclass(eq=False)
class Run:
    source: Source
    model: str = ""
    processes: int = 1
    planned: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The latest, with the model and whatever else a script gave the trainer."""
    finished: bool = False
    resumes: list[Resume] = field(default_factory=list)
    rollouts: list[Rollout] = field(default_factory=list)
    validations: dict[str, dict[int, Validation]] = field(default_factory=dict)
    """By the set's name and the step."""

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

    @property
    def fates(self) -> Counter[str]:
        return summed(one.fates for one in self.rollouts)

    def totals(self, prefix: str) -> dict[str, float]:
        """The sum of each metric that starts with `prefix`, by the rest of its name."""
        names = dict.fromkeys(name for one in self.rollouts for name in one.metrics if name.startswith(prefix))
        return {name.removeprefix(prefix): sum(one.metrics.get(name, 0) for one in self.rollouts) for name in names}

    def setting(self, name: str, rollout: int) -> Any:
        """As it was in that rollout."""
        later = (resume.changes or {} for resume in self.resumes if resume.rollout >= rollout)
        return next((changes[name][0] for changes in later if name in changes), self.settings.get(name))

    def group_size(self, rollout: int) -> int:
        """How many completions were sampled for each problem, or 0 if the log does not say."""
        size = self.setting("num_generations", rollout)
        return size - (self.setting("method", rollout) == "luffy") if isinstance(size, int) else 0


def summed(counters: Iterable[Mapping[T, Any]]) -> Counter[T]:
    total: Counter[T] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def take_nothing(rewrites: list[LoggedRewrite]) -> str:
    return ""


def read_run(source: Source, take: Take = take_nothing) -> Run:
    """One pass, so that the figures and the rewrites of a log that is still growing agree."""
    run = Run(source)
    number = 0
    with reading(source.file):
        for number, record in enumerate(read_records(source.file), start=1):
            try:
                _add(run, record, take)
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise InputError(
                    f"{source.file}, record {number} is damaged: {cause(error)}. Restore or remove it."
                ) from None
    if not number:
        raise InputError(f"{source.file} is empty. Give the folder of a run that has started.")
    if run.start and all(resume.rollout != run.start for resume in run.resumes):  # the first release logged no resume
        run.resumes.insert(0, Resume(run.start, str(run.settings.get("resume_from_checkpoint") or ""), None))
    return run


def cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def _add(run: Run, record: dict[str, Any], take: Take) -> None:
    match record["type"]:
        case "run":
            run.model, run.processes = str(record.get("model") or ""), int(record.get("processes") or 1)
            run.planned = int(record.get("rollouts") or 0) or None
            run.settings = {
                "model_name_or_path": run.model,
                **record.get("inputs", {}),
                **(record.get("settings") or {}),
            }
            for resume in record.get("resumes", ()):
                changes = {key: (old, new) for key, (old, new) in resume["changes"].items()}
                run.resumes.append(Resume(int(resume["rollout"]), str(resume["checkpoint"]), changes))
        case "rollout":
            run.rollouts.append(_rollout(record, take))
        case "validation":
            name, step = str(record.get("name", "eval")), int(record["step"])
            name = UNNAMED if name in ("eval", f"eval_{HOLDOUT}") else name.removeprefix("eval_")
            if "pass@1" in (scores := _metrics(record)):
                # A resume may validate its checkpoint again.
                validation = Validation(scores, int(record.get("problems") or 0))
                run.validations.setdefault(name, {}).setdefault(step, validation)
        case "end":
            run.finished = True


def _metrics(record: dict[str, Any]) -> dict[str, float]:
    return {name: number for name, value in record["metrics"].items() if (number := _number(value)) is not None}


def _rollout(record: dict[str, Any], take: Take) -> Rollout:
    metrics, number, step = _metrics(record), int(record["rollout"]), int(record["step"])
    if min(number, step) < 1:
        raise ValueError("rollouts and their steps count from 1")
    metrics["rollout-tokens"] = sum(value for name, value in metrics.items() if name.startswith("tokens/"))
    if asked := metrics.get("rewrites/asked"):
        metrics["accepted"] = metrics.get("rewrites/accepted", 0) / asked
    rewrites = [logged_rewrite(number, values) for values in record.get("rewrites") or ()]
    sums = summed(
        {
            (r.difficulty, "pairs"): 1,
            (r.difficulty, "original"): r.accuracy,
            (r.difficulty, "rewrite"): r.rewrite_accuracy,
        }
        for r in rewrites
        if r.accuracy is not None and r.rewrite_accuracy is not None
    )
    fates = Counter(rewrite.fate for rewrite in rewrites)
    return Rollout(number, step, metrics, fates, sums, take(rewrites) if rewrites else "")


def logged_rewrite(rollout: int, values: dict[str, Any]) -> LoggedRewrite:
    solution = values.get("solution")
    return LoggedRewrite(
        rollout=rollout,
        difficulty=str(values["difficulty"]),
        question=str(values["question"]),
        text=str(values["rewrite"] or ""),
        solution=None if solution is None else str(solution),
        verdict=str(values["verdict"]),
        accuracy=_number(values.get("accuracy")),
        rewrite_accuracy=_number(values.get("rewrite_accuracy")),
        trained=bool(values.get("trained")),
        carried_back=bool(values.get("carried_back")),
    )


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None
