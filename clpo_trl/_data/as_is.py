"""Take rows that have a `prompt` as they are, as `trl grpo` does."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from clpo_trl._data.chats import template_turns, text_of, turns_of
from clpo_trl._data.cleaning import require_whole_characters
from clpo_trl._data.columns import recognise
from clpo_trl._data.golds import read_gold
from clpo_trl._data.names import listed
from clpo_trl._data.options import Needs
from clpo_trl._data.problem_set import ProblemSet
from clpo_trl._data.rows import LONGEST_TEXT, SourceRow, is_empty, nested
from clpo_trl._errors import InputError
from clpo_trl._prompts import strip_instructions
from clpo_trl._questions import question_of
from clpo_trl._text import excerpt


def is_prompt(cell: Any) -> bool:
    """Whether TRL could train on it."""
    return isinstance(cell, str) or (isinstance(cell, list) and all(isinstance(x, dict) and "role" in x for x in cell))


def take_as_is(rows: Iterable[SourceRow], needs: Needs, into: ProblemSet) -> None:
    """Changes no column, and adds `problem` and `solution` where a row lacks them."""
    seen: dict[int, dict[str, Any]] = {}  # DAPO's file has each row 100 times, and the copies share one object
    into.columns = ["Prompt: 'prompt', with all other columns for the rewards"]
    for row in rows:
        into.counts["read"] += 1
        with into.reading(row):
            if (key := hash(repr(row.values))) not in seen:
                seen[key] = _completed(row, needs, into)
            if into.rows and type(seen[key]["prompt"]) is not type(into.rows[0]["prompt"]):
                raise InputError("some prompts are chats and some are plain text. Give them all one form.")
            into.rows.append(seen[key])
    into.refuse_if_needed(naming="--solution_column")


def _completed(row: SourceRow, needs: Needs, into: ProblemSet) -> dict[str, Any]:
    values = {name: str(cell) if isinstance(cell, str) else cell for name, cell in row.values.items()}
    if not is_prompt(values.get("prompt")) or not values["prompt"]:
        fix = "Correct it, or pass --dataset_as_is false to build prompts from the other columns."
        raise InputError(f"`prompt` is {excerpt(values.get('prompt'))}, not a text or a list of messages. {fix}")
    if values.pop("image", None) or values.pop("images", None):
        raise InputError("it has a picture, and only text can be trained on. Remove such rows.")
    with suppress(InputError):
        if is_prompt(chat := nested(values["prompt"])):  # a table can hold a chat only as text
            values["prompt"] = chat
    values.setdefault("problem", question := _question(values))
    try:
        question_of(values)
    except IndexError:
        raise InputError("the prompt has no text. Fill it in, or remove the row.") from None
    with suppress(*[] if needs.check_gold else [InputError]):
        has_own = not is_empty(values.get("solution"))
        column, value = next(recognise(row, None, "solution" if has_own else None).gold_cells(row), ((), None))
        gold = read_gold(value, question) if needs.check_gold or not has_own else ""
        if needs.check_gold:
            needs.check_gold(gold)
        if not has_own or (needs.check_gold and isinstance(value, list | dict)):
            values["solution"] = gold
        into.columns[1:] = into.columns[1:] or [f"Gold: {listed([column])}"]
    return values


def _question(values: dict[str, Any]) -> str:
    """The part of the prompt that a rewrite replaces."""
    prompt = values["prompt"]
    turns = turns_of(prompt) or []
    texts = [text_of(turn.content) for turn in turns] or [prompt]
    if sum(map(len, texts)) > LONGEST_TEXT:
        raise InputError(f"the prompt is over {LONGEST_TEXT:,} characters long. Remove the row.")
    require_whole_characters("".join(texts))
    text = next((text_of(turn.content) for turn in turns[::-1] if turn.role == "user"), texts[-1])
    asked = [turn.content for turn in template_turns(text) or [] if turn.role == "user"]
    text = asked[-1] if asked and asked[-1] in text else text
    named = values.get("question")
    return str(named) if isinstance(named, str) and named.strip() and named in text else strip_instructions(text, None)
