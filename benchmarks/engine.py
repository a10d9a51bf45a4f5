"""Quick sampling on a CPU for a small Qwen3 or Llama, in the place that vLLM has for a large one.

Unlike transformers' `generate`, it reads each distinct prompt once, writes into a cache of fixed size, and drops rows
that have ended. Training passes still go through transformers.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad, rms_norm, silu

from clpo_trl._sampling.engine import Output, Request


def _product(weight: Tensor, packed: torch.dtype | None) -> Callable[[Tensor], Tensor]:
    """With few rows, a plain product spends half of its time laying out a large weight. `packed` does that once."""
    if packed is None:
        return partial(linear, weight=weight)
    laid_out = torch.ops.mkldnn._reorder_linear_weight(weight.to(packed))
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.to(packed), laid_out, None, "none", [], "").float()


class _Batch:
    """The weights as they are now, and a cache for one batch."""

    def __init__(self, model: Any, prompts: Tensor, mask: Tensor, room: int, packed: torch.dtype | None) -> None:
        config, self._model = model.config, model
        self._heads, self._size, self._epsilon = config.num_attention_heads, config.head_dim, config.rms_norm_eps
        self._shared = config.num_key_value_heads
        self._layers = [self._joined(layer, packed) for layer in model.model.layers]
        self._head = _product(model.lm_head.weight, packed)
        length, self._filled = prompts.size(1) + room, 0
        distinct, copies = torch.cat([prompts, mask], dim=1).unique(dim=0, return_inverse=True)
        prompts, mask = distinct.chunk(2, dim=1)
        self._cache = [torch.empty(2, len(prompts), self._shared, length, self._size) for _ in self._layers]
        self._hidden = pad((1.0 - mask) * -1e9, (0, room))[:, None, None]
        # Rotary positions are relative, so the padding on the left may take the first of them.
        self._cos, self._sin = (
            its[0, :, None] for its in model.model.rotary_emb(mask * 1.0, torch.arange(length)[None])
        )
        self._sin = self._sin * torch.tensor([-1.0, 1.0]).repeat_interleave(self._size // 2)
        self.logits = self.read(prompts)[copies]
        self.keep(copies)

    def keep(self, rows: Tensor) -> None:
        """One layer at a time, so that the cache is never held twice."""
        for layer, cache in enumerate(self._cache):
            self._cache[layer] = cache.new_empty(2, len(rows), *cache.shape[2:])
            self._cache[layer][..., : self._filled, :] = cache[..., : self._filled, :].index_select(1, rows)
        self._hidden = self._hidden[rows]

    def read(self, tokens: Tensor) -> Tensor:
        """The logits that follow these further tokens."""
        (rows, count), start = tokens.shape, self._filled
        end = self._filled = start + count
        hidden = self._hidden[..., :end] + torch.full((count, end), -1e9).triu(start + 1)
        # The heads that share their keys are read as further queries.
        hidden, sizes = hidden.repeat(1, 1, self._heads // self._shared, 1), [self._heads, self._shared]
        cos, sin, state = self._cos[start:end], self._sin[start:end], self._model.model.embed_tokens.weight[tokens]
        for (norms, attend, out, widen, narrow), (keys, values) in zip(self._layers, self._cache, strict=True):
            heads = attend(self._normed(state)).view(rows, count, -1, self._size)
            turned, value = heads.split([sum(sizes), self._shared], dim=2)
            turned = turned if norms is None else self._normed(turned) * norms
            query, key = (turned * cos + turned.roll(self._size // 2, -1) * sin).transpose(1, 2).split(sizes, dim=1)
            keys[:, :, start:end], values[:, :, start:end] = key, value.transpose(1, 2)
            query = query.reshape(rows, self._shared, -1, self._size) * self._size**-0.5
            mixed = (query @ keys[:, :, :end].mT + hidden).softmax(-1) @ values[:, :, :end]
            state = state + out(mixed.view(rows, self._heads, count, -1).transpose(1, 2).flatten(2))
            gate, up = widen(self._normed(state)).chunk(2, dim=-1)
            state = state + narrow(silu(gate) * up)
        return self._head(self._normed(state[:, -1]) * self._model.model.norm.weight)

    def _normed(self, values: Tensor) -> Tensor:
        return rms_norm(values, values.shape[-1:], eps=self._epsilon)

    def _joined(self, layer: Any, packed: torch.dtype | None) -> tuple[Any, ...]:
        """A layer's weights, with each norm's gains taken into the product that follows it."""
        attention, mlp, norms = layer.self_attn, layer.mlp, None
        attend = torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
        widen = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]).mul_(layer.post_attention_layernorm.weight)
        if hasattr(attention, "q_norm"):
            norms = torch.stack([attention.q_norm.weight] * self._heads + [attention.k_norm.weight] * self._shared)
        weights = attend.mul_(layer.input_layernorm.weight), attention.o_proj.weight, widen, mlp.down_proj.weight
        return norms, *(_product(weight, packed) for weight in weights)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def _decode(
    model: Any,
    prompts: Tensor,
    mask: Tensor,
    requests: Sequence[Request],
    shares: Callable[[int], Tensor],
    packed: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    """The completions, with -1 after their ends, and their entropies. `shares` gives a place's draws from 0 to 1."""
    limit, most = max(one.max_tokens for one in requests), max(len(one.stop_ids) for one in requests)
    limits = torch.tensor([one.max_tokens for one in requests])
    temperatures = torch.tensor([[max(one.temperature, 1e-20)] for one in requests])
    stops = torch.tensor([[*one.stop_ids, *[-1] * (most - len(one.stop_ids))] for one in requests])
    batch = _Batch(model, prompts, mask, limit, packed)
    replies, entropies = torch.full((len(prompts), limit), -1), torch.zeros(len(prompts), limit)
    rows, ended, logits = torch.arange(len(prompts)), torch.zeros(len(prompts), dtype=torch.bool), batch.logits
    for place in range(limit):
        chances = (logits / temperatures).softmax(-1)
        totals = chances.cumsum(-1)
        drawn = torch.searchsorted(totals, shares(place)[rows] * totals[:, -1:])
        replies[rows, place] = drawn[:, 0].masked_fill(ended, -1)
        entropies[rows, place] = torch.special.entr(chances).sum(-1)
        ended |= (drawn == stops).any(1) | (limits == place + 1)
        if ended.all():
            break
        if 3 * ended.sum() >= len(rows):  # copying the cache costs about one step
            going = (~ended).nonzero()[:, 0]
            rows, ended, drawn = rows[going], ended[going], drawn[going]
            limits, temperatures, stops = limits[going], temperatures[going], stops[going]
            batch.keep(going)
        logits = batch.read(drawn)
    return replies[:, : place + 1], entropies[:, : place + 1]


