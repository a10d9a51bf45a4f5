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
    variable: str  # Empty if none is named.
    brackets: str  # Such as "[)". A single point is a closed interval.
    ends: list[str]  # The lower, then the upper.


def read_region(text: str) -> list[Interval]:
    r"""`x < 1 or x \ge 4` and `(-\infty, 1) \cup [4, \infty)` give the same intervals. Any other text gives none."""
    return _union(list(map(_read_list, split_outside_brackets(text, _OR))))


def _union(parts: list[list[Interval]]) -> list[Interval]:
    region = [interval for part in parts for interval in part]
    return region if all(parts) and len({interval.variable for interval in region} - {""}) <= 1 else []


def _read_list(text: str) -> list[Interval]:
    """Two bounds that enclose something both hold, as in `x > 1, x < 4`. Other commas part alternatives."""
    items = split_outside_brackets(text, f"{_AND}|[,;]")
    region = _union(list(map(_read_part, items)))
    if len(items) == 1:
        return region
    below = [interval for interval in region if interval.ends[0] == _BELOW_ALL]
    above = [interval for interval in region if interval.ends[1] == _ABOVE_ALL]
    if len(region) == 2 and len(below) == len(above) == 1:
        ends = [above[0].ends[0], below[0].ends[1]]
        low, high = map(read_number, ends)
        if low is None or high is None:
            return []
        if low < high or re.search(_AND, text):
            brackets = above[0].brackets[0] + below[0].brackets[1]
            return [Interval(region[0].variable or region[1].variable, brackets, ends)]
    if re.search(_AND, text) and _RELATION.search(text):
        return []  # Conditions that hold together are no union.
    return region if len(below) <= 1 and len(above) <= 1 else []


def _read_part(text: str) -> list[Interval]:
    if builder := _SET_BUILDER.fullmatch(text):
        return [] if r"\{" in builder[1] else read_region(builder[1].strip())
    variable, text = member.groups() if (member := _MEMBERSHIP.fullmatch(text)) else ("", text)
    if (pair := read_sequence(text)) and len(pair.items) == 2:
        return [Interval(variable, pair.brackets, pair.items)]
    if text.startswith(r"\{") and text.endswith(r"\}"):
        points = split_outside_brackets(text[2:-2], ",")
        return [Interval(variable, "[]", [x, x]) for x in points] if all(map(is_constant, points)) else []
    return [] if variable else _read_condition(text)


def _read_condition(text: str) -> list[Interval]:
    pieces = _RELATION.split(text)
    sides, signs = pieces[::2], pieces[1::2]
    is_backwards = is_constant(sides[0]) if len(sides) == 2 else set(signs) <= {">", r"\ge"}
    if is_backwards:
        sides, signs = sides[::-1], [_MIRRORED.get(sign, sign) for sign in reversed(signs)]
    if len(sides) == 2 and re.fullmatch(_VARIABLE, sides[0]):
        on_both_sides = sides[0] in re.findall(_VARIABLE, sides[1])
        return [] if on_both_sides else _bounded_by(sides[0], signs[0], sides[1])
    if len(sides) != 3 or not re.fullmatch(_VARIABLE, sides[1]) or not set(signs) <= {"<", r"\le"}:
        return []
    brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return [Interval(sides[1], brackets, sides[::2])]


def _bounded_by(variable: str, sign: str, bound: str) -> list[Interval]:
    below = Interval(variable, "(]" if sign == r"\le" else "()", [_BELOW_ALL, bound])
    above = Interval(variable, "[)" if sign == r"\ge" else "()", [bound, _ABOVE_ALL])
    point = Interval(variable, "[]", [bound, bound])
    return {"<": [below], r"\le": [below], ">": [above], r"\ge": [above], r"\ne": [below, above], "=": [point]}[sign]
