"""A row as its source holds it, and which of its columns are its problem and its gold."""

import ast
import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._text import excerpt

logger = logging.getLogger(__name__)


class SourceRow(NamedTuple):
    """One row as its source holds it. A tuple, because DAPO's file makes 1.79 million of them."""

    values: dict[str, Any]
    source: str
    number: int
    """Counted from 1."""
    unit: Literal["line", "row"] = "row"

    @property
    def location(self) -> str:
        return f"{self.source}, {self.unit} {self.number}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}")


# The first that a row has wins. `solution` is last because beside any of the others it is a worked text.
PROBLEM_COLUMNS = ("problem", "question", "prompt", "input", "query")
GOLD_COLUMNS = (
    "reward_model.ground_truth",
    "ground_truth",
    "final_answer",
    "expected_answer",
    "answer",
    "gold",
    "target",
    "solution",
)

# The quote tells ['2'] and [{'role': ...}] from mathematics such as [2, 5] or {1, 2}.
_PRINTED = re.compile(r"""(?:\[\{?|\{)["'].*[\]}]""", re.DOTALL)

# The row's own spelling of a column, then the keys inside it.
ColumnPath = tuple[str, ...]


@dataclass(frozen=True)
class Columns:
    """Where rows with one set of column names keep each part."""

    problem: ColumnPath
    gold: ColumnPath
    lead_in: str | None
    choices: str | None
    pictures: tuple[str, ...]

    def problem_text(self, row: SourceRow) -> str:
        """The problem as the source words it, which may include an instruction."""
        text = _as_text(_follow(row, self.problem), row.source)
        if self.lead_in and isinstance(lead_in := row.values[self.lead_in], str) and lead_in.strip():
            # A third of SVAMP's bodies stop in the middle of a sentence that the question ends.
            text = f"{lead_in.strip()}{',' if lead_in.strip()[-1].isalnum() else ''} {text}"
        if self.choices and isinstance(choices := _nested(row.values[self.choices]), list) and choices:
            text = _with_choices(text, choices, self.gold_value(row))
        return text

    def gold_value(self, row: SourceRow) -> Any:
        return _nested(_follow(row, self.gold))

    def needs_picture(self, row: SourceRow) -> bool:
        return any(row.values[name] not in (None, "", "NONE", []) for name in self.pictures)


@lru_cache(maxsize=64)
def recognise(names: tuple[str, ...], problem_column: str | None, solution_column: str | None) -> Columns:
    """Match column names to the options, or else to the usual names, whatever their case or padding."""
    problem = _find(names, problem_column, PROBLEM_COLUMNS, "problem", "--problem_column")
    gold = _find(names, solution_column, GOLD_COLUMNS, "answer", "--solution_column")
    if problem == gold:
        raise InputError(f"'{problem[0]}' is both problem and answer. Correct --problem_column or --solution_column.")
    if problem_column:
        return Columns(problem, gold, lead_in=None, choices=None, pictures=())
    spelled = {fold_name(name): name for name in names}
    return Columns(
        problem,
        gold,
        lead_in=(spelled.get("body") or spelled.get("context")) if fold_name(problem[0]) == "question" else None,
        choices=spelled.get("options") or spelled.get("choices"),
        pictures=tuple(spelled[name] for name in ("picture", "image", "images", "image_1") if name in spelled),
    )


def looks_like_header(cells: Iterable[str]) -> bool:
    names = {fold_name(cell) for cell in cells}
    return not names.isdisjoint(PROBLEM_COLUMNS) and not names.isdisjoint(("reward_model", *GOLD_COLUMNS))


def fold_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def _find(names: tuple[str, ...], named: str | None, usual: tuple[str, ...], what: str, option: str) -> ColumnPath:
    for wanted in (named,) if named else usual:
        # A flattened export has the dots in the column's own name.
        for column, *keys in ([wanted], wanted.split(".")):
            matches = [column] if column in names else [name for name in names if fold_name(name) == fold_name(column)]
            if matches:
                return (matches[0], *keys)
    found = ", ".join(map(excerpt, names)) or "none"
    if named:
        raise InputError(f"there is no column '{named}'. Set {option} to one of the columns here: {found}.")
    raise InputError(
        f"no {what} column among {found}. Add one named '{what}' (a table's first row holds the names), "
        f"or choose one with {option}."
    )


def _follow(row: SourceRow, path: ColumnPath) -> Any:
    value = row.values[path[0]]
    for key in path[1:]:
        value = _nested(value)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, dict) and (
            spelled := [name for name in value if fold_name(str(name)) == fold_name(key)]
        ):
            value = value[spelled[0]]
        else:
            raise InputError(
                f"'{'.'.join(path)}' is missing: {excerpt(value)} has no '{key}'. "
                "Fill it in, or set --problem_column or --solution_column."
            )
    return value


def _nested(value: Any) -> Any:
    """A list or mapping that an export to CSV turned into text, as JSON or as Python prints it."""
    if not isinstance(value, str) or not value.startswith(("[", "{")) or not _PRINTED.fullmatch(value):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        # NumPy prints no commas, and Python would read its ['1' '2'] as ['12'].
        if repr(parsed := ast.literal_eval(value)) == value:
            return parsed
    raise InputError(f"{excerpt(value)} is a list or mapping flattened to text. Export the data as JSONL or Parquet.")


def _as_text(value: Any, source: str) -> str:
    value = _nested(value)
    if isinstance(value, str):
        return value
    if value is None or value == []:
        return ""
    if not isinstance(value, list) or not all(isinstance(message, dict) for message in value):
        raise InputError(f"the problem {excerpt(value)} is not text or a chat. Correct it, or set --problem_column.")
    asked = [message.get("content") for message in value if message.get("role") == "user"]
    if len(asked) != 1:
        raise InputError(f"the chat has {len(asked)} user messages. Put the whole problem in one, with role 'user'.")
    if len(value) > 1:
        _warn_of_other_messages(source)
    content = asked[0]
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("text") for part in content):
        content = "\n".join(str(part["text"]) for part in content)
    if not isinstance(content, str):
        raise InputError(f"the user message {excerpt(content)} is not text. Write the problem as text.")
    return content


@cache
def _warn_of_other_messages(source: str) -> None:
    logger.warning("%s: only the user message of each chat is kept. Use --system_prompt for a system message.", source)


def _with_choices(text: str, choices: list[Any], gold: Any) -> str:
    letters = list(ascii_uppercase[: len(choices)])
    if len(choices) > len(letters) or (gold not in letters and (isinstance(gold, int) or gold not in choices)):
        raise InputError(
            f"the answer {excerpt(gold)} is not the letter or text of one of the {len(choices)} choices. "
            "Write its letter, or set --problem_column to leave the choices out."
        )
    # A gold that is a choice's own text must not be answered by a letter.
    labels = [f"{letter}." for letter in letters] if gold in letters else ["-"] * len(choices)
    return "\n".join([text, "", *(f"{label} {choice}" for label, choice in zip(labels, choices, strict=True))])
