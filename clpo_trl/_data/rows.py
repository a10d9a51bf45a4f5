"""A row as its source holds it, and the limits on its size."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

from clpo_trl._data.names import ColumnPath, path_of
from clpo_trl._errors import InputError
from clpo_trl._text import excerpt

LONGEST_ROW = 100_000_000  # characters of a line or a JSON value
LONGEST_TEXT = 1_000_000  # characters of a problem, or of a gold with its worked solution

# The quote tells ['2'] and [{'role': ...}] from mathematics such as [2, 5] or {1, 2}.
_PRINTED = re.compile(r"""(?:\[\{?|\{)["'].*[\]}]""", re.DOTALL)


class SourceRow(NamedTuple):
    """A tuple, because DAPO's file makes 1.79 million of them."""

    values: dict[str, Any]
    source: str
    number: int  # from 1
    unit: Literal["line", "row"] = "row"

    @property
    def location(self) -> str:
        return f"{self.source}, {self.unit} {self.number}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}")


class NoGold(InputError):
    """A row holds no gold that an answer could match. Unlike other faults, a few of these do not stop a load."""


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Reads no further into a line than the limit."""
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_ROW + 1), ""), 1):
        if len(line) > LONGEST_ROW:
            raise too_long(path, number)
        yield line


def too_long(path: Path, line: int) -> InputError:
    fix = "Write one row on each line, and remove any row of that size."
    return InputError(f"{path}, line {line}: a line or value is over {LONGEST_ROW:,} characters long. {fix}")


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.isspace() or (len(cell) < 5 and cell.lower() in ("", "null", "nan", "n/a", "<na>", "-", "[]"))
    return cell in (None, [], {}, [None], [""]) or cell != cell


def cell_at(row: SourceRow, path: ColumnPath) -> Any:
    """None if the row has nothing there."""
    value = row.values[path[0]] if path else None
    for key in path[1:]:
        value = nested(value)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            value = value[found[0]] if isinstance(value, dict) and (found := path_of(value, key)) else None
    return value


def leaves(values: dict[str, Any], used: set[ColumnPath], above: ColumnPath = ()) -> Iterator[tuple[ColumnPath, Any]]:
    """The filled cells but the used ones. Each key of a mapping is a column, unless all are labels, as of options."""
    for name, cell in values.items():
        if (path := (*above, str(name))) not in used and not is_empty(cell):
            with suppress(InputError):
                cell = nested(cell)
            has_columns = isinstance(cell, dict) and len(path) < 3 and any(len(str(key)) > 1 for key in cell)
            yield from leaves(cell, used, path) if has_columns else [(path, cell)]


def nested(value: Any) -> Any:
    """A list or mapping that an export to CSV turned into text, as JSON or as Python prints it."""
    if not isinstance(value, str) or len(value) > LONGEST_TEXT or not _PRINTED.fullmatch(value):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy prints no commas, and Python would read its ['1' '2'] as ['12'].
        if repr(parsed := ast.literal_eval(value)) == value:
            return parsed
    if type(value) is str and not re.search(r"""'role'|^\['[^,]*'\s+'""", value):
        return value  # Outside a table it is a text of its own, such as a program's input.
    raise InputError(f"{excerpt(value)} is a list or mapping flattened to text. Export the data as JSONL or Parquet.")
