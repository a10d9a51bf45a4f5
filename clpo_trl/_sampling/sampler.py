"""The policy of a run: from prompts to samples, on any number of processes."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from accelerate.utils import gather_object

from clpo_trl._config import CLPOConfig
from clpo_trl._prompts import Prompt, request_kwargs, token_ids
from clpo_trl._sampling.backends import Backend
from clpo_trl._sampling.engine import Output, Request, seed_of, shares_of
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.reader import Reader
from clpo_trl.methods import Sample
from clpo_trl.methods._context import Order

_LIMIT_OF_LAST_RESORT = 8192
"""For a run that sets none, of a model that has none."""


class Sampler:
    """Each engine samples a share, and all processes get every sample."""

    def __init__(self, backend: Backend, reader: Reader, args: CLPOConfig) -> None:
        self.backend, self.reader, self._args = backend, reader, args
        self.tokenizer, self.max_length = reader.tokenizer, backend.max_length
        self._interruption = Interruption(reader, args.interrupt_at, args.interrupt_text, args._completion_limit)

    def encode(self, prompt: Prompt, is_solution: bool = True) -> list[int]:
        kwargs = self._args.chat_template_kwargs
        return token_ids(self.tokenizer, [prompt], kwargs if is_solution else request_kwargs(prompt, kwargs))[0]

    def sample(self, orders: Sequence[Order], interrupted: bool = True) -> list[list[Sample]]:
        asked = [(order, request) for order in orders for request in self._requests(order)]
        width, rank = self.backend.width, self._args.process_index
        engines = self._args.world_size // width
        share = shares_of(asked, engines)[rank // width]
        requests = [request for _, request in share if request.max_tokens > 0]
        interruption = self._interruption if interrupted else replace(self._interruption, at=None)
        ended = dict(interruption.generate(lambda its: enumerate(self.backend.generate(its)), requests))
        outputs = (ended[place] for place in range(len(requests)))
        mine = [
            self._read(order, request, next(outputs) if request.max_tokens > 0 else Output([]))
            for order, request in (share if rank % width == 0 else ())
        ]
        shares = gather_object([mine])[::width]
        samples = (shares[place % engines][place // engines] for place in range(len(asked)))
        return [[next(samples) for _ in range(order.n)] for order in orders]

    def as_sample(self, prompt_ids: Sequence[int], text: str, max_tokens: int | None) -> Sample | str:
        """Someone else's text as if the policy had written it and ended its turn. Or else why it cannot be."""
        ids = self.reader.as_turn(prompt_ids, text)
        if not self.reader.text((), ids).strip():
            return "empty"
        if len(ids) > min(max_tokens or math.inf, self.max_length - len(prompt_ids)):
            return "too_long"
        return Sample(_array(prompt_ids), _array(ids), self.reader.text(prompt_ids, ids), truncated=False)

    def _requests(self, order: Order) -> list[Request]:
        args, ids = self._args, [*order.prompt_ids, *order.prefix_ids]
        own: Any = args.generation_kwargs or {}
        limit = order.max_tokens or args._completion_limit
        limit, room = limit and max(limit - len(order.prefix_ids), 1), self.max_length - len(ids)
        if (limit or 1) > room and not args.process_index:
            warnings.warn(
                f"A prompt leaves its completion less than its limit, since the model takes {self.max_length} tokens "
                "in all. Shorten the prompts, or with vLLM raise vllm_max_model_length.",
                stacklevel=1,
            )
        first = Request(
            ids,
            int(min(limit or (_LIMIT_OF_LAST_RESORT if room == math.inf else room), room)),
            own.get("temperature", args.temperature) if order.temperature is None else order.temperature,
            seed_of(args.seed, order.seed),
            self.reader.end_tokens,
            self.reader.stop_strings if order.is_solution else (),
            order.is_solution,
        )
        return [first._replace(seed=first.seed + k) for k in range(order.n)]

    def _read(self, order: Order, request: Request, output: Output) -> Sample:
        return Sample(
            _array(request.prompt_ids),
            _array(output.token_ids),
            self.reader.text(order.prompt_ids, [*order.prefix_ids, *output.token_ids]),
            self.reader.is_cut_off(output, request.stop_strings),
            np.array(output.log_probs, dtype=np.float32) if output.log_probs else None,
            _rectangular(output.candidates) if output.candidates else None,
            order.prefix_ids,
            output.inserted,
        )


def _array(ids: Sequence[int]) -> Any:
    """Lists of millions of numbers are slow to gather, and large to hold."""
    return np.array(ids, dtype=np.int32)


def _rectangular(lists: Sequence[Sequence[int]]) -> Any:
    array = np.full((len(lists), max(map(len, lists))), -1, dtype=np.int32)
    for line, values in zip(array, lists, strict=True):
        line[: len(values)] = values
    return array
