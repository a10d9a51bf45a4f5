"""An estimate of the memory that a run needs, from the model's shape alone."""

from dataclasses import dataclass
from typing import Any

import torch

from clpo_trl._commands.options import Options
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._config import CLPOConfig
from clpo_trl._training.precision import asks_for_16_bits, is_16_bits, may_load_in_bf16

GPU_GB = 80
RESERVE_GB = 6
"""For CUDA, NCCL and fragmentation."""
_NEAR_GB = 0.9 * GPU_GB - RESERVE_GB
_ENGINE_GB = 2
"""Of vLLM's share, what is neither weights nor cache."""
_GB = 2**30


@dataclass(frozen=True)
class _Estimate:
    resident: float
    """Weights, optimizer and reference, in bytes: there in every phase."""
    working: float
    """Gradients, gathered weights and activations: there only in training."""


def memory_report(options: Options, model: ModelFacts, row_length: int) -> str:
    config, engine = options.config, _engine_gb(options)
    lines = [
        f"Memory per GPU in GB, an estimate ({model.parameters:,} parameters, {model.trainable:,} trained)",
        f"  {'':<10}{'resident':>10}{'training':>10}{'vLLM':>8}{'peak':>8}",
    ]
    for backend, estimate in _estimates(options, model, row_length).items():
        resident, working, peak = estimate.resident / _GB, estimate.working / _GB, _peak_gb(options, estimate)
        verdict = f"  does not fit in {GPU_GB} GB" if peak > GPU_GB else "  near the limit" if peak > _NEAR_GB else ""
        lines.append(f"  {backend:<10}{resident:>10.1f}{working:>10.1f}{engine:>8.1f}{peak:>8.1f}{verdict}")
    checkpointing = "with" if config.activation_checkpointing else "without"
    sharing = "and asleep during training" if config.vllm_enable_sleep_mode else "at all times"
    lines += [
        f"  Assumes AdamW, {_dtype(options, model)} weights, and passes of {config.per_device_train_batch_size} x "
        f"{row_length:,} tokens {checkpointing} activation checkpointing.",
        f"  vLLM takes {config.vllm_gpu_memory_utilization:.0%} of an {GPU_GB} GB card, {sharing}."
        if engine
        else "  Generation is not counted.",
        f"  Leave some {RESERVE_GB} GB more for CUDA and fragmentation.",
    ]
    for name in options.needs.models:
        lines.append(f"  {name}, which the method loads on each GPU, is not counted.")
    if config.world_size > 1:
        copies = 2 if config.beta and not options.model.use_peft else 1
        # The reference has left the host by the time that the policy is upcast.
        upcast = 0 if options.model.use_peft or config.mixed_precision == "no" else 4
        loaded = model.parameters * max(copies * _fsdp_width(options, model), upcast) / _GB
        lines.append(
            f"  Under FSDP2, each process also takes {loaded:.0f} GB of the host's memory as it starts: "
            f"{loaded * config.world_size:,.0f} GB for all {config.world_size}."
        )
    return "\n".join(lines)


def memory_cautions(options: Options, model: ModelFacts, row_length: int, engine_length: int) -> list[str]:
    config, notes = options.config, []
    peaks = {name: _peak_gb(options, estimate) for name, estimate in _estimates(options, model, row_length).items()}
    # That DDP does not hold a model is no news while another back end does.
    tight = [name for name, peak in peaks.items() if _NEAR_GB < peak <= GPU_GB]
    if min(peaks.values()) > GPU_GB:
        tight = [min(peaks, key=peaks.__getitem__)]
    if tight:
        needs = " and ".join(f"{peaks[name] + RESERVE_GB:.0f} GB with {name}" for name in tight)
        lower = "vllm_gpu_memory_utilization or " if _engine_gb(options) else ""
        notes.append(
            f"With CUDA's own share, the peak is about {needs}, so a card of {GPU_GB} GB may run out of memory. Use "
            f"more GPUs, or lower {lower}the tokens in a pass."
        )
    if _engine_gb(options):
        share, width = config.vllm_gpu_memory_utilization, config.vllm_tensor_parallel_size
        room = cache_tokens(model, kv_bytes(model, config), share, width)
        if room < (needed := config.vllm_max_model_length or engine_length):
            notes.append(
                f"On a card of {GPU_GB} GB, vLLM's share leaves room for about {room:,} tokens beside the weights, and "
                f"it does not start with fewer than {needed:,}. Raise vllm_gpu_memory_utilization."
            )
    return notes


