"""Ask the policy for a rewrite, and read its reply."""

import re
from dataclasses import dataclass

from clpo_trl._grading import strip_thinking
from clpo_trl._methods.records import Difficulty, Draft, Prompt, RewriteRequest

OPEN, CLOSE = "<problem>", "</problem>"

_ASKS = re.compile(
    r"[?？]|_{3}|\\_|\\(?:underline|qquad)|[求问]|计算|多少|[=为是于]\W*$|\b(?:find|compute|determine|calculate|evaluate|"
    r"solve|simplify|express|identify)\b(?! out)(?<!to find)"
    # These also occur in stories, so they must open a clause.
    r"|(?:(?<![a-z] )|\b(?:please|and|then) )\b(?:give|enter|state|write|count|report|list)\b(?! out)",
    re.IGNORECASE,
)
"""A question, a blank or an instruction. A small model's commonest fault is to stop before it, or to answer it."""

_RULES = (
    "You reword maths problems. Keep the task, the language, every number and every condition, so that the answer "
    "stays the same. Never solve the problem or hint at its answer. "
    f"Reply with the new problem alone, in under 400 tokens, between {OPEN} and {CLOSE}."
)
_TASKS = {
    Difficulty.HARD: (
        "Say it more simply: short sentences, no repetition, no new context, and implied conditions and compact "
        "notation spelled out."
    ),
    Difficulty.MEDIUM: "Say it with other words, order and sentence shapes, adding and removing nothing.",
}
_EXAMPLE_QUESTION = (
    "A ferry, which left port with 46 passengers, let 17 of them off at an island. How many passengers stayed on board?"
)
_EXAMPLE_ANSWER = "29"
_EXAMPLE_REWRITES = {
    Difficulty.HARD: (
        "A ferry has 46 passengers. Then 17 passengers get off. How many passengers are still on the ferry?"
    ),
    Difficulty.MEDIUM: (
        "At an island, 17 people got off a ferry that had set out with 46 passengers. How many remained on the ferry?"
    ),
}


@dataclass(frozen=True)
class RewritePrompts:
    simplify_template: str | None
    diversify_template: str | None
    show_answer: bool
    chat: bool
    """Whether the tokenizer has a chat template. Without one, requests are plain text."""

    def ask(self, request: RewriteRequest) -> Prompt:
        answer = str(request.solution) if self.show_answer and request.solution is not None else None
        template = self._template(request.difficulty)
        if template is not None:
            # One pass and no str.format: questions are full of braces.
            values = {"question": request.question, "answer": answer or ""}
            text = re.sub(r"\{(question|answer)\}", lambda match: values[match[1]], template)
            return [{"role": "user", "content": text}] if self.chat else text

        # The example is an earlier turn, since small models copy a turn far better than they follow a description.
        # The rules open the first user turn, since some chat templates refuse a system message.
        task = _TASKS[request.difficulty]
        example = _turn(task, _EXAMPLE_QUESTION, _EXAMPLE_ANSWER if answer is not None else None)
        turns = [
            ("user", f"{_RULES}\n\n{example}"),
            ("assistant", f"{OPEN}{_EXAMPLE_REWRITES[request.difficulty]}{CLOSE}"),
            ("user", _turn(task, request.question, answer)),
        ]
        if self.chat:
            return [{"role": role, "content": content} for role, content in turns]
        return "".join(f"{content}\n\n" for _, content in turns)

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
        if inside.strip() and _ASKS.search(request.question) and not _ASKS.search(inside):
            return Draft(inside.strip(), "no_question")
        return Draft(inside.strip())

    def _template(self, difficulty: Difficulty) -> str | None:
        return self.simplify_template if difficulty is Difficulty.HARD else self.diversify_template


def _turn(task: str, question: str, answer: str | None) -> str:
    # The order matters to small models: one whose turn ends with the problem goes on to solve it.
    secret = "" if answer is None else f"Secret answer: {answer}\n"
    return f"{secret}Problem: {question}\n\n{task} End with the question, and leave it unanswered."
