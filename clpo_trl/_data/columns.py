"""Which of a row's columns make up its problem, and which may hold its gold."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from clpo_trl._data.chats import replied, spoken, turns_of
from clpo_trl._data.choices import Choices, choices_in, choices_of, option_columns
from clpo_trl._data.golds import gold_or_none
from clpo_trl._data.names import CHATS, DOUBTFUL_GOLDS, GOLDS, PROBLEMS, ColumnPath, fold_name, listed, path_of, role_of
from clpo_trl._data.rows import SourceRow, cell_at, is_empty, nested
from clpo_trl._errors import InputError

_OPENINGS = ("instruction", "passage", "table", "body", "context")
_SYSTEMS = ("system", "system_prompt", "system_message")
_PICTURES = ("picture", "image", "images", "image_1")


@dataclass(slots=True)
class Draft:
    """A row's parts, as its source words them."""

    row: SourceRow
    text: str
    system: str
    parts: list[ColumnPath]
    column: ColumnPath
    gold: Any
    options: list[ColumnPath]
    choices: Choices | None
    copies: int = 0


class Columns:
    """Where rows with these column names keep each part: as the options say, or else under the usual names."""

    def __init__(self, names: tuple[str, ...], problem: str | None, solution: str | None, ends_in_list: bool) -> None:
        def named(name: str, option: str) -> ColumnPath:
            if not (path := path_of(names, name)):
                found = listed([(name,) for name in names])
                raise InputError(f"there is no column '{name}'. Set {option} to one of the columns here: {found}.")
            return path

        def among(usual: Iterable[str]) -> list[ColumnPath]:
            return [path for name in usual if (path := path_of(names, name)) and (path not in gold or name in CHATS)]

        gold = [named(solution, "--solution_column")] if solution else []
        self.are_named, self.pictures = bool(problem), [] if problem else among(_PICTURES)
        if problem:
            wanted = [problem] if problem in names else problem.split(",")
            parts = [named(name.strip(), "--problem_column") for name in wanted]
            options = parts[-1:] if ends_in_list else option_columns(parts[1:], any_family=True)
            self.options = options if parts[-1] in options else []
            self.systems = [path for path in among(_SYSTEMS) if path in parts]
            self.problems = [path for path in parts[::-1] if path not in self.options + self.systems]
            self.before, self.after = self.problems[:0:-1], []
        else:
            self.problems, self.options, self.systems = among(PROBLEMS), option_columns(among(names)), among(_SYSTEMS)
            self.before, self.after = among(_OPENINGS), among(["input"])
        answers = [name for name in names if role_of((name,)).gold == "yes" and not name[-1].isdigit()]
        golds = [path for path in among([*GOLDS, *answers, *DOUBTFUL_GOLDS]) if path not in self.options]
        self.golds = gold or list(dict.fromkeys(golds + self.problems))

    def draft(self, row: SourceRow) -> Draft:
        (column, gold), (system, text, parts) = next(self.gold_cells(row), ((), None)), self._question(row)
        cells = {path[-1]: cell_at(row, path) for path in self.options}
        choices = choices_of(cells, gold, self.are_named) if cells else None
        if isinstance(choices, str):  # They have no positions, so the gold is one only if they are found in the text.
            text = text if choices in text else f"{text}\n\n{choices}"
            is_lost = re.fullmatch(r"\d", str(gold)) and str(gold) not in re.findall(r"\d+", choices)
            choices = choices_in(text) or Choices((), in_text=not is_lost)
        return Draft(row, text, system, parts, column, gold, self.options if choices else [], choices)

    def _question(self, row: SourceRow) -> tuple[str, str, list[ColumnPath]]:
        cells = [pair for pair in _filled(row, self.problems) if self.are_named or isinstance(pair[1], str | list)]
        openings = [spoken(cell, whole=False)[0] for _, cell in cells[1:]]  # `prompt` may be the chat's system message
        if not (cells := [pair for pair in cells if not isinstance(pair[1], str) or pair[1].strip() not in openings]):
            return "", "", []
        (system, text), parts = spoken(cells[0][1]), [cells[0][0]]
        text = _labelled(parts[0], text) if len(self.problems) > 1 else text
        for path, cell in _filled(row, self.before[::-1] + self.after):
            name, part = fold_name(path[-1]), _labelled(path, bare := spoken(cell, whole=False)[1].strip())
            is_dress = text in part and (path in self.after or len(text) > len(part) / 2)
            if self.are_named and text in part:
                text, parts = bare, [path, *parts]
            elif not (
                (bare if len(bare) > 40 else part) in text
                or is_dress
                or (name == "table" and re.fullmatch(r"[\w./-]+", part))
            ):
                # A third of SVAMP's bodies stop in the middle of a sentence that the question ends.
                gap = "\n\n" if name not in ("body", "context") else ", " if part[-1].isalnum() else " "
                text = text + gap + part if path in self.after else part + gap + text
                parts.insert(len(parts) if path in self.after else 0, path)
        for path, cell in cells[1:]:  # `problem` often stands beside the chat that asks it
            if not system and (system := spoken(cell, whole=False)[0]) and turns_of(nested(cell)):
                parts.insert(0, (*path, "0"))
        for path, cell in _filled(row, self.systems):
            system, parts = system if str(cell) in system else f"{cell}\n\n{system}".strip(), [path, *parts]
        return system, text, parts

    def gold_cells(self, row: SourceRow) -> Iterator[tuple[ColumnPath, Any]]:
        """Those that are filled, the likeliest first. Of a chat, the closing reply."""
        prose = []
        for path, cell in _filled(row, self.golds):
            turns = turns_of(cell := nested(cell))
            gold = replied(turns) if turns else None if path in self.problems else cell
            if gold == "None" or (fold_name(path[-1]) == "solution" and not gold_or_none(gold)):
                prose.append((path, gold))
            elif not is_empty(gold):
                yield path, gold
        yield from prose

    def needs_picture(self, row: SourceRow) -> bool:
        return any(cell != "NONE" for _, cell in _filled(row, self.pictures))


_columns = lru_cache(maxsize=64)(Columns)


def recognise(row: SourceRow, problem_column: str | None = None, solution_column: str | None = None) -> Columns:
    first, _, name = (problem_column or "").rpartition(",")
    last = nested(cell_at(row, path_of(row.values, name))) if first and fold_name(name) not in PROBLEMS else None
    ends_in_list = isinstance(last, list | dict) and not turns_of(last)
    return _columns(tuple(row.values), problem_column, solution_column, ends_in_list)


def _filled(row: SourceRow, paths: list[ColumnPath]) -> Iterator[tuple[ColumnPath, Any]]:
    return ((path, cell) for path in paths if not is_empty(cell := cell_at(row, path)))


def _labelled(path: ColumnPath, text: str) -> str:
    """Among other parts, one of an unusual kind is told by its name, as in `premise: ...`."""
    return f"{path[-1].strip()}: {text}" if text and fold_name(path[-1]) not in PROBLEMS + _OPENINGS else text
