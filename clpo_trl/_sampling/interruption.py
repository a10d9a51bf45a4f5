"""Stop a completion that runs long, insert a text that asks for the answer, and let it go on (ScaleRL, 2510.13786)."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._grading import extract_answer, strip_thinking
from clpo_trl._sampling.engine import Numbered, Output, Request
from clpo_trl._sampling.reader import Reader

DEFAULT_TEXT = "\n\nAnswer:"
_TIME_IS_UP = "\n\nMy time is up, so I will answer now.\n"
_LEAST_ANSWER = 2
"""A token, and the end of the turn."""


class _Part(NamedTuple):
    place: int
    request: Request
    begun: Output | None = None


@dataclass(frozen=True)
class Interruption:
    reader: Reader
    at: int | None
    """None interrupts nothing."""
    text: str | None
    limit: int | None

    def __post_init__(self) -> None:
        inserted = len(self._ids(self.reader.can_think))
        if self.at and self.at > (most := (self.limit or math.inf) - inserted - _LEAST_ANSWER):
            fix = f"Lower it to {most} at most." if most > 0 else "Raise the limit."
            raise InputError(
                f"interrupt_at={self.at} leaves no room for an answer within max_completion_length={self.limit}, "
                f"since {inserted} tokens are inserted. {fix}"
            )

    @property
    def latest(self) -> int | None:
        """A place that leaves room for a short answer, if there is any."""
        limit = self.limit or 0
        return max(limit - len(self._ids(self.reader.can_think)) - max(8, limit // 32), 0) or None

    def inserted_after(self, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> list[int]:
        """Nothing if the model is giving its answer already, since a part of one would pass for a second."""
        reply = strip_thinking(self.reader.text(prompt_ids, token_ids))
        line = (reply or "").rstrip().rpartition("\n")[2][-200:]
        return [] if "\\boxed" in line or extract_answer(line) else self._ids(thinking=reply is None)

    def generate(
        self, generate: Callable[[list[Request]], Iterable[Numbered]], requests: Sequence[Request], batch: int = 0
    ) -> Iterator[Numbered]:
        """As an engine does. It holds a `batch` of requests at a time, and interrupted samples go first.

        An engine may take up requests that join its list as it runs. Those that it leaves make its next call. Without
        a `batch` there are just two calls, even for no requests, since processes may share a model.
        """
        if not self.at:
            yield from generate(list(requests))
            return
        queue = deque(_Part(place, self._first_part(request)) for place, request in enumerate(requests))
        parts = [queue.popleft() for _ in range(min(batch or len(queue), len(queue)))]
        for call in count(1):
            asked, served = [part.request for part in parts], 0
            for number, output in generate(asked):
                (place, request, begun), served = parts[number], served + 1
                if begun:
                    yield place, _joined(begun, output)
                elif request != requests[place] and self.reader.is_cut_off(output, request.stop_strings):
                    queue.appendleft(_Part(place, *self._rest(requests[place], output)))
                else:
                    yield place, output
                if queue:
                    parts.append(queue.popleft())
                    asked.append(parts[-1].request)
            parts = parts[served:]  # all of them, on a process that leaves a shared engine to another
            if call > 1 and not (batch and parts):
                return

    def _first_part(self, request: Request) -> Request:
        """A prefix or a long prompt leaves less than the limit. The answer keeps its room all the same."""
        at = self.at or 0
        at -= self.limit - request.max_tokens if self.limit else 0
        return request._replace(max_tokens=min(max(at, 1), request.max_tokens)) if request.is_solution else request

    def _rest(self, request: Request, output: Output) -> tuple[Request, Output]:
        ids, start = self.inserted_after(request.prompt_ids, output.token_ids), len(output.token_ids)
        ids = ids if start + len(ids) + _LEAST_ANSWER <= request.max_tokens else []
        begun = _joined(output, Output(ids, [math.nan] * len(ids), [()] * len(ids)))
        rest = request._replace(
            prompt_ids=[*request.prompt_ids, *begun.token_ids],
            max_tokens=request.max_tokens - len(begun.token_ids),
            seed=request.seed ^ 1 << 57,  # or it would draw the first part's random numbers again
        )
        return rest, begun._replace(inserted=range(start, start + len(ids)) if ids else range(0))

    def _ids(self, thinking: bool) -> list[int]:
        """Thinking is closed once, whether or not the text does that."""
        thought, closer, reply = (self.text or DEFAULT_TEXT).rpartition("</think>")
        if thinking:
            return self.reader.encode(f"{thought if closer else _TIME_IS_UP}</think>{reply}")
        return self.reader.encode(reply if reply.strip() else DEFAULT_TEXT)


def _joined(first: Output, second: Output) -> Output:
    def both(one: Any, other: Any) -> Any:
        return one and [*one, *other]

    return Output(*map(both, first[:3], second[:3]))._replace(inserted=first.inserted)
