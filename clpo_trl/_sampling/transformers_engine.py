"""Sample with transformers. A batch reads each distinct prompt once, and drops each row as it ends."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicLayer, GenerationConfig

from clpo_trl._compat.decoding import Decoding, decoding_by
from clpo_trl._products import quick_products
from clpo_trl._sampling.engine import Output, Request, has_stop_string, model_max_length


class TransformersEngine:
    def __init__(
        self,
        ready: Callable[[], AbstractContextManager[Any]],
        device: torch.device,
        tokenizer: Any,
        options: Mapping[str, Any],
        batch_size: float = math.inf,
        agreed: Callable[[int], int] = int,
    ) -> None:
        """`ready` gives the model for a block, and `options` are those of a `GenerationConfig`.

        The processes of a sharded model must run equally many batches. `agreed` gives that number from this one's.
        """
        self._ready, self._device, self._tokenizer, self._options = ready, device, tokenizer, options
        self._batch_size, self._agreed = batch_size, agreed

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output]]:
        with self._ready() as model, quick_products(model), _without_cudnn_attention():
            batches = self._batches(requests, model)
            idle = self._agreed(len(batches)) - len(batches)
            for places in batches:
                yield from zip(places, self._generate(model, [requests[place] for place in places]), strict=True)
            for _ in range(idle):
                self._generate(model, [Request([0], 1, 1.0, 0)])

    def _batches(self, requests: Sequence[Request], model: Any) -> list[list[int]]:
        """Equal prompts come together, and like lengths. Padding too must fit within the model's last position."""
        context, prompts = model_max_length(model.config), [tuple(one.prompt_ids) for one in requests]
        # PEFT would put the padding between its virtual tokens and the prompt, and count it in the positions.
        pads = not getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)
        batches: list[list[int]] = []
        width = length = 0
        for place in sorted(range(len(requests)), key=lambda place: (-len(prompts[place]), prompts[place])):
            length = max(length, requests[place].max_tokens)
            fits = width + length <= context and (pads or len(prompts[place]) == width)
            if not (batches and fits and len(batches[-1]) < self._batch_size):
                batches.append([])
                width, length = len(prompts[place]), requests[place].max_tokens
            batches[-1].append(place)
        return batches

    def _generate(self, model: Any, batch: Sequence[Request]) -> list[Output]:
        width, padding = max(len(one.prompt_ids) for one in batch), self._tokenizer.pad_token_id or 0
        prompts = [[padding] * (width - len(one.prompt_ids)) + list(one.prompt_ids) for one in batch]
        masks = [[0] * (width - len(one.prompt_ids)) + [1] * len(one.prompt_ids) for one in batch]
        rows = [_Row(one, self._tokenizer) for one in batch]
        ours = {
            "do_sample": True,
            "temperature": 1.0,
            "max_new_tokens": max(one.max_tokens for one in batch),
            "eos_token_id": sorted(set.intersection(*(set(one.stop_ids) for one in batch))) or None,
            "pad_token_id": padding,
        }
        model.generate(
            input_ids=torch.tensor(prompts, device=self._device),
            attention_mask=torch.tensor(masks, device=self._device),
            generation_config=_CompleteConfig(**{"disable_compile": True, "top_k": 0, **self._options, **ours}),
            custom_generate=decoding_by(lambda decoding: _write(decoding, rows)),
        )
        return [Output(row.tokens) for row in rows]


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """torch prefers it on an H100. It builds a plan for each new length, and each decoding step has one."""
    was = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was)


class _Row:
    """A request's own generator and stops. `generate` has one of each for a whole batch."""

    def __init__(self, request: Request, tokenizer: Any) -> None:
        self.request, self._tokenizer, self.generator = request, tokenizer, random.Random(request.seed)
        self.tokens: list[int] = []
        self.ended = request.max_tokens < 1

    def add(self, token: int, stopped: bool) -> None:
        if not self.ended:
            self.tokens.append(token)
            stopped |= token in self.request.stop_ids or len(self.tokens) >= self.request.max_tokens
            self.ended = stopped or has_stop_string(self._tokenizer, self.tokens, self.request.stop_strings)


