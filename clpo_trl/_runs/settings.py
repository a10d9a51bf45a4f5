"""The settings of a run: gather them, compare them, and say which do not bear on what is learnt."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from clpo_trl._questions import question_of
from clpo_trl._runs.log import HOLDOUT
from clpo_trl._runs.models import ModelFiles

PLACES = ("output_dir overwrite_output_dir resume_from_checkpoint logging_dir run_name hub_model_id local_rank",)
"""They only say which run this is, and how it was started."""
INCIDENTAL = (
    *PLACES,
    # how often it writes, and to whom
    "save_* enable_jit_checkpoint push_to_hub hub_*",
    "log* num_completions_to_print report_to project trackio_* disable_tqdm",
    # how it finds and fits its machines
    "ddp_timeout vllm_server_* vllm_group_port vllm_gpu_memory_utilization",
    "*_checkpointing* attn_implementation benchmarks",
    "teacher_base_url teacher_concurrency teacher_timeout teacher_max_retries",
)
HARMLESS = (*INCIDENTAL, "max_steps num_train_epochs max_generated_tokens")
"""A resume may change these unasked."""
_FILLED_IN = ("model_init_kwargs vllm_max_model_length pad_to_multiple_of fsdp* deepspeed accelerator_config",)
"""The first release logged these as the trainer had completed them, not as they were given."""
OF_REWARDS = (
    "instruction system_prompt chat_template_kwargs lenient_grading accuracy_reward_func accuracy_threshold",
    "reward_funcs inputs.reward_funcs reward_model_name_or_path",
)
"""What a problem asks, and what counts as right."""
_OF_VALIDATION = (
    *OF_REWARDS,
    "max_completion_length vllm_max_model_length temperature top_p top_k min_p repetition_penalty generation_kwargs",
    "vllm_structured_outputs_regex num_generations_eval",
)
_OF_OTHER_SCORES = ("reward_weights overlong_buffer beta loss_type num_generations",)

Changes = dict[str, tuple[Any, Any]]
"""The old and the new value of some settings."""


def among(key: str, groups: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for group in groups for pattern in group.split())


def changes_between(before: Mapping[str, Any], now: Mapping[str, Any]) -> Changes:
    """Of the settings that both have."""
    unlike = _FILLED_IN if "processes" not in before and "processes" in now else ()
    return {
        key: (before[key], new) for key, new in now.items() if before.get(key, new) != new and not among(key, unlike)
    }


def changed_by_resume(before: Mapping[str, Any], now: Mapping[str, Any]) -> Changes:
    """Without the folder and the checkpoint, which only say that it is a resume."""
    return {key: pair for key, pair in changes_between(before, now).items() if not among(key, PLACES)}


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
    terms = _OF_VALIDATION + _OF_OTHER_SCORES * ("pass@" not in new["score"])
    changed = any(among(key, terms) for key in changes_between(before, now))
    return not changed and all(old[key] == new[key] for key in ("score", "greater", by))


def of_config(config: Any) -> dict[str, Any]:
    """The options as they were given, so call it before the trainer has completed them, and how the run is launched."""
    names = {field.name for field in fields(config)}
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


def of_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {f"inputs.{key}": value for key, value in inputs.items()}


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(settings, default=str)))
