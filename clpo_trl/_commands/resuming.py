"""What the command adds to a resume: the settings that only it has, and a new learning rate."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from clpo_trl._commands.options import Options
from clpo_trl._commands.problems import Problems
from clpo_trl._compat.members import refresh_last_rates
from clpo_trl._config import CLPOConfig
from clpo_trl._runs import folder
from clpo_trl._runs.settings import as_json, of_config, of_model, of_validation

_OF_THE_MACHINE = ("back_end", "use_cpu", "bf16", "fp16", "tf32", "deepspeed", "fsdp_config", "dataloader_pin_memory")


def starting_point(options: Options, problems: Problems, launched: bool = False) -> Path | None:
    """Only a run that is `launched` knows its back end and its devices."""
    now = command_settings(options, problems) | of_model(options.model.model_name_or_path)
    now = {key: value for key, value in now.items() if launched or key not in _OF_THE_MACHINE}
    sets = problems.validation if options.config.drop_validation_copies else {}
    return folder.starting_point(options.config, None, now, folder.HeldOut(sets, problems.from_training))


def command_settings(options: Options, problems: Problems) -> dict[str, Any]:
    """All that the command was given, as JSON holds it. Call it before the trainer has completed the config."""
    derived = {
        "problems": f"{len(problems.train)} ({_digest(problems)})",
        "traces": _traces_digest(problems) if "trace" in options.needs.columns else None,
        "dataset_as_is": problems.as_is,
    }
    given = asdict(options.run) | asdict(options.data) | asdict(options.model)
    return of_config(options.config) | as_json(given | derived | of_validation(problems.validation))


def _digest(problems: Problems) -> str:
    digest = hashlib.sha256()
    if problems.as_is:
        for row in problems.train:
            digest.update(repr(row).encode())
    else:
        digest.update(
            json.dumps([(row["problem"], row.get("solution")) for row in problems.train], default=str).encode()
        )
    return digest.hexdigest()[:12]


def _traces_digest(problems: Problems) -> str:
    return hashlib.sha256(json.dumps([row["trace"] for row in problems.train]).encode()).hexdigest()[:12]


class NewSettings(TrainerCallback):
    """The Trainer takes the learning rate and the intervals from the checkpoint, whatever the command says."""

    def on_train_begin(
        self, args: CLPOConfig, state: Any, control: Any, lr_scheduler: Any = None, **kwargs: Any
    ) -> None:
        state.compute_steps(args, state.max_steps)
        schedule = getattr(lr_scheduler, "scheduler", lr_scheduler)
        if not hasattr(schedule, "lr_lambdas") or set(schedule.base_lrs) == {args.learning_rate}:
            return
        schedule.base_lrs = [args.learning_rate] * len(schedule.base_lrs)
        for group, factor in zip(schedule.optimizer.param_groups, schedule.lr_lambdas, strict=True):
            group.update(initial_lr=args.learning_rate, lr=args.learning_rate * factor(schedule.last_epoch))
        refresh_last_rates(schedule)