def kv_bytes(model: ModelFacts, config: CLPOConfig) -> int:
    """The keys and values of one token."""
    engine: Any = config.vllm_engine_kwargs or {}
    is_narrow = "fp8" in str(engine.get("kv_cache_dtype"))
    shape = model.config.get_text_config()
    heads = getattr(shape, "num_attention_heads", 1)
    head_size = getattr(shape, "head_dim", None) or getattr(shape, "hidden_size", 0) // heads
    kv_heads = getattr(shape, "num_key_value_heads", None) or heads
    return max(1, (2 if is_narrow else 4) * getattr(shape, "num_hidden_layers", 0) * kv_heads * head_size)


def cache_tokens(model: ModelFacts, token: int, share: float, gpus: int) -> int:
    """How many tokens a vLLM engine can cache, with this share of each of its GPUs."""
    return max(0, int((gpus * (share * GPU_GB - _ENGINE_GB) * _GB - 2 * model.parameters) / token))


def _engine_gb(options: Options) -> float:
    config = options.config
    return config.vllm_gpu_memory_utilization * GPU_GB if config.use_vllm and config.vllm_mode == "colocate" else 0


def _peak_gb(options: Options, estimate: _Estimate) -> float:
    phases = estimate.working / _GB, _engine_gb(options)
    return estimate.resident / _GB + (max(phases) if options.config.vllm_enable_sleep_mode else sum(phases))


def _fsdp_width(options: Options, model: ModelFacts) -> int:
    narrow = model.stored_dtype == torch.bfloat16 and may_load_in_bf16(options.config, options.model.use_peft)
    return 2 if narrow else _width(options, model)


def _dtype(options: Options, model: ModelFacts) -> str:
    """Of the trained weights, or of LoRA's base."""
    dtype, lora = options.asked_dtype, options.model.use_peft
    if lora and dtype == "auto":
        dtype = model.stored_dtype
    narrow = is_16_bits(dtype) if lora else asks_for_16_bits(options.config, dtype)
    return str(dtype).removeprefix("torch.") if narrow else "float32"


def _width(options: Options, model: ModelFacts) -> int:
    return 4 if _dtype(options, model) == "float32" else 2


def _frozen_bytes(options: Options, model: ModelFacts, frozen: int) -> float:
    """bitsandbytes leaves the embedding and the head as they are. In 4 bits, each 64 weights have a scale in fp32."""
    shape, width = model.config.get_text_config(), _width(options, model)
    tables = 1 if getattr(shape, "tie_word_embeddings", False) else 2
    plain = min(frozen, tables * getattr(shape, "vocab_size", 0) * getattr(shape, "hidden_size", 0))
    quantised = 0.5 + 4 / 64 if options.model.load_in_4bit else 1 if options.model.load_in_8bit else width
    return plain * width + (frozen - plain) * quantised


def _estimates(options: Options, model: ModelFacts, row_length: int) -> dict[str, _Estimate]:
    config, shape, ranks = options.config, model.config.get_text_config(), options.config.world_size
    lora = options.model.use_peft
    width = _width(options, model)
    frozen = model.parameters if lora or config.beta else 0  # LoRA's base, or the reference
    trained = model.trainable
    trained_width = 4 if lora else width

    hidden = getattr(shape, "hidden_size", 0)
    layers = getattr(shape, "num_hidden_layers", 0)
    one_layer = 2 * (12 * hidden + 3 * (getattr(shape, "intermediate_size", None) or 4 * hidden))
    per_token = layers * hidden * width + 2 * one_layer if config.activation_checkpointing else layers * one_layer
    activations = config.per_device_train_batch_size * row_length * per_token

    whole = _Estimate(
        _frozen_bytes(options, model, frozen) + 3 * trained * trained_width, trained * trained_width + activations
    )
    if ranks == 1:
        return {"one GPU": whole}
    # The embedding and the head are gathered whole, with their gradients.
    head = 2 * getattr(shape, "vocab_size", 0) * hidden * (2 + 4)
    # TRL shards the reference as one unit, so FSDP2 gathers all of it, in 16 bits and through a buffer of that size.
    # That is before the update, when there are no gradients or activations yet.
    reference = 0 if lora else 2 * 2 * frozen
    return {
        "DDP": whole,
        "FSDP2": _Estimate(
            (frozen * _fsdp_width(options, model) + 12 * trained) / ranks,
            max(reference, 4 * trained / ranks + head + activations),
        ),
        "ZeRO-3": _Estimate((2 * frozen + 16 * trained) / ranks, 4 * trained / ranks + head + activations),
    }
