"""The accepted rewrites of some runs, as a data set that `clpo train` reads."""

import json
from collections import Counter
from typing import Any, BinaryIO

from clpo_trl._data import bare_problem, read_gold
from clpo_trl._errors import InputError
from clpo_trl._grading.golds import gold_key
from clpo_trl._report.output import output_file
from clpo_trl._report.runs import LoggedRewrite, read_run
from clpo_trl._report.sources import AnyPath, Source, as_path, find_sources
from clpo_trl._text import problem_key
from clpo_trl.methods._rewriting.records import ACCEPTED

# No CSV: its cells have no types, so the answer "1,000" or "1,2" could come back as another number.
_SUFFIXES = (".jsonl", ".json", ".parquet")


def export(*runs: AnyPath, output: AnyPath) -> dict[str, int]:
    """Write the accepted rewrites as a data set, as `clpo export` does. A bad input raises `InputError`.

    Args:
        *runs: The `output_dir` of each run, finished or not.
        output: A `.jsonl`, `.json` or `.parquet` file.

    Returns:
        How many rewrites were `written`, and how many were left out for each reason that occurred.
    """
    sources, path = find_sources(runs), as_path(output)
    for run in runs:
        if not find_sources([run]).logs:
            raise InputError(f"{run} is an evaluation or a probe, and no run. Give the output_dir of `clpo train`.")
    with output_file(path, sources, _SUFFIXES) as file:
        rows, counts = _select(sources.logs)
        if not rows:
            found = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
            raise InputError(
                f"There is no rewrite to export ({found or 'the logs hold none'}), so {path} was not written. "
                "Give a run that has accepted a rewrite; `clpo report` shows what became of them."
            )
        _write(rows, path.suffix.lower(), file)
    return counts | {"written": len(rows)}


def _select(logs: list[Source]) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """By the loader's own rules, so that it neither refuses the file nor drops a row. Counts what is left out."""
    counts: Counter[str] = Counter()
    problems: dict[object, tuple[LoggedRewrite, Counter[object]]] = {}  # The first copy, and the golds of all.

    def take(rewrites: list[LoggedRewrite]) -> str:
        for rewrite in rewrites:
            if rewrite.verdict != ACCEPTED:
                counts["rejected in training"] += 1
                continue
            try:
                key, gold = problem_key(bare_problem(rewrite.text)), gold_key(read_gold(rewrite.solution))
                problems.setdefault((key, rewrite.system), (rewrite, Counter()))[1][gold] += 1
            except InputError:
                counts["without a usable problem or answer"] += 1
        return ""

    for log in logs:
        read_run(log, take)
    for _, golds in problems.values():
        reason, kept_copies = ("with conflicting answers", 0) if len(golds) > 1 else ("repeated", 1)
        counts[reason] += golds.total() - kept_copies
    kept = [rewrite for rewrite, golds in problems.values() if len(golds) == 1]
    with_system = any(rewrite.system for rewrite in kept)
    return [_row(rewrite, with_system) for rewrite in kept], dict(+counts)


def _row(rewrite: LoggedRewrite, with_system: bool) -> dict[str, Any]:
    row = {
        "problem": rewrite.text,
        "solution": rewrite.solution,
        "original": rewrite.question,
        "difficulty": rewrite.difficulty,
        "original_accuracy": rewrite.accuracy,
        "rewrite_accuracy": rewrite.rewrite_accuracy,
    } | ({"system": rewrite.system} if with_system else {})
    # Half of a surrogate pair has no UTF-8 form.
    return {
        key: value.encode(errors="replace").decode() if isinstance(value, str) else value for key, value in row.items()
    }


def _write(rows: list[dict[str, Any]], suffix: str, file: BinaryIO) -> None:
    if suffix == ".jsonl":
        file.writelines(json.dumps(row, ensure_ascii=False).encode() + b"\n" for row in rows)
    elif suffix == ".json":
        file.write(json.dumps(rows, ensure_ascii=False, indent=1).encode())
    else:
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(rows), file)