def sample(
    model: Any, prompts: Tensor, mask: Tensor, limit: int, temperature: float = 1.0, packed: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    """For a score, from torch's generator: the completions, padded on the right, and the entropy at each token."""
    alike = [Request((), limit, temperature, 0, [model.config.eos_token_id])] * len(prompts)
    replies, entropies = _decode(model, prompts, mask, alike, lambda _: torch.rand(len(prompts), 1), packed)
    return replies.masked_fill(replies < 0, model.config.pad_token_id), entropies


class Engine:
    """For a trainer. It knows no stop strings, and no filter such as top-k."""

    def __init__(self, model: Any, packed: torch.dtype | None = None) -> None:
        self._model, self._packed = model, packed

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output]]:
        if not requests:
            return
        if any(one.stop_strings for one in requests):
            raise ValueError("The benchmarks' engine takes no stop strings.")
        width, limit = max(len(one.prompt_ids) for one in requests), max(one.max_tokens for one in requests)
        prompts = torch.tensor([[-1] * (width - len(one.prompt_ids)) + list(one.prompt_ids) for one in requests])
        generators = [random.Random(one.seed) for one in requests]
        shares = torch.tensor([[its.random() for _ in range(limit)] for its in generators]).T[..., None]
        inputs = prompts.clamp(min=0), (prompts >= 0).long()
        replies, _ = _decode(self._model, *inputs, requests, lambda place: shares[place], self._packed)
        yield from enumerate(Output([token for token in reply if token >= 0]) for reply in replies.tolist())


def install(trainer: Any, packed: torch.dtype | None = None) -> None:
    trainer._sampler.backend.engine = Engine(trainer.model, packed)
