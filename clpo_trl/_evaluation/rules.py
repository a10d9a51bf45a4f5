"""Grade one sample by its benchmark's conventions. docs/evaluation.md states each of them."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from clpo_trl._evaluation.problems import Rule
from clpo_trl._evaluation.results import Verdict
from clpo_trl._grading import extract_answer, strip_thinking, worker
from clpo_trl._grading.comparison import compare
from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.numerals import read_number, ungroup, without_e_notation
from clpo_trl._grading.structures import read_sequence, split_outside_brackets
from clpo_trl._grading.units import PERCENT, split_unit, units_agree
from clpo_trl._grading.wording import HEDGE, QUALIFIER
from clpo_trl._grading.worker import NoVerdict

_MINERVA_TOLERANCE = Fraction(1, 100)
_MINERVA_WIDEST_ROUNDING = Fraction(5, 100)
_THEOREMQA_TOLERANCE = Fraction(4, 100)

_ROUNDED = re.compile(r"-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)")
_MENTIONED_OPTION = re.compile(r"\(([A-Ja-j])\)|(?<![\w.])([A-J])(?=[.):]|\s*\Z)")
# Further into a reply, "no" is an ordinary word.
_MENTIONED_TRUTH = re.compile(r"\A\W*+(yes|no)(?=[,.!]|\s*\Z)|\b(true|false)\b", re.IGNORECASE)
# Slips in OlympiadBench's golds that no answer could match.
_OLYMPIAD_MISPRINTS = {"t(0,4]": "(0,4]"}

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


class Judgement(NamedTuple):
    verdict: Verdict
    answer: str | None = None


def judge(
    completion: str, gold: str, rule: Rule, *, problem: str = "", truncated: bool = False, lenient: bool = False
) -> Judgement:
    if truncated:
        return Judgement(Verdict.CUT_OFF)
    answer = _extract(completion, gold, rule, lenient)
    if answer is None:
        return Judgement(Verdict.UNANSWERED)
    try:
        with worker.one_deadline():
            return Judgement(Verdict.RIGHT if _matches(answer, gold, rule, problem) else Verdict.WRONG, answer)
    except NoVerdict:
        return Judgement(Verdict.UNGRADED, answer)


def _matches(answer: str, gold: str, rule: Rule, problem: str) -> bool:
    if rule.kind == "minerva":
        return _match_minerva(answer, gold)
    if rule.kind == "olympiad":
        return _match_olympiad(answer, gold, rule)
    if rule.kind in ("integers", "floats"):
        return _match_theorem(answer, gold, rule)
    return compare(_without_option_text(answer, problem) if rule.kind == "choice" else answer, gold)


def _match_minerva(answer: str, gold: str) -> bool:
    # A few golds are Python: np.arcsin(10/13), -1./3.
    latex = re.sub(r"(?<=\d)\./", "/", gold.replace("np.", "\\"))
    wanted = _gold_value(latex)
    if wanted is not None:
        slack = abs(wanted) * _MINERVA_TOLERANCE
        if _ROUNDED.fullmatch(gold):
            # The gold 1.6 stands for a true value of 1.57, which is 2% away.
            half_a_digit = Fraction(10) ** int(Decimal(gold).as_tuple().exponent) / 2
            slack = max(slack, min(half_a_digit, abs(wanted) * _MINERVA_WIDEST_ROUNDING))
        if any(value == wanted or abs(value - wanted) < slack for value in _values_of(answer, wanted)):
            return True
    return compare(answer, latex) or (latex != gold and compare(answer, gold))


def _match_olympiad(answer: str, gold: str, rule: Rule) -> bool:
    given, wanted = normalise(answer), normalise(gold)
    given, wanted = _OLYMPIAD_MISPRINTS.get(given, given), _OLYMPIAD_MISPRINTS.get(wanted, wanted)
    if rule.unit:
        unit = split_unit(normalise(f"1 {rule.unit}")).unit
        if not all(units_agree(split_unit(part).unit, unit) for part in split_outside_brackets(given, ",")):
            return False
    if rule.error and (value := _gold_value(wanted)) is not None:
        return any(abs(found - value) <= Fraction(str(rule.error)) for found in _values_of(answer, value))
    if compare(given, wanted):
        return True
    # The gold may name what it solves for in a way that the problem does not: m_{\max} = ..., \angle BEA_1 = ...
    parts = split_outside_brackets(wanted, ",")
    values = [split_outside_brackets(part, "=")[-1] for part in parts]
    return values != parts and "=" not in given and len(set(values)) == 1 and compare(given, ", ".join(values))


def _match_theorem(answer: str, gold: str, rule: Rule) -> bool:
    """A number or a list of numbers. As in TheoremQA's own grader, integers are rounded and lists are sorted."""
    is_list = gold.startswith("[")
    golds = [_gold_value(item) for item in (_members(gold) if is_list else [gold])]
    wanted = sorted(value for value in golds if value is not None)
    items = _members(answer) if is_list else [re.sub(r"^\[([^\[\]]*)\]$", r"\1", answer)]
    if len(wanted) != len(golds):
        return compare(answer, gold)
    if len(items) != len(wanted):
        return False
    readings = sorted(
        _values_of(item, min((abs(value) for value in wanted if value), default=Fraction(1))) for item in items
    )

    def close(value: Fraction, target: Fraction) -> bool:
        if rule.kind == "integers":
            return round(value) == target
        return abs(value - target) <= abs(target) * _THEOREMQA_TOLERANCE

    return all(
        # 35% is never the integer 0.
        any(close(value, target) for value in (values[:1] if rule.kind == "integers" else values))
        for values, target in zip(readings, wanted, strict=True)
    )


def _extract(completion: str, gold: str, rule: Rule, lenient: bool) -> str | None:
    """Where the answer is no number, lenient grading takes the last thing of its kind in place of the last number."""
    kind = _MENTIONED_OPTION if rule.kind == "choice" else _MENTIONED_TRUTH if gold in ("True", "False") else None
    if not lenient or kind is None:
        return extract_answer(completion, lenient=lenient)
    mentions = kind.findall(strip_thinking(completion) or "")
    return extract_answer(completion) or ("".join(mentions[-1]) if mentions else None)


def _without_option_text(answer: str, problem: str) -> str:
    """In "C. Either A or B" the words are the option's own, and no hedge."""
    letter = re.match(r"\(?([A-J])[.):] ?(.+)", normalise(answer))
    listed = letter and re.findall(rf"^{letter[1]}\. (.+)$", problem, re.MULTILINE)
    return letter[1] if letter and listed and normalise(listed[-1]) == letter[2] else answer


def _values_of(answer: str, near: Fraction) -> list[Fraction]:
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


def _gold_value(gold: str) -> Fraction | None:
    text = normalise(gold)
    value = _plain(text)
    return _evaluate(text, Fraction(1)) if value is None else value


def _members(text: str) -> list[str]:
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
