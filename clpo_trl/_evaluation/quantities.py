"""The numerical value of an answer, for the benchmarks that grade within a tolerance."""

import re
from decimal import Decimal
from fractions import Fraction

from clpo_trl._grading import worker
from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.numerals import read_number, ungroup, without_e_notation
from clpo_trl._grading.structures import read_sequence, split_outside_brackets
from clpo_trl._grading.units import PERCENT, split_unit
from clpo_trl._grading.wording import HEDGE, QUALIFIER

# Far beyond any gold, and small enough that 1e9999999 is never written out.
_LARGEST_EXPONENT = 400
_DIGITS = 12

# Physics has more units than the verifier knows. They show by their type face, or by a symbol that is only a unit.
_UNIT_START = re.compile(
    r"(?<=[\d})])(?:[\s~$]|\\[,;:! ])*+"
    r"(?=\\(?:text|mathrm|rm|AA|mu(?![a-z]) ?\\?[a-zA-Z]|Omega)|[ÅΩμµ]|[MLR]_\{?\\odot)"
    r"|(?<=[\d}]) (?=[A-Za-z]{1,4}/[A-Za-z]|(?:[kMGT]?eV|[kM]?pc|[kMG]Pa|[MG]Hz|AU|atm|amu|ergs?|yrs?|A|T|C)\b)"
)
_POWER = re.compile(r"\^\s*+(?:\{-?\d\}|-?\d)")
_ABOUT = re.compile(r"^(?:\\sim(?:eq)?|~|approximately|about|roughly) ?")
_NOT_A_VALUE = re.compile(r"[<>,;]|\\(?:le|ge|ne|pm|mp)(?![a-z])|\d \d")
# Any other letter is a variable, a word or the imaginary unit, on which the worker would only waste its time.
_NUMERICAL_NAME = re.compile(r"\\(?:frac|sqrt|cdot|pi|ln|log|exp|binom|(?:arc)?(?:sin|cos|tan)h?)(?![a-z])|(?<!\\)e")


def values_of(answer: str, near: Fraction) -> list[Fraction]:
    """What the answer may be read as: nothing if it is not one real number, and both 35 and 0.35 for 35%.

    An expression is worked out to twelve digits of `near`. Raises `NoVerdict` if the worker fails.
    """
    text = normalise(_without_unit(answer))
    if HEDGE.search(text) or QUALIFIER.search(text):
        return []
    *lead, last = split_outside_brackets(text, r"=|\\approx")
    if any(_NOT_A_VALUE.search(side) for side in lead):
        return []
    quantity = split_unit(ungroup(_ABOUT.sub("", last)))
    value = _plain(quantity.value)
    if value is None and read_number(quantity.value) is None:
        value = _evaluate(quantity.value, near)
    if value is None:
        return []
    return [value, value / 100] if quantity.unit == PERCENT else [value]


def gold_value(gold: str) -> Fraction | None:
    text = normalise(gold)
    value = _plain(text)
    return _evaluate(text, Fraction(1)) if value is None else value


def members(text: str) -> list[str]:
    """The items of a list, with or without its brackets and a leading `x =`."""
    *lead, plain = split_outside_brackets(normalise(text), "=")
    if len(lead) > 1:
        return split_outside_brackets(normalise(text), ",")
    sequence = read_sequence(plain)
    return sequence.items if sequence else split_outside_brackets(plain.removeprefix(r"\{").removesuffix(r"\}"), ",")


def _without_unit(answer: str) -> str:
    start = _UNIT_START.search(answer)
    if not start:
        return answer
    unit = normalise(answer[start.end() :])
    changes_value = (
        re.search(r"[\d=+<>]|\\pi|^[ei]\b", _POWER.sub("", unit)) or HEDGE.search(unit) or QUALIFIER.search(unit)
    )
    return answer if changes_value or "%" in unit or "percent" in unit else answer[: start.start()]


def _plain(text: str) -> Fraction | None:
    number = read_number(text)
    if number is None or (isinstance(number, Decimal) and abs(number.adjusted()) > _LARGEST_EXPONENT):
        return None
    return Fraction(number)


def _evaluate(text: str, near: Fraction) -> Fraction | None:
    expression = without_e_notation(text)
    if (
        not text
        or len(text) > 200
        or _NOT_A_VALUE.search(text)
        or re.search(r"[^\W\d_]", _NUMERICAL_NAME.sub("", expression))
    ):
        return None
    # The guarded worker returns only integers, so the expression is scaled up and floored.
    shift = _DIGITS - (len(str(abs(near.numerator))) - len(str(near.denominator)))
    scaled = worker.integer_value(rf"\lfloor ({expression}) \cdot 10^{{{shift}}} \rfloor")
    return None if scaled is None else Fraction(scaled) / Fraction(10) ** shift
