"""Keep FSDP2's weights sharded between passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule


@contextmanager
def without_gradient(*models: Any) -> Iterator[None]:
    """A block of passes that no backward pass follows."""
    with torch.no_grad():
        yield
    reshard(*models)


def reshard(*models: Any) -> None:
    """FSDP2 leaves a model's outer weights whole until the backward pass. TRL can send vLLM only sharded ones."""
    for module in (module for model in models if model is not None for module in model.modules()):
        if isinstance(module, FSDPModule):
            module.reshard()
