"""The settings of a run: gather them, compare them, and say what each bears on."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from enum import Flag, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from clpo_trl._questions import question_of
from clpo_trl._runs import migrations
from clpo_trl._runs.log import HOLDOUT
from clpo_trl._runs.models import ModelFiles
from clpo_trl.methods._choice import idle_keys

Changes = dict[str, tuple[Any, Any]]
"""The old and the new value of some settings."""


class On(Flag):
    """What a setting bears on."""

    RECORD = auto()  # a difference is worth showing
    METHOD = auto()  # runs that differ in it are not seeds of one method
    COURSE = auto()  # a resume changes it only when asked to
    LEARNING = RECORD | METHOD | COURSE
    STATE = auto()  # a checkpoint's weights, optimizer, adapter or step count would override or contradict a change
    VERDICTS = auto()  # after a change, a completion that was kept may no longer be right
    PASS_AT_K = auto()  # of a validation
    OTHER_SCORES = auto()  # such as a validation's reward or loss
    SCORES = PASS_AT_K | OTHER_SCORES


_BEARINGS = {
    # which run or model this is, and how it was started
    On(0): """output_dir overwrite_output_dir resume_from_checkpoint logging_dir run_name hub_model_id local_rank
        model_fingerprint""",
    # how often it writes and to whom, and how it finds and fits its machines
    On.RECORD: """save_* enable_jit_checkpoint push_to_hub hub_* log* num_completions_to_print report_to project
        trackio_* disable_tqdm ddp_timeout vllm_server_* vllm_group_port vllm_gpu_memory_utilization *_checkpointing*
        attn_implementation benchmarks teacher_base_url teacher_concurrency teacher_timeout teacher_max_retries
        max_sampler_gap""",
    On.RECORD | On.METHOD: "max_steps num_train_epochs max_generated_tokens",
    # the seeds, when it validates, and how an update is dealt out and computed, but not what it holds
    On.RECORD | On.COURSE: """seed data_seed per_device_*_batch_size gradient_accumulation_steps steps_per_generation
        processes fsdp* deepspeed ds3_* ddp_* accelerator_config dataloader_* torch_empty_cache_steps vllm_mode
        vllm_tensor_parallel_size vllm_enable_sleep_mode eval_* torch_compile* *liger*""",
    On.RECORD | On.COURSE | On.STATE: "back_end",
    On.LEARNING | On.STATE: """model_name_or_path model_revision optim optim_args weight_decay adam_* steps_per_rollout
        use_peft use_dora use_rslora lora_*""",
    On.LEARNING | On.VERDICTS: "problems inputs.checksum inputs.golds",
    On.LEARNING | On.VERDICTS | On.SCORES: """instruction system_prompt chat_template_kwargs lenient_grading
        accuracy_reward_func accuracy_threshold reward_funcs inputs.reward_funcs reward_model_name_or_path""",
    On.LEARNING | On.SCORES: """max_completion_length interrupt_* vllm_max_model_length temperature top_p top_k min_p
        repetition_penalty generation_kwargs vllm_structured_outputs_regex vllm_engine_kwargs num_generations_eval""",
    On.LEARNING | On.OTHER_SCORES: "reward_weights overlong_buffer beta loss_type num_generations",
    On.LEARNING: "*",
}
"""The first row that names a setting counts."""


def among(key: str, patterns: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())


def bears(key: str, on: On) -> bool:
    return on in next(bearing for bearing, patterns in _BEARINGS.items() if among(key, patterns))


def changes_between(before: Mapping[str, Any], now: Mapping[str, Any], on: On = On.RECORD) -> Changes:
    """Of the settings that both have, and that bear `on` this."""
    before = migrations.comparable(before, now)
    return {key: (before[key], new) for key, new in now.items() if before.get(key, new) != new and bears(key, on)}


def settings_at(step: int, header: Mapping[str, Any]) -> dict[str, Any]:
    """Those with which a run reached this step. Its log's header holds the latest, and what each resume changed."""
    settings = dict(header.get("settings") or {})
    for resume in reversed(header.get("resumes", ())):
        if resume["step"] >= step:
            settings |= {key: old for key, (old, _) in resume["changes"].items()}
    return settings


def judge_alike(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether the best checkpoint is chosen by the same score on the same problems and terms, as far as both say."""

    def yardstick(settings: Mapping[str, Any]) -> dict[str, Any]:
        metric = str(settings.get("metric_for_best_model")).removeprefix("eval_")
        name, _, score = metric.rpartition("_") if "pass@" in metric else ("", "", metric)
        name = name or HOLDOUT
        digests = settings.get("validation_problems")
        known = {"problems": digests.get(name)} if digests is not None else {}
        return {"score": score, "greater": settings.get("greater_is_better"), "name": name, **known}

    old, new = yardstick(before), yardstick(now)
    by = "problems" if "problems" in old and "problems" in new else "name"
    changed = changes_between(before, now, On.PASS_AT_K if "pass@" in new["score"] else On.OTHER_SCORES)
    return not changed and all(old[key] == new[key] for key in ("score", "greater", by))


def own_defaults() -> dict[str, Any]:
    """Of the options that `CLPOConfig` adds to TRL's."""
    from trl import GRPOConfig  # which imports torch, as the report must not

    from clpo_trl._config import CLPOConfig

    inherited = {field.name for field in fields(GRPOConfig)}
    return {field.name: field.default for field in fields(CLPOConfig) if field.name not in inherited}


def spread_out(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With each of `method_options` as a setting of its own."""
    options = {f"method_options.{name}": value for name, value in (settings.get("method_options") or {}).items()}
    return {key: value for key, value in settings.items() if key != "method_options"} | options


def of_config(config: Any) -> dict[str, Any]:
    """The options as they were given, so call it before the trainer has completed them, and how the run is launched."""
    # An earlier release stored, and ignored, the options of other methods.
    names = {field.name for field in fields(config)} - idle_keys(config.method)
    sharding = [name for name in ("fsdp", "deepspeed") if os.environ.get(f"ACCELERATE_USE_{name.upper()}") == "true"]
    launch = {
        "steps_per_rollout": config._steps_per_rollout,
        "processes": config.world_size,
        "back_end": next(iter(sharding), "unsharded"),
    }
    return as_json(
        {key: value for key, value in config.to_dict().items() if key in names} | config._without_tokens | launch
    )


def logged_settings(config: Any, of_command: Mapping[str, Any]) -> dict[str, Any]:
    return as_json(config.to_dict() | config._without_tokens | dict(of_command))


def of_model(name: str) -> dict[str, Any]:
    """A folder is known by its weights, since it may move, or be written over."""
    is_folder = bool(name) and os.path.isdir(name)
    return {
        "model_name_or_path": name,
        "model_weights": ModelFiles(Path(name)).fingerprint(False) if is_folder else None,
    }


def of_validation(sets: Mapping[str, Iterable[Mapping[str, Any]]]) -> dict[str, Any]:
    digests = {}
    for name, rows in sets.items():
        pairs = sorted(json.dumps([question_of(row), row.get("solution")], default=str) for row in rows)
        digests[name] = f"{len(pairs)} ({hashlib.sha256(''.join(pairs).encode()).hexdigest()[:12]})"
    return {"validation_problems": digests}


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(settings, default=str)))
