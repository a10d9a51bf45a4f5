"""Numbers and settings as a reader wants them, and as a spreadsheet does."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clpo_trl._statistics import Estimate

Record = Mapping[str, str | float | None]
"""A row of a CSV file, by heading. A number is never inside a text."""


def count(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= max(0.9995 * size, 1e4):
            return f"{value / size:.3g}{suffix}"
    return f"{value:,.0f}"


def counted(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def percent(fraction: float | None) -> float | None:
    return fraction and 100 * fraction


def ends(heading: str, interval: Sequence[float] | None) -> Record:
    """Of an interval of fractions, in percent. `heading` has a place for "low" and "high"."""
    low, high = interval[-2:] if interval else (None, None)
    return {heading.format("low"): percent(low), heading.format("high"): percent(high)}


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit in which a time of this size reads best: its length in seconds, and its symbol."""
    return (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")


def duration(seconds: float, unit: tuple[float, str] | None = None) -> str:
    size, symbol = unit or time_unit(seconds)
    return f"{seconds / size:,.1f} {symbol}"


def points(fraction: float, signed: bool = False) -> str:
    """A fraction in percentage points."""
    value = round(100 * fraction, 1) + 0.0  # adding turns -0.0 into 0.0
    return (f"{value:+.1f}" if signed and value else f"{value:.1f}").replace("-", "−")


def span(estimate: Estimate, signed: bool = False) -> str:
    return f"{points(estimate.low, signed)} to {points(estimate.high, signed)}"


def between(values: Iterable[int]) -> str:
    """One number if they are all the same."""
    least, *rest = sorted(set(values))
    return f"{least:,} to {rest[-1]:,}" if rest else f"{least:,}"


def distinct(names: Iterable[str]) -> list[str]:
    """A name that comes again gets a number."""
    found: dict[str, None] = {}
    for name in names:
        found[next(its for n in range(1, len(found) + 2) if (its := name + f" ({n})" * (n > 1)) not in found)] = None
    return list(found)


def verdict(names: tuple[str, str], seeds: tuple[int, int], lead: Estimate | None, where: str = "") -> str:
    """Whether the seeds separate two setups, from the first one's `lead` over the second."""
    if lead and lead.excludes_zero:
        side = "ahead of" if lead.value > 0 else "behind"
        return f"{names[0]} is {side} {names[1]}{where} by more than the seeds vary."
    sizes = f"{counted(seeds[0], 'seed')} each" if seeds[0] == seeds[1] else f"{seeds[0]} and {seeds[1]} seeds"
    return f"The seeds are too few to separate {names[0]} from {names[1]}{where} ({sizes})."


def in_cells(settings: Mapping[str, Any]) -> Record:
    """Each part of a list, of a mapping, or of a count with its digest, under a name such as reward_weights.0."""
    cells: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, str) and (found := re.fullmatch(r"(\d+) (\(\w+\))", value)):
            value = {"count": int(found[1]), "digest": found[2]}
        if value and isinstance(value, list | dict):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            cells |= in_cells({f"{name}.{key}": part for key, part in parts})
        elif value is not None:
            cells[name] = value if type(value) in (int, float) else setting_text(value)
    return cells


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
