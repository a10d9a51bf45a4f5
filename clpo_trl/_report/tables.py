"""Tables as plain text for the page to escape, and those that describe runs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key, count, duration
from clpo_trl._report.runs import ACCEPTED_FATES, CARRIED, TRAINED, Run

# They only say which run or model this is, and so always differ.
_IDENTITIES = {"output_dir", "logging_dir", "run_name", "hub_model_id", "resume_from_checkpoint", "model_fingerprint"}


class Cell(NamedTuple):
    text: str
    details: Sequence[str] = ()
    key: Key | None = None
    strong: bool = False


class Table(NamedTuple):
    id: str
    head: list[Cell]
    rows: list[list[Cell]]
    notes: Sequence[str] = ()


ABSENT = Cell("–")


def overview(runs: Mapping[Key, Run]) -> Table:
    head = ["Run", "Rollouts", "Best validation pass@1", "Generated tokens", "Time", "Rewrites"]
    rows = [
        [
            Cell(key.name, [run.model], key),
            _progress(run),
            _best_validation(run),
            Cell(count(run.total("tokens/"))),
            Cell(duration(run.total("seconds/"))),
            _rewrites(run),
        ]
        for key, run in runs.items()
    ]
    notes = [
        f"The log of {key.name} starts at rollout {run.rollouts[0].rollout}, so its tokens and time count from there."
        for key, run in runs.items()
        if run.rollouts and run.rollouts[0].rollout > 1
    ]
    return Table("run-table", [Cell(text) for text in head], rows, notes)


def differing_settings(table_id: str, settings: Mapping[Key, Mapping[str, Any]]) -> Table:
    rows = []
    for name in sorted({name for values in settings.values() for name in values} - _IDENTITIES):
        cells = [Cell(_setting(values[name])) if name in values else ABSENT for values in settings.values()]
        if len(set(cells)) > 1:
            rows.append([Cell(name), *cells])
    return Table(table_id, [Cell("Setting"), *(Cell(key.name, key=key) for key in settings)], rows)


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _progress(run: Run) -> Cell:
    done = run.rollouts[-1].rollout if run.rollouts else 0
    text = f"{done:,} of {run.planned:,}" if run.planned else f"{done:,}"
    return Cell(text, ["finished" if run.finished else "running or interrupted"])


def _best_validation(run: Run) -> Cell:
    """Of the first validation set; the charts show the others."""
    name, logged = next(iter(run.validations.items()), ("", []))
    scored = [one for one in logged if "pass@1" in one.metrics]
    if not scored:
        return ABSENT
    best = max(scored, key=lambda one: one.metrics["pass@1"])
    detail = f"at rollout {best.rollout}" if best.step else "before training"
    if best.step and not scored[0].step:
        detail += f", from {scored[0].metrics['pass@1']:.1%}"
    return Cell(f"{best.metrics['pass@1']:.1%}", [detail, name] if len(run.validations) > 1 else [detail])


def _rewrites(run: Run) -> Cell:
    if not run.fates:
        return Cell("none")
    accepted = sum(run.fates[fate] for fate in ACCEPTED_FATES)
    trained = run.fates[TRAINED] + run.fates[CARRIED]
    return Cell(f"{run.fates.total():,}", [f"{accepted:,} accepted, {trained:,} trained on"])
