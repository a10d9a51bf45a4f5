"""Read a run log in one pass. Rewrites, which are nearly all of it, are handed on and not kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._files import reading
from clpo_trl._methods.records import ACCEPTED
from clpo_trl._report.sources import Source
from clpo_trl._rewriting.checks import REASONS
from clpo_trl._runs.log import read_records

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


class Measurement(NamedTuple):
    """A rollout's or a validation's metrics, without those that are null, and with two that charts derive."""

    rollout: int
    step: int
    metrics: dict[str, float]
    problems: int
    """How many a validation scored."""


@dataclass
class Run:
    source: Source
    model: str = ""
    planned: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    rollouts: list[Measurement] = field(default_factory=list)
    validations: dict[str, list[Measurement]] = field(default_factory=dict)
    fates: Counter[str] = field(default_factory=Counter)
    accuracy_sums: dict[str, Any] = field(default_factory=lambda: defaultdict(Counter))
    """By difficulty, over rewrites with both accuracies: `pairs`, `original` and `rewrite`."""

    def total(self, prefix: str) -> float:
        return sum(self.totals(prefix).values())

    def totals(self, prefix: str) -> dict[str, float]:
        """The sum of each metric that starts with `prefix`, by the rest of its name."""
        names = dict.fromkeys(name for one in self.rollouts for name in one.metrics if name.startswith(prefix))
        return {name.removeprefix(prefix): sum(one.metrics.get(name, 0) for one in self.rollouts) for name in names}


def read_run(source: Source, take: Callable[[LoggedRewrite], None]) -> Run:
    """One pass, so that the figures and the rewrites of a log that is still growing agree."""
    run = Run(source)
    number = 0
    with reading(source.file):
        for number, record in enumerate(read_records(source.file), start=1):
            try:
                rewrites = _add(run, record)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                raise InputError(f"{source.file}, record {number} is damaged: {cause}. Restore or remove it.") from None
            for rewrite in rewrites:
                run.fates[rewrite.fate] += 1
                if rewrite.accuracy is not None and rewrite.rewrite_accuracy is not None:
                    sums = run.accuracy_sums[rewrite.difficulty]
                    sums.update({"pairs": 1, "original": rewrite.accuracy, "rewrite": rewrite.rewrite_accuracy})
                take(rewrite)
    if not number:
        raise InputError(f"{source.file} is empty. Give the folder of a run that has started.")
    return run


def _add(run: Run, record: dict[str, Any]) -> list[LoggedRewrite]:
    match record["type"]:
        case "run":
            run.model = str(record.get("model") or "")
            run.planned = int(record.get("rollouts") or 0) or None
            run.settings = dict(record.get("settings") or {})
        case "rollout":
            run.rollouts.append(_measurement(record))
            return [logged_rewrite(run.rollouts[-1].rollout, values) for values in record.get("rewrites") or ()]
        case "validation":
            run.validations.setdefault(str(record.get("name", "eval")), []).append(_measurement(record))
        case "end":
            run.finished = True
    return []


def _measurement(record: dict[str, Any]) -> Measurement:
    metrics = {name: number for name, value in record["metrics"].items() if (number := _number(value)) is not None}
    metrics["rollout-tokens"] = sum(value for name, value in metrics.items() if name.startswith("tokens/"))
    if asked := metrics.get("rewrites/asked"):
        metrics["accepted"] = metrics.get("rewrites/accepted", 0) / asked
    return Measurement(int(record["rollout"]), int(record["step"]), metrics, int(record.get("problems") or 0))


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
