"""One process of a run from a recipe: check, resume or start, train, save and push."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from accelerate import PartialState
from accelerate.utils import gather_object
from trl import get_peft_config, get_quantization_config

from clpo_trl._commands.functions import reward_names
from clpo_trl._commands.options import Options, parse_options
from clpo_trl._commands.plan import Plan
from clpo_trl._commands.preflight import machine_faults, preflight, teacher_faults
from clpo_trl._commands.problems import Problems
from clpo_trl._commands.progress import Progress, closing_summary
from clpo_trl._commands.resuming import NewSettings, command_settings, starting_point
from clpo_trl._config import CLPOConfig
from clpo_trl._data import as_dataset
from clpo_trl._data.problems import source_name
from clpo_trl._errors import InputError
from clpo_trl._files import locked
from clpo_trl._hub import is_in_reach, offline_if_unreachable
from clpo_trl._processes.ranks import is_on_every_process, on_main, raise_together, slowly_on_main
from clpo_trl._processes.signals import BEGUN, Stopped, tell_launcher
from clpo_trl._runs import repository
from clpo_trl._runs.folder import finish
from clpo_trl._runs.log import FILE_NAME, HOLDOUT
from clpo_trl._runs.public_files import public_name
from clpo_trl._trainer import CLPOTrainer
from clpo_trl._training.loading import loads_in_bf16
from clpo_trl._training.publisher import Publisher
from clpo_trl._training.recipe import Recipe


def run_training(flags: dict[str, Any]) -> None:
    options = parse_options("train", "Train with CLPO. A flag overrides the recipe's key of the same name.", flags)
    faults = machine_faults(options)
    raise_together(InputError(" ".join(faults)) if faults else None)
    tell_launcher(BEGUN)
    with ExitStack() as held:
        try:
            trainer = _train(options, held)
        except Stopped as stop:
            tell_launcher(128 + stop.signal)
            PartialState().wait_for_everyone()
            raise
    tell_launcher(0)
    trainer.accelerator.wait_for_everyone()
    trainer.end()


def _train(options: Options, held: ExitStack) -> CLPOTrainer:
    config, folder = options.config, Path(options.config.output_dir)
    with offline_if_unreachable() as offline:
        checkpoint, problems, engine_length = on_main(lambda: _prepare(options, held))
        trainer = build_trainer(options, problems, engine_length, recipe := recipe_of(options, problems))
        held.enter_context(recipe.stop_request.listening())  # after the last rollout, the run finishes
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        trainer.publisher.save_final()
        _finish(trainer, config)
        if config.interrupt_at and trainer.eval_dataset and not any(gather_object([recipe.stop_request.signal])):
            _score_with_room(trainer, config)
    if trainer.is_world_process_zero():
        print(f"\n{closing_summary(folder / FILE_NAME)}\n\nThe model is in {folder}", flush=True)
    if config.push_to_hub:
        # All processes stay: one that aborted as it exits, as a sleeping vLLM engine may, would end the upload.
        slowly_on_main(lambda: _push(config, trainer.publisher, trainer.hub_model_id, offline))
    return trainer


def _finish(trainer: CLPOTrainer, config: CLPOConfig) -> None:
    trainer.create_model_card()
    if config.push_to_hub:
        on_main(trainer.publisher.pack)
    on_main(lambda: finish(config))


def _score_with_room(trainer: CLPOTrainer, config: CLPOConfig) -> None:
    """The run has finished before this, so that a failure here loses nothing."""
    try:
        scores = "  ".join(f"{name} {value:.1%}" for name, value in trainer.score_with_room().items())
    except Exception as error:
        if not is_on_every_process(error):
            raise
        return warnings.warn(f"The model is saved, but could not be scored with room to finish: {error}", stacklevel=1)
    if trainer.is_world_process_zero():
        print(f"With twice the room and no interruption: {scores}")
    _finish(trainer, config)


def _prepare(options: Options, held: ExitStack) -> tuple[Path | None, Problems, int]:
    config = options.config
    checked = preflight(options)
    if faults := teacher_faults(options):
        raise InputError(faults[0])
    held.enter_context(locked(config.output_dir))
    checkpoint = starting_point(options, checked.problems, launched=True)
    print(checked.problems.summary, Plan(config, checked.problems, options.needs).summary(), sep="\n")
    if config.push_to_hub and is_in_reach():  # now, so that a fault shows before the model loads
        repository.require_ours(config, repository.create(config), repository.run_ids(config, checkpoint))
    elif config.push_to_hub:
        print("The Hub is out of reach. If it still is at the end, the run will say how to push its model.")
    if checkpoint:
        kept = ", ".join(f"{key}={value}" for key, value in options.earlier.defaults.items())
        print(f"Resuming from {checkpoint}" + f", with {kept} as when the run began" * bool(kept))
    elif (Path(config.output_dir) / FILE_NAME).exists() and not config.overwrite_output_dir:
        print(f"{config.output_dir} holds no whole checkpoint, so the run starts from the beginning.")
    print(f"Loading {options.model.model_name_or_path} on {config.device.type}", flush=True)
    return checkpoint, checked.problems, checked.engine_length


def recipe_of(options: Options, problems: Problems) -> Recipe:
    data, source = options.data, source_name(options.data)
    validated = problems.validation if options.config.drop_validation_copies else ()
    for_evaluation = {
        "instruction": None if problems.as_is else data.instruction,
        "system_prompt": None if problems.as_is else data.system_prompt,
        "lenient": options.run.lenient_grading,
        "reward_funcs": reward_names(options.run),
        "dataset_as_is": problems.as_is,
        **{name: getattr(data, name) for name in ("problem_column", "solution_column", "solution_form")},
        "dataset_name": " + ".join(map(public_name, source.split(" + ") if data.datasets else [source])),
        "screened": [*problems.screening.get("checked", ()), *validated],
        "unscreened": problems.screening.get("unread", []),
    }
    return Recipe(command_settings(options, problems), problems.screening, for_evaluation)


def build_trainer(options: Options, problems: Problems, engine_length: int, recipe: Recipe) -> CLPOTrainer:
    config, model = options.config, options.model
    given = {"revision": model.model_revision, "attn_implementation": model.attn_implementation, "dtype": model.dtype}
    config.model_init_kwargs = {k: v for k, v in given.items() if v is not None} | (config.model_init_kwargs or {})
    config.vllm_max_model_length = config.vllm_max_model_length or engine_length
    transformers.utils.logging.disable_progress_bar()
    huggingface_hub.utils.enable_progress_bars()  # a download is worth its bar
    quantization = get_quantization_config(model)
    narrow = not quantization and loads_in_bf16(model.model_name_or_path, config, model.use_peft)
    if narrow:
        config.model_init_kwargs["dtype"] = "bfloat16"
    validation = {name: as_dataset(rows) for name, rows in problems.validation.items()}

    trainer = CLPOTrainer(
        model=model.model_name_or_path,
        args=config,
        train_dataset=as_dataset(problems.train),
        eval_dataset=validation if options.run.validation_sets else validation.get(HOLDOUT),
        peft_config=get_peft_config(model),
        quantization_config=quantization,
        callbacks=[NewSettings(), Progress()],
        recipe=recipe,
        **options.functions,
    )
    if narrow and not trainer.is_fsdp_enabled:  # on a CPU, accelerate runs DDP for an FSDP config
        for loaded in filter(None, (trainer.model, trainer.ref_model)):
            loaded.float()
    trainer.remove_callback(transformers.ProgressCallback)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _push(config: CLPOConfig, publisher: Publisher, name: str | None, began_offline: bool) -> None:
    later = f"Nothing is lost: the model is in {config.output_dir}. To push it"
    command = repository.push_command(config, name)
    if began_offline and not is_in_reach(again=True):
        warnings.warn(f"The Hub is still out of reach. {later}, to a name that is free:\n  {command}", stacklevel=1)
        return
    try:
        publisher.send("End of training")
    except repository.Refused as error:
        other = repository.push_command(config, "ANOTHER_NAME")
        raise InputError(f"The push was refused: {error}\n{later}:\n  {other}") from None
    except Exception as error:
        raise InputError(f"The push failed: {error}\n{later}:\n  {command}") from None
    print(f"Pushed to {publisher.repository}", flush=True)
