"""Stop a completion that runs long, insert a text that asks for the answer, and let it go on (ScaleRL, 2510.13786)."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._grading import strip_thinking
from clpo_trl._sampling.engine import Numbered, Output, Request
from clpo_trl._sampling.reader import Reader

DEFAULT_TEXT = "\n\nAnswer:"
_TIME_IS_UP = "\n\nMy time is up, so I will answer now.\n"
_LEAST_ANSWER = 2
"""A token, and the end of the turn."""


@dataclass(frozen=True)
class Interruption:
    reader: Reader
    at: int | None
    """None interrupts nothing."""
    text: str | None

    def latest(self, limit: int) -> int:
        """A place that leaves room for a short answer."""
        return limit - len(self._ids(self.reader.can_think)) - max(8, limit // 32)

    def inserted_after(self, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> list[int]:
        return self._ids(thinking=strip_thinking(self.reader.text(prompt_ids, token_ids)) is None)

    def require_room(self, limit: float | None) -> None:
        inserted = len(self._ids(self.reader.can_think))
        if self.at and self.at > (most := (limit or math.inf) - inserted - _LEAST_ANSWER):
            raise InputError(
                f"interrupt_at={self.at} leaves no room for an answer within max_completion_length={limit}, since "
                f"{inserted} tokens are inserted. "
                + (f"Lower it to {most} at most." if most > 0 else "Raise the limit.")
            )

    def generate(
        self, generate: Callable[[list[Request]], Iterable[Numbered]], requests: Sequence[Request], batch: int = 0
    ) -> Iterator[Numbered]:
        """As an engine does. An interrupted sample goes on in the next call, beside the next `batch` of requests.

        Without a `batch` there are two calls, even for no requests, since processes may share a model.
        """
        if not self.at:
            yield from generate(list(requests))
            return
        places = range(len(requests))
        stopped: list[tuple[int, Output, Request]] = []
        for fresh in [*([places[start : start + batch] for start in places[::batch]] if batch else [places]), ()]:
            resumed, stopped = stopped, []
            firsts = [_first_part(requests[place], self.at) for place in fresh]
            for number, output in generate([*firsts, *(rest for *_, rest in resumed)]):
                if number >= len(fresh):
                    place, begun, _ = resumed[number - len(fresh)]
                    yield place, _joined(begun, output)
                    continue
                whole = requests[place := fresh[number]]
                if firsts[number] != whole and self.reader.is_cut_off(output.token_ids, whole.stop_strings):
                    stopped.append((place, *self._interrupted(whole, output)))
                else:
                    yield place, output

    def _interrupted(self, request: Request, output: Output) -> tuple[Output, Request]:
        ids, start = self.inserted_after(request.prompt_ids, output.token_ids), len(output.token_ids)
        if start + len(ids) + _LEAST_ANSWER > request.max_tokens:  # a long prompt has taken the room
            ids = []
        begun = _joined(output, Output(ids, [math.nan] * len(ids), [()] * len(ids)))
        rest = request._replace(
            prompt_ids=[*request.prompt_ids, *begun.token_ids],
            max_tokens=request.max_tokens - len(begun.token_ids),
            seed=request.seed ^ 1 << 57,  # or it would draw the first part's random numbers again
        )
        return begun._replace(inserted=range(start, start + len(ids))), rest

    def _ids(self, thinking: bool) -> list[int]:
        """Thinking is closed once, whether or not the text does that."""
        thought, closer, reply = (self.text or DEFAULT_TEXT).rpartition("</think>")
        if thinking:
            return self.reader.encode(f"{thought if closer else _TIME_IS_UP}</think>{reply}")
        return self.reader.encode(reply if reply.strip() else DEFAULT_TEXT)


def _first_part(request: Request, at: int) -> Request:
    return request._replace(max_tokens=min(at, request.max_tokens)) if request.is_solution else request


def _joined(first: Output, second: Output) -> Output:
    def both(one: Any, other: Any) -> Any:
        return one and [*one, *other]

    return Output(*map(both, first[:3], second[:3]))._replace(inserted=first.inserted)
