"""Whether a run fits in its device's memory, and the smallest change that would make it."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import psutil
import torch

from clpo_trl._commands.memory import GB, Footprint, cache_tokens
from clpo_trl._errors import InputError

USUAL_GB = 80
BACK_ENDS = {"ddp": "DDP", "fsdp2": "FSDP2", "zero3": "ZeRO-3"}
Change = dict[str, Any]


def on_its_device(run: Footprint, gpu_memory: float | None, use_cpu: bool) -> Footprint:
    """A machine with no GPU may be checking for another. It is, unless it could do the run itself."""
    config = run.config
    if not gpu_memory and torch.cuda.is_available():
        gpu_memory = round(torch.cuda.get_device_properties(0).total_memory / GB, 1)
    wants_gpu = gpu_memory or config.use_vllm or config.fp16 or run.bits or config.world_size > 1
    if use_cpu or not (wants_gpu or _needed(run) > _capacity(run)):
        return run
    return replace(run, card=gpu_memory or USUAL_GB)


def memory_report(run: Footprint) -> str:
    config, model, capacity = run.config, run.model, _capacity(run)
    lines = [
        f"Memory {'per GPU' if run.card else 'on the CPU'} in GB, of {capacity:.3g}, an estimate "
        f"({model.parameters:,} parameters, {model.trainable:,} trained)",
        f"  {'':<10}{'resident':>10}{'training':>10}{'sampling':>10}{'peak':>8}",
    ]
    for name, its in run.phases().items():
        verdict = "  does not fit" if its.peak > capacity else "  near the limit" * (its.peak > _near(run))
        lines.append(
            f"  {name:<10}{its.resident:>10.1f}{its.training:>10.1f}{its.sampling:>10.1f}{its.peak:>8.1f}{verdict}"
        )
    lines.append(
        f"  Assumes {config.optim.value}, {f'{run.bits}-bit' if run.bits else run.dtype} weights, and passes of "
        f"{config.per_device_train_batch_size} x {run.prompt + run.completion:,} tokens "
        f"{'with' if config.activation_checkpointing else 'without'} activation checkpointing."
    )
    if run.colocated:
        sharing = "and sleeps during training" if config.vllm_enable_sleep_mode else "at all times"
        lines.append(f"  vLLM takes {config.vllm_gpu_memory_utilization:.0%} of the card, {sharing}.")
    elif not config.use_vllm:
        lines.append(f"  Transformers samples {config._rows_at_once} rows at once, which may all reach the limit.")
    lines += [f"  {name}, which the method loads too, is not counted." for name in run.options.needs.models]
    if run.card:
        lines.append(f"  Leave {_reserve(run):.0f} GB more for CUDA. For another card, pass --gpu_memory GB.")
    if config.world_size > 1:
        lines.append(
            f"  Under FSDP2, each process also takes {run.host_gb:.0f} GB of the host's memory as it starts: "
            f"{run.host_gb * config.world_size:,.0f} GB for all {config.world_size}."
        )
    return "\n".join(lines)


def memory_cautions(run: Footprint, back_end: str | None, engine_length: int) -> list[str]:
    """Raises if the run cannot fit. With no `back_end` named, any of them will do. One that is not ours may offload."""
    capacity, named = _capacity(run), BACK_ENDS.get(back_end or "")
    needed, room = _needed(run, named), _engine_room(run)
    if needed > capacity:
        fault = (
            f"The run needs about {needed:.1f} GB{f' with {named}' * bool(named)}, and does not fit in {capacity:.3g}."
        )
    elif room < engine_length:
        fault = f"vLLM's share holds about {room:,} tokens, and it does not start with fewer than {engine_length:,}."
    else:
        return [
            f"With CUDA's own share, the peak is about {its.peak + _reserve(run):.0f} GB with {name}, so a card of "
            f"{capacity:.3g} GB may run out of memory."
            for name, its in run.phases().items()
            if run.card and _near(run) < its.peak <= capacity and named in (None, name)
        ]
    fault += f" {_way_out(run, named, engine_length)}"
    if back_end and not named:
        return [f"{fault} What your own back end shards or offloads is not counted."]
    raise InputError(f"{fault}\n\n{memory_report(run)}")


def _capacity(run: Footprint) -> float:
    return run.card or psutil.virtual_memory().total / GB


def _reserve(run: Footprint) -> float:
    """For CUDA, NCCL and fragmentation."""
    return 1 + _capacity(run) / 16


def _near(run: Footprint) -> float:
    return 0.9 * _capacity(run) - _reserve(run)


def _needed(run: Footprint, back_end: str | None = None) -> float:
    peaks = {name: its.peak for name, its in run.phases().items()}
    return peaks.get(back_end or "", min(peaks.values()))


def _engine_room(run: Footprint) -> float:
    config = run.config
    share = config.vllm_gpu_memory_utilization * _capacity(run)
    return cache_tokens(run.model, config, share, config.vllm_tensor_parallel_size) if run.colocated else float("inf")


def _way_out(run: Footprint, back_end: str | None, engine_length: int) -> str:
    for change in _changes(run, back_end):
        new = _changed(run, change)
        needed = _needed(new, BACK_ENDS.get(change.get("accelerate_config", ""), back_end))
        if needed <= _near(new) and _engine_room(new) >= engine_length - run.completion + new.completion:
            flags = " ".join(f"--{name} {str(value).lower()}" for name, value in change.items())
            return f"The smallest change that would make it fit: {flags}"
    return "No change of options would make it fit. Use a smaller model, or more or larger GPUs."


def _changes(run: Footprint, back_end: str | None) -> Iterator[Change]:
    """From the least to the most that they alter what is learnt. Each lever moves only once those after it have."""
    config, lora = run.config, run.options.model.use_peft
    rows, passes = config.per_device_train_batch_size, config.gradient_accumulation_steps
    as_lora = {} if lora else {"use_peft": True, "dtype": "float16" if config.fp16 else "bfloat16"}
    batches = [config.generation_batch_size // part for part in (2, 4, 8) if not config.use_vllm]
    levers: list[list[Change]] = [
        [{"max_completion_length": limit // part} for part in (2, 4, 8) if (limit := config.max_completion_length)],
        [as_lora | {"load_in_4bit": True} | ({"use_vllm": False} if config.use_vllm else {})],
        [as_lora],
        [{"generation_batch_size": size} for size in batches if size and not size % config.num_generations],
        [{"optim": "adamw_8bit"}] * (config.world_size == 1),
        [{"activation_checkpointing": True}],
        [{"per_device_train_batch_size": size} for size in range(rows - 1, 0, -1) if not rows % size],
        [{"per_device_eval_batch_size": config.num_generations_eval or config.num_generations}] * (not config.use_vllm),
        [{"vllm_enable_sleep_mode": True}] * run.colocated,
        [{"vllm_gpu_memory_utilization": share / 20} for share in range(16, 1, -1) if run.colocated],
        [{"accelerate_config": "fsdp2"}] * bool(back_end and config.world_size > 1),
    ]
    for parts in product(*([{}, *lever] for lever in levers)):
        change = {name: value for part in parts for name, value in part.items()}
        # An update keeps its share of the rollout.
        whole = passes * rows * change.get("generation_batch_size", config.generation_batch_size)
        count, rest = divmod(whole, config.generation_batch_size * change.get("per_device_train_batch_size", rows))
        if not rest:
            yield change | ({"gradient_accumulation_steps": count} if count != passes else {})


def _changed(run: Footprint, change: Change) -> Footprint:
    config, options = copy(run.config), copy(run.options.model)
    for name, value in change.items():
        setattr(options if hasattr(options, name) else config, name, value)
    # A usual adapter has under a hundredth of its model's weights.
    model = replace(run.model, trainable=run.model.parameters // 100) if "use_peft" in change else run.model
    completion = run.completion * (config.max_completion_length or 1) // (run.config.max_completion_length or 1)
    return Footprint(replace(run.options, config=config, model=options), model, run.prompt, completion, run.card)
