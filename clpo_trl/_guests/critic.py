"""Ask the policy or the teacher for critiques, and write the requests to solve again."""

from collections.abc import Sequence
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._grading import strip_thinking
from clpo_trl._grading.golds import usable_gold
from clpo_trl._methods.records import Attempt, Critique, Problem, Prompt, Sample
from clpo_trl._prompts import PLAIN_ENDING, count_tokens, request_kwargs
from clpo_trl._questions import question_of, with_question
from clpo_trl._sampling.authors import Answer, Author, PolicyAuthor, TeacherAuthor
from clpo_trl._sampling.sampler import PolicySampler
from clpo_trl._sampling.teacher import Teacher

_SHOWN = "Problem: {question}\n\n<attempt>{attempt}</attempt>\n\n"
_CRITIQUE = (
    _SHOWN + "{verdict} Go through the attempt step by step, and say where it goes wrong and why. Do not solve the "
    "problem. Reply in under {limit} tokens."
)
_REVIEW = (
    _SHOWN + "Check this attempt step by step, and point out any error. End by saying whether it is right or wrong. "
    "Reply in under {limit} tokens."
)
_REFINE = (
    "{question}\n\n<attempt>{attempt}</attempt>\n\n<critique>{critique}</critique>\n\nNow solve the problem from the "
    "start, and show the working. Write as if you saw it for the first time, with no word of the attempt or the "
    "critique."
)
_GOLD_TOKENS = 64
"""Allowed for in the engine's length."""


def room_for_critiques(args: Any, tokenizer: Any, max_length: float) -> int:
    """The tokens that the policy needs for its longest request and the reply, without the problem."""
    limit, refines = args.critique_max_completion_length, args.method != "critique_ft"
    request = _as_request(_REFINE + _CRITIQUE, tokenizer.chat_template is not None)
    (words,) = count_tokens(tokenizer, [request], request_kwargs(request, args.chat_template_kwargs))
    # A fixed critique is only the verdict. Any other takes the limit, as does the attempt.
    critique = 0 if refines and args.critic == "fixed" else limit
    room = words + _GOLD_TOKENS + limit + critique + (args.max_completion_length or 1) * refines
    if room >= max_length:
        raise InputError(
            f"method={args.method} needs {room} tokens beyond the problem, for an attempt, its critique and the reply, "
            f"and the model takes {max_length} in all. Lower critique_max_completion_length or max_completion_length."
        )
    return int(room)


class Critic:
    def __init__(self, args: Any, sampler: PolicySampler, teacher: Teacher) -> None:
        self._args, self._sampler, self._limit = args, sampler, args.critique_max_completion_length
        self._teacher = TeacherAuthor(teacher)
        self._author: Author = self._teacher if args.critic == "teacher" else PolicyAuthor(sampler)
        if args._criticises:
            room_for_critiques(args, sampler.tokenizer, sampler.max_length)

    def critique(self, attempts: Sequence[Attempt], seed: str) -> list[Critique]:
        shown = list(map(self._shown, attempts))
        verdicts = [self._verdict(attempt.problem) for attempt in attempts]
        if self._args.critic == "fixed":
            answers = list(map(Answer, verdicts))
        else:
            texts = [_CRITIQUE.format(**its, verdict=verdict) for its, verdict in zip(shown, verdicts, strict=True)]
            requests = [_as_request(text, self._author.chat) for text in texts]
            answers = self._author.answer(requests, seed, self._args.temperature, self._limit)
        return [self._read(a.problem, its, answer) for a, its, answer in zip(attempts, shown, answers, strict=True)]

    def review(self, attempts: Sequence[Attempt]) -> list[Sample | str]:
        texts = [_REVIEW.format(**self._shown(attempt)) for attempt in attempts]
        answers = self._teacher.answer([_as_request(t, True) for t in texts], "", self._args.temperature, self._limit)
        chat = self._sampler.tokenizer.chat_template is not None
        prompts = self._sampler.encode([_as_request(text, chat) for text in texts], is_solution=False)
        return [
            answer.fault or ("cut_off" if answer.truncated else self._sampler.as_sample(ids, answer.text, self._limit))
            for ids, answer in zip(prompts, answers, strict=True)
        ]

    def _shown(self, attempt: Attempt) -> dict[str, Any]:
        """Thinking is left out, unless there is nothing else."""
        text = self._ending(strip_thinking(attempt.sample.text) or attempt.sample.text)
        return {"question": question_of(attempt.problem), "attempt": text, "limit": self._limit}

    def _verdict(self, problem: Problem) -> str:
        gold = usable_gold(problem.get("solution")) if self._args.critique_show_answer else None
        return "The attempt is wrong." + ("" if gold is None else f" The answer is {gold}.")

    def _read(self, problem: Problem, shown: dict[str, Any], answer: Answer) -> Critique:
        """A critique that was cut off is still of use, since it is only read."""
        text = answer.text if self._args.critic == "fixed" else self._ending(strip_thinking(answer.text) or "")
        if answer.fault or not text:
            return Critique("", answer.tokens, fault=answer.fault or "empty")
        prompt = with_question(problem, _REFINE.format(**shown, critique=text))["prompt"]
        (ids,) = self._sampler.encode([prompt])
        if len(ids) + (self._args.max_completion_length or 1) > self._sampler.max_length:
            return Critique(text, answer.tokens, fault="too_long")
        return Critique(text, answer.tokens, prompt)

    def _ending(self, text: str) -> str:
        """As much of the text's end as a critique may take, without control tokens, which would forge a turn."""
        tokenizer = self._sampler.tokenizer
        ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return str(tokenizer.decode(ids[-self._limit :], skip_special_tokens=True)).strip()


def _as_request(text: str, chat: bool) -> Prompt:
    return [{"role": "user", "content": text}] if chat else text + PLAIN_ENDING
