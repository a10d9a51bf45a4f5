"""Which settings a resumed run has changed, and making those that may change take effect."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from clpo_trl._compat.members import refresh_last_rates
from clpo_trl._errors import InputError
from clpo_trl._jobs.options import Options
from clpo_trl._jobs.problems import Problems
from clpo_trl._runs.checkpoints import read_manifest
from clpo_trl._runs.log import FILE_NAME, read_records

_HARMLESS = (
    # how long the run is
    "max_steps num_train_epochs max_generated_tokens",
    # where and how often it writes
    "output_dir overwrite_output_dir resume_from_checkpoint save_* enable_jit_checkpoint push_to_hub hub_*",
    "log* num_completions_to_print report_to run_name project trackio_* disable_tqdm",
    # how it finds and fits its machines
    "local_rank ddp_timeout vllm_server_* vllm_group_port vllm_gpu_memory_utilization",
    "*_checkpointing* attn_implementation benchmarks",
)
_FIXED = ("optim optim_args weight_decay adam_* steps_per_rollout back_end", "use_peft use_dora use_rslora lora_*")
"""What a checkpoint's optimizer, its adapter or its step count would override, or contradict."""
_FILLED_IN = ("model_init_kwargs vllm_max_model_length pad_to_multiple_of fsdp* deepspeed accelerator_config",)
"""The first release logged these as the trainer had completed them, not as they were given."""


def is_harmless(key: str) -> bool:
    return _among(key, _HARMLESS)


def is_fixed(key: str) -> bool:
    return _among(key, _FIXED)


def command_settings(options: Options, problems: Problems) -> dict[str, Any]:
    """All that the command was given, as JSON holds it. Call it before the trainer has completed the config."""
    config = options.config
    rows = json.dumps([(row["problem"], row["solution"]) for row in problems.train]).encode()
    sharding = [name for name in ("fsdp", "deepspeed") if os.environ.get(f"ACCELERATE_USE_{name.upper()}") == "true"]
    derived = {
        "steps_per_rollout": config._steps_per_rollout,
        "problems": f"{len(problems.train)} ({hashlib.sha256(rows).hexdigest()[:12]})",
        "processes": config.world_size,
        "back_end": next(iter(sharding), "unsharded"),
    }
    names = {field.name for field in fields(config)}
    given = {key: value for key, value in config.to_dict().items() if key in names} | config._without_tokens
    settings = given | asdict(options.run) | asdict(options.data) | asdict(options.model) | derived
    return dict(json.loads(json.dumps(settings, default=str)))


def changed_settings(now: dict[str, Any], folder: Path, checkpoint: Path | None) -> dict[str, str]:
    """Each setting that differs from those of the run in the folder, with the change in words."""
    before = read_manifest(checkpoint).get("settings") if checkpoint else None
    if not before:
        with suppress(InputError, FileNotFoundError):  # a damaged log must not block the run
            before = next(read_records(folder / FILE_NAME), {}).get("settings")
    if not before:
        return {}
    if "processes" not in before:
        before = {key: value for key, value in before.items() if not _among(key, _FILLED_IN)}
    # An option that the run does not know came with a later release.
    changes = {
        key: f"{key} was {before[key]!r:.60}, now {value!r:.60}"
        for key, value in now.items()
        if before.get(key, value) != value
    }
    return changes if "dataset_name" in before else {"dataset_name": "it was started from Python", **changes}


def _among(key: str, groups: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for group in groups for pattern in group.split())


class NewSettings(TrainerCallback):
    """The Trainer takes the learning rate and the intervals from the checkpoint, whatever the command says."""

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any = None, **kwargs: Any) -> None:
        state.compute_steps(args, state.max_steps)
        schedule = getattr(lr_scheduler, "scheduler", lr_scheduler)
        if not hasattr(schedule, "lr_lambdas") or set(schedule.base_lrs) == {args.learning_rate}:
            return
        schedule.base_lrs = [args.learning_rate] * len(schedule.base_lrs)
        for group, factor in zip(schedule.optimizer.param_groups, schedule.lr_lambdas, strict=True):
            group.update(initial_lr=args.learning_rate, lr=args.learning_rate * factor(schedule.last_epoch))
        refresh_last_rates(schedule)
