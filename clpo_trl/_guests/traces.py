"""Experts' solutions, from the problems' `trace` column or from the teacher."""

import re
from collections.abc import Sequence
from typing import Any

from clpo_trl._grading import strip_thinking
from clpo_trl._methods.records import Problem, Sample
from clpo_trl._sampling.sampler import PolicySampler
from clpo_trl._sampling.teacher import Reply, Teacher

_OPENING, _CLOSING = "<think>", "</think>"


class Tracer:
    def __init__(self, args: Any, sampler: PolicySampler, teacher: Teacher) -> None:
        self._args, self._sampler, self._teacher = args, sampler, teacher

    def traces(self, problems: Sequence[Problem]) -> list[Sample | str]:
        prompts = [problem["prompt"] for problem in problems]
        if self._args.trace_source == "teacher":
            replies = self._teacher.ask(prompts, self._args.temperature)
        else:
            replies = [Reply(problem.get("trace") or "") for problem in problems]
        return [self._read(ids, reply) for ids, reply in zip(self._sampler.encode(prompts), replies, strict=True)]

    def _read(self, prompt_ids: list[int], reply: Reply) -> Sample | str:
        if reply.failure or reply.truncated:
            return "request_failed" if reply.failure else "cut_off"
        trace = f"{_OPENING}\n{reply.thinking}\n{_CLOSING}\n\n{reply.text.strip()}" if reply.thinking else reply.text
        trace = going_on_from(self._sampler.tokenizer.decode(prompt_ids[-32:]), trace)
        return self._sampler.as_sample(prompt_ids, trace, self._args.max_completion_length)


def going_on_from(prompt: str, trace: str) -> str:
    """The trace as it must go on, if the prompt has opened the thinking, or closed it as well."""
    if prompt.rstrip().endswith(_CLOSING):
        return (strip_thinking(trace) or "").lstrip()
    if not prompt.rstrip().endswith(_OPENING) or not trace.strip():
        return trace
    has_thinking = _OPENING in trace or _CLOSING in trace
    return re.sub(rf"\A\s*{_OPENING}\s*", "", trace) if has_thinking else f"\n{_CLOSING}\n\n{trace}"
