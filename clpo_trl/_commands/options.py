"""The options of a run, from its recipes and from its flags or keywords."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from trl import ModelConfig

from clpo_trl._commands.earlier import Earlier, earlier_run
from clpo_trl._commands.functions import trainer_functions
from clpo_trl._commands.help import OF_ONE_COMMAND, PARTS, exit_with_help
from clpo_trl._commands.launch_flags import LAUNCH_KEYS
from clpo_trl._commands.recipes import DEFAULT, Layer, merged, read_layers
from clpo_trl._commands.run_options import RunOptions
from clpo_trl._commands.validation_sets import metric_of_a_set, set_names
from clpo_trl._config import BatchError, CLPOConfig
from clpo_trl._data import DataOptions
from clpo_trl._errors import InputError
from clpo_trl._options import built, kinds_of, typed_options
from clpo_trl.methods import Method, Needs
from clpo_trl.methods._choice import flat_keys, kind_of, options_of

_MAPPINGS = (
    *("model_init_kwargs", "generation_kwargs", "chat_template_kwargs", "lr_scheduler_kwargs"),
    *("teacher_generation_kwargs", "vllm_engine_kwargs", "method_options"),
)
"""Their annotations allow any text, for the sake of JSON."""
_CORRECTED = {
    "scale_rewards": bool | str,
    "resume_from_checkpoint": bool | str,
    "trackio_static_space_id": bool | str,
    "fsdp": bool | list[str] | str,
    "include_num_input_tokens_seen": bool | Literal["all", "non_padding"],
}
"""What TRL takes, where its annotations say otherwise."""
KINDS = {name: dict if name in _MAPPINGS else _CORRECTED.get(name, kind) for name, kind in kinds_of(*PARTS).items()}
_LISTED = "clpo train --help lists the options."
_OF_THE_BATCH = {"generation_batch_size", "per_device_train_batch_size", "gradient_accumulation_steps", "save_steps"}


@dataclass(frozen=True)
class Options:
    run: RunOptions
    data: DataOptions
    model: ModelConfig
    config: CLPOConfig
    earlier: Earlier
    """With only the defaults that it has changed."""
    asked: Layer
    """As the user gave them, with those that only this command takes."""

    @cached_property
    def functions(self) -> dict[str, Any]:
        return trainer_functions(self.run, self.config.max_completion_length)

    @cached_property
    def method(self) -> Method:
        return self.config._new_method(**{name: self.functions[name] for name in ("rewrite_func", "rewrite_checks")})

    @cached_property
    def needs(self) -> Needs:
        return self.method.needs(self.config)

    @property
    def asked_dtype(self) -> Any:
        return (self.config.model_init_kwargs or {}).get("dtype", self.model.dtype)


def parse_options(
    command: str, description: str, given: Layer, dry_run: bool = False, fixed: Layer | None = None
) -> Options:
    """With `dry_run`, the batch arithmetic is done for `num_processes`, whatever machine this is.

    The `fixed` options hold, whatever the recipe and the `given` ones say.
    """
    if "help" in given:
        exit_with_help(command, description, given["help"])
    own = OF_ONE_COMMAND.get(command, {})
    kinds = KINDS | {"env": dict, "written_for": int} | {name: kind for name, (kind, _, _) in own.items()}
    given = typed_options(given, kinds | {"config": str, "num_processes": int}, _LISTED)
    recipes = read_layers(given["config"]) if "config" in given else {}
    layers = [_typed_recipe(recipe, kinds, path) for path, recipe in recipes.items()]
    if command == "probe":  # beside the folder in which the recipe would train
        layers.append({"output_dir": f"{merged(layers).get('output_dir', 'runs/clpo').rstrip('/')}-probe"})
    asked = merged([{name: default for name, (_, default, _) in own.items() if default}, *layers, given])
    os.environ.update({str(key): str(value) for key, value in asked.get("env", {}).items()})
    if not asked.get("model_name_or_path"):
        raise InputError("No model is named. Give a recipe, as in --config demo/clpo, or --model_name_or_path.")
    for name in ("limit", "num_processes"):
        if asked.get(name, 1) < 1:
            raise InputError(f"--{name} must be at least 1, not {asked[name]}.")
    if not 0 < asked.get("gpu_memory", 1) < 1000:
        raise InputError(f"--gpu_memory is one card's memory in GB, such as 24, and not {asked['gpu_memory']:g}.")

    earlier = earlier_run(*map(asked.get, ("output_dir", "resume_from_checkpoint", "overwrite_output_dir")))
    earlier = earlier._replace(defaults={key: old for key, old in earlier.defaults.items() if key not in asked})
    values = merged([earlier.defaults, asked, _validation(asked), fixed or {}])
    if isinstance(method := values.get("method", CLPOConfig.method), str):
        # The config takes a key at its default for unset, and a class that extends a built-in one may have another.
        its = {key: values.pop(key) for key in options_of(kind_of(method)) if key in flat_keys() and key in values}
        values["method_options"] = its | values.get("method_options", {}) or None
    try:
        config = _planned_config(values) if dry_run else built(CLPOConfig, values)
        data, model = built(DataOptions, values), built(ModelConfig, values)
        return Options(RunOptions.of(values), data, model, config, earlier, asked)
    except BatchError as error:
        raise InputError(_misfit(error, [*layers, given])) from None
    except ZeroDivisionError:
        raise InputError("The batch sizes, num_generations and eval_steps must be at least 1.") from None
    except (ValueError, TypeError, ImportError, OSError) as error:
        raise InputError(str(error)) from None


def _misfit(error: BatchError, layers: list[Layer]) -> str:
    """A recipe's own sizes fit one another, so there the cause is the number of processes."""
    sizes = next((layer for layer in reversed(layers) if _OF_THE_BATCH & layer.keys()), {})
    if (planned := sizes.get("written_for", error.processes)) == error.processes:
        return str(error)
    return (
        f"The recipe is written for {planned} GPUs, and this run has {error.processes}. Pass --num_processes "
        f"{planned}. For one GPU, take qwen3-0.6b/clpo, qwen3-1.7b/clpo or qwen3-8b/qlora. On another number, keep "
        f"GPUs x gradient_accumulation_steps at {planned * sizes.get('gradient_accumulation_steps', 1)}, and ask "
        "clpo check whether the run fits."
    )


