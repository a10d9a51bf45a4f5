"""Read a run log in one pass. Rewrites, which are nearly all of it, are kept only as counts and packed."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from clpo_trl._errors import InputError
from clpo_trl._files import reading
from clpo_trl._report.sources import Source, parsing
from clpo_trl._runs import migrations
from clpo_trl._runs.log import HOLDOUT, read_records
from clpo_trl._runs.settings import Changes, settings_at, spread_out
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
_REASONS = {reason: reason.replace("_", " ") for reason in (*REASONS, *migrations.FORMER_VERDICTS)}
_REASONS["leak"] = "leaks the answer"
UNNAMED = ""
"""The name of a run's only validation set, or of the part of its training data that it holds out."""
OWN = "own/"
"""Goes before the name of each metric that a user's method has added."""
_DOCUMENTED = re.compile(
    r"rollout|generated_tokens|problems|refills|accuracy|entropy|sampler_gap|length|(kl|truncated)(/(hard|medium|easy))?"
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


Take = Callable[[list[LoggedRewrite]], str]
"""Gets each rollout's rewrites, and gives what is to be kept of them."""


class LoggedRollout(NamedTuple):
    number: int
    step: int
    metrics: dict[str, float]
    """Without those that are null, and with two that charts derive."""
    wholes: dict[str, float]
    """For each metric that is a share, of how many it was taken, or 0 if the log does not say."""
    fates: Counter[str]
    pairs: Counter[tuple[str, float, float]]
    """The rewrites that have both accuracies, by their difficulty, the original's accuracy and their own."""
    packed: str

    def total(self, prefix: str) -> float:
        return sum(value for name, value in self.metrics.items() if name.startswith(prefix))


class LoggedValidation(NamedTuple):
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
    model: str
    processes: int
    planned: int
    settings: dict[str, Any]
    """The latest, with the model and whatever else a script gave the trainer."""
    finished: bool = False
    resumes: list[Resume] = field(default_factory=list)
    rollouts: list[LoggedRollout] = field(default_factory=list)
    validations: dict[str, dict[int, LoggedValidation]] = field(default_factory=dict)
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


def summed(counters: Iterable[Mapping[T, Any]]) -> Counter[T]:
    total: Counter[T] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def take_nothing(rewrites: list[LoggedRewrite]) -> str:
    return ""


def read_run(source: Source, take: Take = take_nothing) -> Run:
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
            name = UNNAMED if name in ("eval", f"eval_{HOLDOUT}") else name.removeprefix("eval_")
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
    metrics["rollout-tokens"] = sum(value for name, value in metrics.items() if name.startswith("tokens/"))
    if failed := metrics.get("failed/wrong", 0) + metrics.get("failed/cut_off", 0):
        metrics["failed"] = metrics.get("failed/cut_off", 0) / failed
    if forced := metrics.get("forced/answers"):
        metrics["forced"] = metrics.get("forced/right", 0) / forced
    if asked := metrics.get("rewrites/asked"):
        metrics["accepted"] = metrics.get("rewrites/accepted", 0) / asked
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
    return LoggedRollout(number, step, metrics, wholes, fates, pairs, take(rewrites) if rewrites else "")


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
