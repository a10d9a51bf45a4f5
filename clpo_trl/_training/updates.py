"""Run an update's passes, or make the Trainer's loop pass over an update."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from clpo_trl._training.passes import Pass


def run_passes(trainer: Any, model: Any, passes: Sequence[Pass]) -> Iterator[torch.Tensor]:
    """Forward and backward through each pass, yielding its part of the loss."""
    accelerator = trainer.accelerator
    # Without the reduction, FSDP would hold unsharded gradients. DeepSpeed reads `sync_gradients` for itself.
    can_defer = not trainer.is_deepspeed_enabled and not trainer.is_fsdp_enabled
    for one in passes:
        accelerator.sync_gradients = last = one is passes[-1]
        with accelerator.no_sync(model) if can_defer and not last else nullcontext():
            loss = Trainer.training_step(trainer, model, one)  # GRPOTrainer's only counts its own buffer
        yield loss


def set_skipped(trainer: Any, skipped: bool) -> None:
    """Say, in accelerate's terms, that this step moves nothing. A zero gradient would not do: momentum and decay act.

    The optimizer does not step without `sync_gradients`, and the schedule does not step after an overflow.
    """
    trainer.accelerator.sync_gradients = not skipped
    if trainer.is_deepspeed_enabled:
        trainer.optimizer.optimizer.overflow = skipped
    else:
        trainer.optimizer._is_overflow = skipped


class ResumeOrder(TrainerCallback):
    """TRL's sampler does not know its epoch, so after a resume it would replay the order of the first."""

    sampler: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for _ in range(int(state.epoch or 0) if self.sampler is not None else 0):
            next(iter(self.sampler))  # draws that epoch's permutation
