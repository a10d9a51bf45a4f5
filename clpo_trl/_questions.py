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
    slots = [(problem, "prompt")]
    if not isinstance(problem["prompt"], str):
        users_last = sorted(problem["prompt"], key=lambda message: message["role"] == "user")
        slots = [slot for message in reversed(users_last) for slot in _texts(message)]
    named = problem["problem"].strip() if isinstance(problem.get("problem"), str) else ""
    for holder, key in slots:
        if named and named in holder[key]:
            return holder, key, named
    holder, key = slots[0]
    return holder, key, holder[key]


def _texts(message: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    content = message.get("content")
    if isinstance(content, str):
        return [(message, "content")]
    return [(part, "text") for part in (content or [])[::-1] if part.get("type") == "text"]
