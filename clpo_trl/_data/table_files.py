"""Rows from CSV and TSV files, as spreadsheets save them. Every value stays text, so that no digit is lost."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path

from clpo_trl._data.names import looks_like_header
from clpo_trl._data.rows import LONGEST_ROW, SourceRow, lines_of
from clpo_trl._errors import InputError
from clpo_trl._files import open_text, unpacked_name
from clpo_trl._grading.golds import FULL_WIDTH
from clpo_trl._text import excerpt, tidy

_HEADER_SEARCH_ROWS = 30
_LONGEST_NUMBER = 1000  # that a spreadsheet could have formatted

# How a column writes numbers. A column that shows no mark of its own is PROBABLY_POINT or UNKNOWN.
POINT, COMMA, PROBABLY_POINT, UNKNOWN = ".", ",", "probably .", "?"

_WRITTEN_WITH = {
    POINT: re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,2}(?: \d{3})+)(?:\.\d+)?(?:[eE][-+]?\d+)?"),
    COMMA: re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+|[1-9]\d{0,2}(?: \d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"),
}
_SPACES = str.maketrans("\u00a0\u202f\u2009−", "   -")
_ACCOUNTING = re.compile(r"\(\d+(?:\.\d+)?\)|\(\d{1,3}(?:,\d{3})+\.\d+\)|\d[\d.,]*-")
_ROUNDED = re.compile(r"-?\d[.,]\d{2,5}E\+(?:1[1-9]|[2-9]\d)")

Record = tuple[int, list[str]]


@dataclass(frozen=True)
class _Table:
    path: Path
    encoding: str
    delimiter: str
    quoted: bool = True

    def records(self, *, after: int = 0, strict: bool = True) -> Iterator[Record]:
        """The cells of each row that has any, with the line that it starts on."""
        with open_text(self.path, self.encoding, newline="") as file:
            reader = csv.reader(
                lines_of(file, self.path),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=strict,
            )
            line = 1
            try:
                for cells in reader:
                    if line > after and any(map(str.strip, cells)):
                        yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                fix = 'Put the whole value in quotes, and double each quote inside it: "a ""big"" box".'
                raise InputError(f"{self.path}, line {line}: the quotes do not pair up ({error}). {fix}") from error


class _TableCell(str):
    """A cell's text. Only its column shows whether 1,234 is more than a thousand, and only a gold needs to know."""

    mark: str

    def __new__(cls, text: str, mark: str = UNKNOWN) -> "_TableCell":
        cell = super().__new__(cls, text)
        cell.mark = mark
        return cell


def read_table(path: Path, encoding: str) -> Iterator[SourceRow]:
    # The default of 131,072 characters is less than a long worked solution. There is no setting for one reader.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    if (found := _find_header(path, encoding)) is None:
        return
    table, (header_line, header) = found
    names = _column_names(header, path, header_line)
    try:
        marks = _decimal_marks(table, names, header_line)
    except InputError:
        # Scripts write TSV with no quoting, and then a value may start with a quote.
        table = replace(table, quoted=False)
        if table.delimiter != "\t" or any(len(cells) != len(header) for _, cells in table.records(after=header_line)):
            raise
        marks = _decimal_marks(table, names, header_line)
    for line, cells in table.records(after=header_line):
        if any(map(str.strip, cells[len(names) :])):
            fix = f"Put quotes around any value that holds {table.delimiter!r}: {excerpt(cells)}"
            raise InputError(f"{path}, line {line}: {len(cells)} values for {len(names)} columns. {fix}")
        named = list(zip_longest(names, cells, fillvalue=""))
        # Files joined with `cat` repeat the header, and a table copied from a chat ends with its code fence.
        if all(tidy(cell) == tidy(name) for name, cell in named) or cells == ["```"]:
            continue
        yield SourceRow({name: _TableCell(cell, marks[name]) for name, cell in named if name}, str(path), line, "line")


