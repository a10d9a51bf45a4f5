"""Tell an equation that reports a value from one that is itself the answer, and read values given to several names."""

import re

from clpo_trl._grading.normalisation import squeeze
from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.structures import (
    INEQUALITY,
    is_constant,
    is_name,
    read_collection,
    read_sequence,
    split_outside_brackets,
)
from clpo_trl._grading.units import conversion, split_unit, units_agree
from clpo_trl._grading.wording import is_word
from clpo_trl._text import without_thousands

_SUBSCRIPT = re.compile(r"_ ?(?:\{(?:[^{}]|\{[^{}]*+\})*+\}|\w)")
_CALL = re.compile(r"(?<![A-Za-z\\])([fghA-Z])(?:'++|\^\{-1\})?\([^()]*+\)")
_COMMAND = re.compile(r"\\[A-Za-z]++")
_LETTERS = re.compile(r"[A-Za-z]++")
_SUM = re.compile(r"[^\s{(\[^] ?[-+]")
# Contests ask for sums such as m + n, a^2 + b^2 and 100a + b.
_POWER_OR_PLACE = re.compile(r"\^\{\d\}|(?<![\d.])10++ ?(?=[A-Za-z])")
_RATIO_OR_ANGLE = re.compile(
    r"[a-z](?:[:/][a-z])++|\\frac\{d?[a-z]\}\{d?[a-z]\}|\\(?:sin|cos|tan|cot)\(?\d?[a-z]\)?|\|z\|"
)
_POLAR = re.compile(r"(?:\\rho|(?<![A-Za-z\\])r)(?![a-z]).*\\theta")
_VALUE_AT = re.compile(r"[A-Za-z]'*+(?:\^\{-1\})?\((.++)(?<=\))")
_DRESS = re.compile(r"m?\\(?:angle|measuredangle)|∠|\\overline|\\(?=max|min)|[{}]")
_SEGMENT = re.compile(r"\|([A-Z]{2})\|")
_SYSTEM = re.compile(r"\\begin\{cases\}(.*)\\end\{cases\}")
_DOMAIN = (
    r"(?:\\mathbb|\\?in(?:teger)?|(?:re|natur|ration)al|positive|number|> ?0|\\ge ?[01]|s\b|[RZNQℝ实整数+^_{} ])*+"
)
_KINDS = ("[ZN整]|integer|natural", "Q|rational", "[Rℝ实]|real")
_FOR_ALL = re.compile(
    r"(?:[Ff]or (?:all|every|any|each)|\\forall|∀|对于?(?:所有|任意)|(?:for|[,(])(?= ?[a-z] ?\\in[\\a-z{ ]*+[Rℝ]))"
    rf"{_DOMAIN}(?P<name>[a-z])(?:, ?[a-z]\b(?![(_]))*{_DOMAIN}(?:\)?$|[,:])"
)
_UNITS_OF_TERMS = re.compile(r"\\\$|[€£¥°]|(?<=[\d}i]) (?:[a-z]{2,}+|[mgsh]\b)(?:[ /][a-z]++)*+(?:\^\{\d\})?")
_ARITHMETIC = re.compile(r"(?:[\d.+\-/^!(){}|% ]|\\log_|\\(?:cdot|frac|sqrt|binom|pi|ln)(?![a-z]))++")


def reports_value(sides: list[str]) -> bool:
    r"""Whether an equation reports the value of a quantity, such as `|PQ|`, `\sin A` or `m + n`.

    `3x + 4y = 12`, `xy = 12` and `2a = 12` do not: each is a condition on its variables, and 12 is only a part of it.
    """
    left, before_last, value = sides[0], sides[-2], sides[-1]
    has_coefficient = left[:1].isdigit()
    if _POLAR.search(left) or (has_coefficient and not is_constant(value)):
        return False
    worked_out = is_constant(before_last) or checkable(before_last, "")
    if worked_out or (is_name(left) and not re.fullmatch("[xyz]{2,3}", left)):
        return True
    shape = _COMMAND.sub(" ", _CALL.sub(r"\1", _SUBSCRIPT.sub("'", left)))
    shape = _LETTERS.sub(lambda run: "W" if is_word(run[0]) else run[0], shape)
    coordinates = bool(re.search("[xyz](?!')", shape))
    if not _SUM.search(shape):
        return not (coordinates or has_coefficient) or bool(_RATIO_OR_ANGLE.fullmatch(squeeze(left)))
    if coordinates or not is_constant(value):
        return False
    variables = re.findall("[a-z](?!')", shape)
    if len(set(variables)) < len(variables):
        return False
    return not re.search(r"\d", _POWER_OR_PLACE.sub("", shape)) or not _LETTERS.search(shape)


