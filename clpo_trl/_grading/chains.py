r"""Find the one value that a chain of `=` and `\approx` states. Nothing here sees the gold."""

import re
from typing import NamedTuple

from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.structures import split_outside_brackets
from clpo_trl._grading.units import split_unit
from clpo_trl._grading.wording import HEDGE, QUALIFIER

INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne|leqslant|geqslant|not|notin)(?![a-z])")

_NAME = re.compile(r"\\?[A-Za-z]++(?:_\{?\w++\}?)?(?:\([\w, ]++\))?")
_NUMERICAL_NAME = re.compile(
    r"\\(?:frac|sqrt|cdot|pm|cup|approx|pi|infty|ln|log|exp|binom|overline|[lr](?:floor|ceil)"
    r"|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|(?:begin|end)\{[a-z]++\})(?![a-z])"
    r"|(?<![\\A-Za-z])[ei](?![A-Za-z_])"
)
_LETTER = re.compile(r"[^\W\d_]")


class Chain(NamedTuple):
    sides: list[str]  # Up to the one that is the value. Text that is no chain is its own only side.
    states_value: bool  # False for a bound, a hedge or an equation still to solve.

    @property
    def value(self) -> str:
        return self.sides[-1]


def read_chain(text: str) -> Chain:
    r"""Follow `=` to its end, and `\approx` only until a constant is reached.

    So `x = 1/3 \approx 0.33` states 1/3, of which the rest is a rounding, and `s \approx 1.61` states 1.61.
    """
    sides: list[str] = []
    for run in split_outside_brackets(text, r"\\approx"):
        sides += split_outside_brackets(run, "=")
        if is_constant(sides[-1]):
            break
    if sides == [text]:
        return Chain(sides, True)
    if len(sides) == 2 and is_constant(sides[0]) and is_name(sides[1]):
        sides.reverse()
    lead = " ".join(sides[:-1])
    # "5! = 120" has a factorial, and "x!= 120" a denial.
    denied = sides[0].endswith("!") and len(sides) > 1 and not sides[0][:-1].isdigit()
    # "x^2 - 4 = 0" is an equation still to solve, not the answer 0.
    unsolved = sides[-1] == "0" and len(sides) > 1 and re.search("[a-z].*[-+]", sides[0])
    doubted = INEQUALITY.search(text) or HEDGE.search(text) or QUALIFIER.search(lead)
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
