"""A cell's gold."""

import datetime
import re
from contextlib import suppress

from clpo_trl._data.names import ColumnPath, flag, role_of
from clpo_trl._data.rows import LONGEST_TEXT, NoGold, is_empty
from clpo_trl._data.table_files import plain_value
from clpo_trl._errors import InputError
from clpo_trl._grading import grade
from clpo_trl._grading.golds import gold_key, gold_text
from clpo_trl._text import excerpt

_JOINTS = {"any": " <OR> ", "all": ", ", "ordered": "; "}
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


def read_gold(value: object, problem: str | None = None, form: str | None = None, column: ColumnPath = ()) -> str:
    """The gold in a value of any source. A date is none, unless the problem is unknown or is about dates."""
    size = len(value if isinstance(value, str) else str(value)) if isinstance(value, str | list) else 0
    if size > LONGEST_TEXT:
        raise InputError(f"the answer is over {LONGEST_TEXT:,} characters long. Shorten it, or remove the row.")
    if isinstance(value, dict):
        if len(value) > 1:
            # What the problem states, as Countdown's does its target, is no answer.
            keys = [key for key in value if role_of((str(key),)).gold and str(value[key]) not in (problem or "")]
            part = flag("solution", [(*column, str(keys[0]))]) if keys else "--solution_column"
            fix = f"Check it with a function of your own in --reward_funcs, or name a part that is right alone: {part}."
            raise NoGold(f"the answer is a mapping of {excerpt(list(value))}. {fix}")
        return read_gold(next(iter(value.values()), None), problem, form)
    if isinstance(value, str) and "<answer>" in value and value.rstrip().endswith("</answer>"):
        value = value.rpartition("<answer>")[2].rpartition("</answer>")[0].strip()
    if isinstance(value, str) and len(spellings := re.split(r"<\|\w*answer\w*\|>", value)) > 1:
        value = spellings
    if isinstance(value, list) and len(value) > 1 and (form in _JOINTS or any(isinstance(x, str) for x in value)):
        return _joined([item for item in value if not is_empty(item)] or value, form)
    value = str(value) if isinstance(value, datetime.date) else value
    is_date = isinstance(value, str) and _DATE.fullmatch(value.strip())
    if is_date and problem is not None and not _ABOUT_DATES.search(problem):
        fix = "Format the column as text and retype it, or put it in \\boxed{} if it is meant."
        raise NoGold(f"{excerpt(value)} looks like a fraction turned into a date. {fix}")
    value = plain_value(value)
    try:
        return gold_text(value, strict=True)
    except InputError as error:
        raise NoGold(str(error)) from None


def _joined(items: list[object], form: str | None) -> str:
    # An alias that no answer could match costs nothing.
    golds = [gold for item in items if (gold := gold_or_none(item) if form == "any" else read_gold(item))]
    first, *others = golds or [read_gold(items[0])]
    if form not in _JOINTS and not (golds == sorted(set(golds)) and re.fullmatch("(?:[A-Z],)+", ",".join(golds) + ",")):
        if all(is_same(first, other) for other in others):
            return first
        fix = "Set --solution_form to any if each is right alone, to all if all are needed, or to ordered."
        raise NoGold(f"the answer {excerpt(items)} has several values. {fix}")
    return _JOINTS.get(form or "", ", ").join([first, *others])


def gold_or_none(value: object) -> str | None:
    with suppress(InputError):
        return read_gold(value)
    return None


def is_same(one: str, other: str | None, by_algebra: bool = True) -> bool:
    pairs = [(one, other), (other, one)] if other else []
    return any(gold_key(a) == gold_key(b) or (by_algebra and grade(f"Answer: {a}", b).right) for a, b in pairs)
