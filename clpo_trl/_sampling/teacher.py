"""A model behind an OpenAI-style endpoint."""

import asyncio
import random
import re
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._grading import strip_thinking
from clpo_trl._processes.calls import call_async
from clpo_trl._processes.ranks import slowly_on_main, together
from clpo_trl._prompts import Prompt
from clpo_trl._sampling.teacher_keys import OWN_KEY, credentials, without_keys
from clpo_trl._text import printable
from clpo_trl.methods import Reply

_GREETING, _SHORT_REPLY, _SECONDS_TO_GREET = "Say hello.", 16, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 20.0
_REFUSALS = (401, 402, 404)
"""Of the key, the account and the model. No request fares better than another."""
_MOST_LOST = 8
"""Requests in a row, with no reply between them."""


class _Response(NamedTuple):
    text: str = ""
    """Without its thinking."""
    truncated: bool = False
    failure: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    thinking: str = ""
    odd_ending: str | None = None
    """Why a reply that came is of no use, unless that is its length."""
    status: int | None = None
    """Of a failure. 0 if there was no connection, and None if the reply was late or malformed."""
    retry_after: float = 0.0

    @property
    def is_busy(self) -> bool:
        return self.status is not None and (self.status in (0, 408, 409, 429) or self.status >= 500)


class Teacher:
    """The first process makes all requests, so the limit on them holds for the run. All get every reply."""

    def __init__(self, args: CLPOConfig) -> None:
        self._args = args
        self._spent: Counter[str] = Counter()
        self._lost = 0
        self._heard = 0.0
        """When it last answered a request of the run."""
        self._answered: Prompt | None = None
        self._limit_names = ["max_completion_tokens"]

    def require_answer(self, patient: bool = True) -> None:
        """Send one real request, which shows a wrong address, name, key or field before the GPUs wait for it."""
        args = self._args

        async def greet() -> _Response:
            seconds = min(args.teacher_timeout, _SECONDS_TO_GREET)
            async with self._client() as client:
                limit, refusals = _SHORT_REPLY, list[float]()
                while True:
                    reply = await self._attempt(client, _GREETING, args.temperature, limit, seconds)
                    if reply.status == 400 and limit < args.teacher_max_completion_length:  # no room to think
                        limit = args.teacher_max_completion_length
                        continue
                    again = patient and reply.is_busy and (reply.status or len(refusals) < args.teacher_max_retries)
                    if not (again and await self._pause(reply, refusals)):
                        return reply

        if failure := call_async("the teacher", greet).failure:
            raise self._fault("does not answer", failure)

    def ask(self, requests: Sequence[tuple[Prompt, float]]) -> list[Reply]:
        """Each prompt comes with its temperature."""
        with together():
            self._args._require_teacher("ctx.write(by='teacher')")
        replies = slowly_on_main(lambda: call_async("the teacher", lambda: self._ask_all(requests)))
        for reply in replies:
            self._spent.update(requests=1, failed=int(reply.failure is not None))
            self._spent.update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
        failures = [reply.failure for reply in replies if reply.failure]
        faults = [fault for reply in replies if (fault := reply.failure or reply.odd_ending)]
        self._lost = self._lost + len(faults) if len(faults) == len(replies) else 0
        if faults and self._lost >= _MOST_LOST:
            with together():
                raise self._fault(f"has failed {self._lost} requests in a row", faults[0])
        if failures and not self._args.process_index:
            warnings.warn(
                f"{len(failures)} of {len(replies)} requests to the teacher failed, and the run goes on without their "
                f"replies. The first: {failures[0]}",
                stacklevel=1,
            )
        return [Reply(r.text, r.truncated, r.failure and "request_failed", thinking=r.thinking) for r in replies]

    def take_metrics(self) -> dict[str, int]:
        """What was asked of it since the last call."""
        spent, self._spent = self._spent, Counter()
        return {f"teacher/{name}": spent[name] for name in ("requests", "failed", "prompt_tokens", "completion_tokens")}

    async def _ask_all(self, requests: Sequence[tuple[Prompt, float]]) -> list[_Response]:
        began, places = self._heard, asyncio.Semaphore(self._args.teacher_concurrency)
        late: list[str | None] = []

        async def in_turn(prompt: Prompt, temperature: float) -> _Response:
            async with places:
                reply = await self._request(client, prompt, temperature)
            late.extend([reply.failure] * (self._heard == began and reply.status is None))
            if len(late) >= _MOST_LOST:  # rather than wait as long again for the rest
                raise self._fault(f"has failed {len(late)} requests in a row", reply.failure)
            return reply

        try:
            async with self._client() as client, asyncio.TaskGroup() as group:
                tasks = [group.create_task(in_turn(*request)) for request in requests]
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _request(self, client: Any, prompt: Prompt, temperature: float) -> _Response:
        """A failure of this request alone costs one of its retries. One of the teacher is waited out."""
        args, retries, is_up = self._args, self._args.teacher_max_retries, False
        limit, seconds, refusals = args.teacher_max_completion_length, args.teacher_timeout, list[float]()
        while True:
            reply = await self._attempt(client, prompt, temperature, limit, seconds)
            if reply.status in _REFUSALS:
                raise self._fault("refuses the run", reply.failure)
            if not reply.failure:
                self._answered, self._heard = prompt, time.monotonic()
            if not reply.failure or (reply.status is not None and not reply.is_busy):
                return reply
            was_up = is_up
            is_up = reply.status not in (None, 429) and await self._takes(self._answered, client, temperature)
            if (reply.status is None or (was_up and is_up)) and (retries := retries - 1) < 0:
                return reply
            if reply.is_busy and not await self._pause(reply, refusals):
                if await self._takes(self._answered or _GREETING, client, temperature):
                    return reply
                raise self._fault(f"has not answered for {seconds:g} s, which is teacher_timeout", reply.failure)

    async def _takes(self, prompt: Prompt | None, client: Any, temperature: float) -> bool:
        """Whether it still takes a prompt that it has answered before."""
        if prompt is None:
            return False
        reply = await self._attempt(client, prompt, temperature, _SHORT_REPLY, self._args.teacher_timeout)
        return not reply.failure or reply.status == 400  # as from a model that has no room to think

    async def _pause(self, reply: _Response, refusals: list[float]) -> bool:
        """Note when a request was refused, and wait. False once that has gone on too long, with no other reply."""
        refusals.append(now := time.monotonic())
        left = max(self._heard, refusals[0]) + self._args.teacher_timeout - now
        growing = min(_FIRST_PAUSE * 2 ** min(len(refusals), 10), _LONGEST_PAUSE)
        await asyncio.sleep(min(reply.retry_after or growing * random.SystemRandom().uniform(0.5, 1), left))
        return left > 0

    def _client(self) -> Any:
        from openai import AsyncOpenAI

        address = str(self._args.teacher_base_url)
        return AsyncOpenAI(base_url=address, timeout=None, max_retries=0, **credentials(address))

    async def _attempt(self, client: Any, prompt: Prompt, temperature: float, limit: int, seconds: float) -> _Response:
        fields = {"temperature": temperature} | dict.fromkeys(self._limit_names, limit)
        fields |= cast(dict[str, Any], self._args.teacher_generation_kwargs or {})
        try:
            async with asyncio.timeout(seconds):  # the client's own starts again with each byte
                response = await client.chat.completions.create(
                    model=self._args.teacher_model,
                    messages=[{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt,
                    extra_body={name: value for name, value in fields.items() if value is not None},
                )
            choice, usage = response.choices[0], response.usage
            text = strip_thinking(whole := choice.message.content or "")
            thinking = _thinking(choice.message, whole.removesuffix(text or ""))
            (whole + thinking).encode()  # no tokenizer takes half of a surrogate pair
            counts = [int(getattr(usage, name, None) or 0) for name in ("prompt_tokens", "completion_tokens")]
        except Exception as error:  # the client passes a malformed response on as it is
            return _failure(error, seconds)
        if counts[1] > limit:  # this server knows only the older name, which some others refuse
            self._limit_names = ["max_completion_tokens", "max_tokens"]
        truncated = text is None or choice.finish_reason != "stop"
        odd = None
        if choice.finish_reason != "length" and (truncated or not text):
            odd = f"a reply of {len(text or '')} characters, with finish_reason {choice.finish_reason!r:.40}"
        return _Response(without_keys(text or ""), truncated, None, counts[0], counts[1], without_keys(thinking), odd)

    def _fault(self, what: str, failure: str | None) -> InputError:
        return InputError(
            f"The teacher {self._args.teacher_model!r} at {self._args.teacher_base_url} {what}: {failure}\nCheck its "
            f"server, teacher_model, teacher_base_url (which usually ends in /v1) and its key. That is {OWN_KEY}, "
            "since OPENAI_API_KEY goes only to OpenAI, to OPENAI_BASE_URL or to this machine."
        )


def _failure(error: Exception, seconds: float) -> _Response:
    from openai import APIConnectionError, APIStatusError

    cause = f"no whole reply in {seconds:g} s" if isinstance(error, TimeoutError) else error
    reply = _Response(failure=printable(without_keys(f"{type(error).__name__}: {cause}"))[:300])
    if isinstance(error, APIStatusError):
        with suppress(ValueError):
            reply = reply._replace(retry_after=max(0.0, float(error.response.headers.get("retry-after", ""))))
        return reply._replace(status=402 if error.code == "insufficient_quota" else error.status_code)
    return reply._replace(status=0) if isinstance(error, APIConnectionError) else reply


def _thinking(message: Any, inline: str) -> str:
    """A server that parses the thinking out has one of two names for it."""
    parsed = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None)
    return str(parsed or re.sub(r"</?think(?:ing)?>", "", inline)).strip()
