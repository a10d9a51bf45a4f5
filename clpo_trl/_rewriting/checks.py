"""Reject a bad rewrite before completions are spent on it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from clpo_trl._grading.golds import usable_gold
from clpo_trl._methods.records import Draft, RewriteRequest
from clpo_trl._rewriting.numbers import as_magnitude, numbers_in
from clpo_trl._rewriting.relations import changes_relations
from clpo_trl._rewriting.roles import changes_roles
from clpo_trl._text import problem_key, without_thousands

REASONS = (
    *("empty", "cut_off", "unparseable", "no_question", "unchanged", "too_long", "leak"),
    *("numbers_changed", "roles_changed", "relations_changed"),
)

_DECLARATION = re.compile(
    r"\\boxed|\\fbox|\b(?:answer|solution)\W{0,3}[:：=]|\b(?:answer|solution|result) (?:is|was)\b|答案[是为:：]|####",
    re.IGNORECASE,
)
_UNIT = r"(?: [A-Za-z]{2,}){0,3}"
_WORKED_STEP = re.compile(
    rf"(?<![\^_\d])\d+{_UNIT}\s*(?:[-–−+*/x×÷]|\\times|\\cdot|\\div)\s*\$?\d[\d.,]*{_UNIT}\s*=\s*\$?-?\d"
)
"""Arithmetic on two numbers, with its result. An exponent, an index or a coefficient is no operand."""


@dataclass(frozen=True)
class Checks:
    fits: Callable[[RewriteRequest, str], bool]
    """Whether the problem, with this text as its question, leaves the model room to answer."""
    reserved: tuple[str, ...]
    """The tokenizer's control tokens. Spelled out in a question, they would end or forge a turn."""
    same_numbers: bool
    custom: Mapping[str, Callable[..., bool]]

    @property
    def reasons(self) -> tuple[str, ...]:
        return (*REASONS, *self.custom)

    def judge(self, request: RewriteRequest, draft: Draft) -> Draft:
        return replace(draft, rejection=draft.rejection or self._rejection(request, draft.text))

    def _rejection(self, request: RewriteRequest, text: str) -> str | None:
        question = request.question
        if not text.strip():
            return "empty"
        if any(token in text and token not in question for token in (*self.reserved, "<think>", "</think>")):
            return "unparseable"
        if _squashed(text) == _squashed(question):
            return "unchanged"
        if not self.fits(request, text):
            return "too_long"
        if leaks(question, text, request.solution):
            return "leak"
        if self.same_numbers and changes_numbers(question, text):
            return "numbers_changed"
        if self.same_numbers and changes_roles(question, text):
            return "roles_changed"
        if self.same_numbers and changes_relations(question, text):
            return "relations_changed"
        for name, check in self.custom.items():
            passed = check(
                question=question, rewrite=text, solution=request.solution, difficulty=request.difficulty.value
            )
            if passed not in (True, False):
                raise TypeError(f"The rewrite check `{name}` returned {passed!r}. Return True to accept, else False.")
            if not passed:
                return name
        return None


def leaks(question: str, rewrite: str, solution: Any) -> bool:
    """Whether the rewrite declares an answer, works a step or mentions the gold, more often than the question did.

    Only a new mention counts, since many questions hold their own answer by chance.
    """
    question, rewrite = without_thousands(question), without_thousands(rewrite)
    if any(len(sign.findall(rewrite)) > len(sign.findall(question)) for sign in (_DECLARATION, _WORKED_STEP)):
        return True
    if (gold := usable_gold(solution)) is None:
        return False
    gold = without_thousands(gold)
    magnitude = as_magnitude(gold)
    if magnitude is None:
        return _mentions(gold, rewrite) > _mentions(gold, question)
    # "One" is mostly a pronoun.
    return numbers_in(rewrite, words=magnitude != 1)[magnitude] > numbers_in(question)[magnitude]


def changes_numbers(question: str, rewrite: str) -> bool:
    """Whether a number that one text has in digits is absent from the other, in digits and in words."""
    pairs = ((question, rewrite), (rewrite, question))
    return any(numbers_in(one, words=False).keys() - numbers_in(other).keys() for one, other in pairs)


def _mentions(gold: str, text: str) -> int:
    pieces = re.findall(r"\w+|\S", _plain_maths(gold))
    if not pieces:
        return 0
    pattern = r"(?<![A-Za-z0-9])" + r"\s*".join(map(re.escape, pieces)) + r"(?![A-Za-z0-9])"
    # Case tells the option "A" from the article.
    return len(re.findall(pattern, _plain_maths(text), re.IGNORECASE if len(gold) > 1 else 0))


def _plain_maths(text: str) -> str:
    text = re.sub(r"\\[dt]?frac\s*(?:\{([^{}]*)\}|(\d))\s*(?:\{([^{}]*)\}|(\d))", r"\1\2/\3\4", text)
    return re.sub(r"\\(?:left|right|text|mathrm)\b|\\[()\[\],!]|[{}$]", " ", text)


def _squashed(text: str) -> str:
    return problem_key(text.casefold()).rstrip(".?。？")
