"""Numbers with colons between them: times of day, and ratios of more than two terms.

The LaTeX parser reads every colon as a division, which makes 2:30 equal to 1:15, and 1:2:3 to 1:3:2. Each `match_`
function takes normalised text, and returns None where its rule does not apply.
"""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from clpo_trl._grading.units import split_unit

_TIME = re.compile(r"([01]?\d|2[0-4])((?: ?: ?[0-5]\d){0,2}) ?(?:([ap])\.? ?m\.?|(o'clock))?", re.IGNORECASE | re.ASCII)
_TERM = re.compile(r"[0-9]{1,200}+(?:\.[0-9]{1,200}+)?")


class _Time(NamedTuple):
    figures: tuple[int, ...]  # Hours, minutes and seconds.
    half: str  # "a", "p" or empty.
    may_be_ratio: bool

    @property
    def in_24_hours(self) -> tuple[int, ...]:
        hours, *rest = self.figures
        return (hours % 12 + 12 * (self.half == "p") if self.half else hours, *rest)


def match_times(answer: str, gold: str) -> bool | None:
    """A gold that reads as a time is one. Only in lowest terms, as `7:32` is, may it be a ratio as well."""
    if ":" not in answer + gold:
        return None
    given, wanted = _read_time(answer), _read_time(gold)
    if wanted is None:
        return False if given and re.search(r": ?0\d", answer) else None
    if given is None:
        return None if wanted.may_be_ratio else False
    if given.in_24_hours == wanted.in_24_hours:
        return True
    return given.figures == wanted.figures and not (given.half and wanted.half)


def match_proportions(given: list[str], wanted: list[str]) -> bool | None:
    """The terms of two ratios, if all are plain numbers."""
    if not all(map(_TERM.fullmatch, given + wanted)):
        return None
    first, second = list(map(Fraction, given)), list(map(Fraction, wanted))
    if len(first) != len(second) or not sum(first) or not sum(second):
        return False
    return [term / sum(first) for term in first] == [term / sum(second) for term in second]


def _read_time(text: str) -> _Time | None:
    time = _TIME.fullmatch(text) or _TIME.fullmatch(split_unit(text).value)
    if not time or not (time[2] or time[3] or time[4]):
        return None
    written = re.findall(r"\d++", time[1] + time[2])
    figures = list(map(int, written))
    may_be_ratio = not (time[3] or time[4]) and math.gcd(*figures) == 1 and not any(n[0] == "0" for n in written)
    return _Time((*figures, 0, 0)[:3], (time[3] or "").lower(), may_be_ratio)