def _find_header(path: Path, encoding: str) -> tuple[_Table, Record] | None:
    """The separator and the header, which may stand below a title. None for a file with no text."""
    delimiters = "\t,;|" if unpacked_name(path).suffix.lower() == ".tsv" else ",;\t|"
    tables = [_Table(path, encoding, delimiter) for delimiter in delimiters]
    starts = {table: list(islice(table.records(strict=False), _HEADER_SEARCH_ROWS)) for table in tables}
    for table, records in starts.items():
        for record in records:
            if looks_like_header(record[1][:1000]):
                return table, record
    # The names are the user's own: take the separator that gives the most rows of one width, and the first such row.
    widths = Counter((table, len(cells)) for table in tables for _, cells in starts[table] if len(cells) > 1)
    table = widths.most_common(1)[0][0][0] if widths else tables[0]
    named = (record for record in starts[table] if sum(bool(cell.strip()) for cell in record[1]) > bool(widths))
    return next(((table, record) for record in named), None)


def _column_names(header: list[str], path: Path, line: int) -> list[str]:
    names = [cell.strip() for cell in header]
    while not names[-1]:
        names.pop()
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{path}, line {line}: {count} columns are named {excerpt(name)}. Rename all but one.")
    return names


def _decimal_marks(table: _Table, names: list[str], header_line: int) -> dict[str, str]:
    shown: dict[str, set[str]] = {name: set() for name in names}
    for _, cells in table.records(after=header_line):
        for name, cell in zip(names, cells, strict=False):
            # 2.5 and 1,250,500 prove a point, and 1,250 proves nothing.
            if len(cell) <= _LONGEST_NUMBER and len(possible := _readings(cell.strip().translate(_SPACES))) == 1:
                shown[name].update(possible.keys())
    # Spreadsheets separate by semicolons where the comma is the decimal mark. Elsewhere 3,5 may well be two answers.
    if table.delimiter == ";":
        return {name: marks.pop() if len(marks) == 1 else UNKNOWN for name, marks in shown.items()}
    return {name: POINT if POINT in marks else PROBABLY_POINT for name, marks in shown.items()}


def plain_value(cell: object) -> object:
    """A table's number with a decimal point and no grouping, unless it could mean two things. All else stays."""
    if not isinstance(cell, _TableCell) or len(cell) > _LONGEST_NUMBER:
        return cell
    text, mark = tidy(cell).translate(FULL_WIDTH).translate(_SPACES), cell.mark
    if _ACCOUNTING.fullmatch(text):
        raise InputError(f"{cell!r} may be a negative number. Write {text.strip('()-')} or -{text.strip('()-')}.")
    if _ROUNDED.fullmatch(text):
        fix = "Format the column as text and write every digit, or write a small e if it is exact."
        raise InputError(f"{cell!r} looks rounded by a spreadsheet. {fix}")
    plain = _readings(text)
    readings, may_be_pair = set(plain.values()), POINT not in plain and re.fullmatch(r"[-+]?\d+,\d+", text)
    if readings <= {text} or (may_be_pair and mark == POINT):
        return cell  # No number, a plain one, or a pair of answers in a column that writes decimal points.
    if (mark := POINT if mark == PROBABLY_POINT else mark) in plain:
        return plain[mark]
    if may_be_pair:
        readings.add(text.replace(",", ", "))
    elif len(readings) == 1:
        return readings.pop()
    fix = "Write it with a decimal point and no thousands separator, and save the file with commas between columns."
    raise InputError(f"{cell!r} could mean {' or '.join(map(repr, sorted(readings)))}. {fix}")


def _readings(text: str) -> dict[str, str]:
    """The plain number, under each decimal mark that the text allows."""
    marks = [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(text)]
    return {mark: re.sub("[ ,]" if mark == POINT else "[ .]", "", text).replace(mark, ".") for mark in marks}
