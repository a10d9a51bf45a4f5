"""A cell's gold, and the count of the rows that have none."""

import datetime
import re
from dataclasses import dataclass, field

from clpo_trl._data.rows import LONGEST_TEXT, NoGold, SourceRow
from clpo_trl._data.table_files import plain_value
from clpo_trl._errors import InputError
from clpo_trl._grading.golds import gold_text
from clpo_trl._text import excerpt

MOST_WITHOUT_GOLD = 0.1
_SHOWN = 5

_MONTH = (
    r"(?:Jan(?:uary?|v)?|Feb(?:ruary?)?|M[aä]r(?:ch|[sz])?|Mrz|Apr(?:il)?|Ma[yi]|Jun[ei]?|Jul[yi]?|Aug(?:ust)?|"
    r"Sep(?:t|tember)?|O[ck]t(?:ober)?|Nov(?:ember)?|De[cz](?:ember)?|f[ée]vr|avr|ene|abr|dic)\.?"
)
# What a spreadsheet makes of a fraction such as 1/2, in the formats of several countries.
_DATE = re.compile(
    r"(?:(?:19|20)\d\d([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:19|20)\d\d|(?:\d\d?/\d\d?/|(?:[0-2]?\d|3[01])-(?:[0-2]?\d|3[01])-|\d\d\.\d\d\.)\d\d)"
    r"(?:[ T]\d\d?:\d\d[\d:.+Z]*(?: [AP]M)?)?"
    rf"|(?:\d\d?(?:[-/]|\. ?| ){_MONTH}|{_MONTH}[-/ ]\d\d?,?)(?:[-/ ]\d\d(?:\d\d)?)?|(?:\d{{4}}年)?\d\d?月\d\d?日",
    re.IGNORECASE,
)
_ABOUT_DATES = re.compile(
    r"\b(?:dates?|(?:what|which) day|when (?:is|was|will|did|does)|birthday|calendar|yyyy|"
    r"january|february|july|september|october|november|december|"
    # These are also people's names.
    r"(?:(?:in|of|on|by|until|\d+(?:st|nd|rd|th)?) (?-i:March|April|May|June|August)|"
    r"(?-i:March|April|May|June|August) \d+(?:st|nd|rd|th)?))\b|日期|几月|几号|\d月",
    re.IGNORECASE,
)


def read_gold(value: object, problem: str | None = None) -> str:
    """The gold in a value of any source. A date is none, unless the problem is unknown or is about dates."""
    size = len(value if isinstance(value, str) else str(value)) if isinstance(value, str | list) else 0
    if size > LONGEST_TEXT:
        raise InputError(f"the answer is over {LONGEST_TEXT:,} characters long. Shorten it, or remove the row.")
    if isinstance(value, datetime.date):
        value = str(value)
    is_date = isinstance(value, str) and _DATE.fullmatch(value.strip())
    if is_date and problem is not None and not _ABOUT_DATES.search(problem):
        raise NoGold(
            f"{excerpt(value)} looks like a fraction turned into a date. Format the column as text and retype it, "
            "or put it in \\boxed{} if it is meant."
        )
    value = plain_value(value)
    try:
        return gold_text(value, strict=True)
    except InputError as error:
        raise NoGold(str(error)) from None


@dataclass
class WithoutGold:
    """The rows that are dropped for having no usable gold."""

    count: int = 0
    shown: list[str] = field(default_factory=list)

    def add(self, row: SourceRow, error: NoGold) -> None:
        self.count += 1
        if len(self.shown) < _SHOWN:
            self.shown.append(f"{row.location}: {error}")

    def require_few(self, rows: int) -> None:
        if self.count == rows > 0:
            others = f" None of the {rows:,} rows has a usable gold, so --solution_column may need to name another."
            raise InputError(self.shown[0] + (others if rows > 1 else ""))
        if self.count > max(1, MOST_WITHOUT_GOLD * rows):
            raise InputError(
                f"{self.count:,} of {rows:,} rows have no usable gold, which is more than {MOST_WITHOUT_GOLD:.0%}. "
                "Check --solution_column, or correct or remove them:\n  " + "\n  ".join(self.shown)
            )
