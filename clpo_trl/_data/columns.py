"""Which of a row's columns make up its problem, and which holds its gold."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from clpo_trl._data.chats import asked, replied, template_turns, turns_of
from clpo_trl._data.choices import Choices, choices_of, option_columns
from clpo_trl._data.rows import NoGold, SourceRow, fold_name, nested
from clpo_trl._errors import InputError
from clpo_trl._text import excerpt

logger = logging.getLogger(__name__)

# The first that a row has wins. `solution` and those after it are often a worked text, or something else.
CHAT_COLUMNS = ("messages", "conversations", "conversation", "context_messages", "chat", "dialog", "dialogue")
PROBLEM_COLUMNS = ("problem", "question", "prompt", "input", "query", "instruction", *CHAT_COLUMNS)
GOLD_COLUMNS = (
    *("reward_model.ground_truth", "ground_truth", "final_answer", "expected_answer", "answer", "gold", "target"),
    *("solution", "answerkey", "answer_key", "correct_answer", "gt_answer", "answer_index", "answer_idx"),
    *("correct", "label", "output", "response"),
)
# Beside a reply, these may as well hold a verdict on it, or a topic.
DOUBTFUL_GOLDS, _REPLIES = ("correct", "label"), ("output", "response")
# These hold the start of a problem.
_HEADINGS, _STORIES = ("instruction", "passage", "table"), ("body", "context")

# The row's own spelling of a column, then the keys inside it.
ColumnPath = tuple[str, ...]


@dataclass(frozen=True)
class Columns:
    """Where rows with one set of column names keep each part."""

    problem: ColumnPath
    gold: ColumnPath | str
    """Or why there is none."""
    headings: tuple[str, ...] = ()
    story: str | None = None
    input: str | None = None
    options: tuple[str, ...] = ()
    pictures: tuple[str, ...] = ()
    doubtful: bool = False
    """Whether the gold's column was guessed from one of `DOUBTFUL_GOLDS`."""

    def question(self, row: SourceRow) -> str:
        """The problem as the source words it, without its options. It may include an instruction."""
        value = nested(_follow(row, self.problem))
        is_input = self.headings and type(value) in (int, float)
        text = str(value) if is_input else _as_text(value, row.source)
        if self.story and (story := _other_part(row.values[self.story], text)):
            # A third of SVAMP's bodies stop in the middle of a sentence that the question ends.
            text = f"{story}{',' if story[-1].isalnum() else ''} {text}"
        for name in self.headings[::-1]:
            heading = _other_part(row.values[name], text)
            if heading and (fold_name(name) != "table" or len(heading.split()) > 1 or "|" in heading):
                text = f"{heading}\n\n{text}"
        if self.input and (given := _other_part(row.values[self.input], text)) and text not in given:
            text = f"{text}\n\n{given}"
        return text

    @property
    def gold_name(self) -> str | None:
        return None if isinstance(self.gold, str) else fold_name(self.gold[-1])

    def choices(self, row: SourceRow, gold: Any) -> Choices | str | None:
        if not self.options:
            return None
        is_position = (self.gold_name or "").endswith(("_index", "_idx"))
        return choices_of({name: row.values[name] for name in self.options}, gold, is_position)

    def gold_value(self, row: SourceRow) -> Any:
        if isinstance(self.gold, str):
            if (reply := self._reply(row)) is None:
                raise NoGold(self.gold)
            return reply
        try:
            value = _follow(row, self.gold)
        except LookupError as error:
            raise NoGold(error.args[0]) from None
        if self.doubtful and str(value) in ("True", "False", "true", "false") and self._reply(row) is not None:
            raise NoGold(f"'{self.gold[0]}' may be the answer, or a verdict on the chat. Set --solution_column.")
        return nested(value)

    def _reply(self, row: SourceRow) -> Any:
        return replied(turns_of(nested(_follow(row, self.problem))) or [])

    def needs_picture(self, row: SourceRow) -> bool:
        return any(row.values[name] not in (None, "", "NONE", []) for name in self.pictures)