def _typed_recipe(recipe: Layer, kinds: dict[str, Any], path: Path) -> Layer:
    ours = {key: value for key, value in recipe.items() if key not in LAUNCH_KEYS}
    values = {key: None if value is DEFAULT else value for key, value in ours.items()}
    return ours | typed_options(values, kinds, _LISTED, f"{path}: ")


def _validation(asked: Layer) -> Layer:
    """Problems to validate on switch on the paper's scheme, in each respect that the user has not set otherwise."""
    size, sets = asked.get("validation_size", 0), asked.get("validation_sets")
    if not size >= 0 or (size > 1 and size % 1):
        raise InputError(f"validation_size must be a number of problems, or a share below 1, not {size}.")
    if not (size or sets):
        return {}  # on dataset_test_split, TRL's defaults hold
    saving, metric = asked.get("save_strategy", CLPOConfig.save_strategy), asked.get("metric_for_best_model")
    strategy = asked.get("eval_strategy", "epoch" if saving == "epoch" else "steps")
    scheme: Layer = {}
    if strategy != "no":
        scheme = {
            "eval_strategy": strategy,
            "eval_on_start": asked.get("eval_on_start", True),
            "load_best_model_at_end": asked.get("load_best_model_at_end", saving in (strategy, "best")),
            "eval_steps": asked.get("eval_steps") or asked.get("save_steps"),
            "metric_for_best_model": metric or "pass@1",
        }
    elif not asked.get("eval_on_start"):  # and the metric may name one of the sets
        return {"validation_size": 0, "validation_sets": [], "metric_for_best_model": None if sets else metric}
    if sets:
        scheme["metric_for_best_model"] = metric_of_a_set(metric or "pass@1", set_names(sets, holdout=size > 0))
    return scheme


def _planned_config(values: Layer) -> CLPOConfig:
    if isinstance(file := values.get("deepspeed"), str) and file and not os.path.isfile(file):
        raise InputError(f"deepspeed names {file}, which does not exist.")
    here = {"use_cpu": True, "tf32": None, "bf16": values.get("bf16", not values.get("fp16"))}
    here["deepspeed"] = None  # reading it needs the package, which only the launch machine must have
    return built(type("CLPOConfig", (CLPOConfig,), {"world_size": values.get("num_processes", 1)}), values | here)
