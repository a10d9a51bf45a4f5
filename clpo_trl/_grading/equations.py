"""Tell an equation that reports a value from one that is itself the answer, and read values given to several names."""

import re
from typing import NamedTuple

from clpo_trl._grading.normalisation import squeeze
from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.structures import (
    INEQUALITY,
    Chain,
    is_constant,
    is_name,
    read_collection,
    read_sequence,
    split_outside_brackets,
)
from clpo_trl._grading.units import could_convert, split_unit
from clpo_trl._grading.wording import is_word

_SUBSCRIPT = re.compile(r"_ ?(?:\{(?:[^{}]|\{[^{}]*+\})*+\}|\w)")
_CALL = re.compile(r"(?<![A-Za-z\\])([fghA-Z])(?:'++|\^\{-1\})?\([^()]*+\)")
_COMMAND = re.compile(r"\\[A-Za-z]++")
_LETTERS = re.compile(r"[A-Za-z]++")
_SUM = re.compile(r"[^\s{(\[^] ?[-+]")
# Contests ask for sums such as m + n, a^2 + b^2 and 100a + b.
_POWER_OR_PLACE = re.compile(r"\^\{\d\}|(?<![\d.])10++ ?(?=[A-Za-z])")
_PLAIN_SUM = re.compile(r"[a-z](?:\+[a-z])++")
_RATIO_OR_ANGLE = re.compile(
    r"[a-z](?:[:/][a-z])++|\\frac\{d?[a-z]\}\{d?[a-z]\}|\\(?:sin|cos|tan|cot)\(?\d?[a-z]\)?|\|z\|"
)
_POLAR = re.compile(r"(?:\\rho|(?<![A-Za-z\\])r)(?![a-z]).*\\theta")
_VALUE_AT = re.compile(r"[A-Za-z]'*+(?:\^\{-1\})?\((.++)(?<=\))")
_DRESS = re.compile(r"m?\\(?:angle|measuredangle)|∠|\\overline|\\(?=max|min)|[{}]")
_SEGMENT = re.compile(r"\|([A-Z]{2})\|")
_SYSTEM = re.compile(r"\\begin\{cases\}(.*)\\end\{cases\}")
_ARITHMETIC = re.compile(r"(?:[\d.+\-/^!(){}| ]|\\log_|\\(?:cdot|frac|sqrt|binom|pi|ln)(?![a-z]))++")


def reports_value(chain: Chain, *, in_gold: bool = False) -> bool:
    r"""Whether an equation reports the value of a quantity, such as `|PQ|`, `\sin A` or `m + n`.

    `3x + 4y = 12` does not: it is a condition on its variables, and 12 is only a part of it. An answer may report
    `x + y` or `x^2`, but a gold that is written so describes a curve.
    """
    left = chain.sides[0]
    has_coefficient = left[:1].isdigit()
    if in_gold and (_POLAR.search(left) or (has_coefficient and not is_constant(chain.value))):
        return False
    if is_constant(chain.sides[-2]) or (is_name(left) and not (in_gold and re.fullmatch("[xyz]{2,3}", left))):
        return True
    shape = _COMMAND.sub(" ", _CALL.sub(r"\1", _SUBSCRIPT.sub("'", left)))
    shape = _LETTERS.sub(lambda run: "W" if is_word(run[0]) else run[0], shape)
    coordinates = bool(re.search("[xyz](?!')", shape))
    if not _SUM.search(shape):
        is_condition = in_gold and (coordinates or has_coefficient)
        return not is_condition or bool(_RATIO_OR_ANGLE.fullmatch(squeeze(left)))
    if in_gold and not is_constant(chain.value):
        return False
    if coordinates:
        return not in_gold and bool(_PLAIN_SUM.fullmatch(squeeze(left)))
    variables = re.findall("[a-z](?!')", shape)
    if len(set(variables)) < len(variables):
        return False
    return not re.search(r"\d", _POWER_OR_PLACE.sub("", shape)) or not _LETTERS.search(shape)


