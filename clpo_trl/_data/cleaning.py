"""Rebuild each row as a prompt and a gold, and remove the repeats."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
from string import ascii_uppercase
from typing import Any, NamedTuple

from clpo_trl._data.choices import TEXT, Choices, NumberedAnswers, require_named
from clpo_trl._data.columns import Columns, recognise
from clpo_trl._data.golds import WithoutGold, read_gold
from clpo_trl._data.options import DataOptions
from clpo_trl._data.rows import LONGEST_TEXT, NoGold, SourceRow
from clpo_trl._errors import InputError
from clpo_trl._grading.golds import gold_key
from clpo_trl._prompts import make_prompt, strip_instructions
from clpo_trl._text import problem_key, repair_latex, tidy

logger = logging.getLogger(__name__)

# What a spreadsheet has below its data or its header: a sum, or a unit such as "(text)".
_NOT_A_PROBLEM = re.compile(
    r"(?:grand |sub)?totals?:?|sum:?|\(?text\)?|\[text\]|\([a-z]+\)|-+|nan|n/a|#[A-Z/0]+[!?]?", re.I
)
# The trainer would take these for a picture, or pass them to a reward function twice.
_RESERVED = {"image", "images", "prompts", "completions", "completion_ids", "lenient"}

GoldCheck = Callable[[str], None]
"""Raises `NoGold`."""


class _Parsed(NamedTuple):
    text: str
    gold: Any
    repaired: bool
    location: str
    others: dict[str, Any]


class Cleaner:
    """With `check_gold` a row needs a gold that passes it. Without, a cell that is no gold stays as it is written."""

    def __init__(self, options: DataOptions, check_gold: GoldCheck | None, other_columns: bool) -> None:
        self._options, self._check_gold, self._other_columns = options, check_gold, other_columns
        self.without_gold = WithoutGold()
        self.counts = dict.fromkeys(("read", "pictures", "overlong", "conflicting", "repaired"), 0)
        self._numbered = NumberedAnswers()
        self._seen_beside_golds: set[str] = set()

    def clean(self, rows: Iterable[SourceRow], source: str) -> list[dict[str, Any]]:
        problems = self._parse(rows)
        self.without_gold.require_few(self.counts["read"] - self.counts["pictures"])
        if self.counts["pictures"] and not problems:
            raise InputError(
                f"{source}: every problem needs a picture. Set --problem_column to train on the text alone."
            )
        agreed, conflicts = _merge_repeats(problems)
        if conflicts and not agreed:
            first, second = conflicts[0]
            raise InputError(
                f"{source}: every problem has conflicting answers, such as {first.gold!r} ({first.location}) and "
                f"{second.gold!r} ({second.location}). Correct them, or check --problem_column and --solution_column."
            )
        self.counts |= {"conflicting": len(conflicts), "repaired": sum(problem.repaired for problem in problems)}
        if agreed and all(_lacks_options(problem) for problem in agreed):
            logger.warning(
                "%s: every answer is a letter, but no problem lists options. Put them in a column `options`.", source
            )
        has_golds = any(problem.gold is not None for problem in agreed)
        return [
            {"prompt": make_prompt(problem.text, self._options), "problem": problem.text}
            | ({"solution": problem.gold} if has_golds else {})
            | problem.others
            for problem in agreed
        ]

    def _parse(self, rows: Iterable[SourceRow]) -> list[_Parsed]:
        """Of each row that is no exact copy."""
        options, counts = self._options, self.counts
        found: dict[tuple[Any, ...], _Parsed | tuple[SourceRow, str, Choices, dict[str, int]]] = {}
        for row in rows:
            counts["read"] += 1
            try:
                columns = recognise(tuple(row.values), options.problem_column, options.solution_column)
                if columns.pictures and columns.needs_picture(row):
                    counts["pictures"] += 1
                    continue
                text = columns.question(row)
                if len(text) > LONGEST_TEXT:
                    counts["overlong"] += 1
                    continue
                value = self._lenient(partial(self._gold_value, columns, row), None)
                choices = columns.choices(row, value)
                # 99 in 100 rows of DAPO's file stop at this look-up, before any cleaning.
                if (key := (text, repr(row.values if value is None else value), choices)) in found:
                    continue
                if isinstance(choices, Choices) and (readings := choices.readings(value)):
                    self._numbered.see(readings, value, row.location)
                    found[key] = row, text, choices, readings
                else:
                    found[key] = self._parsed(row, text, choices, value)
            except NoGold as error:
                self.without_gold.add(row, error)
            except InputError as error:
                raise row.error(str(error)) from None
        return [one if isinstance(one, _Parsed) else self._resolved(*one) for one in found.values()]

    def _gold_value(self, columns: Columns, row: SourceRow) -> Any:
        if not columns.doubtful:
            self._seen_beside_golds.update(row.values)
        elif columns.gold[0] in self._seen_beside_golds:
            raise NoGold(f"the answer is missing, and other rows show that '{columns.gold[0]}' is not it. Fill it in.")
        return columns.gold_value(row)

    def _resolved(self, row: SourceRow, text: str, choices: Choices, readings: dict[str, int]) -> _Parsed:
        reading = self._numbered.reading
        gold = (choices.texts if reading == TEXT else ascii_uppercase)[readings[reading]]
        try:
            return self._parsed(row, choices.posed(text, lettered=reading != TEXT), None, gold)
        except InputError as error:
            raise row.error(str(error)) from None

    def _parsed(self, row: SourceRow, text: str, choices: Choices | str | None, value: Any) -> _Parsed:
        if isinstance(choices, Choices):
            position, lettered = self._lenient(lambda: choices.position(value), (None, True))
            text = choices.posed(text, lettered)
            value = value if position is None else (ascii_uppercase if lettered else choices.texts)[position]
        elif choices:
            self._lenient(lambda: require_named(choices, value), value)
            text = text if choices in text else f"{text}\n\n{choices}"
        bare = bare_problem(text, self._options.instruction)
        gold = self._lenient(lambda: read_gold(value, bare), value)
        if self._check_gold:
            self._check_gold(gold)
        mended = repair_latex(text) != text or (
            isinstance(value, str) and repair_latex(value, is_formula=True) != value
        )
        skipped = _RESERVED | {"prompt", "problem", "solution"}
        others = {name: cell for name, cell in row.values.items() if name not in skipped} if self._other_columns else {}
        others |= {"trace": row.values["trace"]} if self._options.trace_column else {}
        return _Parsed(bare, gold, mended, row.location, others)

    def _lenient(self, read: Callable[[], Any], otherwise: Any) -> Any:
        try:
            return read()
        except NoGold:
            if self._check_gold or (self._options.solution_column and otherwise is None):
                raise
            return otherwise


def _lacks_options(problem: _Parsed) -> bool:
    return problem.gold in list("ABCDE") and not re.search(r"(?<![A-Za-z])[Bb](?![A-Za-z])", problem.text)


def bare_problem(text: str, instruction: str | None = None) -> str:
    """The problem, mended and without any instruction."""
    bare = strip_instructions(tidy(repair_latex(text)), instruction)
    if not bare:
        raise InputError("the problem is empty. Fill it in, or remove the row if it only holds units or notes.")
    if _NOT_A_PROBLEM.fullmatch(bare):
        raise InputError(f"{bare!r} is a total, a unit or a missing value, not a problem. Remove the row.")
    require_whole_characters(bare)
    return bare


def require_whole_characters(problem: str) -> None:
    if re.search("[\ud800-\udfff]", problem):
        raise InputError(
            "the problem holds half of a \\u escape pair, which no tokenizer takes. Remove or complete it."
        )


def _merge_repeats(problems: list[_Parsed]) -> tuple[list[_Parsed], list[tuple[_Parsed, _Parsed]]]:
    """The first copy of each problem whose copies agree, and two copies that disagree for each other problem."""
    firsts: dict[str, _Parsed] = {}
    conflicts: dict[str, tuple[_Parsed, _Parsed]] = {}
    for problem in problems:
        # Without a gold, the other columns say what is right.
        key = problem_key(problem.text) + (repr(problem.others) if problem.gold is None else "")
        first = firsts.setdefault(key, problem)
        if first.gold != problem.gold and gold_key(str(first.gold)) != gold_key(str(problem.gold)):
            conflicts.setdefault(key, (first, problem))
    return [problem for key, problem in firsts.items() if key not in conflicts], list(conflicts.values())
