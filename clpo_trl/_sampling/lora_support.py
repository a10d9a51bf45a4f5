"""Which adapters vLLM can apply beside their base. Training and evaluation share the rule."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

# vLLM skips some tensors that it has no place for, with at most a warning, so only these are trusted to it.
_PLAIN_TENSOR = re.compile(
    r"base_model\.model\.model\.layers\.\d+\.(self_attn\.(q|k|v|qkv|o)|mlp\.(gate|up|gate_up|down))_proj"
    r"\.lora_[AB]\.weight"
)


def largest_rank(config: Mapping[str, Any]) -> int:
    return int(max([config["r"], *(config.get("rank_pattern") or {}).values()]))


def lora_slot(config: Mapping[str, Any]) -> int:
    """vLLM's smallest `max_lora_rank` that holds the adapter, or else its largest."""
    from vllm.config.lora import MaxLoRARanks

    slots = get_args(MaxLoRARanks)
    return int(min((slot for slot in slots if slot >= largest_rank(config)), default=max(slots)))


def adapter_obstacle(config: Mapping[str, Any], tensors: Iterable[str]) -> str | None:
    """Why vLLM cannot take a LoRA adapter with these settings and tensors, as PEFT saves them."""
    if other := next((name for name in tensors if not _PLAIN_TENSOR.fullmatch(name)), None):
        return f"Only plain LoRA on attention and MLP layers is given to vLLM unmerged, and this adapter has {other}."

    from vllm.config import LoRAConfig
    from vllm.lora.peft_helper import PEFTHelper

    try:
        PEFTHelper.from_dict(dict(config)).validate_legal(LoRAConfig(max_lora_rank=lora_slot(config)))
    except ValueError as error:
        return str(error)
    return None


def base_obstacle(model: str, **options: Any) -> str | None:
    """Why vLLM can apply no adapter to this model. `options` are those of its `ModelConfig`."""
    from vllm.config import ModelConfig

    try:
        base = ModelConfig(model, skip_tokenizer_init=True, **options)
    except (OSError, ValueError, RuntimeError):
        return "vLLM cannot read the base model as it is stored."
    # vLLM names a multimodal model's layers otherwise than its text part was trained, and would apply nothing.
    if not base.is_lora_supported or base.is_multimodal_model:
        return f"vLLM cannot apply this adapter to a {base.architecture}."
    return None
