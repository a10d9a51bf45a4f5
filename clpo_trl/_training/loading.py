"""How the models are loaded: onto which device, and in which dtype."""

import os
from typing import Any

from safetensors import safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file
from transformers.utils.hub import get_checkpoint_shard_files


def leave_placement_to_backend(args: Any) -> None:
    """Under FSDP, TRL would load with `device_map="auto"`, so that each process spread a model over all the GPUs."""
    if args.distributed_state.distributed_type != "NO":
        args.model_init_kwargs = {**(args.model_init_kwargs or {}), "device_map": None}


def launched_with_fsdp2(args: Any) -> bool:
    return os.environ.get("ACCELERATE_USE_FSDP") == "true" and os.environ.get("FSDP_VERSION") == "2" and not args.fsdp


def may_load_in_bf16(args: Any, lora: bool) -> bool:
    """Whether FSDP2 would train a bf16 checkpoint to the same weights from bf16 as from fp32.

    In mixed precision it upcasts what is trained, and computes all else in bf16. But LoRA is merged into its frozen
    base, a synced reference accumulates the policy, and an fp32 head cannot share a unit with a bf16 reference.
    """
    return args.mixed_precision == "bf16" and not (lora or args.sync_ref_model or args.cast_lm_head_to_fp32)


def loads_in_bf16(model: str, args: Any, lora: bool) -> bool:
    """Whether this launch can load in bf16 what is to be trained in fp32, which halves the host's peak memory."""
    kwargs = args.model_init_kwargs
    plain = not kwargs.keys() & {"quantization_config", "variant", "use_safetensors", "gguf_file"}
    wanted = kwargs.get("dtype", "float32") == "float32" and may_load_in_bf16(args, lora)
    return launched_with_fsdp2(args) and plain and wanted and _stored_dtypes(model, kwargs) == {"BF16"}


def _stored_dtypes(model: str, kwargs: dict[str, Any]) -> set[str]:
    """From the weight files themselves, since config.json may name another dtype."""
    source = {key: kwargs[key] for key in ("revision", "token", "cache_dir", "subfolder") if key in kwargs}
    try:
        files = [cached_file(model, SAFE_WEIGHTS_NAME, **source)]
    except OSError:
        try:
            index = cached_file(model, SAFE_WEIGHTS_INDEX_NAME, **source)
            files = get_checkpoint_shard_files(model, index, **source)[0]
        except OSError:  # another format, or a fault that loading will name
            return set()
    dtypes = set()
    for path in files:
        with safe_open(path, "pt") as tensors:
            dtypes |= {tensors.get_slice(name).get_dtype() for name in tensors.keys()}  # noqa: SIM118
    return dtypes
