"""Take apart answers made of several values: lists, sets, tuples, intervals, unions, matrices and chains of `=`."""

import re
from typing import NamedTuple

from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.units import split_unit
from clpo_trl._grading.wording import HEDGE, QUALIFIER

_SEPARATOR = r",? ?\b(?:and|or)\b(?: maybe| perhaps| possibly)?|,? ?(?:或者?|和)|[,;]"
_OPENERS = ("(", "[", "{", r"\{", r"\begin")
_CLOSERS = (")", "]", "}", r"\}", r"\end")
_BRACKET = r"\\begin|\\end|\\[{}]|[()\[\]{}]"
_MATRIX = re.compile(r"[(\[]? ?\\begin\{([pb]?matrix|array)\}(?:\{[lcr| ]++\})?(.*)\\end\{\1\} ?[)\]]?")
_PART = re.compile(r"(?:^|[,;] ?| )(?:\(([1-9a-f])\)|([①-⑤]))(?= ?[^ (,;])")
_ALTERNATIVE = re.compile(r" \((or [^()]++)\)$")


class Bracketed(NamedTuple):
    brackets: str  # Such as "[)".
    items: list[str]


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split at each match of the pattern `separator` that no bracket encloses."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(f"(?P<separator>{separator})|{_BRACKET}", text):
        if token["separator"] is None:
            depth += (token[0] in _OPENERS) - (token[0] in _CLOSERS)
        elif depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


def read_collection(text: str) -> list[str]:
    r"""The members of a set or a bare list, with each `\pm` written out. Anything else is its own only member."""
    if (braced := re.fullmatch(r"\\\{(.*)\\\}|\{(.*)\}", text)) and _is_one_group(text):
        text = braced[1] or braced[2] or ""
    members = []
    for member in split_outside_brackets(_ALTERNATIVE.sub(r" \1", text), _SEPARATOR):
        signs = ("+", "-") if member.count(r"\pm") == 1 else (r"\pm",)
        members += [member.replace(r"\pm", sign) for sign in signs]
    return members


def read_parts(text: str) -> list[str]:
    """The answers to several blanks or questions: `4; 11` or `(1) 4 (2) 11`."""
    marks = "".join("".join(mark) for mark in _PART.findall(text))
    if len(marks) > 1 and _PART.match(text) and f" {marks}" in " 123456789 abcdef ①②③④⑤":
        text = _PART.sub(";", text)[1:]
    return split_outside_brackets(text, ";")


def read_sequence(text: str) -> Bracketed | None:
    """A tuple, an interval or a bracketed list."""
    if not (text.startswith(("(", "[")) and text.endswith((")", "]")) and _is_one_group(text)):
        return None
    items = split_outside_brackets(text[1:-1], "[,;]")
    return Bracketed(text[0] + text[-1], items) if len(items) > 1 else None


def read_matrix(text: str) -> list[list[str]] | None:
    """The rows of a matrix in any bracket style but the bars of a determinant, or of nested lists."""
    if text.count(r"\begin") == 1 and (matrix := _MATRIX.fullmatch(text)):
        return [[cell.strip() for cell in row.split("&")] for row in matrix[2].split("\\\\") if row.strip()]
    outer = read_sequence(text) if text.replace(" ", "").startswith("[[") else None
    rows = [read_sequence(item) for item in outer.items] if outer else []
    return [row.items for row in rows if row] if rows and all(rows) else None


def _is_one_group(text: str) -> bool:
    """Whether the first bracket is closed by the last character, unlike in `(a+1)(b+2)`."""
    depth = 0
    for token in re.finditer(_BRACKET, text):
        depth += 1 if token[0] in _OPENERS else -1
        if depth == 0:
            return token.end() == len(text)
    return False


INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne|not|notin)(?![a-z])")

_NAME = re.compile(r"\\?[A-Za-z]++(?:_\{?\w++\}?)?(?:\([\w, ]++\))?")
_NUMERICAL_NAME = re.compile(
    r"\\(?:frac|sqrt|cdot|pm|cup|approx|pi|infty|ln|log|exp|binom|overline|[lr](?:floor|ceil)"
    r"|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|(?:begin|end)\{[a-z]++\})(?![a-z])"
    r"|(?<![\\A-Za-z])[ei](?![A-Za-z_])"
)
_IMPLIES = r"\\(?:Rightarrow|Longrightarrow|implies|therefore|iff)(?![a-z])|[⇒⟹∴]"
# The segments NO and OR are no words.
_SEGMENT = re.compile(r"(?<=[{|:])[A-Z]{2}\b|\A[A-Z]{2}(?=\Z| ?[:=])")
_LETTER = re.compile(r"[^\W\d_]")


class Chain(NamedTuple):
    sides: list[str]  # Up to the one that is the value. Text that is no chain is its own only side.
    states_value: bool  # False for a bound, a hedge or an equation still to solve.

    @property
    def value(self) -> str:
        return self.sides[-1]


def read_chain(text: str) -> Chain:
    r"""Follow `=` to its end, and `\approx` only until a constant is reached. The gold has no say in it.

    So `x = 1/3 \approx 0.33` states 1/3, of which the rest is a rounding, and `s \approx 1.61` states 1.61.
    """
    *premises, conclusion = split_outside_brackets(text, _IMPLIES)
    if "=" not in conclusion:
        premises, conclusion = [], text
    sides: list[str] = []
    for run in split_outside_brackets(conclusion, r"\\approx"):
        sides += split_outside_brackets(run, "=")
        if is_constant(sides[-1]):
            break
    if sides == [text]:
        return Chain(sides, True)
    if len(sides) == 2 and is_constant(sides[0]) and is_name(sides[1]):
        sides.reverse()
    # "x = 4 \Rightarrow x = 5" is the chain "x = 4 = 5".
    earlier = [premise.partition("=") for premise in premises]
    sides[1:1] = [value.strip() for name, _, value in earlier if name.strip() == sides[0]]
    lead = _SEGMENT.sub("", " ".join(sides[:-1]))
    # "5! = 120" has a factorial, and "x!= 120" a denial.
    denied = sides[0].endswith("!") and len(sides) > 1 and not sides[0][:-1].isdigit()
    # "x^2 - 4 = 0" is an equation still to solve, not the answer 0.
    unsolved = sides[-1] == "0" and len(sides) > 1 and re.search("[a-z].*[-+]", sides[0])
    doubted = INEQUALITY.search(text) or HEDGE.search(_SEGMENT.sub("", text)) or QUALIFIER.search(lead)
    return Chain(sides, not (denied or unsolved or doubted))


def is_name(side: str) -> bool:
    return bool(_NAME.fullmatch(side)) and not is_constant(side)


def is_constant(side: str) -> bool:
    r"""Whether this has a value of its own, as `4\pi` and `12 cm` do, and `m + n` and `area` do not."""
    value = split_unit(side).value
    if read_number(value) is not None:
        return True
    # Alone, e and i are more often names than numbers.
    return value not in ("", "e", "i") and not _LETTER.search(_NUMERICAL_NAME.sub("", value))
