"""Whether a rewrite gives the answer away. Only what is new counts: many questions hold their answer by chance."""

import re
from decimal import Decimal

from clpo_trl._grading.choices import right_option
from clpo_trl._grading.numerals import Number
from clpo_trl._text import without_thousands
from clpo_trl.methods._rewriting.numbers import as_magnitude
from clpo_trl.methods._rewriting.parts import Parts
from clpo_trl.methods._rewriting.quantities import Quantity, quantities
from clpo_trl.methods._rewriting.words import asked_for, leading_stems, stem, tokens

_DECLARATION = re.compile(
    r"\\(?:boxed|fbox) ?\{[^{} ]|(?:\banswer|(?<![a-z] )\bsolution)\W{0,3}[:：=]\W*\w"
    r"|\banswer (?:is|was)\W*[\d\\]|答案[是为:：]|#### ?-?\d",
    re.IGNORECASE,
)
_UNIT = r"(?: [A-Za-z]{2,}){0,3}"
_WORKED_STEP = re.compile(
    rf"(?<![\^_\d])\d+{_UNIT}\s*(?:[-–−+*/x×÷]|\\times|\\cdot|\\div)\s*\$?\d[\d.,]*{_UNIT}\s*=\s*\$?-?\d"
)
"""Arithmetic on two numbers, with its result. An exponent, an index or a coefficient is no operand."""
_IS = re.compile(r"\b(\w+)\$?(?: [a-z]+){0,3}? ?(?:=|\b(?:is|are|was|were|equals)\b) ?(?:\$|\\\()? ?[-−]?\Z", re.I)
_NUMERALS = {
    r"\b(?:twice|doubl|hal[fv]|pair|both|couple|second)": (2, Decimal("0.5")),
    r"\b(?:thrice|tri|third)": (3,),
    r"\b(?:quarter|quad|fourth|square|rectang)": (4, Decimal("0.25")),
    r"\bdozen": (12,),
}
_NO_SECRET = ("yes", "no", "true", "false")


def leaks(question: str, rewrite: str, parts: Parts) -> bool:
    """The gold is that of `parts`, as the grader reads it."""
    question, rewrite = without_thousands(question), without_thousands(rewrite)
    if any(len(sign.findall(rewrite)) > len(sign.findall(question)) for sign in (_DECLARATION, _WORKED_STEP)):
        return True
    if parts.gold is None:
        return False
    if (key := right_option(parts.options, parts.gold)) is None:
        return _reveals(parts.gold, question, rewrite)
    return _reveals_option(key, question, rewrite, parts)


def _reveals_option(key: str, question: str, rewrite: str, parts: Parts) -> bool:
    """By its label, or by its text."""
    its = re.escape(key)
    label = re.compile(
        rf"(?i:\b(?:option|choice|answer|letter|(?:correct|right) \w+)(?: is)?) \(?{its}\b(?! [a-z])|\({its}\)"
        rf"|(?i:\b(?:option|choice) ){its}\b|\b{its} is (?:the )?(?:correct|right|true)\b"
    )
    if len(label.findall(rewrite)) > len(label.findall(question)):
        return True
    # To name every option gives nothing away.
    question, rewrite = (text.removesuffix(without_thousands(parts.ending)) for text in (question, rewrite))
    named = {option for option, text in parts.options.items() if _reveals(_bare_option(text), question, rewrite)}
    return key in named and len(named) < len(parts.options)


def _bare_option(text: str) -> str:
    return re.sub(r"\\q?quad|\\ |^[ }*]+", "", text).strip(" .,;$")


def _reveals(gold: str, question: str, rewrite: str) -> bool:
    gold = without_thousands(gold)
    if (magnitude := as_magnitude(gold)) is None:
        return gold.lower() not in _NO_SECRET and _count(gold, rewrite) > _count(gold, question)
    # "One" is mostly a pronoun.
    before, after = _uses(magnitude, question), _uses(magnitude, rewrite)
    if sum(magnitude != 1 or one.in_digits for one in after) <= len(before):
        return False
    if not before and not _is_implied(magnitude, question):
        return True
    asked = asked_for(question) | asked_for(rewrite)
    return sum(_states(one, asked) for one in after) > sum(_states(one, asked) for one in before)


def _uses(magnitude: Number, text: str) -> list[Quantity]:
    return [one for one in quantities(text) if one.is_cardinal and magnitude in (one.value, *one.pieces)]


def _is_implied(magnitude: Number, question: str) -> bool:
    """Spelling a problem out brings small numbers: "positive" is above 0, and a rectangle has four corners."""
    if any(magnitude in values and re.search(words, question, re.IGNORECASE) for words, values in _NUMERALS.items()):
        return True
    return magnitude in range(5 if re.search(r"[\\^=]|\$[A-Za-z(]", question) else 2)


def _states(one: Quantity, asked: set[str]) -> bool:
    """Whether it says that there are so many of what is asked for, or that it is so much."""
    subject = _IS.search(one.before[-40:])
    return not asked.isdisjoint([*leading_stems(one.after[:40])[:2], *map(stem, tokens(subject[0] if subject else ""))])


def _count(gold: str, text: str) -> int:
    pieces = re.findall(r"\w+|\S", _plain_maths(gold))
    if not pieces:
        return 0
    pattern = r"(?<![A-Za-z0-9^_])" + r"\s*".join(map(re.escape, pieces)) + r"(?![A-Za-z0-9])"
    # Case tells the option "A" from the article.
    return len(re.findall(pattern, _plain_maths(text), re.IGNORECASE if len(gold) > 1 else 0))


def _plain_maths(text: str) -> str:
    text = re.sub(r"\\[dt]?frac\s*(?:\{([^{}]*)\}|(\d))\s*(?:\{([^{}]*)\}|(\d))", r"\1\2/\3\4", text)
    return re.sub(r"\\(?:left|right|text|mathrm)\b|\\[()\[\],!]|[{}$]", " ", text)
