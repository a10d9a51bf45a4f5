"""Grade one sample by its benchmark's conventions. docs/evaluation.md states each of them."""

import re
from decimal import Decimal
from fractions import Fraction

from clpo_trl._evaluation.problems import Rule
from clpo_trl._evaluation.results import Judgement, Verdict
from clpo_trl._grading import extract_answer, strip_thinking, worker
from clpo_trl._grading.choices import MENTIONED_OPTION, without_option_text
from clpo_trl._grading.comparison import compare, real_value
from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.structures import read_chain, read_sequence, split_outside_brackets
from clpo_trl._grading.units import split_unit, units_agree
from clpo_trl._grading.worker import NoVerdict

_MINERVA_TOLERANCE = Fraction(1, 100)
_MINERVA_WIDEST_ROUNDING = Fraction(5, 100)
_THEOREMQA_TOLERANCE = Fraction(4, 100)

_ROUNDED = re.compile(r"-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)")
# Further into a reply, "no" is an ordinary word.
_MENTIONED_TRUTH = re.compile(r"\A\W*+(yes|no)(?=[,.!]|\s*\Z)|\b(true|false)\b", re.IGNORECASE)
# Slips in OlympiadBench's golds that no answer could match.
_OLYMPIAD_MISPRINTS = {"t(0,4]": "(0,4]"}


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
    return compare(without_option_text(answer, problem) if rule.kind == "choice" else answer, gold)


def _match_minerva(answer: str, gold: str) -> bool:
    def close(value: Fraction, wanted: Fraction) -> bool:
        slack = abs(wanted) * _MINERVA_TOLERANCE
        if _ROUNDED.fullmatch(gold):
            # The gold 1.6 stands for a true value of 1.57, which is 2% away.
            half_a_digit = Fraction(10) ** int(Decimal(gold).as_tuple().exponent) / 2
            slack = max(slack, min(half_a_digit, abs(wanted) * _MINERVA_WIDEST_ROUNDING))
        return abs(value - wanted) < slack

    # A few golds are Python: np.arcsin(10/13), -1./3.
    latex = re.sub(r"(?<=\d)\./", "/", gold.replace("np.", "\\"))
    return compare(answer, latex, close) or (latex != gold and compare(answer, gold))


def _match_olympiad(answer: str, gold: str, rule: Rule) -> bool:
    given, wanted = normalise(answer), normalise(gold)
    given, wanted = _OLYMPIAD_MISPRINTS.get(given, given), _OLYMPIAD_MISPRINTS.get(wanted, wanted)
    if rule.unit:
        unit = split_unit(normalise(f"1 {rule.unit}")).unit
        if not all(units_agree(split_unit(part).unit, unit) for part in split_outside_brackets(given, ",")):
            return False
    error = Fraction(str(rule.error or 0))
    if error and compare(answer, wanted, lambda value, target: abs(value - target) <= error):
        return True
    if compare(given, wanted):
        return True
    # The gold may name what it solves for in a way that the problem does not: m_{\max} = ..., \angle BEA_1 = ...
    parts = split_outside_brackets(wanted, ",")
    values = [split_outside_brackets(part, "=")[-1] for part in parts]
    return values != parts and "=" not in given and len(set(values)) == 1 and compare(given, ", ".join(values))


def _match_theorem(answer: str, gold: str, rule: Rule) -> bool:
    """A number or a list of numbers. As in TheoremQA's own grader, integers are rounded and lists are sorted."""

    def close(value: Fraction, wanted: Fraction) -> bool:
        if rule.kind == "integers":
            return round(value) == wanted
        return abs(value - wanted) <= abs(wanted) * _THEOREMQA_TOLERANCE

    if not gold.startswith("["):
        return compare(re.sub(r"^\[([^\[\]]*)\]$", r"\1", answer), gold, close)
    given, wanted = _sorted_members(answer), _sorted_members(gold)
    return len(given) == len(wanted) and all(compare(*pair, close) for pair in zip(given, wanted, strict=True))


def _sorted_members(text: str) -> list[str]:
    """The items of a list, with or without its brackets and a leading `x =`."""
    *lead, last = split_outside_brackets(normalise(text), "=")
    plain = normalise(text) if len(lead) > 1 else last
    sequence = read_sequence(plain)
    members = sequence.items if sequence else split_outside_brackets(plain.removeprefix(r"\{").removesuffix(r"\}"), ",")
    return sorted(members, key=lambda member: real_value(split_unit(read_chain(member).value).value) or 0)


def _extract(completion: str, gold: str, rule: Rule, lenient: bool) -> str | None:
    """Where the answer is no number, lenient grading takes the last thing of its kind in place of the last number."""
    kind = MENTIONED_OPTION if rule.kind == "choice" else _MENTIONED_TRUTH if gold in ("True", "False") else None
    if not lenient or kind is None:
        return extract_answer(completion, lenient=lenient, gold=gold)
    mentions = kind.findall(strip_thinking(completion) or "")
    return extract_answer(completion) or ("".join(mentions[-1]) if mentions else None)
