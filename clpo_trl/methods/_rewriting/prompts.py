"""Ask a model for a rewrite, and read its reply."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from clpo_trl._grading import strip_thinking
from clpo_trl._prompts import Prompt, plain_text
from clpo_trl.methods._records import Difficulty
from clpo_trl.methods._rewriting.asking import stops_asking, story_and_question
from clpo_trl.methods._rewriting.checks import request_parts
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest


class _Form(NamedTuple):
    request: str
    opening: str
    simpler: str
    varied: str


# The order matters to small models: one whose turn ends with the problem goes on to solve it.
_PROBLEM = _Form(
    "{secret}Problem: {shown}\n\nRewrite this problem {manner}. Keep its language, and every number, name and fact."
    "{marks} {aim} End with the question, and leave it unanswered. Reply in under {limit} tokens, between <problem> "
    "and </problem>.",
    "Here is the problem {manner}, ending with its question:\n\n<problem>",
    "in short, simple sentences",
    "in other words",
)
_STORY = _Form(
    "<text>{shown}</text>\n\nSay this again {manner}. Keep its language, and every number and fact.{marks} Add "
    "nothing. Reply in under {limit} tokens, between <text> and </text>.",
    "Here it is {manner}:\n\n<text>",
    "in different, simpler words",
    "in different words",
)


@dataclass(frozen=True)
class RewritePrompts:
    simplify_template: str | None
    diversify_template: str | None
    show_answer: bool
    limit: int
    """The most tokens of a reply."""
    chat: bool
    """Whether the model has a chat template. Without one, requests are plain text."""
    keep_question: bool = False
    begin_reply: bool = False
    """Write the reply up to its opening tag. With no example, a small or a base model keeps the form no other way."""

    def ask(self, request: RewriteRequest) -> Prompt:
        parts, template = request_parts(request), self._template(request.difficulty)
        shown, kept = self._shown_and_kept(parts.wording, template)
        if template is not None:
            # One pass and no str.format: questions are full of braces.
            values = {"question": shown, "answer": parts.gold or ""}
            text = re.sub(r"\{(question|answer)\}", lambda match: values[match[1]], template)
            return [{"role": "user", "content": text}] if self.chat else text

        hard = request.difficulty is Difficulty.HARD
        marks = " Keep each mark such as <code 1> where it belongs." * (bool(parts.code) and "<code " in shown)
        # An option's letter means nothing without the options.
        secret = self.show_answer and parts.gold is not None and not parts.options
        form = _STORY if kept else _PROBLEM
        values = {"secret": f"Secret answer: {parts.gold}\n" * secret, "shown": shown, "marks": marks}
        values |= {"manner": form.simpler if hard else form.varied, "limit": str(self.limit)}
        values |= {"aim": "Spell out what it only implies." if hard else "Change the order where you can."}
        turns = [{"role": "user", "content": form.request.format(**values)}]
        if self.begin_reply:
            turns.append({"role": "assistant", "content": form.opening.format(**values)})
        return turns if self.chat else plain_text(turns)

    def read(self, request: RewriteRequest, reply: str, *, truncated: bool) -> Draft:
        template = self._template(request.difficulty)
        shown, kept = self._shown_and_kept(request_parts(request).wording, template)
        tag = "text" if kept else "problem"
        start, end = f"<{tag}>", f"</{tag}>"
        delimited = template is None or start in template
        begun = self.begin_reply and template is None and start not in reply.partition(end)[0]
        text = strip_thinking(reply)
        # A model may run on after its closing tag. A chat model that opened the tag itself may still be thinking.
        ran_on = delimited and (begun or not self.chat) and end in reply
        if text is None or (truncated and not ran_on):
            return Draft(reply.strip(), "cut_off")
        if delimited and text.strip():
            inside, closed, _ = (text if begun else text.partition(start)[2]).partition(end)
            if not (closed or begun) or start in inside:
                return Draft(text.strip(), "unparseable")
            text = inside
        if not (text := text.strip()):
            return Draft("")
        if kept:
            stop = shown.rstrip('"”')[-1] * text[-1].isalnum()
            return Draft(text + stop + kept, "parts_changed" if re.search("[?？]", text) else None)
        return Draft(text, "no_question" if delimited and stops_asking(shown, text) else None)

    def _shown_and_kept(self, wording: str, template: str | None) -> tuple[str, str]:
        return story_and_question(wording) if self.keep_question and template is None else (wording, "")

    def _template(self, difficulty: Difficulty) -> str | None:
        return self.simplify_template if difficulty is Difficulty.HARD else self.diversify_template
