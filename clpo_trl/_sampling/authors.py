"""The two models that can be asked for a text, behind one call: the policy and the teacher."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from clpo_trl._methods.records import Prompt, Sample, SamplingParams
from clpo_trl._sampling.sampler import PolicySampler
from clpo_trl._sampling.teacher import Teacher


class Answer(NamedTuple):
    text: str = ""
    truncated: bool = False
    tokens: int = 0
    """Of the policy. The teacher's are counted apart."""
    fault: str | None = None
    """Why there is no text."""
    sample: Sample | None = None
    """Only the policy gives one."""


class Author(Protocol):
    chat: bool

    def answer(self, prompts: Sequence[Prompt], seed: str, temperature: float, limit: int) -> list[Answer]:
        """One for each prompt, the same on every process."""


class PolicyAuthor:
    def __init__(self, sampler: PolicySampler) -> None:
        self._sampler, self.chat = sampler, sampler.tokenizer.chat_template is not None

    def answer(self, prompts: Sequence[Prompt], seed: str, temperature: float, limit: int) -> list[Answer]:
        answers = [Answer(fault="too_long")] * len(prompts)
        lengths = map(len, self._sampler.encode(prompts, is_solution=False))
        if asked := [i for i, length in enumerate(lengths) if length + limit <= self._sampler.max_length]:
            params = SamplingParams(1, seed, temperature, limit, is_solution=False)
            for i, (sample,) in zip(asked, self._sampler.sample([prompts[i] for i in asked], params), strict=True):
                answers[i] = Answer(sample.text, sample.truncated, sample.length, sample=sample)
        return answers


class TeacherAuthor:
    """It has a limit of its own, since it may think first."""

    chat = True

    def __init__(self, teacher: Teacher) -> None:
        self._teacher = teacher

    def answer(self, prompts: Sequence[Prompt], seed: str, temperature: float, limit: int) -> list[Answer]:
        replies = self._teacher.ask(prompts, temperature)
        return [Answer(reply.text, reply.truncated, fault=reply.failure and "request_failed") for reply in replies]
