"""Make TRL's loss compute Eq. 2: a KL coefficient for each row, and the update's own normaliser."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from clpo_trl._engine.patching import swapped
from clpo_trl._methods.records import Difficulty
from clpo_trl._training.passes import Pass

MAX_KL_GAP = 20.0
"""The KL estimate is exponential in how far the reference's log-probability exceeds the policy's. One token 89 apart
would overflow it, and the gradient with it, so a larger gap counts as this one."""

_BUCKETS = (*Difficulty, None)


class _RowBeta(torch.Tensor):
    """A (rows, 1) coefficient that passes TRL's `if self.beta != 0.0`, on every rank and even when all are 0.

    That branch holds a collective, so ranks that disagreed on it would hang.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __ne__(self, other: object) -> bool:
        return True


@contextmanager
def weighted(trainer: Any, one: Pass) -> Iterator[dict[str, Any]]:
    """Within this block, TRL's loss of the yielded inputs is this pass's part of the update's loss."""
    beta = (trainer.beta * one.kl_scales).as_subclass(_RowBeta) if trainer.beta else 0.0
    # A copy, since `bound_kl_gap` edits it and a later iteration may use the pass again.
    current = replace(one, inputs=dict(one.inputs))
    with swapped(trainer, beta=beta, current_gradient_accumulation_steps=one.divisor, _current_pass=current):
        yield current.inputs
    if one.busy_share < 1:
        _discount_idle_ranks(trainer._metrics["train"], one.busy_share)


def bound_kl_gap(inputs: dict[str, Any], log_probs: torch.Tensor) -> None:
    """TRL reads the reference from `inputs` after the policy's forward pass, which is when this runs."""
    if "ref_per_token_logps" in inputs:
        inputs["ref_per_token_logps"] = torch.minimum(inputs["ref_per_token_logps"], log_probs.detach() + MAX_KL_GAP)


class TokenMeans:
    """KL and entropy over trained tokens, by difficulty."""

    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(len(_BUCKETS), 3, device=device)  # tokens, KL, entropy

    @torch.no_grad()
    def add(self, one: Pass, log_probs: torch.Tensor, entropies: torch.Tensor) -> None:
        reference = one.inputs.get("ref_per_token_logps")
        gap = torch.zeros_like(log_probs) if reference is None else reference - log_probs
        mask = one.inputs["tool_mask"].bool()
        rows = torch.stack([mask.float(), gap.expm1() - gap, entropies.float()], dim=-1)
        buckets = torch.tensor([_BUCKETS.index(level) for level in one.difficulties], device=rows.device)
        self._sums.index_add_(0, buckets, rows.where(mask.unsqueeze(-1), 0.0).sum(dim=1).float())

    def reduce(self, accelerator: Any, with_kl: bool) -> dict[str, float]:
        """A collective with a fixed shape, so it does not matter which ranks saw which difficulty."""
        sums = accelerator.reduce(self._sums, reduction="sum")
        tokens, kl, entropy = sums.sum(dim=0).tolist()
        means = {"entropy": entropy / tokens} if tokens else {}
        if tokens and with_kl:
            means["kl"] = kl / tokens
            for level, (its_tokens, its_kl, _) in zip(Difficulty, sums.tolist(), strict=False):
                if its_tokens:
                    means[f"kl/{level}"] = its_kl / its_tokens
        return means


def _discount_idle_ranks(metrics: dict[str, list[float]], busy_share: float) -> None:
    """TRL's statistics of vLLM's correction take a 0 from each rank that holds only fillers."""
    for name, values in metrics.items():
        if name.startswith("sampling/") and name.endswith("/mean"):
            values[-1] /= busy_share
        elif name.startswith("sampling/") and name.endswith("/min"):
            values[-1] = float("nan")  # which TRL leaves out of the logged average
