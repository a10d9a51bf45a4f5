"""From raw rows to the problems to train on, with a count of everything left out."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clpo_trl._data.columns import SourceRow, recognise
from clpo_trl._data.sources import read_rows
from clpo_trl._data.table_files import read_gold
from clpo_trl._errors import InputError
from clpo_trl._grading.golds import gold_key
from clpo_trl._prompts import DEFAULT_INSTRUCTION, Messages, make_prompt, strip_instructions
from clpo_trl._text import problem_key, repair_latex, tidy

# What a spreadsheet has below its data or its header: a sum, or a unit such as "(text)".
_NOT_A_PROBLEM = re.compile(
    r"(?:grand |sub)?totals?:?|sum:?|\(?text\)?|\[text\]|\([a-z]+\)|-+|nan|n/a|#[A-Z/0]+[!?]?", re.I
)


@dataclass
class DataOptions:
    """Where the problems are and how they are put to the model."""

    dataset_name: str | None = field(
        default=None, metadata={"help": "A Hub id, a folder, or a Parquet, JSONL, JSON, CSV or TSV file."}
    )
    dataset_config: str | None = field(
        default=None, metadata={"help": "The configuration of a Hub data set, or the subfolder of a folder."}
    )
    dataset_train_split: str = field(
        default="train", metadata={"help": "The split to train on. A single file is always read whole."}
    )
    problem_column: str | None = field(
        default=None, metadata={"help": "The column with the problem, if it is not recognised. Dotted paths work."}
    )
    solution_column: str | None = field(
        default=None,
        metadata={"help": "The column with the gold answer, if it is not recognised: reward_model.ground_truth, say."},
    )
    instruction: str = field(
        default=DEFAULT_INSTRUCTION, metadata={"help": "Put after each problem, following a blank line. '' for none."}
    )
    system_prompt: str | None = field(default=None, metadata={"help": "A system message for every prompt."})
    max_prompt_length: int = field(
        default=2048, metadata={"help": "Problems whose prompt has more tokens than this are dropped."}
    )


@dataclass(frozen=True)
class Counts:
    """What became of the rows: `read` is the sum of `pictures`, `repeats`, `conflicting`, `overlong` and `kept`."""

    read: int
    pictures: int
    repeats: int
    conflicting: int
    overlong: int
    kept: int
    repaired: int
    """Rows whose LaTeX was mended, kept or not. Exact copies of a row count once."""


@dataclass(frozen=True)
class ProblemSet:
    """Clean problems in the order of their source. Each row has `prompt`, `problem` and `solution`."""

    rows: list[dict[str, Any]]
    counts: Counts
    source: str

    def summary(self) -> str:
        counts = self.counts
        lines = [
            (counts.read, "rows read"),
            (counts.repeats, "repeats removed"),
            (counts.conflicting, "dropped for conflicting answers"),
            (counts.overlong, "dropped as overlong"),
            *([(counts.pictures, "dropped for needing a picture")] if counts.pictures else []),
            (counts.repaired, "had broken LaTeX repaired"),
            (counts.kept, "problems kept"),
        ]
        width = len(f"{counts.read:,}")
        return "\n".join([f"Data: {self.source}", *(f"  {count:>{width},} {label}" for count, label in lines)])


class _ParsedRow(NamedTuple):
    text: str
    gold: str
    repaired: bool
    location: str


def load_problems(
    options: DataOptions, count_tokens: Callable[[list[Messages]], list[int]] | None = None
) -> ProblemSet:
    """Read and clean `options.dataset_name`. Without `count_tokens`, no prompt is dropped for its length."""
    source = options.dataset_name
    if not source:
        raise InputError("No data set is named. Set --dataset_name to a Hub id, a folder or a data file.")
    if options.max_prompt_length < 1:
        raise InputError(f"max_prompt_length is {options.max_prompt_length}. Set it to a number of tokens above 0.")

    raw_rows = read_rows(source, config=options.dataset_config, split=options.dataset_train_split)
    problems, read, pictures = _parse(raw_rows, options)
    if not read:
        raise InputError(f"{source} has no rows. Give a file with a problem and its answer in each row.")
    if not problems:
        raise InputError(f"{source}: every problem needs a picture. Set --problem_column to train on the text alone.")

    agreed, conflicts = _merge_repeats(problems)
    if not agreed:
        first, second = conflicts[0]
        raise InputError(
            f"{source}: every problem has conflicting answers, such as {first.gold!r} ({first.location}) and "
            f"{second.gold!r} ({second.location}). Correct them, or check --problem_column and --solution_column."
        )

    rows: list[dict[str, Any]] = [
        {"prompt": make_prompt(problem.text, options), "problem": problem.text, "solution": problem.gold}
        for problem in agreed
    ]
    if count_tokens is not None:
        lengths = count_tokens([row["prompt"] for row in rows])
        rows = [row for row, length in zip(rows, lengths, strict=True) if length <= options.max_prompt_length]
        if not rows:
            raise InputError(
                f"{source}: every prompt is longer than max_prompt_length, {options.max_prompt_length} tokens. "
                f"The shortest has {min(lengths)}. Raise --max_prompt_length."
            )

    counts = Counts(
        read=read,
        pictures=pictures,
        repeats=read - pictures - len(agreed) - len(conflicts),
        conflicting=len(conflicts),
        overlong=len(agreed) - len(rows),
        kept=len(rows),
        repaired=sum(problem.repaired for problem in problems),
    )
    return ProblemSet(rows, counts, source)


def _parse(rows: Iterable[SourceRow], options: DataOptions) -> tuple[list[_ParsedRow], int, int]:
    """The problem of each row that is no exact copy, the number of rows, and the number that need a picture."""
    problems: dict[tuple[str, str], _ParsedRow] = {}
    read = pictures = 0
    for row in rows:
        read += 1
        try:
            columns = recognise(tuple(row.values), options.problem_column, options.solution_column)
            if columns.pictures and columns.needs_picture(row):
                pictures += 1
                continue
            text, value = columns.problem_text(row), columns.gold_value(row)
            # 99 in 100 rows of DAPO's file stop at this look-up, before any cleaning.
            key = (text, repr(value))
            if key not in problems:
                bare = bare_problem(text, options.instruction)
                mended_gold = isinstance(value, str) and repair_latex(value, is_formula=True) != value
                problems[key] = _ParsedRow(
                    bare, read_gold(value), mended_gold or repair_latex(text) != text, row.location
                )
        except InputError as error:
            raise row.error(str(error)) from None
    return list(problems.values()), read, pictures


def bare_problem(text: str, instruction: str | None = None) -> str:
    """The problem, mended and without any instruction."""
    bare = strip_instructions(tidy(repair_latex(text)), instruction)
    if not bare:
        raise InputError("the problem is empty. Fill it in, or remove the row if it only holds units or notes.")
    if _NOT_A_PROBLEM.fullmatch(bare):
        raise InputError(f"{bare!r} is a total, a unit or a missing value, not a problem. Remove the row.")
    if re.search("[\ud800-\udfff]", bare):
        raise InputError(
            "the problem holds half of a \\u escape pair, which no tokenizer takes. Remove or complete it."
        )
    return bare


def _merge_repeats(problems: list[_ParsedRow]) -> tuple[list[_ParsedRow], list[tuple[_ParsedRow, _ParsedRow]]]:
    """The first copy of each problem whose copies agree, and two copies that disagree for each other problem."""
    firsts: dict[str, _ParsedRow] = {}
    conflicts: dict[str, tuple[_ParsedRow, _ParsedRow]] = {}
    for problem in problems:
        key = problem_key(problem.text)
        first = firsts.setdefault(key, problem)
        if first.gold != problem.gold and gold_key(first.gold) != gold_key(problem.gold):
            conflicts.setdefault(key, (first, problem))
    return [problem for key, problem in firsts.items() if key not in conflicts], list(conflicts.values())
