"""The algebra, on math-verify. Only the worker process imports this: any call here may hang or exhaust memory."""

import re
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import LatexNormalizationConfig, verify
from math_verify.grader import should_treat_as_complex

# The parent has already dealt with units and boxes. The parser would drop the t of `4t`, and take R for r.
_NORMALISATION = LatexNormalizationConfig(basic_latex=True, units=False, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
# The parser reads `2(3)` as the mixed number 2 + 3, whatever its configuration says.
_IMPLIED_PRODUCT = re.compile(r"(?<=[\d)]) ?(?=\( ?(?:\d|\\frac))|(?<=\)) ?(?=\d|\\frac)")
# math-verify would take a percentage inside an expression for both 35 and 0.35.
_PERCENT = re.compile(r"\\?%|pct")
_LARGEST_INTEGER_BITS = 400_000


def equivalent(answer: str, gold: str) -> bool:
    real = not (should_treat_as_complex(answer) or should_treat_as_complex(gold))
    given, wanted = _parse(answer, real), _parse(gold, real)
    return given is not None and wanted is not None and _equal(given, wanted)


def integer_value(gold: str) -> str | None:
    """The digits of the integer that `gold` equals, or None if it equals none."""
    expression = _parse(gold, not should_treat_as_complex(gold))
    if not isinstance(expression, sympy.Expr) or expression.is_Matrix:
        return None
    value = expression.doit()
    if not value.is_Integer:
        value = sympy.simplify(value)
    if not value.is_Integer:
        if not (value.is_number and value.is_real):
            return None
        value = sympy.Integer(value.round())
        if not _equal(value, expression):
            return None
    return str(value) if int(value).bit_length() <= _LARGEST_INTEGER_BITS else None


def _parse(latex: str, real: bool) -> Any:
    """Parse the whole text or nothing. `math_verify.parse` would settle for any part of it that it can read."""
    latex = _IMPLIED_PRODUCT.sub(r"\\cdot ", _PERCENT.sub(r"\\cdot \\frac{1}{100}", latex))
    try:
        return latex2sympy(latex, is_real=real, normalization_config=_NORMALISATION, conversion_config=_CONVERSION)
    except MemoryError:
        raise
    except Exception:  # The parser raises plain Exception for a syntax error.
        return None


def _equal(given: Any, wanted: Any) -> bool:
    if _differ_numerically(given, wanted):
        return False
    # math-verify's own alarm cannot interrupt big-integer arithmetic; the worker's deadline can.
    return bool(verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None))


def _differ_numerically(given: Any, wanted: Any) -> bool:
    """A relative test at one point. math-verify rounds to six decimal places, which makes all tiny values equal."""
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (given, wanted)):
        return False
    symbols = sorted(given.free_symbols | wanted.free_symbols, key=str)
    point = {symbol: sympy.Rational(13 + 4 * index, 11) for index, symbol in enumerate(symbols)}
    try:
        # With `strict`, a difference that cannot be told from zero raises.
        difference = abs((given - wanted).evalf(20, subs=point, strict=True))
        size = abs(wanted.evalf(20, subs=point))
        if not (difference.is_Float and size.is_Number):
            return False
        tolerance = 1e-6 if given.has(sympy.Float) or wanted.has(sympy.Float) else 1e-18
        return bool(difference > tolerance * size and (size != 0 or difference > 1e-18))
    except MemoryError:
        raise
    except Exception:  # Whatever sympy cannot evaluate is left to math-verify.
        return False
