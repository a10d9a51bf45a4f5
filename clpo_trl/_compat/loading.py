"""Where TRL's loading takes no argument, or leaves the policy and its reference unlike the model that they start as."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from peft import LoraConfig, PeftModel
from peft.utils import TrainableTokensWrapper
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from trl.trainer import grpo_trainer
from trl.trainer.utils import add_fused_lm_head, disable_dropout_in_model

from clpo_trl._compat.members import swapped


@contextmanager
def loading_with(load: Callable[..., Any]) -> Iterator[None]:
    """Within this block, `GRPOTrainer` loads its models by `load`, and prepares them with the functions below."""
    ours = {"disable_dropout_in_model": _disable_dropout, "add_fused_lm_head": _add_fused_head}
    with swapped(grpo_trainer, create_model_from_path=load, **ours), swapped(PeftModel, add_adapter=_add_blank):
        yield


def _disable_dropout(model: nn.Module) -> None:
    """TRL reaches only `nn.Dropout`. Most layers keep their rate as a number, or read it from the config."""
    disable_dropout_in_model(model)
    for module in model.modules():
        for values in (vars(module), vars(getattr(module, "config", module))):
            values |= {name: 0.0 for name, rate in values.items() if "drop" in name and isinstance(rate, float)}


def _add_blank(model: PeftModel, name: str, config: Any, add: Any = PeftModel.add_adapter, **options: Any) -> None:
    """Add an adapter without its initialisation, which for PiSSA or OLoRA would change the base a second time."""
    if isinstance(config := copy(config), LoraConfig):
        config.init_lora_weights = True
    add(model, name, config, **options)


def keep_starting_adapter(model: PeftModel) -> None:
    """As a frozen copy named "ref", unless turning the adapter off gives the model as it starts."""
    config = model.peft_config["default"]
    starts_at_zero = getattr(config, "init_lora_weights", True) in (True, "gaussian")
    # A head with trainable tokens shows them in its `weight` also while they are turned off.
    shows_tokens = isinstance(model.get_output_embeddings(), TrainableTokensWrapper)
    if "ref" not in model.peft_config and (not starts_at_zero or shows_tokens):
        _add_blank(model, "ref", config)
    weights = dict(model.named_parameters())
    for name, weight in weights.items():  # TRL's own copy misses a name that ends with the adapter's
        if (original := f"{name}.".replace(".ref.", ".default.")[:-1]) != name:
            weight.data = weights[original].data.clone()


def _add_fused_head(model: Any, **options: Any) -> None:
    """It knows a logit cap only by Gemma's name, and reads a `bias` that PEFT hides under trainable tokens."""
    config = model.config.get_text_config()
    if cap := getattr(config, "logits_soft_cap", None) or getattr(config, "output_logit_soft_cap", None):
        config.final_logit_softcapping = cap
    if isinstance(head := model.get_output_embeddings(), TrainableTokensWrapper):
        vars(head)["bias"] = head.original_module.bias  # not as a further parameter
    add_fused_lm_head(model, **options)
    model.base_model.register_forward_hook(partial(_enter_head, model))


def _enter_head(model: Any, backbone: nn.Module, inputs: Any, output: Any) -> None:
    """FSDP2 averages a gradient only in a unit that has run. In a wrapper, the head is a unit, and is never called."""
    head = model.get_output_embeddings()
    if isinstance(head, FSDPModule) and isinstance(head.weight, DTensor) and head.weight.requires_grad:
        head(output[0][:, :0])
