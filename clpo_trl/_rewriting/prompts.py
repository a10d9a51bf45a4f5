"""Ask a model for a rewrite, and read its reply."""

import re
from dataclasses import dataclass

from clpo_trl._grading import strip_thinking
from clpo_trl._methods.records import Difficulty, Draft, Prompt, RewriteRequest
from clpo_trl._rewriting.checks import request_parts
from clpo_trl._rewriting.words import is_function_word, tokens

OPEN, CLOSE = "<problem>", "</problem>"

_ASKS = re.compile(
    r"[?？]|_{3}|\\_|\\(?:underline|qquad)|[求问]|计算|多少|[=为是于]\W*$|\b(?:find|compute|determine|calculate|evaluate|"
    r"solve|simplify|express|identify)\b(?! out)(?<!to find)"
    # These also occur in stories, so they must open a clause.
    r"|(?:(?<![a-z] )|\b(?:please|and|then) )\b(?:give|enter|state|write|count|report|list|how|what)\b(?! out)",
    re.IGNORECASE,
)
_CLAUSE_OPENING = re.compile(r"(?:\A|[.,;:\n]\$*\s*|\bplease )([A-Za-z]{2,})(?<!ing)(?<!ed)(?<![^s]s) ([^\s.,]+)")

_TASKS = {
    Difficulty.HARD: "Rewrite this problem in short, simple sentences, and spell out what it only implies.",
    Difficulty.MEDIUM: "Rewrite this problem in other words and in another order.",
}


@dataclass(frozen=True)
class RewritePrompts:
    simplify_template: str | None
    diversify_template: str | None
    show_answer: bool
    limit: int
    """The most tokens of a reply."""
    chat: bool
    """Whether the model has a chat template. Without one, requests are plain text."""

    def ask(self, request: RewriteRequest) -> Prompt:
        parts = request_parts(request)
        # An option's letter means nothing without the options.
        answer = parts.gold if self.show_answer and not parts.options else None
        if (template := self._template(request.difficulty)) is not None:
            # One pass and no str.format: questions are full of braces.
            values = {"question": parts.wording, "answer": parts.gold or ""}
            text = re.sub(r"\{(question|answer)\}", lambda match: values[match[1]], template)
            return [{"role": "user", "content": text}] if self.chat else text
        # The order matters to small models: one whose turn ends with the problem goes on to solve it.
        secret = "" if answer is None else f"Secret answer: {answer}\n"
        marks = " Keep each mark such as <code 1> where it belongs." * (bool(parts.code) and "<code " in parts.wording)
        text = (
            f"{secret}Problem: {parts.wording}\n\n{_TASKS[request.difficulty]} Keep its language, and every number, "
            f"name and condition.{marks} Reply with the new problem alone, in under {self.limit} tokens, between "
            f"{OPEN} and {CLOSE}. End with the question, and leave it unanswered."
        )
        return [{"role": "user", "content": text}] if self.chat else f"{text}\n\n"

    def read(self, request: RewriteRequest, reply: str, *, truncated: bool) -> Draft:
        template = self._template(request.difficulty)
        delimited = template is None or OPEN in template
        text = strip_thinking(reply)
        # A base model runs on after its closing tag. A chat model that is cut off may still be thinking.
        ran_on = delimited and not self.chat and CLOSE in reply
        if text is None or (truncated and not ran_on):
            return Draft(reply.strip(), "cut_off")
        if not delimited or not text.strip():
            return Draft(text.strip())
        inside, closed, _ = text.partition(OPEN)[2].partition(CLOSE)
        if not closed or OPEN in inside:
            return Draft(text.strip(), "unparseable")
        if inside.strip() and stops_asking(request_parts(request).wording, inside):
            return Draft(inside.strip(), "no_question")
        return Draft(inside.strip())

    def _template(self, difficulty: Difficulty) -> str | None:
        return self.simplify_template if difficulty is Difficulty.HARD else self.diversify_template


def stops_asking(question: str, rewrite: str) -> bool:
    """A small model's commonest fault is to stop before the question, or to answer it."""
    if not _ASKS.search(question) or _ASKS.search(rewrite):
        return False
    # Any verb can give an order. It opens a clause, and unlike a story's subject it is new, or has an object.
    known = set(tokens(question))
    openings = ((first.lower(), second) for first, second in _CLAUSE_OPENING.findall(rewrite))
    return not any(
        not is_function_word(first) and (first not in known or second in ("the", "a", "an", "all"))
        for first, second in openings
    )
