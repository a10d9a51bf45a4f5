"""Sample with transformers, one batch at a time."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from transformers import GenerationConfig

from clpo_trl._compat.generation import decoding_by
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
        with self._ready() as model:
            batches = self._batches(requests, model_max_length(model.config))
            idle = self._agreed(len(batches)) - len(batches)
            yield from enumerate(output for batch in batches for output in self._generate(model, batch))
            for _ in range(idle):
                self._generate(model, [Request([0], 1, 1.0, 0)])

    def _batches(self, requests: Sequence[Request], context: float) -> list[list[Request]]:
        """A row that has ended runs on with its batch, and must not run past the model's last position."""
        batches: list[list[Request]] = []
        width = length = 0
        for request in requests:
            width, length = max(width, len(request.prompt_ids)), max(length, request.max_tokens)
            if not batches or len(batches[-1]) >= self._batch_size or width + length > context:
                batches.append([])
                width, length = len(request.prompt_ids), request.max_tokens
            batches[-1].append(request)
        return batches

    @torch.no_grad()
    def _generate(self, model: Any, batch: Sequence[Request]) -> list[Output]:
        width, padding = max(len(one.prompt_ids) for one in batch), self._tokenizer.pad_token_id or 0
        prompts = [[padding] * (width - len(one.prompt_ids)) + list(one.prompt_ids) for one in batch]
        masks = [[0] * (width - len(one.prompt_ids)) + [1] * len(one.prompt_ids) for one in batch]
        rows = _Rows(batch, width, self._tokenizer, self._device)
        ours = {
            "do_sample": True,
            "temperature": 1.0,
            "max_new_tokens": max(one.max_tokens for one in batch),
            "eos_token_id": sorted(set.intersection(*(set(one.stop_ids) for one in batch))) or None,
            "pad_token_id": padding,
        }
        tokens = model.generate(
            input_ids=torch.tensor(prompts, device=self._device),
            attention_mask=torch.tensor(masks, device=self._device),
            generation_config=_CompleteConfig(**{"disable_compile": True, "top_k": 0, **self._options, **ours}),
            logits_processor=[rows.temper],
            stopping_criteria=[rows.have_ended],
            custom_generate=decoding_by(rows.draw),
        )
        lines = zip(tokens[:, width:].tolist(), rows.lengths.tolist(), strict=True)
        return [Output(line[:length]) for line, length in lines]


class _Rows:
    """Each row's own temperature, generator and stops. `generate` has one of each for a whole batch."""

    def __init__(self, batch: Sequence[Request], width: int, tokenizer: Any, device: torch.device) -> None:
        self._batch, self._width, self._tokenizer = batch, width, tokenizer
        self._generators = [random.Random(one.seed) for one in batch]
        self._temperatures = torch.tensor([[max(one.temperature, 1e-20)] for one in batch], device=device)
        most = max(len(one.stop_ids) for one in batch) + 1
        self._stops = torch.tensor(
            [[*one.stop_ids, *[-1] * (most - len(one.stop_ids))] for one in batch], device=device
        )
        self.lengths = torch.tensor([one.max_tokens for one in batch], device=device)

    def temper(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return (scores - scores.amax(-1, keepdim=True)) / self._temperatures

    def draw(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Leaves each row only the token that it has drawn."""
        chances = scores.softmax(-1).cpu() if scores.is_mps else scores.softmax(-1)  # Apple's GPUs have no float64
        cumulative = chances.cumsum(-1, dtype=torch.float64)
        shares = [
            [its.random() * bool(one.temperature)] for its, one in zip(self._generators, self._batch, strict=True)
        ]
        tokens = torch.searchsorted(cumulative, cumulative.new_tensor(shares) * cumulative[:, -1:], right=True)
        return torch.full_like(scores, -math.inf).scatter(
            1, tokens.clamp(max=scores.size(-1) - 1).to(scores.device), 0.0
        )

    def have_ended(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> torch.Tensor:
        written = input_ids[:, self._width :]
        stopped = (written[:, -1:] == self._stops).any(1)
        if any(one.stop_strings for one in self._batch):
            lines = zip(written.cpu(), self._batch, strict=True)
            stopped |= stopped.new_tensor(
                [has_stop_string(self._tokenizer, ids, one.stop_strings) for ids, one in lines]
            )
        self.lengths = self.lengths.where(~stopped, self.lengths.clamp(max=written.size(1)))
        return self.lengths <= written.size(1)


class _CompleteConfig(GenerationConfig):
    """Takes no sampling defaults from the model's `generation_config.json`, which nobody asked for or recorded.

    `generate` fills each unset field from there, and many have no neutral value to be set to instead.
    """

    def update(self, defaults_only: bool = False, allow_custom_entries: bool = False, **kwargs: Any) -> Any:
        if defaults_only and allow_custom_entries:  # the model's defaults, not transformers' own
            kwargs = {}
        return super().update(defaults_only=defaults_only, allow_custom_entries=allow_custom_entries, **kwargs)
