"""Ask a model whether a rewrite is still the same problem."""

import re

from clpo_trl._grading import strip_thinking
from clpo_trl._prompts import Prompt
from clpo_trl.methods._context import Context
from clpo_trl.methods._records import Reply

Pair = tuple[str, str]
"""A question and its rewrite."""

REPLY_LENGTH = 8
_TEMPERATURE = 0.01
"""A verdict should not be drawn by lot, and some teachers take no 0."""
_REQUEST = (
    "Here are two problems.\n\n<first>\n{}\n</first>\n\n<second>\n{}\n</second>\n\n"
    "Do they give the same facts and ask for the same thing, so that they must have the same answer? Names, setting "
    "and wording may differ. Reply with one word: yes or no."
)
_VERDICT = re.compile(r"\A\W*(yes|no)\b|\b(yes|no)\W*\Z", re.IGNORECASE)


async def ask_judge(pair: Pair, judge: str, ctx: Context) -> tuple[bool | None, int]:
    """Whether the policy or the teacher finds them the same, if it says, and the policy's tokens for that."""
    request = judge_request(pair, ctx.chats(judge))
    reply = await ctx.write(request, by=judge, temperature=_TEMPERATURE, max_tokens=REPLY_LENGTH, name="judge")
    return says_yes(reply), reply.tokens


def judge_request(pair: Pair, chat: bool) -> Prompt:
    text = _REQUEST.format(*pair)
    return [{"role": "user", "content": text}] if chat else f"{text}\n\nReply:"


def says_yes(reply: Reply) -> bool | None:
    """By the word that opens or ends the reply. The end of a reply that was cut off says nothing."""
    found = _VERDICT.findall(strip_thinking(reply.text) or "")
    words = {(first or last).lower() for first, last in found if first or not reply.truncated}
    return words == {"yes"} if len(words) == 1 else None
