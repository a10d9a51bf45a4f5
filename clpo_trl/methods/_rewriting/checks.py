"""The checks that need no model. They reject a bad rewrite before completions are spent on it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from clpo_trl._text import problem_key
from clpo_trl.methods._rewriting.leaks import leaks
from clpo_trl.methods._rewriting.names import loses_a_name, loses_code
from clpo_trl.methods._rewriting.new_numbers import brings_a_number
from clpo_trl.methods._rewriting.numbers import changes_numbers, numbers_in, swaps_numbers
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest
from clpo_trl.methods._rewriting.words import topics

REASONS = (
    *("request_failed", "empty", "cut_off", "unparseable", "no_question", "parts_changed", "unchanged", "too_long"),
    *("leak", "unrelated", "numbers_changed", "roles_changed", "meaning_changed", "not_judged"),
)
_LEAST_IN_COMMON = 0.18
_TAG = re.compile(r"</?[a-z]{4,}>")


@dataclass(frozen=True)
class Checks:
    fits: Callable[[RewriteRequest, str], bool]
    """Whether the problem, with this text as its question, leaves the model room to answer."""
    reserved: tuple[str, ...]
    """The tokenizer's control tokens. Spelled out in a question, they would end or forge a turn."""
    same_numbers: bool
    new_numbers: bool = False
    """Accept a number that the question lacks, unless `same_numbers` forbids it."""

    def checked(self, request: RewriteRequest, draft: Draft) -> Draft:
        """The draft with the question's options and code put back, and the first fault that it has."""
        if draft.rejection or not draft.text.strip():
            return replace(draft, rejection=draft.rejection or "empty")
        if (text := request.parts.around(draft.text)) is None:
            return replace(draft, rejection="parts_changed")
        return replace(draft, text=text, rejection=self._rejection(request, text))

    def _rejection(self, request: RewriteRequest, text: str) -> str | None:
        question, parts = request.question, request.parts
        if any(token in text and token not in question for token in (*self.reserved, *_TAG.findall(text))):
            return "unparseable"
        old, new = request.wordings(text)
        if _squashed(new) == _squashed(old):
            return "unchanged"
        if not self.fits(request, text):
            return "too_long"
        if leaks(question, text, parts):
            return "leak"
        if is_unrelated(old, new):
            return "unrelated"
        if loses_code(question, text) or loses_a_name(question, text, request.problem):
            return "parts_changed"
        if (self.same_numbers and changes_numbers(old, new)) or (not self.new_numbers and brings_a_number(parts, new)):
            return "numbers_changed"
        return "roles_changed" if self.same_numbers and swaps_numbers(old, new) else None


def is_unrelated(question: str, rewrite: str) -> bool:
    """Whether it brings things of its own, and has few of the question's. One that moves the setting keeps numbers."""
    old, new = (topics(text) | numbers_in(text).keys() for text in (question, rewrite))
    weights = {item: 1 if isinstance(item, str) or item in range(10) else 2 for item in old}
    return len(new - old) > 2 and sum(weights[item] for item in old & new) < _LEAST_IN_COMMON * sum(weights.values())


def _squashed(text: str) -> str:
    return problem_key(re.sub("[,'’\"“”]", "", text.casefold())).rstrip(".?。？")
