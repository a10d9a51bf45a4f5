"""A model behind an OpenAI-style endpoint."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._grading import strip_thinking
from clpo_trl._methods.records import Prompt
from clpo_trl._ranks import slowly_on_main, waiting_for

_KEY = "OPENAI_API_KEY"
_SECONDS_TO_GREET = 60.0


class Reply(NamedTuple):
    text: str = ""
    """Without its thinking."""
    truncated: bool = False
    failure: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    thinking: str = ""


class Teacher:
    """The first process makes all requests, so the limit on them holds for the run. All get every reply."""

    def __init__(self, args: Any) -> None:
        self._args = args
        self._spent: Counter[str] = Counter()

    def require_answer(self) -> None:
        """Send one real request, which shows a wrong address, name, key or field before the GPUs wait for it."""
        args = self._args
        with self._client(min(args.teacher_timeout, _SECONDS_TO_GREET)) as client:
            failure = self._request(client, args.rewrite_temperature, 16, "Say hello.").failure
        if failure:
            raise InputError(
                f"The teacher {args.teacher_model!r} at {args.teacher_base_url} does not answer: {failure}\nStart its "
                f"server, and check teacher_model, teacher_base_url (which usually ends in /v1) and {_KEY}."
            )

    def ask(self, prompts: Sequence[Prompt], temperature: float) -> list[Reply]:
        replies = slowly_on_main(lambda: self._ask_all(prompts, temperature))
        for reply in replies:
            self._spent.update(requests=1, failed=int(reply.failure is not None))
            self._spent.update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
        return replies

    def take_metrics(self) -> dict[str, int]:
        """What was asked of it since the last call."""
        spent, self._spent = self._spent, Counter()
        return {f"teacher/{name}": spent[name] for name in ("requests", "failed", "prompt_tokens", "completion_tokens")}

    def _ask_all(self, prompts: Sequence[Prompt], temperature: float) -> list[Reply]:
        args = self._args
        threads = max(1, min(args.teacher_concurrency, len(prompts)))
        with self._client(args.teacher_timeout) as client, ThreadPool(threads) as pool, waiting_for("the teacher"):
            request = partial(self._request, client, temperature, args.teacher_max_completion_length)
            replies = pool.map(request, prompts, chunksize=1)
        if failures := [reply.failure for reply in replies if reply.failure]:
            warnings.warn(
                f"{len(failures)} of {len(replies)} requests to the teacher failed, and the run goes on without their "
                f"replies. The first: {failures[0]}",
                stacklevel=1,
            )
        return replies

    def _client(self, timeout: float) -> Any:
        from openai import OpenAI

        # The client demands a key, which a local server ignores.
        key, args = os.environ.get(_KEY, "").strip() or "none", self._args
        return OpenAI(
            base_url=args.teacher_base_url, api_key=key, timeout=timeout, max_retries=args.teacher_max_retries
        )

    def _request(self, client: Any, temperature: float, limit: int, prompt: Prompt) -> Reply:
        fields = {"temperature": temperature, "max_completion_tokens": limit}
        fields |= self._args.teacher_generation_kwargs or {}
        try:
            response = client.chat.completions.create(
                model=self._args.teacher_model,
                messages=[{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt,
                extra_body={name: value for name, value in fields.items() if value is not None},
            )
            choice, usage = response.choices[0], response.usage
            text = strip_thinking(whole := choice.message.content or "")
            thinking = _thinking(choice.message, whole.removesuffix(text or ""))
            counts = [int(getattr(usage, name, None) or 0) for name in ("prompt_tokens", "completion_tokens")]
        except Exception as error:  # the client passes a malformed response on as it is
            return Reply(failure=_without_key(f"{type(error).__name__}: {error}")[:300])
        truncated = text is None or choice.finish_reason == "length"
        return Reply(_without_key(text or ""), truncated, None, counts[0], counts[1], _without_key(thinking))


def _thinking(message: Any, inline: str) -> str:
    """A server that parses the thinking out has one of two names for it."""
    parsed = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None)
    return str(parsed or re.sub(r"</?think(?:ing)?>", "", inline)).strip()


def _without_key(text: str) -> str:
    """A server may quote the key. One of a few letters is a stand-in, and may be any word."""
    key = os.environ.get(_KEY, "").strip()
    return text.replace(key, f"<{_KEY}>") if len(key) >= 8 else text
