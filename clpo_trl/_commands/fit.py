"""Whether a run fits in its device's memory, and the smallest change that would make it."""

import warnings
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import psutil
import torch

from clpo_trl._commands.memory import Footprint, cache_tokens
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.plan import median_length
from clpo_trl._commands.preflight import check_settings
from clpo_trl._errors import InputError
from clpo_trl._files import GB
from clpo_trl._hub import offline_if_unreachable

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
        too_large = "  does not fit" if _needed(_at_best(run), name) > capacity else "  may not fit"
        verdict = too_large if its.peak > capacity else "  near the limit" * (its.peak > _near(run))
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
        lines.append("  clpo train uses DDP, unless --accelerate_config or accelerate's own config names another.")
        lines.append(
            f"  Under FSDP2, each process also takes {run.host_gb:.0f} GB of the host's memory as it starts: "
            f"{run.host_gb * config.world_size:,.0f} GB for all {config.world_size}."
        )
    return "\n".join(lines)


def memory_cautions(run: Footprint, back_end: str | None, engine_length: int, flags: Change) -> list[str]:
    """Raises if the run cannot fit. With no `back_end` named, any of them will do. One that is not ours may offload."""
    capacity, named = _capacity(run), BACK_ENDS.get(back_end or "")
    needed, room = _needed(run, named), _engine_room(run)
    size = f"about {needed:.1f} GB{f' with {named}' * bool(named)}"
    if _needed(_at_best(run), named) > capacity:
        fault = f"The run needs {size}, and does not fit in {capacity:.3g}."
    elif room < engine_length:
        fault = f"vLLM's share holds about {room:,} tokens, and it does not start with fewer than {engine_length:,}."
    elif needed > capacity:
        return [f"At worst the run needs {size}, of {capacity:.3g}. {_way_out(run, named, engine_length, flags)}"]
    else:
        return [
            f"With CUDA's own share, the peak is about {its.peak + _reserve(run):.0f} GB with {name}, so a card of "
            f"{capacity:.3g} GB may run out of memory."
            for name, its in run.phases().items()
            if run.card and _near(run) < its.peak <= capacity and named in (None, name)
        ]
    fault += f" {_way_out(run, named, engine_length, flags)}"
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


def _at_best(run: Footprint) -> Footprint:
    """Completions have their usual lengths, and a paged optimizer leaves its state on the host.

    Rows leave the cache as they end, so at its fullest it holds about half a median for each.
    """
    median = median_length(run.options, run.model)
    run = _changed(run, {"optim": "sgd"}) if run.card and "paged" in run.config.optim.value else run
    completion = run.completion if run.config.max_completion_length else min(run.completion, median)
    return replace(run, completion=completion, cached=min(completion, median // 2))


def _engine_room(run: Footprint) -> float:
    config = run.config
    share = config.vllm_gpu_memory_utilization * _capacity(run)
    return cache_tokens(run.model, config, share, config.vllm_tensor_parallel_size) if run.colocated else float("inf")


def _way_out(run: Footprint, back_end: str | None, engine_length: int, flags: Change) -> str:
    for change in _changes(run, back_end, flags):
        new = _changed(run, change)
        needed = _needed(new, BACK_ENDS.get(change.get("accelerate_config", ""), back_end))
        if needed > _near(new) or _engine_room(new) < engine_length - run.completion + new.completion:
            continue
        if "steps_per_generation" in run.options.asked:  # which TRL refuses beside generation_batch_size
            rows = change.pop("generation_batch_size", run.config.generation_batch_size) // run.config.world_size
            if (passes := rows // new.config.per_device_train_batch_size) != run.config.steps_per_generation:
                change["steps_per_generation"] = passes
        words = " ".join(f"--{name} {str(value).lower()}" for name, value in change.items())
        return f"The smallest change that would make it fit: {words}"
    return "No change of options that was tried would make it fit. Use a smaller model, or more or larger GPUs."


def _is_allowed(flags: Change) -> bool:
    """Another option may rule a change out, as `sync_ref_model` does LoRA."""
    try:
        with warnings.catch_warnings(action="ignore"), offline_if_unreachable():
            check_settings(parse_options("check", "", flags, dry_run=True))
    except InputError:
        return False
    return True


def _changes(run: Footprint, back_end: str | None, flags: Change) -> Iterator[Change]:
    """From the least to the most that they alter what is learnt."""
    config, model = run.config, run.options.model
    as_lora: Change = {"use_peft": True, "dtype": "float16" if config.fp16 else "bfloat16"}
    if not model.lora_target_modules:  # PEFT has none of its own for many families, and no dropout for experts
        as_lora |= {"lora_target_modules": "all-linear"} | ({"lora_dropout": 0} if run.model.experts else {})
    as_lora, limit = {} if model.use_peft else as_lora, config.max_completion_length or run.completion
    levers: list[list[Change]] = [
        [{"max_completion_length": limit // part} for part in (2, 4, 8) if not config.interrupt_at],
        [as_lora, as_lora | {"load_in_4bit": True} | ({"use_vllm": False} if config.use_vllm else {})],
    ]
    for drastic in _joined(
        [[change for change in lever if change and _is_allowed(flags | change)] for lever in levers]
    ):
        yield from (drastic | mild for mild in _mild_changes(_changed(run, drastic), back_end))


def _mild_changes(run: Footprint, back_end: str | None) -> Iterator[Change]:
    config = run.config
    rows, passes = config.per_device_train_batch_size, config.gradient_accumulation_steps
    batches = [config.generation_batch_size // part for part in (2, 4, 8) if not config.use_vllm]
    levers: list[list[Change]] = [
        [{"generation_batch_size": size} for size in batches if size and not size % config.num_generations],
        [{"optim": "adamw_8bit"}] * (config.world_size == 1),
        [{"activation_checkpointing": True}],
        [{"per_device_train_batch_size": size} for size in range(rows - 1, 0, -1) if not rows % size],
        [{"per_device_eval_batch_size": config.num_generations_eval or config.num_generations}] * (not config.use_vllm),
        [{"vllm_enable_sleep_mode": True}] * run.colocated,
        [{"vllm_gpu_memory_utilization": share / 20} for share in range(16, 1, -1) if run.colocated],
        [{"accelerate_config": "fsdp2"}] * bool(back_end and config.world_size > 1),
    ]
    for change in _joined(levers):
        # An update keeps its share of the rollout.
        whole = passes * rows * change.get("generation_batch_size", config.generation_batch_size)
        count, rest = divmod(whole, config.generation_batch_size * change.get("per_device_train_batch_size", rows))
        if not rest:
            yield change | ({"gradient_accumulation_steps": count} if count != passes else {})


def _joined(levers: list[list[Change]]) -> Iterator[Change]:
    """Each lever moves only once those after it have."""
    for parts in product(*([{}, *lever] for lever in levers)):
        yield {name: value for part in parts for name, value in part.items()}


def _changed(run: Footprint, change: Change) -> Footprint:
    config, options = copy(run.config), copy(run.options.model)
    for name, value in change.items():
        setattr(options if hasattr(options, name) else config, name, value)
    # A usual adapter has under a hundredth of its model's weights.
    model = replace(run.model, trainable=run.model.parameters // 100) if "use_peft" in change else run.model
    limit: int = run.config.max_completion_length or run.completion
    completion = run.completion * change.get("max_completion_length", limit) // limit
    return Footprint(replace(run.options, config=config, model=options), model, run.prompt, completion, run.card)
