"""The numbers that a text gives without writing them: by a word, in another unit, or as part of a range."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

from clpo_trl._grading.wording import NUMBER_WORDS
from clpo_trl.methods._rewriting.quantities import Quantity

_NAMED: dict[str, Sequence[int | Fraction]] = {
    r"\b(?:fair (?:coin|and)|coin\b|midpoint|bisect|semi-?circ|hemis|symmetr)|sqrt": [Fraction(1, 2)],
    r"\b(?:coprime|relatively|inverse|reciprocal|consecutive|p?mod\b|modul|unit\b|penn[yi])|互质|倒数": [1],
    r"\b(?:(?:pair|couple|square)[sd]?\b|both|binary|even\b|odd\b|quadratic|bisect|midpoint)|sqrt|平方|[奇偶]数": [2],
    r"matri[xc]|vector|dimension|sphere|hedr|prism|solid": [2, 3],
    r"\b(?:tri(?:o|an|se|ple|cy)|cub[ei]|space\b|ternary)|立方": [3],
    r"\b(?:quad[rn]|quartic|square|rectan|tetra|parallelogram|trapez|rhomb)|[正长]方形": [4],
    r"\b(?:penta|nickel|weekday)": [5],
    r"\b(?:hexa|cube|dic?e\b)": [6],
    r"\bhepta": [7],
    r"\b(?:octa|cube|chess)": [8],
    r"\bnonag": [9],
    r"\b(?:decag|decim|base\b|dimes?\b)|\\l(?:og|g)": [10],
    r"\b(?:dodeca|clock\b|digital)": [12],
    r"\bquarters?\b": [4, 25, Fraction(1, 4)],
    r"\bdeck\b": [52],
    r"\b(?:right[- ](?:an|tri)|acute|obtuse|perp|complement)|[直锐钝]角|垂直": [90],
    r"%|per ?cent|百分|\bdoubl": [100],
    r"angle|circle|degree": [180, 360],
    r"\\pi\b": range(30, 361, 15),
    r"\bdigits?\b": [*range(11), 99, 100, 999, 1000, 9999, 10000],
    **{rf"\b{word}e?s\b": [value] for word, value in NUMBER_WORDS.items()},
}
_UNITS = (
    {"second|sec|秒": 1, "minute|min|分钟": 60, "hour|hr|小时": 3600, "day|daily|天": 86400, "week|周|星期": 604800},
    {"day|天": 1, "year|年": 365},
    {"week|周": 1, "year|年": 52},
    {"month|月": 1, "year|annual|年": 12, "decade": 120, "century|centurie": 1200},
    {"inch|inche": 1, "foot|feet": 12, "yard": 36},
    {"mm|millimet..|毫米": 1, "cm|centimet..|厘米": 10, "m|meter|metre|米": 1000, "km|kilomet..|千米|公里": 10**6},
    {"g|gram|克": 1, "kg|kilogram|千克|公斤": 1000},
    {"ml|millilit..|毫升": 1, "liter|litre|升": 1000},
    {"ounce|oz": 1, "pound|lb": 16},
)
_SIZES = [
    (family, re.compile(rf"(?<![a-z'’])(?:{names})(?:s|ly)?(?![a-z])"), size)
    for family, units in enumerate(_UNITS)
    for names, size in units.items()
]
_TO_THE_UNIT = re.compile(r"[ $个-]*(?:(?:of )?an? )?")
_STRICT_BOUND = re.compile(r"(?:[<>]|\\[lg]t|\b(?:than|between|below|under|above|exceeds?)|[大小]于)[ $\\(]*\Z")
_ELLIPSIS = re.compile(r"dots|\. ?\. ?\.")

Amount = tuple[int, Fraction]
"""A family of units, and so many of its smallest."""


def named_numbers(text: str) -> set[Fraction]:
    """A hexagon names 6, and a right angle 90."""
    text = text.lower()
    return {Fraction(value) for words, values in _NAMED.items() if re.search(words, text) for value in values}


def ends_and_steps(numbers: Sequence[Quantity]) -> Iterator[Fraction]:
    """The ends of its open ranges, and the steps and next terms of its sequences."""
    for one in numbers:
        bounds = _STRICT_BOUND.search(one.before) or re.match(r"[ $}]*[<>]", one.after)
        if bounds or _ELLIPSIS.search(one.before[-30:] + one.after[:30]):
            yield from (value + step for value in one.readings for step in (-1, 1))
    for one, following in pairwise(numbers):
        if _ELLIPSIS.search(following.after[:50]):
            yield from (abs(following.value - one.value), 2 * following.value - one.value)


def amounts(quantity: Quantity) -> set[Amount]:
    """The same for two hours and for 120 minutes."""
    unit = _TO_THE_UNIT.sub("", quantity.after, count=1)
    return {(family, quantity.value * size) for family, name, size in _SIZES if name.match(unit)}


def all_amounts(numbers: Sequence[Quantity]) -> Iterator[Amount]:
    """Those of each, and sums such as "1 hour and 30 minutes"."""
    for one in numbers:
        yield from amounts(one)
    for one, rest in pairwise(numbers):
        if re.match(rf" ?[^\W\d]+ ?(?:and )?{re.escape(rest.spelling)}", one.after):
            yield from ((kind, its + more) for kind, its in amounts(one) for of, more in amounts(rest) if of == kind)


def named_amounts(text: str) -> set[Amount]:
    """One of each unit that it speaks of, so that a week has 7 days."""
    text = text.lower()
    return {(family, Fraction(size)) for family, name, size in _SIZES if name.search(text)}
