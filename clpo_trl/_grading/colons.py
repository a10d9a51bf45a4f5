"""Times of day. The LaTeX parser reads every colon as a division, which makes 2:30 equal to 1:15."""

import math
import re
from typing import NamedTuple

from clpo_trl._grading.units import split_unit

_TIME = re.compile(r"([01]?\d|2[0-4])((?: ?: ?[0-5]\d){0,2}) ?(?:([ap])\.? ?m\.?|(o'clock))?", re.IGNORECASE | re.ASCII)


class _Time(NamedTuple):
    figures: list[int]  # Hours, minutes and seconds.
    in_24_hours: list[int]
    half: str  # "a", "p" or empty.
    may_be_ratio: bool


def match_times(answer: str, gold: str) -> bool | None:
    """What reads as a time is one. Only in lowest terms, as `7:32` is, may it be a ratio as well."""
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
