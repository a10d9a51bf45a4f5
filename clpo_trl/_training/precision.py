"""Trained weights have a master copy in fp32, unless the user names a `dtype` of 16 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import is_peft_model
from trl import GRPOConfig, GRPOTrainer

from clpo_trl._config import CLPOConfig
from clpo_trl._processes.ranks import warn_on_main
from clpo_trl._training.kernels import models_in

_NARROW = (torch.bfloat16, torch.float16)


def is_16_bits(dtype: Any) -> bool:
    return str(dtype).removeprefix("torch.") in ("bfloat16", "float16")


def asks_for_16_bits(args: CLPOConfig, dtype: Any) -> bool:
    """Never with `fp16`, whose scaler takes only fp32 gradients."""
    return is_16_bits(dtype) and not args.fp16


def may_load_in_bf16(args: CLPOConfig, lora: bool) -> bool:
    """Whether FSDP2 would train a bf16 checkpoint to the same weights from bf16 as from fp32.

    In mixed precision it upcasts what is trained, and computes all else in bf16. But LoRA may be merged into its
    frozen base, a synced reference accumulates the policy, and an fp32 head cannot share a unit with a bf16 reference.
    """
    return args.mixed_precision == "bf16" and not (lora or args.sync_ref_model or args.cast_lm_head_to_fp32)


def widen(model: torch.nn.Module, args: GRPOConfig, accelerator: Accelerator, dtype: Any) -> None:
    """In place, so that the user's optimizer and the user's name for the model still hold the trained weights."""
    mixed = accelerator.mixed_precision != "no"
    lora, quantised = is_peft_model(model), _is_quantised(model)
    if accelerator.state.deepspeed_plugin and mixed:
        return  # it makes the copy, and ZeRO-3 cannot gather mixed dtypes
    if getattr(accelerator.state, "fsdp_plugin", None) and may_load_in_bf16(args, lora):
        return  # it makes the copy once the reference has left the host
    asked = asks_for_16_bits(args, dtype)
    if asked and not quantised:  # TRL has narrowed a quantised model's adapter, whatever was asked
        return
    prefix = getattr(model.base_model, "prefix", None) if lora else None
    adapters = {weight for name, weight in model.named_parameters() if prefix and prefix in name}
    others = _narrow_and_trained(model) - adapters
    if others and not quantised:
        model.float()  # only an adapter converts its input, so frozen layers must follow the trained ones
    for weight in adapters | (others if mixed else set()):
        if weight.dtype in _NARROW:
            weight.data = weight.data.float()


@contextmanager
def keeping_precision(trainer: GRPOTrainer, given: Any, dtype: Any) -> Iterator[None]:
    """Around the loading, in which `widen` runs. Brings all that depends on the `given` policy in line with it."""
    was = {name: its.dtype for model in models_in(given) for name, its in _tensors(model) if its.dtype in _NARROW}
    of_quantised = given.parameters() if _is_quantised(given) else ()
    adapter = {weight: weight.data for weight in of_quantised if weight.requires_grad}
    yield
    asked = asks_for_16_bits(trainer.args, dtype)
    for weight, data in adapter.items():  # TRL has rounded it
        if weight.dtype == torch.float32 and (asked or data.dtype == torch.float32):
            weight.data = data.to(weight.device)
    with torch.no_grad():
        # The reference loads from the checkpoint, which may have more digits than the policy was left with.
        for name, tensor in chain.from_iterable(map(_tensors, models_in(trainer.ref_model))):
            if name in was and tensor.dtype == torch.float32:
                tensor.copy_(tensor.to(was[name]))
    if was and trainer.optimizer is not None and trainer.optimizer.state:
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict())  # which gives it the dtype of the weights
    has_copy = (trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled) and trainer.accelerator.mixed_precision != "no"
    if _narrow_and_trained(trainer.model) and not has_copy:
        warn_on_main(
            "The trained weights are in 16 bits with no copy in fp32, so most small updates are rounded away. Use "
            "dtype=float32, or FSDP2 or DeepSpeed in mixed precision."
        )


def _is_quantised(model: Any) -> bool:
    return any(getattr(model, flag, False) for flag in ("is_quantized", "is_loaded_in_4bit", "is_loaded_in_8bit"))


def _narrow_and_trained(model: Any) -> set[torch.Tensor]:
    return {weight for weight in model.parameters() if weight.requires_grad and weight.dtype in _NARROW}


def _tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    return chain(model.named_parameters(), model.named_buffers())
