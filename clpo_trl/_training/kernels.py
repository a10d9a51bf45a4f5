"""transformers' kernels from the Hub, which are off unless the user asks for them.

By default, a model on a GPU fetches them when it loads and at each `train()` and `eval()`, and raises if it cannot.
"""

from collections.abc import Iterator
from typing import Any

from torch import nn
from transformers import PreTrainedModel


def models_in(holder: Any) -> Iterator[PreTrainedModel]:
    """The outermost transformers models in an adapter, a wrapper or a model. A name or a function has none."""
    if isinstance(holder, PreTrainedModel):
        yield holder
    elif isinstance(holder, nn.Module):
        for child in holder.children():
            yield from models_in(child)


def switch_kernels(holder: Any, on: bool) -> None:
    for model in models_in(holder):
        if model.use_kernels != on:
            model.use_kernels = on


def share_kernels(policy: Any, reference: Any) -> None:
    """A model chooses its kernels when its mode changes, by that mode and its device. A reference's never changes."""
    for leader, follower in zip(models_in(policy), models_in(reference), strict=False):
        if leader.use_kernels:
            for model in (leader, follower):  # the policy too may have chosen before it reached the GPU
                model.set_use_kernels(True, mode=leader.kernels_mode)
