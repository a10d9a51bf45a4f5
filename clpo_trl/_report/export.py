"""The accepted rewrites of some runs, as a data set that `clpo train` reads."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clpo_trl._data import read_gold
from clpo_trl._data.problems import bare_problem
from clpo_trl._errors import InputError
from clpo_trl._grading.golds import gold_key
from clpo_trl._methods.records import ACCEPTED
from clpo_trl._report.output import replacing
from clpo_trl._report.runs import LoggedRewrite, read_run
from clpo_trl._report.sources import find_sources
from clpo_trl._text import problem_key

Rows = list[dict[str, Any]]


def export_rewrites(paths: Sequence[Path], output: Path) -> Counter[str]:
    """Write the file. Returns how many rewrites were `written`, and how many were left out for each reason."""
    sources = find_sources(paths)
    for path in paths:
        if not find_sources([path]).logs:
            raise InputError(f"{path} is an evaluation, which has no rewrites. Give the output_dir of `clpo train`.")
    with replacing(output, sources.files) as draft:
        write = _WRITERS.get(output.suffix.lower())
        if write is None:
            raise InputError(f"{output} has no format that export writes. End --output in {', '.join(_WRITERS)}.")
        selection = _Selection()
        for source in sources.logs:
            read_run(source, selection.add)
        rows, counts = selection.finish()
        if not rows:
            found = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
            raise InputError(
                f"There is no rewrite to export ({found or 'the logs hold none'}), so {output} was not written. "
                "Give a CLPO run that has accepted a rewrite; `clpo report` shows what became of them."
            )
        write(rows, draft)
    return counts


class _Selection:
    """Applies the loader's own rules, so that it neither refuses the file nor drops a row of it."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._by_problem: dict[str, LoggedRewrite] = {}
        self._golds: dict[str, Counter[object]] = {}

    def add(self, rewrite: LoggedRewrite) -> None:
        if rewrite.verdict != ACCEPTED:
            self._counts["rejected in training"] += 1
            return
        try:
            key = problem_key(bare_problem(rewrite.text))
            gold = gold_key(read_gold(rewrite.solution))
        except InputError:
            self._counts["without a usable problem or answer"] += 1
            return
        self._by_problem.setdefault(key, rewrite)
        self._golds.setdefault(key, Counter())[gold] += 1

    def finish(self) -> tuple[Rows, Counter[str]]:
        rows, counts = [], self._counts.copy()
        for key, rewrite in self._by_problem.items():
            golds = self._golds[key]
            if len(golds) > 1:
                counts["with conflicting answers"] += golds.total()
            else:
                counts["repeated"] += golds.total() - 1
                rows.append(_row(rewrite))
        counts["written"] = len(rows)
        return rows, counts


def _row(rewrite: LoggedRewrite) -> dict[str, Any]:
    row = {
        "problem": rewrite.text,
        "solution": rewrite.solution,
        "original": rewrite.question,
        "difficulty": rewrite.difficulty,
        "original_accuracy": rewrite.accuracy,
        "rewrite_accuracy": rewrite.rewrite_accuracy,
    }
    # Half of a surrogate pair has no UTF-8 form.
    return {
        key: value.encode(errors="replace").decode() if isinstance(value, str) else value for key, value in row.items()
    }


def _write_jsonl(rows: Rows, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _write_json(rows: Rows, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        json.dump(rows, file, ensure_ascii=False, indent=1)


def _write_parquet(rows: Rows, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(rows), path)


# No CSV: its cells have no types, so the answer "1,000" or "1,2" could come back as another number.
_WRITERS: dict[str, Callable[[Rows, Path], None]] = {
    ".jsonl": _write_jsonl,
    ".json": _write_json,
    ".parquet": _write_parquet,
}
