"""The algebra, on math-verify. Only the worker process imports this: any call here may hang or exhaust memory."""

import re
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import LatexNormalizationConfig, verify
from math_verify.grader import should_treat_as_complex
from sympy.core.evalf import PrecisionExhausted

# The parent has already dealt with units and boxes. The parser would drop the t of `4t`, and take R for r.
_NORMALISATION = LatexNormalizationConfig(basic_latex=True, units=False, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
# The parser reads `2(3)` as the mixed number 2 + 3, whatever its configuration says.
_IMPLIED_PRODUCT = re.compile(r"(?<=[\d)]) ?(?=\( ?(?:\d|\\frac))|(?<=\)) ?(?=\d|\\frac)")
# math-verify would take a percentage inside an expression for both 35 and 0.35.
_PERCENT = re.compile(r"\\?%|pct")
_LARGEST_INTEGER_BITS = 400_000
_SEARCHED_DIGITS = 1000
_EVALUATED_DIGITS = 500


def equivalent(answer: str, gold: str) -> bool:
    real = not (should_treat_as_complex(answer) or should_treat_as_complex(gold))
    given, wanted = _parse(answer, real), _parse(gold, real)
    return given is not None and wanted is not None and _equal(given, wanted)


def integer_value(gold: str) -> str | None:
    """The digits of the integer that `gold` equals, or None if it equals none."""
    expression = _parse(gold, not should_treat_as_complex(gold))
    if not _are_scalars(expression):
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


def real_value(latex: str) -> str | None:
    """The digits of the real number that `latex` works out to, or None if it is none."""
    expression = _parse(latex, True)
    value = _exact(expression).doit().evalf(_EVALUATED_DIGITS) if _are_scalars(expression) else sympy.nan
    return str(value) if value.is_Number and value.is_finite else None


@lru_cache(maxsize=1024)  # Matching two sets tries each member against many others.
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
    if _are_scalars(given, wanted) and _shape(given) == _shape(wanted):
        return True
    if isinstance(given, sympy.Eq) and isinstance(wanted, sympy.Eq) and _are_scalars(*given.args, *wanted.args):
        return _same_equation(given, wanted)
    if _are_scalars(given, wanted) and _differ_numerically(given, wanted):
        return False
    # math-verify's own alarm cannot interrupt big-integer arithmetic; the worker's deadline can.
    return bool(verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None))


def _are_scalars(*sides: Any) -> bool:
    return all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in sides)


def _shape(expression: Any) -> str:
    """The same for expressions that differ only in the order of their terms and factors."""
    if not isinstance(expression, sympy.Basic) or not expression.args:
        return str(sympy.srepr(expression))
    parts = [_shape(argument) for argument in expression.args]
    unordered = isinstance(expression, sympy.Add | sympy.Mul) and expression.is_commutative
    return f"{expression.func}({', '.join(sorted(parts) if unordered else parts)})"


def _same_equation(given: Any, wanted: Any) -> bool:
    """One is a multiple of the other. math-verify compares solutions, so any two that it cannot solve are equal."""
    if any(all(map(_equal, sides, wanted.args)) for sides in (given.args, given.args[::-1])):
        return True
    if not (given.free_symbols and wanted.free_symbols):
        return False
    first, second = (sympy.numer(sympy.together(_exact(side.lhs) - _exact(side.rhs))) for side in (given, wanted))
    factor = sympy.simplify(first / second)
    return bool(factor.is_number and factor.is_finite and factor.is_zero is False)


def _differ_numerically(given: Any, wanted: Any) -> bool:
    """A test at one point. math-verify rounds, which hides a tiny term, and makes all tiny values equal."""
    symbols = sorted(given.free_symbols | wanted.free_symbols, key=str)
    point = {symbol: sympy.Rational(13 + 4 * index, 11) for index, symbol in enumerate(symbols)}
    try:
        difference = _exact(given) - _exact(wanted)
        size = _magnitude(difference, point)
        if size is None and not difference.has(sympy.Sum, sympy.Product, sympy.Integral, sympy.Limit):
            # Once the large terms have cancelled, what is left shows at any size.
            difference = sympy.expand(difference.doit())
            bits = max((max(abs(n.p), n.q).bit_length() for n in difference.atoms(sympy.Rational)), default=0)
            size = _magnitude(difference, point, digits=_SEARCHED_DIGITS + bits)
        return size is not None
    except MemoryError:
        raise
    except Exception:  # Whatever sympy cannot evaluate is left to math-verify.
        return False


def _magnitude(expression: Any, point: dict[Any, Any], digits: int = 100) -> Any:
    """The absolute value, or None if it is no number or cannot be told from zero."""
    try:
        size = abs(expression.evalf(20, subs=point, maxn=digits, strict=True))
    except PrecisionExhausted:
        return None
    if not (size.is_Float and size):
        return None
    # Inside a function, as in sin(pi), noise passes for a value. It does not stay the same as the precision grows.
    again = abs(expression.evalf(60, subs=point, maxn=digits + 40))
    return size if again.is_Float and abs(again - size) < size / 1000 else None


def _exact(expression: Any) -> Any:
    """With each decimal as the fraction that it spells."""
    return expression.xreplace({number: sympy.Rational(str(number)) for number in expression.atoms(sympy.Float)})
