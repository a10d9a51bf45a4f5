"""Read and compare plain numbers exactly: integers, decimals, scientific notation, fractions and times of day."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from clpo_trl._grading.normalisation import squeeze
from clpo_trl._grading.units import split_unit
from clpo_trl._grading.wording import NUMBER_WORDS
from clpo_trl._text import without_thousands

# Decimal reads any number of digits in linear time and never expands 1e9999999; int does neither.
Number = Decimal | Fraction

# A decimal stands for a fraction that it rounds only if it gives this many significant digits, and places.
_ROUNDED_DIGITS, _ROUNDED_PLACES = 6, 4

_DECIMAL = r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)"
_PLAIN = re.compile(rf"{_DECIMAL}(?:[eE][-+]?[0-9]{{1,15}})?")
_SCIENTIFIC = re.compile(rf"(?:({_DECIMAL})\\cdot|(-?))10\^\{{([-+]?[0-9]{{1,15}})\}}")
_TERM = r"-?(?:[0-9]{1,200}+(?:\.[0-9]{1,200}+)?|\.[0-9]{1,200}+)"
_FRACTION = re.compile(rf"([-+]?)(?:\\frac\{{({_TERM})\}}\{{({_TERM})\}}|({_TERM})/({_TERM}))")
_MIXED = re.compile(
    r"(-?)([0-9]{1,200}+)(?:\\frac\{([0-9]{1,200}+)\}\{([0-9]{1,200}+)\}| ([0-9]{1,200}+)/([0-9]{1,200}+))"
)
_REPEATING = re.compile(r"(-?)([0-9]{0,200}+)\.([0-9]{0,200}+)\\overline\{([0-9]{1,200}+)\}")
_SCALED = re.compile(rf"({_DECIMAL})(thousand|million|billion|万|亿)")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "万": 4, "亿": 8}
_TIME = re.compile(r"([01]?\d|2[0-4])((?: ?: ?[0-5]\d){0,2}) ?(?:([ap])\.? ?m\.?|(o'clock))?", re.IGNORECASE | re.ASCII)


def read_number(text: str) -> Number | None:
    """The value of normalised `text`, or None if it is anything but one plain number."""
    if _PLAIN.fullmatch(text) or (_PLAIN.fullmatch(text := squeeze(text)) and "e" not in text):
        return Decimal(text)
    if text.lower() in NUMBER_WORDS:
        return Decimal(NUMBER_WORDS[text.lower()])
    if match := _SCIENTIFIC.fullmatch(text):
        return Decimal(f"{match[1] or match[2] + '1'}e{match[3]}")
    if match := _SCALED.fullmatch(text):
        return Decimal(f"{match[1]}e{_SCALES[match[2]]}")
    try:
        return _read_fraction(text)
    except (ZeroDivisionError, ValueError):
        return None


def ungroup(text: str) -> str:
    """Remove thousands separators, unless a bracket or another comma shows that the commas make a list."""
    if "," not in text or text.startswith(("(", "[", "{", r"\{")):
        return text
    joined = without_thousands(text)
    return text if "," in joined else joined


def without_e_notation(text: str) -> str:
    """For the LaTeX parser, which takes the e of 1e5 for a letter."""
    return re.sub(r"(?<=\d)[eE]([-+]?\d++)", r"\\cdot 10^{\1}", text)


def is_integer(number: Number) -> bool:
    return number.denominator == 1 if isinstance(number, Fraction) else number == number.to_integral_value()


def numbers_match(first: Number, second: Number) -> bool:
    return first == second or is_rounding(first, second) or is_rounding(second, first)


def _read_fraction(text: str) -> Fraction | None:
    if match := _FRACTION.fullmatch(text):
        value = Fraction(match[2] or match[4]) / Fraction(match[3] or match[5])
    elif match := _MIXED.fullmatch(text):
        value = int(match[2]) + Fraction(int(match[3] or match[5]), int(match[4] or match[6]))
    elif match := _REPEATING.fullmatch(text):
        period = Fraction(int(match[4]), 10 ** len(match[4]) - 1)
        value = (int("0" + match[2] + match[3]) + period) / 10 ** len(match[3])
    else:
        return None
    return -value if match[1] == "-" else value


def is_rounding(decimal: Number, fraction: Number | None) -> bool:
    """Whether `decimal` is a long enough rounding of `fraction`, as 0.333333 is of 1/3."""
    if not (isinstance(decimal, Decimal) and isinstance(fraction, Fraction)):
        return False
    _, digits, exponent = decimal.as_tuple()
    places = -int(exponent)
    if len(bytes(digits).rstrip(b"\0")) < _ROUNDED_DIGITS or places < _ROUNDED_PLACES or max(len(digits), places) > 200:
        return False
    # The last digit of a printed float is not always a correct rounding.
    slack = abs(fraction) / 10**15
    return abs(Fraction(decimal) - fraction) <= max(Fraction(1, 2 * 10**places), slack)


class _Time(NamedTuple):
    figures: list[int]  # Hours, minutes and seconds.
    in_24_hours: list[int]
    half: str  # "a", "p" or empty.
    may_be_ratio: bool


def match_times(answer: str, gold: str) -> bool | None:
    """The LaTeX parser would take 2:30 for 1:15. Only in lowest terms, as `7:32` is, may a time be a ratio as well."""
    given, wanted = _read_time(answer), _read_time(gold)
    if not (given and wanted):
        return False if ":" in answer + gold and any(its and not its.may_be_ratio for its in (given, wanted)) else None
    if given.in_24_hours == wanted.in_24_hours:
        return True
    return given.figures == wanted.figures and not (given.half and wanted.half)


def _read_time(text: str) -> _Time | None:
    time = _TIME.fullmatch(text) or _TIME.fullmatch(split_unit(text).value)
    if not time or not (time[2] or time[3] or time[4]):
        return None
    written = re.findall(r"\d++", time[1] + time[2])
    figures = list(map(int, written))
    may_be_ratio = not (time[3] or time[4]) and math.gcd(*figures) == 1 and not any(n[0] == "0" for n in written)
    (hours, *rest), half = [*figures, 0, 0][:3], (time[3] or "").lower()
    return _Time([hours, *rest], [hours % 12 + 12 * (half == "p") if half else hours, *rest], half, may_be_ratio)
