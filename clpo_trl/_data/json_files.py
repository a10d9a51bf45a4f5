"""Rows from JSONL and JSON files. The content tells them apart, since each often has the other's extension."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clpo_trl._data.columns import SourceRow, looks_like_header
from clpo_trl._errors import InputError
from clpo_trl._files import detect_encoding
from clpo_trl._text import excerpt

# Not strict: a tab typed into a string is harmless.
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_EXAMPLE = '{"problem": "...", "answer": "12"}'


def read_json(path: Path, split: str) -> Iterator[SourceRow]:
    encoding = detect_encoding(path)
    with path.open(encoding=encoding) as file:
        # Files joined with `cat` have a byte-order mark at each seam.
        stripped = (line.lstrip("\ufeff").strip() for line in file)
        lines = ((number, line) for number, line in enumerate(stripped, 1) if line)
        first = next(lines, None)
        if first is None:
            return
        second = next(lines, None)
        if second and first[1].startswith("{") and second[1].startswith("{") and not first[1].endswith("["):
            for part in ((first, second), lines):
                for number, line in part:
                    yield _row(_decode(line, path, number), path, number)
            return
    yield from _read_document(path.read_text(encoding), path, split)


def _read_document(text: str, path: Path, split: str) -> Iterator[SourceRow]:
    if text.lstrip().startswith("["):
        _decode(text, path, 1)  # The walk below forgives what JSON does not, such as a file cut off after a row.
        for line, value in _walk(text, text.index("[") + 1, text.rindex("]"), path):
            yield _row(value, path, line)
        return
    objects = [_row(value, path, line) for line, value in _walk(text, 0, len(text), path)]
    wrapped = _wrapped_rows(objects[0].values, path, split) if len(objects) == 1 else None
    yield from objects if wrapped is None else (SourceRow(values, str(path), n) for n, values in enumerate(wrapped, 1))


def _walk(text: str, position: int, end: int, path: Path) -> Iterator[tuple[int, Any]]:
    """Each value in a stretch of text, with the line that it starts on."""
    line, counted = 1, 0
    while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < end:
        line += text.count("\n", counted, gap.end())
        counted = gap.end()
        try:
            value, position = _DECODER.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            raise _invalid(error, path, 1) from error
        yield line, value


def _wrapped_rows(document: dict[str, Any], path: Path, split: str) -> list[dict[str, Any]] | None:
    """The rows of {"data": [...]} or {"train": [...], "test": [...]}, or of whole columns. None if it is one row."""
    if looks_like_header(document):
        return _rows_of_columns(document)
    tables = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and all(isinstance(item, dict) and "role" not in item for item in value)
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
    if not isinstance(value, dict):
        raise InputError(f"{path}, line {line}: {excerpt(value)} is not an object. Write each row like {_EXAMPLE}.")
    return SourceRow(value, str(path), line, "line")


def _decode(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _invalid(error, path, first_line) from error


def _invalid(error: Exception, path: Path, first_line: int) -> InputError:
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{path}, from line {first_line}: a value is too long or deep to read. Put it in quotes.")
    if "escape" in error.msg:
        fix = "Double each backslash, as in \\\\sqrt{2}."
    else:
        fix = f"Write whole rows like {_EXAMPLE}, with no comments, code fences or trailing commas."
    near = error.doc[max(0, error.pos - 20) : error.pos + 20]
    return InputError(
        f"{path}, line {first_line + error.lineno - 1}: not valid JSON near {near!r} "
        f"({error.msg.removesuffix(' at')} at column {error.colno}). {fix}"
    )
