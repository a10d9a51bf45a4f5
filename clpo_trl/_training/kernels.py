"""transformers' kernels from the Hub, which are off unless the user asks for them.

By default, a model on a GPU fetches them when it loads and at each `train()` and `eval()`, and raises if it cannot.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from accelerate.utils import patch_environment
from torch import nn
from transformers import PreTrainedModel


def models_in(holder: Any) -> Iterator[PreTrainedModel]:
    """The outermost transformers models in an adapter, a wrapper or a model. A name or a function has none."""
    if isinstance(holder, PreTrainedModel):
        yield holder
    elif isinstance(holder, nn.Module):
        for child in holder.children():
            yield from models_in(child)


@contextmanager
def kernels_as_asked(trainer: Any, policy: Any, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """For all models that load in this block, and for the policy and the reward models that were given as objects."""
    wanted = bool(kwargs.get("use_kernels", kwargs.get("kernel_config")))
    _switch(policy, wanted)
    with nullcontext() if wanted else patch_environment(USE_HUB_KERNELS="0"):
        yield
    for function in () if wanted else trainer.reward_funcs:
        _switch(function, False)


def _switch(holder: Any, on: bool) -> None:
    for model in models_in(holder):
        if model.use_kernels != on:
            model.use_kernels = on


def share_kernels(policy: Any, reference: Any) -> None:
    """A model chooses its kernels when its mode changes, by that mode and its device. A reference's never changes."""
    for leader, follower in zip(models_in(policy), models_in(reference), strict=False):
        if leader.use_kernels:
            for model in (leader, follower):  # the policy too may have chosen before it reached the GPU
                model.set_use_kernels(True, mode=leader.kernels_mode)
