"""From a source to the problems to train on, with a count of everything left out."""

import logging
import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from clpo_trl._data.arrow_files import mixture_parts, read_mixture, read_with_datasets
from clpo_trl._data.as_is import is_prompt, take_as_is
from clpo_trl._data.cleaning import rebuild, with_trace
from clpo_trl._data.names import listed
from clpo_trl._data.options import DataOptions, Needs
from clpo_trl._data.problem_set import ProblemSet
from clpo_trl._data.rows import SourceRow
from clpo_trl._data.sources import read_rows
from clpo_trl._data.splits import ALL, rows_of_split
from clpo_trl._errors import InputError
from clpo_trl._files import encoding_of

logger = logging.getLogger(__name__)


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
    loaded, column = ProblemSet(source, as_is), options.trace_column
    split, counts = ALL if options.datasets else options.dataset_train_split, loaded.counts  # a part names its own
    chosen = islice(rows_of_split(raw_rows, split, counts), most_rows)
    first = next(chosen, first)
    read = (with_trace(row, column) if column else row for row in chain([first], chosen))
    take_as_is(read, needs, loaded) if as_is else rebuild(read, options, needs, loaded)
    rows, loaded.start = loaded.rows, first.location
    if column and not any(row["trace"] for row in rows):
        fix = f"Set --trace_column to one of {listed([(n,) for n in first.values])}, or pass --trace_source teacher."
        raise InputError(f"{source}: no row has a trace under '{column}'. {fix}")
    for row in rows if needs.in_dollars and not (as_is and "solution" in first.values) else ():
        if isinstance(gold := row.get("solution"), str) and "$" not in gold.replace("\\$", ""):
            row["solution"] = f"${gold}$"
    limit, lengths = options.prompt_limit(as_is), []
    if count_tokens is not None:
        lengths = count_tokens([row["prompt"] for row in rows])
        rows[:] = [row for row, length in zip(rows, lengths, strict=True) if limit is None or length <= limit]
        counts["overlong"] += len(lengths) - len(rows)
    if not rows:
        fix = f"The shortest has {min(lengths)}. Raise --max_prompt_length."
        raise InputError(f"{source}: every prompt is longer than max_prompt_length, {limit} tokens. {fix}")
    counts.update(read=counts["other_splits"], kept=len(rows))
    counts["repeats"] = counts["read"] - sum(counts[name] for name in counts.keys() - {"read", "repaired"})
    counts["traced"] = sum(bool(row["trace"]) for row in rows) if column else 0
    return loaded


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
    if (first := next(rows, None)) is None:
        raise InputError(f"{source} has no rows. Give a file with a problem and its answer in each row.")
    rows, as_is = chain([first], rows), options.dataset_as_is
    if as_is is None:
        as_is = needs.check_gold is None and not options.rebuilding and is_prompt(first.values.get("prompt"))
    if as_is and options.rebuilding:
        logger.warning("dataset_as_is leaves each row as it is, so %s is not used.", " or ".join(options.rebuilding))
    if as_is and not options.datasets and os.path.isdir(source) and first.source.endswith((".csv", ".tsv")):
        encoding = encoding_of(Path(first.source), options.dataset_encoding)
        rows = read_with_datasets(source, config, split, streaming=streaming, encoding=encoding)  # typed, as by TRL
    return first, rows, as_is
