"""Decide from what `output_dir` holds, and from the settings of its run, whether a run starts, resumes or stops.

The command and `CLPOTrainer.train` both go by this.
"""

import itertools
import json
import re
import shutil
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._config import CLPOConfig
from clpo_trl._data.copies import marks_of
from clpo_trl._errors import InputError
from clpo_trl._runs import SAMPLES_FILE, migrations
from clpo_trl._runs.checkpoints import all_checkpoints, checkpoint_to_resume, last_checkpoint, read_manifest, step_of
from clpo_trl._runs.log import FILE_NAME, HOLDOUT, RunLog
from clpo_trl._runs.public_files import public_name, public_settings
from clpo_trl._runs.repository import OUTBOX, push_command
from clpo_trl._runs.settings import On, bears, changes_between, of_model, own_defaults

_FINISHED = "_finished"
_WEIGHTS = (
    "model.safetensors*",
    "model-*-of-*.safetensors",
    "pytorch_model*.bin*",
    "adapter_model.*",
    "adapter_config.json",
)
_WAYS_OUT = "Choose another --output_dir, or pass --overwrite_output_dir to delete it and start afresh."


class HeldOut(NamedTuple):
    """What a run validates on. Empty if it may train on the same problems."""

    sets: Mapping[str, Iterable[Mapping[str, Any]]]
    from_training: Collection[str] = ()
    """The sets that had copies among the problems that were read for training."""


def starting_point(
    config: CLPOConfig, request: Any, now: dict[str, Any], validation: HeldOut, by_command: bool = True
) -> Path | None:
    """The checkpoint to resume from, or None to start from the beginning. Changes nothing.

    `request` is `resume_from_checkpoint`, and `now` the run's settings.
    """
    try:
        return _starting_point(config, request or config.resume_from_checkpoint, now, validation)
    except InputError as error:
        flags = r"--(output_dir|overwrite_output_dir|resume_from_checkpoint|max_steps|max_generated_tokens)"
        in_python = str(error).replace("--resume_from_checkpoint true", "resume_from_checkpoint=True to train()")
        in_python = in_python.replace("pass --overwrite_output_dir", "set overwrite_output_dir=True in the config")
        raise (error if by_command else InputError(re.sub(flags, r"\1", in_python))) from None


def _starting_point(config: CLPOConfig, request: Any, now: dict[str, Any], validation: HeldOut) -> Path | None:
    folder, asked = Path(config.output_dir), str(request).lower() not in ("none", "false", "")
    if config.overwrite_output_dir:
        if asked:
            raise InputError("overwrite_output_dir and resume_from_checkpoint exclude each other. Remove one.")
        if now["model_weights"] and Path(now["model_name_or_path"]).resolve().is_relative_to(folder.resolve()):
            raise InputError("overwrite_output_dir would delete the model to be trained. Choose another --output_dir.")
        return None
    if asked:
        checkpoint = checkpoint_to_resume(True if str(request).lower() == "true" else request, folder, config)
        if checkpoint.resolve().parent != folder.resolve() and (_weights(folder) or all_checkpoints(folder)):
            raise InputError(f"{folder} holds another run than {checkpoint}. Choose another --output_dir.")
        changes = changed_settings(now, checkpoint)
        if obstacle := _obstacle(changes, checkpoint, now, validation):
            raise InputError(obstacle)
        if "dataset_name" in now and (changed := "; ".join(changes.values())):
            warnings.warn(f"Resuming with other settings, as resume_from_checkpoint asks: {changed}.", stacklevel=1)
        return checkpoint

    last = last_checkpoint(folder)
    if (folder / _FINISHED).exists() and (last or _weights(folder)):
        raise InputError(_about_a_finished_run(config, can_go_on=last is not None))
    is_ours = (folder / FILE_NAME).exists() or (last and read_manifest(last)["settings"])
    if (_weights(folder) and not (last and is_ours)) or (all_checkpoints(folder) and not is_ours):
        raise InputError(f"{folder} holds a model or checkpoints that this command did not make. {_WAYS_OUT}")
    if last is None:
        return None
    if changes := changed_settings(now, last):
        anyway = " To resume it with the new settings, pass --resume_from_checkpoint true."
        raise InputError(
            f"{folder} holds a run with other settings ({'; '.join(changes.values())}). {_WAYS_OUT}"
            + ("" if _obstacle(changes, last, now, validation) else anyway)
        )
    return checkpoint_to_resume(str(last), folder, config)


