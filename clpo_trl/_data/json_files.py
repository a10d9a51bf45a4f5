"""Rows from JSONL and JSON files. Both are read as a run of values, since each often has the other's extension."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from clpo_trl._data.chats import is_message
from clpo_trl._data.names import looks_like_header
from clpo_trl._data.rows import LONGEST_ROW, SourceRow, too_long
from clpo_trl._errors import InputError
from clpo_trl._files import open_text
from clpo_trl._text import excerpt

_DECODER = json.JSONDecoder(strict=False)  # A tab typed into a string is harmless.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")  # Files joined with `cat` may have a byte-order mark at each seam.
_CHAT = re.compile(r'\[\s*\{\s*"(?:role|from)"\s*:\s*"(?:system|user|human)"')
_CHUNK = 1 << 20
_EXAMPLE = '{"problem": "...", "answer": "12"}'


def read_json(path: Path, split: str, encoding: str) -> Iterator[SourceRow]:
    with open_text(path, encoding) as file:
        start = file.read(_CHUNK)
        # In JSONL a row may be a list of messages, which opens like an array of rows.
        is_array = start.lstrip().startswith("[") and not _CHAT.match(start.lstrip())
        rows = (_row(value, path, line) for line, value in _walk(start, file, path, is_array))
        first = list(islice(rows, 2))
        wrapped = _wrapped_rows(first[0].values, path, split) if len(first) == 1 and not is_array else None
        if wrapped is None:
            yield from chain(first, rows)
        else:
            yield from (SourceRow(values, str(path), n) for n, values in enumerate(wrapped, 1))


def _walk(text: str, file: TextIO, path: Path, is_array: bool) -> Iterator[tuple[int, Any]]:
    """Each value of `text` and the rest of the file, or of their array, with its line. Holds one value at a time."""
    line, counted, ended = 1, 0, False
    position = text.index("[") + 1 if is_array else 0
    while True:
        position = next(_BETWEEN_VALUES.finditer(text, position)).end()
        line += text.count("\n", counted, position)
        counted = position
        if is_array and text.startswith("]", position):
            if rest := (text[position + 1 :] + file.read(_CHUNK)).strip():
                raise InputError(f"{path}, line {line}: the array ends, but {excerpt(rest)} follows. Join the two.")
            return
        if ended and position == len(text) and not is_array:
            return
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cut = isinstance(error, json.JSONDecodeError) and (error.pos > len(text) - 10 or "Unterm" in error.msg)
            if ended or not cut:
                raise _invalid(error, path, line, position) from error
            if (held := len(text) - position) > LONGEST_ROW:
                raise too_long(path, line) from None
            more = file.read(min(max(_CHUNK, held), LONGEST_ROW + 1 - held))
            text, ended, position, counted = text[position:] + more, not more, 0, 0
        else:
            yield line, value


def _wrapped_rows(document: dict[str, Any], path: Path, split: str) -> list[dict[str, Any]] | None:
    """The rows of {"data": [...]} or {"train": [...], "test": [...]}, or of whole columns. None if it is one row."""
    if looks_like_header(document):
        return _rows_of_columns(document)
    tables = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and all(isinstance(item, dict) and not is_message(item) for item in value)
    }
    if not tables:
        return None
    for key in (split, "data", "rows", "records", "items", "examples", "problems", "questions"):
        if key in tables:
            return tables[key]
    raise InputError(f"{path} has no list named '{split}'. Set --dataset_train_split to one of: {', '.join(tables)}.")


def _rows_of_columns(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """`Dataset.to_dict` gives each column as a list, and `DataFrame.to_json` as a mapping from row numbers."""
    columns = [
        [column[key] for key in sorted(column, key=int)]
        if isinstance(column, dict) and all(map(str.isdecimal, column))
        else column
        for column in document.values()
    ]
    if not all(isinstance(column, list) for column in columns) or len(set(map(len, columns))) != 1:
        return None
    return [dict(zip(document, values, strict=True)) for values in zip(*columns, strict=True)]


def _row(value: Any, path: Path, line: int) -> SourceRow:
    if isinstance(value, list) and value and all(map(is_message, value)):
        value = {"messages": value}
    if not isinstance(value, dict):
        raise InputError(f"{path}, line {line}: {excerpt(value)} is not an object. Write each row like {_EXAMPLE}.")
    return SourceRow(value, str(path), line, "line")


def _invalid(error: Exception, path: Path, line: int, start: int) -> InputError:
    """Of the value that begins on `line`, at `start` in the decoder's text."""
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{path}, from line {line}: a value is too long or deep to read. Put it in quotes.")
    fix = f"Write whole rows like {_EXAMPLE}, with no comments, code fences or trailing commas."
    fix = "Double each backslash, as in \\\\sqrt{2}." if "escape" in error.msg else fix
    near = error.doc[max(0, error.pos - 20) : error.pos + 20]
    # A row that is cut short fails only in the next, so both lines are named.
    last = line + error.doc.count("\n", start, error.pos)
    lines = f"line {line}" if last == line else f"lines {line} to {last}"
    return InputError(f"{path}, {lines}: not valid JSON near {near!r} ({error.msg.removesuffix(' at')}). {fix}")
