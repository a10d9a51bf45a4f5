"""Check `vllm_engine_kwargs`, which training and evaluation pass to vLLM's constructor."""

import difflib
from collections.abc import Mapping
from dataclasses import fields
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any

from clpo_trl._errors import InputError

_TAKEN = {
    "model model_weights tokenizer": ("model_name_or_path", "--model"),
    "revision": ("model_revision", "--revision"),
    "tensor_parallel_size": ("vllm_tensor_parallel_size", "--tensor_parallel_size"),
    "data_parallel_*": ("num_processes", "--data_parallel_size"),
    "gpu_memory_utilization": ("vllm_gpu_memory_utilization", "--gpu_memory_utilization"),
    "max_model_len": ("vllm_max_model_length", "--max_completion_length"),
    "seed": ("seed", "--seed"),
    "trust_remote_code": ("trust_remote_code", "--trust_remote_code"),
    "*generation_config": ("generation_kwargs", "--temperature, --top_p or --top_k"),
    "hf_token": ("the variable HF_TOKEN, since options are logged",) * 2,
    "dtype": (None, "--dtype"),
    "model_impl": ("vllm_model_impl", None),
    "enable_sleep_mode": ("vllm_enable_sleep_mode", None),
    "return_sampling_mask": ("top_p, top_k or min_p", None),
    "quantization*": ("kv_cache_dtype to save memory, since new weights would not be quantised", None),
    "enable_lora max_lora_rank lora_dtype lora_target_modules distributed_executor_backend pipeline_parallel_size "
    "language_model_only": ("", ""),
    "logprobs_mode enable_extensible_kv_cache": ("", None),
}
"""What takes the place of these keys in training, and in evaluation. Nothing does where it is empty. None is free."""


def check_engine_kwargs(kwargs: Any, training: bool) -> None:
    if not isinstance(kwargs, Mapping):
        raise InputError("vllm_engine_kwargs must be a mapping, such as {kv_cache_dtype: fp8}.")
    for key in map(str, kwargs):
        for patterns, options in _TAKEN.items():
            if (option := options[not training]) is not None and any(fnmatchcase(key, p) for p in patterns.split()):
                advice = f"Use {option}." if option else "The run sets it itself, so remove it."
                raise InputError(f"vllm_engine_kwargs cannot hold {key}. {advice}")
    if not (kwargs and find_spec("vllm")):
        return
    from vllm import EngineArgs
    from vllm.config.cache import is_known_kv_cache_dtype
    from vllm.plugins import load_general_plugins

    names = [part.name for part in fields(EngineArgs)]
    for key in (key for key in map(str, kwargs) if key not in names):
        close = difflib.get_close_matches(key, names, n=1, cutoff=0.8)
        advice = f"Did you mean {close[0]}?" if close else "The keys are those of vllm.EngineArgs."
        raise InputError(f"vllm_engine_kwargs: vLLM has no option {key!r}. {advice}")
    load_general_plugins()  # which may add a dtype
    if not is_known_kv_cache_dtype(dtype := str(kwargs.get("kv_cache_dtype", "auto"))):
        raise InputError(f"vllm_engine_kwargs: vLLM has no kv_cache_dtype {dtype!r}. For 8 bits, use fp8.")
