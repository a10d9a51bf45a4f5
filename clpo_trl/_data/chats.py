"""The problem inside a chat, whether that is a list of messages or a text that a chat template has written."""

import json
import re
from typing import Any, NamedTuple

from clpo_trl._data.rows import LONGEST_TEXT, nested
from clpo_trl._errors import InputError
from clpo_trl._text import excerpt

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "instruction", "[inst]"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "response", "[/inst]"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_ROLE = "|".join(name for name in _ROLES if name.isalpha())
_TOKEN = r"<[|｜][^<>\n]{1,40}[|｜]>|<(?:/?s|bos|eos|(?:start|end)_of_turn)>"
# A turn opens with a token that is its role, or with a token and then the role.
_TOKEN_TURN = re.compile(rf"<[|｜]({_ROLE})[|｜]>|(?:{_TOKEN})({_ROLE})(?=\n|<|\Z)|(\[/?INST\])", re.IGNORECASE)
_WORD_TURN = re.compile(r"(?:### |(?<!\S))(System|User|Human|Instruction|Assistant|Response|USER|ASSISTANT):")


class Turn(NamedTuple):
    role: str
    content: Any
    message: dict[str, Any]


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or ("from" in value and "to" not in value))


def turns_of(value: Any) -> list[Turn] | None:
    """Of a list of messages in OpenAI's or ShareGPT's form. None for anything else."""
    if not isinstance(value, list) or not all(map(is_message, value)):
        return None
    roles = [_ROLES.get(str(one.get("role") or one.get("from")).strip().lower(), "other") for one in value]
    return [Turn(role, one.get("content") or one.get("value"), one) for role, one in zip(roles, value, strict=True)]


def text_of(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("text") for part in content):
        return "\n".join(str(part["text"]) for part in content)
    if not isinstance(content, str | None):
        raise InputError(f"the message {excerpt(content)} is not text. Write the problem as text.")
    return content or ""


def template_turns(text: str) -> list[Turn] | None:
    """The turns of a text that ends with the assistant about to speak. None for an ordinary text."""
    if len(text) > LONGEST_TEXT:
        return None
    text = text.replace("[INST] <<SYS>>", "<|system|>").replace("<</SYS>>", "[INST]") if "<<SYS>>" in text else text
    if ("<" in text or "[INST]" in text) and (turns := _split(text, _TOKEN_TURN)):
        return turns
    # A problem may quote a dialogue, so mere words make a template only if the last turn is still to be spoken.
    if text.rstrip().endswith((":", "<think>")) and (turns := _split(text, _WORD_TURN)):
        role, begun, _ = turns[-1]
        return turns if role == "assistant" and (not begun or begun.endswith("<think>")) else None
    return None


def _split(text: str, opening: re.Pattern[str]) -> list[Turn] | None:
    starts = list(opening.finditer(text))
    ends = [start.start() for start in starts[1:]] + [len(text)]
    turns = [
        Turn(_ROLES[start[start.lastindex or 0].lower()], re.sub(_TOKEN, "", text[start.end() : end]).strip(), {})
        for start, end in zip(starts, ends, strict=False)
    ]
    # What precedes the first turn is a system message, unless it only describes the template.
    if starts and not re.search("(?i)between .*assistant|below is an", opening_words := text[: starts[0].start()]):
        turns.insert(0, Turn("system", re.sub(_TOKEN, "", opening_words).strip(), {}))
    # A template at least closes the user's turn. A problem that only mentions a token does not.
    closed = len(starts) > 1 or (starts and starts[0].start() == 0)
    return turns if closed and any(turn.role == "user" for turn in turns) else None


def spoken(cell: Any, whole: bool = True) -> tuple[str, str]:
    """A cell's system message, and its text or user message, which if `whole` is the only one. Data becomes JSON."""
    cell = [parsed] if is_message(parsed := nested(cell)) else parsed if turns_of(parsed) else cell
    turns = template_turns(cell) if isinstance(cell, str) else turns_of(cell)
    if not turns:
        lines = cell if isinstance(cell, list) and all(isinstance(line, str) for line in cell) else [cell]
        return "", "\n".join(x if isinstance(x, str) else json.dumps(x, ensure_ascii=False, default=str) for x in lines)
    questions = [place for place, turn in enumerate(turns) if turn.role == "user"]
    if len(questions) != 1 and whole:
        fix = "Put the whole problem in one, with role 'user', or pass --dataset_as_is true to keep each `prompt`."
        raise InputError(f"the chat has {len(questions)} user messages. {fix}")
    replies = [place for place, turn in enumerate(turns) if turn.role == "assistant" and [place] > questions]
    said = [turn for turn in turns[: replies[0] if replies and len(questions) < 2 else None] if turn.role != "system"]
    text = "\n\n".join(f"{turn.role}: " * (len(said) > 1) + text_of(turn.content) for turn in said)
    inner, text = ("", text) if isinstance(cell, str) or len(said) > 1 else spoken(text, whole)
    return "\n\n".join([*(text_of(turn.content) for turn in turns if turn.role == "system"), inner]).strip(), text


def replied(turns: list[Turn]) -> Any:
    """The gold that the assistant's closing turn holds, if there is such a turn."""
    if turns[-1].role != "assistant":
        return None
    gold = turns[-1].message.get("ground_truth")
    return text_of(turns[-1].content) if gold is None else gold.get("value", gold) if isinstance(gold, dict) else gold
