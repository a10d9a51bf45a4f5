"""A recipe and its flags, parsed by TRL's parser into the options of a run."""

import argparse
import difflib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

from trl import ModelConfig, TrlParser

from clpo_trl._commands.earlier import Earlier, earlier_run
from clpo_trl._commands.launch_flags import LAUNCH_KEYS
from clpo_trl._commands.recipes import DEFAULT, read_recipe
from clpo_trl._commands.run_options import RunOptions
from clpo_trl._commands.validation_sets import metric_of_a_set, set_names
from clpo_trl._compat.members import actions_of, takes_mapping
from clpo_trl._config import CLPOConfig
from clpo_trl._data import DataOptions
from clpo_trl._errors import InputError


@dataclass(frozen=True)
class Options:
    run: RunOptions
    data: DataOptions
    model: ModelConfig
    config: CLPOConfig
    earlier: Earlier
    """With only the defaults that it has changed."""
    limit: int = 0
    """How many problems a probe takes."""

    @property
    def asked_dtype(self) -> Any:
        return (self.config.model_init_kwargs or {}).get("dtype", self.model.dtype)


class _Parser(TrlParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse_options(
    command: str, description: str, argv: list[str], dry_run: bool = False, fixed: dict[str, Any] | None = None
) -> Options:
    """With `dry_run`, the batch arithmetic is done for `--num_processes`, whatever machine this is.

    The `fixed` options hold, whatever the recipe and the flags say.
    """
    types = (RunOptions, DataOptions, ModelConfig, CLPOConfig)
    parser = _Parser(
        types,
        prog=f"clpo {command}",
        usage="%(prog)s --config RECIPE [--any_option VALUE ...]",
        description=description,
        epilog="For several GPUs, add --num_processes N and --accelerate_config ddp|fsdp2|zero3|FILE. The other flags "
        "of `accelerate launch`, such as --num_machines, pass through.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="RECIPE", help="A YAML file, or a bundled recipe such as demo/clpo.")
    if dry_run:
        parser.add_argument("--num_processes", "--num-processes", type=int, default=1, help="GPUs, on all machines.")
    if command == "probe":
        parser.add_argument("--limit", type=int, default=200, metavar="N", help="How many problems, drawn at random.")
    parser.set_defaults(**dict.fromkeys(_VALIDATION_KEYS))
    default_rewards = parser.get_default("reward_funcs")

    name = parser.parse_known_args(argv)[0].config
    named = set() if name is None else _apply_recipe(parser, read_recipe(name), name)
    if command == "probe":  # beside the folder in which the recipe would train
        parser.set_defaults(output_dir=f"{str(parser.get_default('output_dir') or 'runs/clpo').rstrip('/')}-probe")
    namespace, unknown = parser.parse_known_args(argv)
    if unknown:
        raise InputError(_unknown(unknown[0].partition("=")[0], parser, "The command line"))
    plain = vars(namespace)
    earlier = earlier_run(plain["output_dir"], plain["resume_from_checkpoint"], plain["overwrite_output_dir"])
    parser.set_defaults(**{key: value for key, value in earlier.defaults.items() if key not in named})
    values = vars(parser.parse_known_args(argv)[0])
    earlier = earlier._replace(defaults={key: values[key] for key in earlier.defaults if values[key] != plain[key]})
    if not values["model_name_or_path"]:
        raise InputError("No model is named. Give a recipe, as in --config demo/clpo, or --model_name_or_path.")
    if values["reward_model_name_or_path"] and values["reward_funcs"] is default_rewards:
        values["reward_funcs"] = []
    _check_mappings(values)
    _fill_in_validation(values)
    values |= fixed or {}
    if values.get("limit", 1) < 1:
        raise InputError(f"--limit must be at least 1, not {values['limit']}.")

    def build(kind: Any) -> Any:
        return kind(**{f.name: values[f.name] for f in fields(kind) if f.init})

    try:
        config = build(_planned_config(values) if dry_run else CLPOConfig)
        return Options(
            build(RunOptions), build(DataOptions), build(ModelConfig), config, earlier, values.get("limit", 0)
        )
    except ZeroDivisionError:
        raise InputError("The batch sizes, num_generations and eval_steps must be at least 1.") from None
    except (ValueError, TypeError, ImportError, OSError) as error:
        raise InputError(str(error)) from None


def _apply_recipe(parser: _Parser, recipe: dict[str, Any], name: str) -> set[str]:
    """Returns the options that it sets."""
    environment = recipe.pop("env", None) or {}
    if not isinstance(environment, dict):
        raise InputError(f"{name}: env must hold `NAME: value` lines.")
    os.environ.update({str(key): str(value) for key, value in environment.items()})
    # Reversed, so that --flag wins over its twin --no_flag.
    actions = {action.dest: action for action in reversed(actions_of(parser)) if action.dest not in ("help", "config")}
    recipe = {key: value for key, value in recipe.items() if key not in LAUNCH_KEYS}
    for key in recipe:
        if key not in actions:
            raise InputError(_unknown(key, parser, name))
    given = {key: value for key, value in recipe.items() if value is not None and value is not DEFAULT}
    typed = {key: _typed(value, actions[key], name) for key, value in given.items()}
    parser.set_defaults_with_config(**typed, **{key: None for key in _NULL_LIFTS if recipe.get(key, DEFAULT) is None})
    return set(given)


_NULL_LIFTS = ("max_completion_length", "vllm_importance_sampling_clip_max", "pad_to_multiple_of", "shuffle_dataset")
"""TRL's options for which null means none, and not the default."""


def _typed(value: Any, action: argparse.Action, recipe: str) -> Any:
    """Read a recipe's value as its flag would be read. The parser itself checks only values that are strings."""
    if isinstance(value, dict) and (takes_mapping(CLPOConfig, action.dest) or action.dest == "liger_kernel_config"):
        return value
    if action.dest == "datasets":
        return value if isinstance(value, list) else [value]
    if isinstance(value, bool) and action.dest.endswith("_strategy") and not value:
        return "no"  # YAML reads a bare no as false
    if isinstance(value, bool) and action.dest in ("scale_rewards", "resume_from_checkpoint"):
        return value
    convert: Any = action.type if action.type in (int, float, str) or action.nargs == "?" else None
    if isinstance(value, list) and (convert in (None, str) and action.dest in ("report_to", "debug", "fsdp")):
        return value
    if action.choices and value not in action.choices:
        raise InputError(
            f"{recipe}: {action.dest} must be one of {', '.join(map(str, action.choices))}, not {value!r}."
        )
    items = value if isinstance(value, list) and action.nargs == "+" else [value]
    try:
        if any(isinstance(item, dict | list) or (isinstance(item, bool) and convert is str) for item in items):
            raise ValueError
        items = [convert(str(item)) if convert else item for item in items]
    except (ValueError, argparse.ArgumentTypeError):
        wanted = {int: "a whole number", float: "a number", str: "text"}.get(convert, "true or false")
        shown = json.dumps(value, default=str)[:80]
        raise InputError(
            f"{recipe}: {action.dest} must be {wanted if convert else 'one value'}, not {shown}."
        ) from None
    return items if action.nargs == "+" else items[0]


def _unknown(given: str, parser: _Parser, where: str) -> str:
    names = [action.dest for action in actions_of(parser)]
    close = difflib.get_close_matches(given.lstrip("-").replace("-", "_"), names, n=1, cutoff=0.8)
    hint = f"Did you mean {close[0]}?" if close else f"{parser.prog} --help lists the options."
    return f"{where} has the unknown option {given!r}. {hint}"


def _check_mappings(values: dict[str, Any]) -> None:
    of_trl = ("model_init_kwargs", "generation_kwargs", "chat_template_kwargs", "lr_scheduler_kwargs")
    for name in (*of_trl, "teacher_generation_kwargs"):
        with suppress(ValueError, TypeError):
            values[name] = json.loads(values[name])
        if not isinstance(values[name], dict | None):
            raise InputError(f"""{name} must be a mapping, such as '{{"key": true}}', not {values[name]!r}.""")


_VALIDATION_KEYS = ("eval_strategy", "eval_on_start", "load_best_model_at_end")


def _fill_in_validation(values: dict[str, Any]) -> None:
    """Problems to validate on switch on the paper's scheme, in each respect that the user has not set otherwise."""
    size = values["validation_size"]
    if not size >= 0 or (size > 1 and size % 1):
        raise InputError(f"validation_size must be a number of problems, or a share below 1, not {size}.")
    given = bool(size or values["validation_sets"])
    if values["eval_strategy"] is None:
        values["eval_strategy"] = "no" if not given else "epoch" if values["save_strategy"] == "epoch" else "steps"
    validating = given and values["eval_strategy"] != "no"  # on dataset_test_split, TRL's defaults hold
    if values["eval_on_start"] is None:
        values["eval_on_start"] = validating
    if values["load_best_model_at_end"] is None:
        values["load_best_model_at_end"] = validating and values["save_strategy"] in (values["eval_strategy"], "best")
    if validating:
        values["eval_steps"] = values["eval_steps"] or values["save_steps"]
        values["metric_for_best_model"] = values["metric_for_best_model"] or "pass@1"
    elif not values["eval_on_start"]:
        values["validation_size"] = 0
        if values["validation_sets"]:  # and the metric may name one of them
            values |= {"validation_sets": [], "metric_for_best_model": None}
    if values["validation_sets"]:
        names = set_names(values["validation_sets"], holdout=size > 0)
        values["metric_for_best_model"] = metric_of_a_set(values["metric_for_best_model"] or "pass@1", names)


def _planned_config(values: dict[str, Any]) -> type[CLPOConfig]:
    processes = values["num_processes"]
    if processes < 1:
        raise InputError(f"--num_processes must be at least 1, not {processes}.")
    values |= {"use_cpu": True, "tf32": None, "bf16": not values["fp16"] if values["bf16"] is None else values["bf16"]}
    if values["deepspeed"] and not Path(str(values["deepspeed"])).is_file() and isinstance(values["deepspeed"], str):
        raise InputError(f"deepspeed names {values['deepspeed']}, which does not exist.")
    values["deepspeed"] = None  # reading it needs the package, which only the launch machine must have
    return type("CLPOConfig", (CLPOConfig,), {"world_size": processes})