def _write(decoding: Decoding, rows: list[_Row]) -> Iterator[None]:
    def temper(ids: Tensor, scores: Tensor) -> Tensor:
        temperatures = scores.new_tensor([[max(row.request.temperature, 1e-20)] for row in rows])
        return (scores - scores.amax(-1, keepdim=True)).div_(temperatures)

    logits = _read_prompts(decoding, [tuple(row.request.prompt_ids) for row in rows])
    while True:
        shares = [row.generator.random() * bool(row.request.temperature) for row in rows]
        tokens = _draw(decoding.filtered(logits, temper), shares)
        for row, (token,), stopped in zip(rows, tokens.tolist(), decoding.write(tokens), strict=True):
            row.add(token, stopped)
        going = [place for place, row in enumerate(rows) if not row.ended]
        if not going:
            return
        if len(going) < len(rows) and decoding.cache is not None:
            # The last rows fill the gaps, so that the others need not move in the cache.
            going = [going.pop() if row.ended else place for place, row in enumerate(rows[: len(going)])]
            decoding.select(going)
            rows = [rows[place] for place in going]
        yield
        logits = decoding.read()


def _read_prompts(decoding: Decoding, prompts: list[tuple[int, ...]]) -> Tensor:
    if (cache := decoding.cache) is None:
        return decoding.read()
    if not cache.offloading:
        cache.layers = [_RoomyLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    places = {prompt: place for place, prompt in enumerate(prompts)}
    decoding.select(list(places.values()))
    logits, numbers = decoding.read(), {prompt: number for number, prompt in enumerate(places)}
    decoding.select(copies := [numbers[prompt] for prompt in prompts])
    return logits[copies]


def _draw(scores: Tensor, shares: list[float]) -> Tensor:
    """For each row, the token at which the probabilities add up to more than its share."""
    chances = scores.softmax(-1).cpu() if scores.is_mps else scores.softmax(-1)  # Apple's GPUs have no float64
    totals = chances.cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(totals, totals.new_tensor(shares)[:, None] * totals[:, -1:], right=True)
    return tokens.clamp(max=scores.size(-1) - 1)


class _RoomyLayer(DynamicLayer):
    """Keeps room for further tokens. `DynamicLayer` copies all its keys and values for each token and each drop."""

    _ROOM = 16
    _stores: Sequence[Tensor] = ()

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.size(-2)
        if self._stores and end <= self._stores[0].size(-2):
            self._stores[0][..., start:end, :], self._stores[1][..., start:end, :] = key_states, value_states
        else:
            self._stores = [pad(its, (0, 0, 0, self._ROOM)) for its in super().update(key_states, value_states)]
        return self._show(end)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        if not self._stores:
            return
        rows = beam_idx.to(self.device)
        if len(rows) > len(self.keys):
            self._stores = [store[rows] for store in self._stores]
        else:
            moved = (rows != torch.arange(len(rows), device=self.device)).nonzero()[:, 0]
            self._stores = [store.index_copy_(0, moved, store[rows[moved]])[: len(rows)] for store in self._stores]
        self._show(self.get_seq_length())

    def _show(self, length: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (store[..., :length, :] for store in self._stores)
        return self.keys, self.values


class _CompleteConfig(GenerationConfig):
    """Takes no sampling defaults from the model's `generation_config.json`, which nobody asked for or recorded.

    `generate` fills each unset field from there, and many have no neutral value to be set to instead.
    """

    def update(self, defaults_only: bool = False, allow_custom_entries: bool = False, **kwargs: Any) -> Any:
        if defaults_only and allow_custom_entries:  # the model's defaults, not transformers' own
            kwargs = {}
        return super().update(defaults_only=defaults_only, allow_custom_entries=allow_custom_entries, **kwargs)
