"""From a source to the problems to train on, with a count of everything left out."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from clpo_trl._data.arrow_files import mixture_parts, read_mixture, read_with_datasets
from clpo_trl._data.as_is import Keeper, has_prompt
from clpo_trl._data.cleaning import Cleaner, GoldCheck
from clpo_trl._data.options import DataOptions
from clpo_trl._data.rows import SourceRow
from clpo_trl._data.sources import read_rows
from clpo_trl._data.splits import ALL, RowsOfSplit
from clpo_trl._data.traces import with_trace
from clpo_trl._errors import InputError
from clpo_trl._files import encoding_of
from clpo_trl._text import excerpt

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Needs:
    """What the run's functions ask of the rows."""

    check_gold: GoldCheck | None = lambda gold: None
    """None if a row may do without a gold, as for a user's own reward."""
    other_columns: bool = False
    in_dollars: bool = False
    """TRL's rewards read a gold only between dollars or in a box. A `solution` that is taken as it is stays."""


@dataclass(frozen=True)
class Counts:
    """What became of the rows: `read` is the sum of all the others but `repaired`."""

    read: int
    kept: int
    repeats: int = 0
    conflicting: int = 0
    overlong: int = 0
    pictures: int = 0
    without_gold: int = 0
    other_splits: int = 0
    repaired: int = 0
    """Rows whose LaTeX was mended, kept or not. Exact copies of a row count once."""


@dataclass(frozen=True)
class ProblemSet:
    """In the order of their source. Each row has `prompt` and `problem`, and `solution` if the source has golds."""

    rows: list[dict[str, Any]]
    counts: Counts
    source: str
    as_is: bool
    start: str
    """Where the first row is."""
    without_gold: list[str] = field(default_factory=list)
    """The first few such rows, each with its place and its fault."""
    with_traces: bool = False

    def summary(self, title: str = "Data") -> str:
        counts, rebuilt = self.counts, not self.as_is
        lines = [
            (counts.read, "rows read", True),
            (counts.other_splits, "belong to other splits", False),
            (counts.repeats, "repeats removed", rebuilt),
            (counts.conflicting, "dropped for conflicting answers", rebuilt),
            (counts.overlong, "dropped as overlong", rebuilt),
            (counts.pictures, "dropped for needing a picture", False),
            (counts.without_gold, "\n    ".join(["dropped for having no usable gold:", *self.without_gold]), False),
            (counts.repaired, "had broken LaTeX repaired", rebuilt),
            (counts.kept, "problems kept" + ("" if rebuilt else " as they are (dataset_as_is)"), True),
        ]
        if traced := sum(bool(row.get("trace")) for row in self.rows) * self.with_traces:
            lines.append((traced, "of them have a trace", True))
        width = len(f"{counts.read:,}")
        shown = (f"  {count:>{width},} {label}" for count, label, always in lines if count or always)
        return "\n".join([f"{title}: {self.source}", *shown])


def load_problems(
    options: DataOptions,
    count_tokens: Callable[[list[Any]], list[int]] | None = None,
    needs: Needs | None = None,
    most_rows: int | None = None,
) -> ProblemSet:
    """Without `count_tokens`, no prompt is dropped for its length."""
    needs, source = needs or Needs(), source_name(options)
    if options.max_prompt_length < 1:
        raise InputError(f"max_prompt_length is {options.max_prompt_length}. Set it to a number of tokens above 0.")
    first, raw_rows, as_is = _open(options, source, needs)
    of_split = RowsOfSplit(raw_rows, ALL if options.datasets else options.dataset_train_split)  # a part names its own
    chosen = islice(of_split, most_rows)
    first = next(chosen, first)
    reader = Keeper(needs.check_gold) if as_is else Cleaner(options, needs.check_gold, needs.other_columns)
    read, column = chain([first], chosen), options.trace_column
    rows = reader.clean((with_trace(row, column) for row in read) if column else read, source)
    if column and rows and not any(row["trace"] for row in rows):
        raise InputError(
            f"{source}: no row has a trace under '{column}'. Set --trace_column to one of the columns here "
            f"({', '.join(map(excerpt, list(first.values)[:40]))}), or pass --trace_source teacher."
        )
    if needs.in_dollars and not (as_is and "solution" in first.values):
        _put_golds_in_dollars(rows)

    counts = reader.counts | {"without_gold": reader.without_gold.count, "other_splits": of_split.left_out}
    counts["read"] += of_split.left_out
    limit, lengths = options.prompt_limit(as_is), []
    if count_tokens is not None and rows:
        lengths = count_tokens([row["prompt"] for row in rows])
        rows = [row for row, length in zip(rows, lengths, strict=True) if limit is None or length <= limit]
        counts["overlong"] = counts.get("overlong", 0) + len(lengths) - len(rows)
    if not rows:
        raise InputError(
            f"{source}: every prompt is longer than max_prompt_length, {limit} tokens. "
            + (f"The shortest has {min(lengths)}. Raise --max_prompt_length." if lengths else "Check the file.")
        )
    accounted = sum(count for name, count in counts.items() if name not in ("read", "repaired"))
    total = Counts(**counts, kept=len(rows), repeats=counts["read"] - accounted - len(rows))
    return ProblemSet(rows, total, source, as_is, first.location, reader.without_gold.shown, bool(column))


def _put_golds_in_dollars(rows: list[dict[str, Any]]) -> None:
    for row in rows:
        if isinstance(gold := row.get("solution"), str) and "$" not in gold.replace("\\$", ""):
            row["solution"] = f"${gold}$"


def source_name(options: DataOptions) -> str:
    if options.datasets:
        return " + ".join(part["path"] for part in mixture_parts(options))
    if not options.dataset_name:
        raise InputError("No data set is named. Set --dataset_name to a Hub id, a folder or a data file.")
    return options.dataset_name


def _open(options: DataOptions, source: str, needs: Needs) -> tuple[SourceRow, Iterator[SourceRow], bool]:
    """The first row, all rows, and whether they are to be taken as they are."""
    config, split, streaming = options.dataset_config, options.dataset_train_split, options.dataset_streaming
    if "[" in split and os.path.exists(source):
        raise InputError(f"The split '{split}' is a slice, which only a data set on the Hub gives. Name a whole split.")
    if options.datasets:
        rows = read_mixture(options, split, source)
    else:
        rows = read_rows(source, config=config, split=split, streaming=streaming, encoding=options.dataset_encoding)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{source} has no rows. Give a file with a problem and its answer in each row.")
    rows = chain([first], rows)

    as_is = options.dataset_as_is
    if as_is is None:
        as_is = needs.check_gold is None and not options.rebuilding and has_prompt(first)
    if as_is and options.rebuilding:
        logger.warning("dataset_as_is leaves each row as it is, so %s is not used.", " or ".join(options.rebuilding))
    if as_is and not options.datasets and os.path.isdir(source) and first.source.endswith((".csv", ".tsv")):
        encoding = encoding_of(Path(first.source), options.dataset_encoding)
        rows = read_with_datasets(source, config, split, streaming=streaming, encoding=encoding)  # typed, as by TRL
    if options.datasets and not as_is:  # each part has a null in the columns that only the others have
        rows = (row._replace(values={k: v for k, v in row.values.items() if v is not None}) for row in rows)
    return first, rows, as_is
