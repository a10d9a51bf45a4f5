"""Choose the engine for this machine, share the GPUs among its workers, and give vLLM the whole of an adapter."""

import json
import logging
import os
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import safe_open

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._nvidia import lacks_bf16
from clpo_trl._runs.models import ModelFiles
from clpo_trl._sampling.lora_support import adapter_obstacle, base_obstacle, lora_slot

logger = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them. Counting starts no CUDA context in this process."""
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else [str(index) for index in range(count)]


def resolve_engine(options: EngineOptions, gpus: list[str]) -> EngineOptions:
    """Replace each "auto" and None by what this machine allows."""
    installed = find_spec("vllm") is not None
    # The usual wheel cannot run without a GPU.
    usable = installed and bool(gpus or os.environ.get("VLLM_TARGET_DEVICE") == "cpu" or "cpu" in version("vllm"))
    if options.backend == "vllm" and not usable:
        fix = "It sees no GPU" if installed else "Install it with pip install 'clpo-trl[vllm]'"
        raise InputError(f"vLLM cannot run here. {fix}; or use --backend transformers.")
    backend = options.backend if options.backend != "auto" else "vllm" if usable else "transformers"
    each = options.tensor_parallel_size
    if backend != "vllm" and (each > 1 or options.vllm_engine_kwargs):
        flag = "--tensor_parallel_size" if each > 1 else "--vllm_engine_kwargs"
        raise InputError(f"{flag} needs vLLM, and this run would sample with transformers. Remove it.")
    workers = options.data_parallel_size or max(1, len(gpus) // each)
    if gpus and workers * each > len(gpus):
        raise InputError(
            f"{workers} workers of {each} GPUs need {workers * each} GPUs, and {len(gpus)} are visible. "
            "Lower --data_parallel_size or --tensor_parallel_size."
        )
    usual = "float32" if not gpus else "float16" if lacks_bf16() else "bfloat16"
    dtype = usual if options.dtype == "auto" else options.dtype
    return replace(options, backend=backend, dtype=dtype, data_parallel_size=workers)


def worker_devices(engine: EngineOptions, gpus: list[str]) -> list[str | None]:
    each = engine.tensor_parallel_size
    return [
        ",".join(gpus[index * each : (index + 1) * each]) or None for index in range(engine.data_parallel_size or 1)
    ]


def place_adapter(engine: EngineOptions, model: ModelFiles, asked_dtype: str) -> EngineOptions:
    """Leave an adapter to vLLM's own LoRA support where it can take it, and otherwise merge it in float32.

    A merge into 16-bit weights would round most of a small adapter away.
    """
    if engine.backend != "vllm":
        return engine
    from clpo_trl._evaluation.loading import require_whole

    require_whole(model, engine)
    if model.adapter is None:
        return engine
    if engine.dtype == "float32":  # The merge loses nothing, and vLLM's LoRA kernels take only 16 bits.
        return replace(engine, merge_adapter=True)
    obstacle = _obstacle(model.weights, model.adapter, engine.trust_remote_code)
    if obstacle is None:
        return engine
    if asked_dtype == "auto":
        engine = replace(engine, dtype="float32")
        cost = "That keeps all of it, but is slower and takes twice the memory."
    else:
        cost = "That may round much of it away. Leave out --dtype, or use --backend transformers."
    logger.warning("%s The adapter is therefore merged into its base, in %s. %s", obstacle, engine.dtype, cost)
    return replace(engine, merge_adapter=True)


def lora_options(adapter: Path) -> dict[str, Any]:
    return {"max_lora_rank": lora_slot(_config(adapter))}


def _obstacle(weights: Path, adapter: Path, trust_remote_code: bool) -> str | None:
    config, path = _config(adapter), adapter / "adapter_model.safetensors"
    if config.get("peft_type") != "LORA" or not path.exists():
        return "Only a LoRA adapter in adapter_model.safetensors is given to vLLM unmerged."
    with safe_open(path, framework="pt") as tensors:
        names = tensors.keys()
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    return adapter_obstacle(config, names) or base_obstacle(str(weights), trust_remote_code=trust_remote_code)


def _config(adapter: Path) -> dict[str, Any]:
    return dict(json.loads((adapter / "adapter_config.json").read_bytes()))
