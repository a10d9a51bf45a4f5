"""Decide from what `output_dir` holds whether a command starts, resumes or must stop."""

import itertools
import json
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

from clpo_trl._errors import InputError
from clpo_trl._evaluation import samples
from clpo_trl._jobs.options import Options
from clpo_trl._jobs.preflight import hub_repository
from clpo_trl._jobs.problems import Problems
from clpo_trl._jobs.resuming import changed_settings, command_settings, is_fixed, is_harmless
from clpo_trl._runs.checkpoints import all_checkpoints, checkpoint_to_resume, last_checkpoint, read_manifest
from clpo_trl._runs.hub import push_command
from clpo_trl._runs.log import FILE_NAME

_FINISHED = "_finished"
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*", "adapter_config.json")
_OF_THE_MACHINE = ("back_end", "use_cpu", "bf16", "tf32", "deepspeed", "fsdp_config", "dataloader_pin_memory")
_WAYS_OUT = "Choose another --output_dir, or pass --overwrite_output_dir to delete it and start afresh."


def starting_point(options: Options, problems: Problems, launched: bool = False) -> Path | None:
    """The checkpoint to resume from, or None to start from the beginning. Changes nothing.

    Only a run that is `launched` knows its back end and its devices.
    """
    folder, request = Path(options.config.output_dir), options.config.resume_from_checkpoint
    asked = str(request).lower() not in ("none", "false", "")
    if options.run.overwrite_output_dir:
        if asked:
            raise InputError("overwrite_output_dir and resume_from_checkpoint exclude each other. Remove one.")
        if Path(options.model.model_name_or_path).resolve().is_relative_to(folder.resolve()) and (
            Path(options.model.model_name_or_path).exists()
        ):
            raise InputError("overwrite_output_dir would delete the model to be trained. Choose another --output_dir.")
        return None
    now = command_settings(options, problems)
    if not launched:
        now = {key: value for key, value in now.items() if key not in _OF_THE_MACHINE}
    if asked:
        checkpoint = checkpoint_to_resume(True if str(request).lower() == "true" else request, folder, options.config)
        if checkpoint.resolve().parent != folder.resolve() and (_weights(folder) or all_checkpoints(folder)):
            raise InputError(f"{folder} holds another run than {checkpoint}. Choose another --output_dir.")
        changes = changed_settings(now, checkpoint.parent, checkpoint)
        if fixed := [change for key, change in changes.items() if is_fixed(key)]:
            raise InputError(
                "A resume cannot change the optimizer, the adapter, the back end or a rollout's steps: "
                f"{'; '.join(fixed)}."
            )
        if changed := [change for key, change in changes.items() if not is_harmless(key)]:
            warnings.warn(
                f"Resuming with other settings, as resume_from_checkpoint asks: {'; '.join(changed)}.", stacklevel=1
            )
        return checkpoint

    last = last_checkpoint(folder)
    if is_finished(folder):
        raise InputError(_about_a_finished_run(options, can_go_on=last is not None))
    if not (folder / FILE_NAME).exists() and not (last and read_manifest(last).get("settings")):
        if _weights(folder) or all_checkpoints(folder):
            raise InputError(f"{folder} holds a model or checkpoints that this command did not make. {_WAYS_OUT}")
        return None
    changes = {key: change for key, change in changed_settings(now, folder, last).items() if not is_harmless(key)}
    if changes and (last or _weights(folder)):
        listed = "; ".join(changes.values())
        anyway = " To resume it with the new settings, pass --resume_from_checkpoint true."
        raise InputError(
            f"{folder} holds a run with other settings ({listed}). {_WAYS_OUT}"
            + (anyway if last and not any(map(is_fixed, changes)) else "")
        )
    return last and checkpoint_to_resume(str(last), folder, options.config)


def begin(options: Options, checkpoint: Path | None) -> None:
    """Call once the trainer stands, so that a run that fails to start has deleted nothing."""
    folder = Path(options.config.output_dir)
    outdated = []
    if _weights(folder):  # its evaluations would pass for the new model's
        outdated += [file.parent for file in folder.glob(f"*/{samples.FILE_NAME}")]
    if checkpoint and checkpoint.name in (names := [path.name for path in all_checkpoints(folder)]):
        # After a crash, the next start would go on from the branch that the user has left.
        outdated += [
            folder / name for name in names[names.index(checkpoint.name) + 1 :] if read_manifest(folder / name)
        ]
    _set_aside(list(dict.fromkeys(outdated)), folder)
    if options.run.overwrite_output_dir:
        for path in all_checkpoints(folder):
            shutil.rmtree(path)
        for path in _weights(folder):
            path.unlink()
    (folder / _FINISHED).unlink(missing_ok=True)


def finish(options: Options, pushed: list[str]) -> None:
    """`pushed` are the patterns of the files that a push sends."""
    (Path(options.config.output_dir) / _FINISHED).write_text(json.dumps({"version": 1, "pushed": pushed}))


def is_finished(folder: Path) -> bool:
    return (folder / _FINISHED).exists()


def _about_a_finished_run(options: Options, can_go_on: bool) -> str:
    config = options.config
    message = f"{config.output_dir} holds a finished run. {_WAYS_OUT}"
    if can_go_on:
        message += (
            " To train it further, raise --max_steps (or --max_generated_tokens) and pass "
            "--resume_from_checkpoint true."
        )
    if config.push_to_hub:
        with suppress(ValueError):  # the first release left the file empty
            pushed = json.loads(Path(config.output_dir, _FINISHED).read_bytes())["pushed"]
            message += (
                f" If its push was cut short:\n  {push_command(hub_repository(config), config.output_dir, pushed)}"
            )
    return message


def _set_aside(paths: list[Path], folder: Path) -> None:
    if not paths:
        return
    target = next(path for n in itertools.count(1) if not (path := folder / f"_set_aside.{n}").exists())
    target.mkdir()
    for path in paths:
        path.rename(target / path.name)
    print(f"Moved {', '.join(path.name for path in paths)} to {target}", flush=True)


def _weights(folder: Path) -> list[Path]:
    return [path for pattern in _WEIGHTS for path in folder.glob(pattern)]
