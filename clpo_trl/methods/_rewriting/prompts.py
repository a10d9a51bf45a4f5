"""Ask a model for a rewrite, and read its reply."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._grading import strip_thinking
from clpo_trl._options import option, require_one_of, require_positive
from clpo_trl._prompts import Prompt, plain_text
from clpo_trl.methods._context import Context
from clpo_trl.methods._method import Method
from clpo_trl.methods._records import Difficulty, Reply
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest
from clpo_trl.methods._rewriting.words import stops_asking, story_and_question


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


@dataclass(kw_only=True)
class Prompting(Method):
    """The part of `Rewriting` in which the policy or the teacher writes. Without `chat`, a request is plain text."""

    rewrite_max_completion_length: int = option(512, "Most tokens that the policy may write for one rewrite.")
    rewrite_temperature: float = option(0.7, "Sampling temperature of the rewrite round.")
    rewrite_show_answer: bool = option(
        None, "Show the gold answer to the rewriter. By default, only if a template of yours holds {answer}."
    )
    simplify_template: str | None = option(
        None, "Request for rewriting a hard problem, with {question} and optionally {answer}. Built in by default."
    )
    diversify_template: str | None = option(None, "As simplify_template, for medium problems.")
    rewrite_keep_question: bool = option(
        False, "Rewrite only the story, and keep the question that ends it. Suits a small model on word problems."
    )
    rewriter: str = option("policy", "Who writes the rewrites: policy or teacher.")

    def __post_init__(self) -> None:
        require_one_of(self, rewriter=("policy", "teacher"))
        require_positive(self, "rewrite_temperature", "rewrite_max_completion_length")
        if self.rewrite_show_answer is None:
            self.rewrite_show_answer = self.template_holds_answer
        for name in ("simplify_template", "diversify_template"):
            if (template := getattr(self, name)) is not None and "{question}" not in template:
                raise InputError(f"{name} must contain {{question}}, where the problem goes.")
            if "{answer}" in (template or "") and not self.rewrite_show_answer:
                raise InputError(f"{name} contains {{answer}}, but rewrite_show_answer is false. Remove one.")

    @property
    def template_holds_answer(self) -> bool:
        return "{answer}" in f"{self.simplify_template} {self.diversify_template}"

    @property
    def shows_answer(self) -> bool:
        return self.rewrite_show_answer

    async def drafted(self, request: RewriteRequest, ctx: Context) -> Draft:
        chat, limit = ctx.chats(self.rewriter), self.rewrite_max_completion_length
        prompt, temperature = self.prompt_for(request, chat), self.rewrite_temperature
        reply = await ctx.write(prompt, by=self.rewriter, temperature=temperature, max_tokens=limit, name="rewrite")
        draft = Draft("", reply.fault) if reply.fault else self.draft_of(request, reply, chat)
        return replace(draft, tokens=reply.tokens, sample=reply.sample)

    def prompt_for(self, request: RewriteRequest, chat: bool) -> Prompt:
        parts, (template, shown, kept) = request.parts, self._laid_out(request)
        if template is not None:
            # One pass and no str.format: questions are full of braces.
            values = {"question": shown, "answer": parts.gold or ""}
            text = re.sub(r"\{(question|answer)\}", lambda match: values[match[1]], template)
            return [{"role": "user", "content": text}] if chat else text

        hard = request.difficulty is Difficulty.HARD
        marks = " Keep each mark such as <code 1> where it belongs." * (bool(parts.code) and "<code " in shown)
        # An option's letter means nothing without the options.
        secret = self.shows_answer and parts.gold is not None and not parts.options
        form = _STORY if kept else _PROBLEM
        values = {"secret": f"Secret answer: {parts.gold}\n" * secret, "shown": shown, "marks": marks}
        values |= {"manner": form.simpler if hard else form.varied, "limit": str(self.rewrite_max_completion_length)}
        values |= {"aim": "Spell out what it only implies." if hard else "Change the order where you can."}
        turns = [{"role": "user", "content": form.request.format(**values)}]
        if self.rewriter == "policy":  # with no example, a small or a base model keeps the form no other way
            turns.append({"role": "assistant", "content": form.opening.format(**values)})
        return turns if chat else plain_text(turns)

    def draft_of(self, request: RewriteRequest, reply: Reply, chat: bool) -> Draft:
        template, shown, kept = self._laid_out(request)
        tag = "text" if kept else "problem"
        start, end = f"<{tag}>", f"</{tag}>"
        delimited = template is None or start in template
        begun = self.rewriter == "policy" and template is None and start not in reply.text.partition(end)[0]
        text = strip_thinking(reply.text)
        # A model may run on after its closing tag. A chat model that opened the tag itself may still be thinking.
        ran_on = delimited and (begun or not chat) and end in reply.text
        if text is None or (reply.truncated and not ran_on):
            return Draft(reply.text.strip(), "cut_off")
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

    def _laid_out(self, request: RewriteRequest) -> tuple[str | None, str, str]:
        """The user's template, the wording that the rewriter is shown, and the question if that is kept from it."""
        template = self.simplify_template if request.difficulty is Difficulty.HARD else self.diversify_template
        if self.rewrite_keep_question and template is None:
            return None, *story_and_question(request.parts.wording)
        return template, request.parts.wording, ""