def is_label(side: str) -> bool:
    r"""A name, or a function at a point. As algebra, `k(\frac12)` could be a multiple of k."""
    point = _VALUE_AT.fullmatch(side)
    return is_name(side) or bool(point and is_constant(point[1][:-1]))


def same_operands(first: str, second: str) -> bool:
    r"""`6 \cdot 7` and `3 \cdot 14` have one value, but they are different calculations."""
    ours, theirs = re.findall(r"\d++", first), re.findall(r"\d++", second)
    return ours == theirs or (sorted(ours) == sorted(theirs) and "^" not in first + second)


def must_equal_the_value(side: str, value: str) -> bool:
    """Whether an earlier side of a chain is a number that can be checked. `2 h = 120 min` is a conversion."""
    quantity = split_unit(side)
    to_radians = quantity.unit == "°" and r"\pi" in value
    if to_radians or quantity.unit.startswith("base") or could_convert(quantity.unit, split_unit(value).unit):
        return False
    calculation = _ARITHMETIC.fullmatch(quantity.value) and ".." not in side
    return bool(calculation) or read_number(quantity.value) is not None


def same_name(first: str, second: str) -> bool:
    r"""`|PQ|` is `PQ`, and `m\angle A` is `\angle A`."""
    if "^" in first + second or r"\frac" in first + second or r"\sqrt" in first + second:
        return squeeze(first) == squeeze(second)  # Here braces carry meaning.
    return len({_DRESS.sub("", _SEGMENT.sub(r"\1", squeeze(side))) for side in (first, second)}) == 1


class Solutions(NamedTuple):
    names: list[str]
    rows: list[list[str]]  # One value for each name.

    @property
    def are_coordinates(self) -> bool:
        return set(self.names) <= set("xyz")

    def ordered_as(self, names: list[str]) -> list[list[str]]:
        return [[row[self.names.index(name)] for name in names] for row in self.rows]


def read_solutions(text: str) -> Solutions | None:
    """The values of two or more names: `(m, n) = (4, 9), (5, 1)` or `m = 4, n = 9; m = 5, n = 1`."""
    if "=" not in text or INEQUALITY.search(text):
        return None
    if system := _SYSTEM.fullmatch(text):
        text = ", ".join(row.strip(" ,;") for row in system[1].replace("&", "").split("\\\\") if row.strip())
    members = [split_outside_brackets(member, "=") for member in read_collection(text)]
    if len(members[0]) != 2 or any(len(sides) > 2 for sides in members):
        return None
    solutions = _named_together(members) if read_sequence(members[0][0]) else _named_in_turn(members, text)
    if solutions is None or not all(map(is_name, solutions.names)):
        return None
    return solutions if len(set(solutions.names)) == len(solutions.names) > 1 else None


def read_tuples(members: list[str]) -> list[list[str]] | None:
    """The entries of each member, if all are in round brackets."""
    rows = [row.items for member in members if (row := read_sequence(member)) and row.brackets == "()"]
    return rows if len(rows) == len(members) else None


def _named_together(members: list[list[str]]) -> Solutions | None:
    heads = {squeeze(sides[0]) for sides in members if len(sides) == 2}
    values = [sides[-1] for sides in members]
    names, rows = read_tuples(list(heads)), read_tuples(read_collection(values[0]) + values[1:])
    if not names or len(names) > 1 or not rows or any(len(row) != len(names[0]) for row in rows):
        return None
    return Solutions(names[0], rows)


def _named_in_turn(members: list[list[str]], text: str) -> Solutions | None:
    if any(len(sides) != 2 for sides in members):
        return None
    names = list(dict.fromkeys(squeeze(name) for name, _ in members))
    if set(names) <= set("xyz"):
        names.sort()
    groups = [members[start : start + len(names)] for start in range(0, len(members), len(names))]
    rows = [{squeeze(name): value for name, value in group} for group in groups]
    # In `x = 1 or y = 2` the two do not hold together.
    if any(len(row) != len(names) for row in rows) or len(re.findall(r"\bor\b|或", text)) >= len(rows):
        return None
    return Solutions(names, [[row[name] for name in names] for row in rows])