def _obstacle(changes: dict[str, str], checkpoint: Path, now: dict[str, Any], validation: HeldOut) -> str | None:
    """Why no resume can make these changes."""
    before = settings_of(checkpoint)
    if fixed := [change for key, change in changes.items() if bears(key, On.STATE)]:
        return (
            "A resume cannot change the model, the optimizer, the adapter, the back end or a rollout's steps: "
            f"{'; '.join(fixed)}. To train on from its weights, give the checkpoint as the model of a new run."
        )
    if "processes" in changes and before.get("back_end") == "deepspeed":
        return f"DeepSpeed resumes only on as many processes as saved the checkpoint: {changes['processes']}."
    seen = [changes["validation_size"]] if "validation_size" in changes and now["validation_size"] else []
    known, trained = before.get("validation_problems"), read_manifest(checkpoint).get("trained")
    for name, rows in validation.sets.items():
        if known is None or now["validation_problems"][name] in known.values():
            continue
        is_copied = (name == HOLDOUT and now.get("validation_size")) or name in validation.from_training
        marks_decide = name == HOLDOUT and trained
        if (is_copied and not marks_decide) or not marks_of(rows).isdisjoint((trained or "").split()):
            seen.append(f"the set {name} is new")
    if seen:
        return f"A resume cannot validate on problems that the run may have trained on: {seen[0]}."
    return None


def begin(config: CLPOConfig, checkpoint: Path | None) -> None:
    """Call once the trainer stands, so that a run that fails to start has deleted nothing."""
    folder = Path(config.output_dir)
    outdated = []
    if _weights(folder):  # its evaluations would pass for the new model's
        outdated += [file.parent for file in folder.glob(f"*/{SAMPLES_FILE}")]
    kept = step_of(checkpoint) if checkpoint else 0  # and so would those of the checkpoints that this run writes again
    scored = [file.parent for file in folder.glob(f"[!_]*/checkpoint-*/{SAMPLES_FILE}")]
    outdated += [path for path in scored if step_of(path) > kept and path.parent not in outdated]
    if checkpoint and checkpoint.name in (names := [path.name for path in all_checkpoints(folder)]):
        # After a crash, the next start would go on from the branch that the user has left.
        outdated += [
            folder / name for name in names[names.index(checkpoint.name) + 1 :] if read_manifest(folder / name)
        ]
    _set_aside(list(dict.fromkeys(outdated)), folder)
    if config.overwrite_output_dir:
        for path in all_checkpoints(folder):
            shutil.rmtree(path)
        for path in _weights(folder):
            path.unlink()
    for path in folder.glob(f"{OUTBOX}*"):
        shutil.rmtree(path, ignore_errors=True)
    (folder / _FINISHED).unlink(missing_ok=True)


def finish(config: CLPOConfig) -> None:
    (Path(config.output_dir) / _FINISHED).write_text(json.dumps({"version": 1}))


def _about_a_finished_run(config: CLPOConfig, can_go_on: bool) -> str:
    message = f"{config.output_dir} holds a finished run. {_WAYS_OUT}"
    if can_go_on:
        message += (
            " To train it further, raise --max_steps (or --max_generated_tokens) and pass "
            "--resume_from_checkpoint true."
        )
    if config.push_to_hub and Path(config.output_dir, OUTBOX).is_dir():
        message += f" It has not been pushed yet:\n  {push_command(config)}"
    return message


def _set_aside(paths: list[Path], folder: Path) -> None:
    if not paths:
        return
    target = next(path for n in itertools.count(1) if not (path := folder / f"_set_aside.{n}").exists())
    for path in paths:
        (moved := target / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, moved)
    print(f"Moved {', '.join(str(path.relative_to(folder)) for path in paths)} to {target}", flush=True)


def _weights(folder: Path) -> list[Path]:
    return [path for pattern in _WEIGHTS for path in folder.glob(pattern)]


def settings_of(checkpoint: Path) -> dict[str, Any]:
    """Those of the run that saved it. Empty if it has left none."""
    return read_manifest(checkpoint).get("settings") or migrations.settings_in_log(RunLog(checkpoint.parent).header())


def changed_settings(now: dict[str, Any], checkpoint: Path) -> dict[str, str]:
    """Each setting that would change the course of the checkpoint's run, with the change in words."""
    before = settings_of(checkpoint)
    if not before:
        return {}
    published = public_settings(now)  # a checkpoint from the Hub lacks the others, whatever they were
    defaults = {key: value for key, value in own_defaults().items() if key in published}
    pairs = changes_between(migrations.with_later_options(before, defaults), now, On.COURSE)
    pairs.pop("model_weights", None)
    if _is_same_model(before, now):
        pairs.pop("model_name_or_path", None)
    elif "model_name_or_path" not in pairs:
        pairs["model_name_or_path"] = f"{now['model_name_or_path']:.30} with other weights", now["model_name_or_path"]
    changes = {key: f"{key} was {old!r:.60}, now {new!r:.60}" for key, (old, new) in pairs.items()}
    if ("dataset_name" in before) == ("dataset_name" in now):
        return changes
    return {"origin": f"it was started {'by the command' if 'dataset_name' in before else 'from Python'}", **changes}


def _is_same_model(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """By the weights where both are known. A Hub id and its local copy, or a folder that has moved, go by name."""
    old, new = (settings.get("model_name_or_path") for settings in (before, now))
    if not old or not new:
        return True
    weights = before.get("model_weights") or of_model(old)["model_weights"], now.get("model_weights")
    if all(weights):
        return bool(weights[0] == weights[1])
    names = [public_name(name).split("/") for name in (old, new)]
    return names[0] == names[1] or (names[0][-1] == names[1][-1] and min(map(len, names)) == 1)