def split_quantifier(text: str) -> tuple[str, str | None]:
    """A formula without its "for all x", and x's kind of number. Any other condition narrows it, and stays."""
    found = _FOR_ALL.search(text[:1000])
    formula = text.replace(found[0], "").strip(" ,").removesuffix("(") if found else ""
    if not found or INEQUALITY.search(formula) or not re.search(rf"(?<![A-Za-z\\]){found['name']}", formula):
        return text, None
    return formula.strip(), next((kind for kind in _KINDS if re.search(kind, found[0])), None)


def is_label(side: str) -> bool:
    r"""A name, or a function at a point. As algebra, `k(\frac12)` could be a multiple of k."""
    point = _VALUE_AT.fullmatch(side)
    return is_name(side) or bool(point and is_constant(point[1][:-1]))


def same_operands(first: str, second: str) -> bool:
    r"""`6 \cdot 7` and `3 \cdot 14` have one value, but they are different calculations."""
    ours, theirs = re.findall(r"\d++", first), re.findall(r"\d++", second)
    return ours == theirs or (sorted(ours) == sorted(theirs) and "^" not in first + second)


def checkable(side: str, value: str) -> str | None:
    """An earlier side of a chain, in the unit of its value. None for a name or a formula, which has no number."""
    (amount, own), unit = split_unit(side), split_unit(value).unit or ("rad" if r"\pi" in value and "°" in side else "")
    if read_number(amount) is not None:
        return side if units_agree(own, unit) else rf"({amount})\cdot{conversion(own, unit)}"
    product = re.sub(r"(?<=[\d%]) (?:x|of|times) (?=[\d\\])", r"\\cdot ", without_thousands(side))
    terms = _UNITS_OF_TERMS.sub(" ", product).strip()
    return terms if _ARITHMETIC.fullmatch(terms) and ".." not in side else None


def name_key(name: str) -> str:
    r"""`|PQ|` is `PQ`, and `m\angle A` is `\angle A`. In a power, a fraction or a root, braces carry meaning."""
    return squeeze(name) if re.search(r"\^|\\frac|\\sqrt", name) else _DRESS.sub("", _SEGMENT.sub(r"\1", squeeze(name)))


def read_solutions(text: str) -> list[dict[str, str]] | None:
    """The values of two or more names: `(m, n) = (4, 9), (5, 1)` or `m = 4, n = 9; m = 5, n = 1`.

    Each solution has its names as they are written, but x, y, z and a, b, c in their own order.
    """
    if "=" not in text or INEQUALITY.search(text):
        return None
    if system := _SYSTEM.fullmatch(text):
        text = ", ".join(row.strip(" ,;") for row in system[1].replace("&", "").split("\\\\") if row.strip())
    pairs = _assignments([split_outside_brackets(member, "=") for member in read_collection(text)])
    if not all(len(pair) == 2 and not is_constant(pair[0]) and reports_value(pair) for pair in pairs):
        return None
    names = list(dict.fromkeys(name_key(name) for name, _ in pairs))
    if set(names) <= set("xyz") or set(names) <= set("abcd"):
        names.sort()
    size = max(len(names), 2)
    rows = [{name_key(name): value for name, value in pairs[at : at + size]} for at in range(0, len(pairs), size)]
    # In `x = 1 or y = 2` the two do not hold together.
    if any(len(row) != size for row in rows) or len(re.findall(r"\bor\b|或", text)) >= len(rows):
        return None
    return [{name: row[name] for name in names} for row in rows]


def read_tuples(members: list[str]) -> list[list[str]] | None:
    """The entries of each member, if all are tuples."""
    rows = [row.items for row in map(read_sequence, members) if row and (row.brackets == "()" or len(row.items) > 2)]
    return rows if len(rows) == len(members) else None


def _assignments(members: list[list[str]]) -> list[list[str]]:
    """With `(m, n) = (4, 9), (5, 1)` written out as m = 4, n = 9, m = 5, n = 1."""
    names = read_sequence(members[0][0])
    rows = read_tuples([row for sides in members for row in read_collection(sides[-1])])
    heads = {squeeze("=".join(sides[:-1])) for sides in members} - {""}
    if not names or not rows or heads != {squeeze(members[0][0])} or {len(row) for row in rows} != {len(names.items)}:
        return members
    return [list(pair) for row in rows for pair in zip(names.items, row, strict=True)]
