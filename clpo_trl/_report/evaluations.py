"""Read `results.json`, and find the run that trained its model. Either may have been moved, copied or renamed."""

import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._evaluation.results import BY_VERIFIER, FORMAT, VERSION
from clpo_trl._report.runs import Run
from clpo_trl._report.sources import Source, written_by
from clpo_trl._runs.log import RunLog
from clpo_trl._runs.reward_names import VERIFIER
from clpo_trl._statistics import Estimate


class BenchmarkScore(NamedTuple):
    """One model on one benchmark."""

    pass_at: dict[int, Estimate]
    samples: int
    cut_off: float
    unanswered: float
    ungraded: float
    partial: bool
    """Whether `--limit`, a run that was not finished, or a reward that scored nothing left problems out."""
    right_by_problem: dict[str, int]
    unscreened: bool
    grader: str


@dataclass(frozen=True, eq=False)
class Evaluation:
    source: Source
    model: str
    settings: dict[str, Any]
    benchmarks: dict[str, BenchmarkScore]
    run: Run | None = None
    """The run that trained its model, if that can be found."""
    checkpoint: str = ""
    """Its model's folder inside that run's, unless it is the final model. If the run has none yet, "unfinished"."""
    untrained: bool = False
    """Whether its model is the one from which some run started."""

    @property
    def maker(self) -> Hashable:
        """Equal for the models of one run, or with one fingerprint. A model with neither is like no other."""
        return self.run or self.settings.get("model_fingerprint") or self


def read_evaluation(source: Source) -> Evaluation:
    with written_by("clpo eval", source.file, FORMAT, VERSION) as results:
        benchmarks = {name: _scores(entry) for name, entry in results["benchmarks"].items()}
        return Evaluation(source, str(results.get("model") or ""), dict(results.get("settings") or {}), benchmarks)


def apart_by_grader(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """A benchmark that was graded in several ways becomes one for each, so that no column or mean mixes them."""

    def title(name: str, score: BenchmarkScore) -> str:
        is_mixed = any(one.benchmarks.get(name, score).grader != score.grader for one in evaluations)
        return f"{name} ({score.grader})" if is_mixed else name

    return [replace(one, benchmarks={title(*its): its[1] for its in one.benchmarks.items()}) for one in evaluations]


def _fraction(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{value} is not a fraction between 0 and 1")
    return float(value)


def _scores(entry: dict[str, Any]) -> BenchmarkScore:
    ks = sorted({1} | {int(name.removeprefix("pass@")) for name in entry if name.startswith("pass@")})
    if int(entry["samples"]) < 1 or not entry["right_by_problem"]:
        raise ValueError("a benchmark has no samples")
    grader = str(entry.get("grader") or VERIFIER)
    return BenchmarkScore(
        pass_at={k: Estimate(*map(_fraction, [entry[f"pass@{k}"], *entry["intervals"][f"pass@{k}"]])) for k in ks},
        samples=int(entry["samples"]),
        cut_off=_fraction(entry.get("cut_off") or 0),
        unanswered=_fraction(entry.get("unanswered") or 0),
        ungraded=_fraction(entry.get("ungraded") or 0),
        partial=not {"limit", "unfinished", "unscored"}.isdisjoint(entry.get("left_out") or ()),
        right_by_problem={problem: int(right) for problem, right in entry["right_by_problem"].items()},
        unscreened=bool(entry.get("unscreened")),
        grader=BY_VERIFIER if grader.partition(",")[0] == VERIFIER else grader,  # no threshold changes its verdicts
    )


def owners(evaluation: Evaluation, given: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each run's folder that may hold the model, the surest first, with the checkpoint if it is not the final model.

    The model's path is as the user typed it, in a working folder that we do not know. `given` are the runs named.
    """
    model, results = Path(os.path.normpath(evaluation.model)), evaluation.source.file.parent
    readings = [(model, ""), (model.parent, model.name)]
    around = [folder for folder in (results, *results.parents[:2]) if os.path.isfile(RunLog(folder).path)]

    def seen_from(start: Path) -> Iterator[tuple[Path, str]]:
        for path, checkpoint in readings:
            # A bare name such as gpt2 is no folder of whichever run is at hand, unless it is there or is a checkpoint.
            inside = not checkpoint or checkpoint.startswith("checkpoint-") or os.path.isdir(start / model)
            if inside and os.path.isfile(RunLog(start / path).path):
                yield Path(os.path.abspath(start / path)), checkpoint

    yield from ((folder, checkpoint) for path, checkpoint in readings for folder in around if _was_at(folder, path))
    for start in (results, *results.parents):
        yield from seen_from(start)
    for path, checkpoint in readings:
        if len(found := [folder for folder in given if _was_at(folder, path)]) == 1:
            yield found[0], checkpoint
    yield from seen_from(Path())
    # Such as the model that the run pushed to the Hub.
    yield from ((folder, checkpoint) for path, checkpoint in readings for folder in around if path.name == folder.name)


def _was_at(folder: Path, path: Path) -> bool:
    """Whether the run wrote or pushed its model there. One of the two paths may have been typed in full."""
    settings = RunLog(folder).header().get("settings")
    if not isinstance(settings, dict) or not path.name:
        return False
    written = Path(os.path.normpath(str(settings.get("output_dir"))))
    size = min(len(written.parts), len(path.parts))
    comparable = len(written.parts) == len(path.parts) or written.is_absolute() != path.is_absolute()
    return (comparable and written.parts[-size:] == path.parts[-size:]) or settings.get("hub_model_id") == str(path)