@lru_cache(maxsize=64)
def recognise(names: tuple[str, ...], problem_column: str | None, solution_column: str | None) -> Columns:
    """Match column names to the options, or else to the usual names, whatever their case or padding."""
    problem = _find(names, problem_column, PROBLEM_COLUMNS, "problem", "--problem_column")
    if isinstance(problem, str):
        raise InputError(problem)
    gold = _find(names, solution_column, GOLD_COLUMNS, "answer", "--solution_column")
    if problem == gold:
        raise InputError(f"'{problem[0]}' is both problem and answer. Correct --problem_column or --solution_column.")
    others = {fold_name(name): name for name in names if (name,) not in (problem, gold)}

    def among(usual: Iterable[str]) -> tuple[str, ...]:
        return tuple(others[name] for name in usual if name in others)

    doubtful = not solution_column and not isinstance(gold, str) and fold_name(gold[0]) in DOUBTFUL_GOLDS
    if doubtful and (replies := among(_REPLIES)):
        gold = f"the answer could be in '{gold[0]}' or in '{replies[0]}'. Choose one with --solution_column."
    if problem_column:
        return Columns(problem, gold, doubtful=doubtful)
    is_chat = fold_name(problem[0]) in CHAT_COLUMNS
    partial = not is_chat and fold_name(problem[0]) != "problem"
    return Columns(
        problem,
        gold,
        doubtful=doubtful,
        headings=among(_HEADINGS) if partial else (),
        story=None if is_chat else next(iter(among(_STORIES)), None),
        input=next(iter(among(["input"])), None) if partial else None,
        options=option_columns(tuple(others.values())),
        pictures=among(("picture", "image", "images", "image_1")),
    )


def looks_like_header(cells: Iterable[str]) -> bool:
    names = {fold_name(cell) for cell in cells}
    return not names.isdisjoint(PROBLEM_COLUMNS) and not names.isdisjoint(("reward_model", *GOLD_COLUMNS))


def _find(
    names: tuple[str, ...], named: str | None, usual: tuple[str, ...], what: str, option: str
) -> ColumnPath | str:
    """The column, or else a message."""
    for wanted in (named,) if named else usual:
        # A flattened export has the dots in the column's own name.
        for column, *keys in ([wanted], wanted.split(".")):
            matches = [column] if column in names else [name for name in names if fold_name(name) == fold_name(column)]
            if matches:
                return (matches[0], *keys)
    found = ", ".join(map(excerpt, names[:40])) or "none"
    if named:
        return f"there is no column '{named}'. Set {option} to one of the columns here: {found}."
    return (
        f"no {what} column among {found}. Add one named '{what}' (a table's first row holds the names), "
        f"or choose one with {option}."
    )


def cell_of(row: SourceRow, name: str) -> Any:
    """The value under a column's name or a dotted path. None if the row has none there."""
    path = _find(tuple(row.values), name, (), "", "")
    try:
        return None if isinstance(path, str) else _follow(row, path)
    except _Missing:
        return None


class _Missing(InputError, LookupError):
    pass


def _follow(row: SourceRow, path: ColumnPath) -> Any:
    value = row.values[path[0]]
    for key in path[1:]:
        value = nested(value)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, dict) and (
            spelled := [name for name in value if fold_name(str(name)) == fold_name(key)]
        ):
            value = value[spelled[0]]
        else:
            raise _Missing(
                f"'{'.'.join(path)}' is missing: {excerpt(value)} has no '{key}'. "
                "Fill it in, or set --problem_column or --solution_column."
            )
    return value


def _other_part(cell: Any, text: str) -> str:
    """The cell's text, unless the problem holds it already, or it is the whole problem in another dress."""
    lines = cell if isinstance(cell, list) else [cell]
    part = "\n".join(lines).strip() if all(isinstance(line, str) for line in lines) else ""
    return "" if part in text or (len(text) > len(part) / 2 and text in part) or template_turns(part) else part


def _as_text(value: Any, source: str) -> str:
    if value is None or value == []:
        return ""
    turns = template_turns(value) if isinstance(value, str) else turns_of(value)
    if turns is None:
        if isinstance(value, str):
            return value
        raise InputError(f"the problem {excerpt(value)} is not text or a chat. Correct it, or set --problem_column.")
    if any(turn.role == "system" for turn in turns):
        _warn_of_other_messages(source)
    text = asked(turns)
    return text if isinstance(value, str) else _as_text(text, source)


@cache
def _warn_of_other_messages(source: str) -> None:
    logger.warning(
        "%s: only the user message of each chat is kept. Use --system_prompt for a system message, or "
        "--dataset_as_is true to keep each `prompt` whole.",
        source,
    )
