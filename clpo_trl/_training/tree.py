"""Read a pass's rows as one, in which what their prompts start with comes once. Each token sees only its own row's."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import MODEL_FOR_MASKED_LM_MAPPING, DynamicCache, DynamicLayer

from clpo_trl._compat.members import attention_of
from clpo_trl._training.kernels import models_in


def sharing_span(*holders: Any) -> int:
    """The length of a row in which masked attention costs as much as all else. 0 if a tree would change the result.

    Tokens must meet in full attention alone, and take their places from `position_ids`.
    """
    models = [model for holder in holders for model in models_in(holder)]
    adapters = [its for holder in holders for its in getattr(holder, "peft_config", {}).values()]
    if any(getattr(its, "alora_invocation_tokens", None) for its in adapters):  # which it looks for in each row
        return 0
    for model in models:
        if model.is_remote_code() or not model.is_backend_compatible() or attention_of(model) != "sdpa":
            return 0
        if type(model.config) in MODEL_FOR_MASKED_LM_MAPPING:  # such as RoBERTa, whose positions do not start at 0
            return 0
        if {type(layer) for layer in DynamicCache(config=model.config).layers} != {DynamicLayer}:
            return 0
    return 4 * int(models[0].config.get_text_config().hidden_size)


def shared_lengths(prompts: Sequence[Any]) -> list[int]:
    """How many tokens each row takes from the one before. A prompt's last is scored, so each row has its own."""
    lengths = []
    for one, other in pairwise([(), *prompts]):
        most = max(min(len(one), len(other)) - 1, 0)
        lengths.append(int(np.equal(one[:most], other[:most]).cumprod().sum()))
    return lengths


@dataclass(frozen=True)
class Tree:
    sources: Tensor
    """Where each token lies in the pass's rows, laid end to end."""
    ends: Tensor
    """Each token is seen from its own place up to this one. Padding follows the sources, and sees itself."""

    @classmethod
    def of(cls, prompts: Sequence[Any], lengths: Sequence[int], size: int, mask: Tensor) -> "Tree":
        sources, ends, path, count = [], torch.arange(size) + 1, torch.arange(0), 0
        for row, (shared, length) in enumerate(zip(shared_lengths(prompts), lengths, strict=True)):
            sources.append(row * mask.size(1) + torch.arange(shared, length))
            path = torch.cat([path[:shared], count + torch.arange(length - shared)])
            ends[path] = count = count + length - shared
        return cls(torch.cat(sources).to(mask.device), ends.to(mask.device))

    def packed(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        sources = pad(self.sources, (0, len(self.ends) - len(self.sources)))[None]
        places = torch.arange(len(self.ends), device=sources.device)
        sees = (places[:, None] >= places) & (places[:, None] < self.ends)
        ours = {"position_ids": sources % inputs["input_ids"].size(1), "attention_mask": sees[None, None]}
        return {name: its.flatten(0, 1)[sources] for name, its in inputs.items()} | ours

    def unpacked(self, values: Tensor, mask: Tensor) -> Tensor:
        return values.new_zeros(mask.numel()).index_copy(0, self.sources, values[0, : len(self.sources)]).view_as(mask)
