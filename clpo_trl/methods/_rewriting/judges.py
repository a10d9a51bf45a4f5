"""Ask a model whether a rewrite is still the same problem."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from clpo_trl._grading import strip_thinking
from clpo_trl._methods.records import Prompt
from clpo_trl._processes.ranks import map_shares
from clpo_trl._sampling.authors import Answer, Author
from clpo_trl.methods._rewriting.entailment import Entailment

Pair = tuple[str, str]
"""A question and its rewrite."""

REPLY_LENGTH = 8
_TEMPERATURE = 0.01
"""A verdict should not be drawn by lot, and the sampler takes no 0."""
_REQUEST = (
    "Here are two problems.\n\n<first>\n{}\n</first>\n\n<second>\n{}\n</second>\n\n"
    "Do they give the same facts and ask for the same thing, so that they must have the same answer? Names, setting "
    "and wording may differ. Reply with one word: yes or no."
)
_VERDICT = re.compile(r"\A\W*(yes|no)\b|\b(yes|no)\W*\Z", re.IGNORECASE)


class Ruling(NamedTuple):
    rejection: str | None
    tokens: int = 0


class Judge(Protocol):
    def rule(self, pairs: Sequence[Pair], seed: str) -> list[Ruling]:
        """One for each pair, the same on every process."""


class EntailmentJudge:
    def __init__(self, model: Entailment, threshold: float) -> None:
        self._model, self._threshold = model, threshold

    def rule(self, pairs: Sequence[Pair], seed: str) -> list[Ruling]:
        scores = map_shares(lambda share: self._model.both_ways(share, self._threshold), pairs)
        return [_ruling(None if score is None else score >= self._threshold) for score in scores]


class AskedJudge:
    def __init__(self, author: Author) -> None:
        self._author = author

    def rule(self, pairs: Sequence[Pair], seed: str) -> list[Ruling]:
        prompts = [judge_request(pair, self._author.chat) for pair in pairs]
        answers = self._author.answer(prompts, f"{seed}/judge", _TEMPERATURE, REPLY_LENGTH)
        return [_ruling(_says_yes(answer), answer.tokens) for answer in answers]


def judge_request(pair: Pair, chat: bool) -> Prompt:
    text = _REQUEST.format(*pair)
    return [{"role": "user", "content": text}] if chat else f"{text}\n\nReply:"


def _says_yes(answer: Answer) -> bool | None:
    """By the word that opens or ends the reply. The end of a reply that was cut off says nothing."""
    found = _VERDICT.findall(strip_thinking(answer.text) or "")
    words = {(first or last).lower() for first, last in found if first or not answer.truncated}
    return words == {"yes"} if len(words) == 1 else None


def _ruling(same: bool | None, tokens: int = 0) -> Ruling:
    return Ruling({True: None, False: "meaning_changed", None: "not_judged"}[same], tokens)
