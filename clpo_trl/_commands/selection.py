"""Which of the loaded problems a run trains on: none that it validates on, and none of a benchmark."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

from clpo_trl._commands.run_options import RunOptions
from clpo_trl._data.copies import find_copies, is_meant, wording_of
from clpo_trl._evaluation.overlap import find_overlap
from clpo_trl._questions import question_of
from clpo_trl._runs.log import HOLDOUT

Rows = list[dict[str, Any]]


def without_benchmarks(
    rows: Rows, run: RunOptions, report: bool = False, earlier: dict[str, Any] | None = None
) -> tuple[Rows, dict[str, Any], list[str]]:
    """The rows that are left, the record of this screening, and the lines that account for it.

    A resume repeats its run's `earlier` record, since its machine may be able to read other benchmarks. A run that
    kept no record went by the text alone.
    """
    if not run.drop_benchmark_overlap and not report:
        return rows, {}, []
    problems = list(map(wording_of, rows))
    texts = hashlib.sha256(ascii([problem.question for problem in problems]).encode()).hexdigest()[:12]
    record: dict[str, Any] = {"problems": texts, "benchmarks": list(run.benchmarks)}
    if earlier and run.drop_benchmark_overlap and record.items() <= earlier.items():
        record, summary = earlier, "Overlap: as when the run began"
    else:
        by_text = earlier == {} and run.drop_benchmark_overlap
        overlap = find_overlap([one._replace(gold=None) for one in problems] if by_text else problems, run.benchmarks)
        record |= {
            "checked": list(overlap.benchmarks),
            "unread": list(overlap.unavailable),
            "copies": sorted(overlap.indices),
        }
        summary = overlap.summary()
    if not run.drop_benchmark_overlap:
        return (
            rows,
            {},
            [summary, *["  They are trained on, since drop_benchmark_overlap is off."] * bool(record["copies"])],
        )
    copies = set(record["copies"])
    dropped = [f"  {len(copies):,} dropped for that (drop_benchmark_overlap)"] if copies else []
    return [row for index, row in enumerate(rows) if index not in copies], record, [summary, *dropped]


def hold_out(rows: Rows, size: float) -> tuple[Rows, Rows]:
    """Chosen by a hash of the text, so that runs with any seed or row order validate on the same problems."""
    if not size:
        return rows, []
    questions = [question_of(row) for row in rows]
    firsts = dict(zip(questions[::-1], rows[::-1], strict=True))
    count = math.ceil(size * len(firsts)) if size < 1 else int(size)
    chosen = sorted(firsts, key=lambda text: hashlib.sha256(text.encode()).digest())[:count]
    held_out = {text: firsts[text] for text in chosen}
    return [row for text, row in zip(questions, rows, strict=True) if text not in held_out], list(held_out.values())


def without_copies(
    train: Rows, validation: Mapping[str, Rows], drop: bool, keeps_best: bool = True
) -> tuple[Rows, list[str], list[str]]:
    """The rows that are left, the names of the validation sets that had copies, and the lines that account for it."""
    names = [name for name, rows in validation.items() for _ in rows]
    if not names:
        return train, [], []
    matches = find_copies(
        list(map(wording_of, train)), [wording_of(row) for rows in validation.values() for row in rows]
    )
    copies, lines = {index for index, _ in matches}, []
    if copies and drop and not is_meant(len(copies), len(train), keeps_best):
        train = [row for index, row in enumerate(train) if index not in copies]
        lines.append(
            f"  {len(copies):,} dropped from training as copies of validation problems (drop_validation_copies)"
        )
    elif copies:
        lines.append(f"  {len(copies):,} copies of validation problems are trained on, which flatters the score")
    if held_out := validation.get(HOLDOUT):
        lines.append(f"  {len(held_out):,} held out for validation, {len(train):,} to train on")
    return train, sorted({names[test] for _, test in matches}), lines
