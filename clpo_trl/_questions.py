"""Find the question inside a prompt, and put another in its place. All else in the prompt stays as it is."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

Problem = Mapping[str, Any]
"""One row of the data set: `prompt`, usually `solution`, and whatever else the reward functions read."""


def question_of(problem: Problem) -> str:
    """The `problem` column's text where the prompt holds it, else the last user message or the whole plain prompt."""
    return _locate(dict(problem))[2]


def with_question(problem: Problem, question: str) -> Problem:
    rewritten = {**problem, "prompt": deepcopy(problem["prompt"])}
    holder, key, old = _locate(rewritten)
    before, _, after = holder[key].rpartition(old) if old else ("", "", holder[key])
    holder[key] = before + question + after
    if isinstance(problem.get("problem"), str):
        rewritten["problem"] = question
    return rewritten


def _locate(problem: dict[str, Any]) -> tuple[dict[str, Any], str, str]:
    """The dict and key of the text that holds the question, and the question."""
    prompt = problem["prompt"]
    if isinstance(prompt, str):
        from_user, others = [(problem, "prompt")], []
    else:
        from_user = [slot for message in prompt[::-1] if message["role"] == "user" for slot in _texts(message)]
        others = [slot for message in prompt[::-1] if message["role"] != "user" for slot in _texts(message)]

    named = problem.get("problem")
    if isinstance(named, str) and (named := named.strip()):
        for holder, key in from_user + others:
            if named in holder[key]:
                return holder, key, named
    holder, key = (from_user + others)[0]
    return holder, key, holder[key]


def _texts(message: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    content = message.get("content")
    if isinstance(content, str):
        return [(message, "content")]
    return [(part, "text") for part in (content or [])[::-1] if part.get("type") == "text"]
