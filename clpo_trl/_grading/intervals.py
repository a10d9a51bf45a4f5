"""Read a set of real numbers as intervals, whether it is written as a union or as conditions on a variable."""

import re
from typing import NamedTuple

from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.structures import is_constant, read_sequence, split_outside_brackets

_VARIABLE = r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]++)(?:_\{?\w++\}?)?"
_RELATION = re.compile(r" ?([<>=]|\\(?:le|ge|ne)(?![a-z])) ?")
_MEMBERSHIP = re.compile(rf"({_VARIABLE}) ?\\in(?![a-z]) ?(.++)")
_SET_BUILDER = re.compile(r"\\\{ ?[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?(?:\\mid|\||:)(.*)\\\}")
_OR = r",? ?(?:\bor\b|或者?)|\\(?:cup|vee|lor)(?![a-z])"
_AND = r",? ?(?:\band\b|且)"
_MIRRORED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}
_BELOW_ALL, _ABOVE_ALL = r"-\infty", r"\infty"


class Interval(NamedTuple):
    brackets: str  # Such as "[)". A single point is a closed interval.
    low: str
    high: str


class Region(NamedTuple):
    variable: str  # Empty if none is named.
    intervals: list[Interval]


def read_region(text: str) -> Region | None:
    r"""`x < 1 or x \ge 4` and `(-\infty, 1) \cup [4, \infty)` give the same intervals. None for any other text."""
    return _union(list(map(_read_list, split_outside_brackets(text, _OR))))


def _union(read: list[Region | None]) -> Region | None:
    parts = list(filter(None, read))
    variables = {part.variable for part in parts} - {""}
    intervals = [interval for part in parts for interval in part.intervals]
    return Region("".join(variables), intervals) if len(variables) <= 1 and all(read) else None


def _read_list(text: str) -> Region | None:
    """Two bounds that enclose something both hold, as in `x > 1, x < 4`. Other commas part alternatives."""
    items = split_outside_brackets(text, f"{_AND}|[,;]")
    region = _union(list(map(_read_part, items)))
    if region is None or len(items) == 1:
        return region
    below = [interval for interval in region.intervals if interval.low == _BELOW_ALL]
    above = [interval for interval in region.intervals if interval.high == _ABOVE_ALL]
    if len(region.intervals) == 2 and len(below) == len(above) == 1:
        low, high = read_number(above[0].low), read_number(below[0].high)
        if low is None or high is None:
            return None
        if low < high or re.search(_AND, text):
            brackets = above[0].brackets[0] + below[0].brackets[1]
            return Region(region.variable, [Interval(brackets, above[0].low, below[0].high)])
    if re.search(_AND, text) and _RELATION.search(text):
        return None  # Conditions that hold together are no union.
    return region if len(below) <= 1 and len(above) <= 1 else None


def _read_part(text: str) -> Region | None:
    if builder := _SET_BUILDER.fullmatch(text):
        return None if r"\{" in builder[1] else read_region(builder[1].strip())
    variable = ""
    if member := _MEMBERSHIP.fullmatch(text):
        variable, text = member.groups()
    if (pair := read_sequence(text)) and len(pair.items) == 2:
        return Region(variable, [Interval(pair.brackets, *pair.items)])
    if text.startswith(r"\{") and text.endswith(r"\}"):
        points = split_outside_brackets(text[2:-2], ",")
        return Region(variable, [Interval("[]", x, x) for x in points]) if all(map(is_constant, points)) else None
    return None if variable else _read_condition(text)


def _read_condition(text: str) -> Region | None:
    pieces = _RELATION.split(text)
    sides, signs = pieces[::2], pieces[1::2]
    if len(sides) == 2 and is_constant(sides[0]):
        sides, signs = sides[::-1], [_MIRRORED.get(signs[0], signs[0])]
    if len(sides) == 2 and re.fullmatch(_VARIABLE, sides[0]):
        on_both_sides = sides[0] in re.findall(_VARIABLE, sides[1])
        return None if on_both_sides else Region(sides[0], _bounded_by(signs[0], sides[1]))
    if set(signs) <= {">", r"\ge"}:
        sides, signs = sides[::-1], [_MIRRORED[sign] for sign in reversed(signs)]
    if len(sides) != 3 or not re.fullmatch(_VARIABLE, sides[1]) or not set(signs) <= {"<", r"\le"}:
        return None
    brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return Region(sides[1], [Interval(brackets, sides[0], sides[2])])


def _bounded_by(sign: str, bound: str) -> list[Interval]:
    if sign == r"\ne":
        return _bounded_by("<", bound) + _bounded_by(">", bound)
    if sign == "=":
        return [Interval("[]", bound, bound)]
    if sign in ("<", r"\le"):
        return [Interval("()" if sign == "<" else "(]", _BELOW_ALL, bound)]
    return [Interval("()" if sign == ">" else "[)", bound, _ABOVE_ALL)]
