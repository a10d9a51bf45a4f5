"""Quicker products for a model's linear layers, while its weights stand still."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_LEAST_WEIGHTS = 2**18
"""In a smaller layer, converting the rows for oneDNN costs more than it saves."""


@contextmanager
def quick_products(model: Any) -> Iterator[None]:
    """For a block of forward passes. Autocast must be on or off for the whole of it."""
    plain = [its for its in model.modules() if type(its) is nn.Linear and "forward" not in vars(its)]
    products = {layer: product for layer in plain if (product := _product(layer.weight, layer.bias))}
    for layer, product in products.items():
        layer.forward = product
    try:
        yield
    finally:
        for layer in products:
            del layer.forward


def _product(weight: Tensor, bias: Tensor | None) -> Any:
    if type(weight) is not nn.Parameter or weight.dtype != torch.float32 or not weight.numel():  # or it is sharded
        return None
    if torch.is_autocast_enabled(device := weight.device.type):  # which keeps its casts of trained weights only
        narrow = torch.get_autocast_dtype(device)
        return None if weight.requires_grad else partial(linear, weight=weight.to(narrow), bias=bias)
    if weight.is_cpu and weight.numel() >= _LEAST_WEIGHTS and _prefers_onednn():
        return lambda rows: linear(rows.to_mkldnn(), weight, bias).to_dense()
    return None


def _prefers_onednn() -> bool:
    """On AMD's processors, which alone have SSE4a, torch's usual MKL gets half of what AVX-512 can do."""
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(cpu.get("sse4a") and cpu.get("avx512_f") and torch.backends.mkldnn.is_available())
