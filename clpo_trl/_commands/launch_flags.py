"""Which flags and recipe keys are the launcher's: those of `accelerate launch`, and torchrun's main ones."""

import argparse
import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import launch_command_parser

from clpo_trl._commands.recipes import BUNDLED, DEFAULT, read_recipe
from clpo_trl._compat.members import actions_of
from clpo_trl._errors import InputError
from clpo_trl._processes.signals import OUTCOME

CONFIGS = BUNDLED / "accelerate_configs"
_NOT_PASSED = ("help", "debug", "gradient_accumulation_steps", "module", "no_python", "config_file")
"""accelerate's flags that are the trainer's too, or that would launch another program."""
_FROM_TORCHRUN = {
    "nnodes": "num_machines",
    "node_rank": "machine_rank",
    "master_addr": "main_process_ip",
    "master_port": "main_process_port",
    "nproc_per_node": "num_processes",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--accelerate_config", "--accelerate-config", "--config_file", "--config-file")
    for name in _FROM_TORCHRUN:
        parser.add_argument(*{f"--{name}", f"--{name.replace('_', '-')}"})
    for action in actions_of(launch_command_parser()):
        names = [name for name in action.option_strings if name.startswith("--")]
        if names and action.dest not in _NOT_PASSED:
            switch: dict[str, Any] = {"nargs": "?", "const": True, "type": json.loads}  # Python gives true or false
            parser.add_argument(*sorted(names, reverse=True), **(switch if action.nargs == 0 else {}))
    return parser


LAUNCH_KEYS = frozenset(action.dest for action in actions_of(_parser()))


def split_flags(argv: list[str]) -> tuple[list[str], list[str]]:
    """The flags for `accelerate launch`, and those for the trainer."""
    flags, rest = _given(argv)
    given = {name: value for name, value in (_from_recipe(rest) | flags).items() if value is not False}
    if "accelerate_config" in given:
        given["config_file"] = _config_file(given.pop("accelerate_config"))
    count = given.get("num_processes", "1")
    if not count.isdecimal() or int(count) < 1:
        raise InputError(f"--num_processes must be at least 1, not {count}.")
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()], rest


def _given(argv: list[str]) -> tuple[dict[str, Any], list[str]]:
    try:
        namespace, rest = _parser().parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None
    given = {name: value for name, value in vars(namespace).items() if value is not None}
    if each := given.get("nproc_per_node"):
        each = str(max(torch.accelerator.device_count(), 1)) if each in ("gpu", "auto") else each
        machines = given.get("nnodes") or given.get("num_machines") or "1"
        if not (each + machines).isdecimal():
            raise InputError(f"--nproc_per_node and --nnodes must be whole numbers, not {each} and {machines}.")
        given["nproc_per_node"] = str(int(each) * int(machines))
    return {_FROM_TORCHRUN.get(name, name): value for name, value in given.items()}, rest


def _from_recipe(argv: list[str]) -> dict[str, Any]:
    """A process that has been launched already reads the same recipe, and must not launch again."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", nargs="?")
    name = parser.parse_known_args(argv)[0].config
    if name is None or "LOCAL_RANK" in os.environ or OUTCOME in os.environ:
        return {}
    keys = {key: value for key, value in read_recipe(name).items() if key in LAUNCH_KEYS}
    words = {key: json.dumps(value) if isinstance(value, bool) else value for key, value in keys.items()}
    return _given([f"--{key}={word}" for key, word in words.items() if word not in (None, DEFAULT)])[0]


def _config_file(name: str) -> str:
    of_trl = Path(str(files("trl") / "accelerate_configs"))
    bundled = {path.stem: path for folder in (of_trl, CONFIGS) for path in folder.glob("*.yaml")}
    path = Path(name).expanduser()
    path = path if path.is_file() else bundled.get(name, path)
    if not path.is_file():
        raise InputError(
            f"--accelerate_config must be {', '.join(sorted(bundled))} or a file, and there is no file {name!r}."
        )
    try:
        load_config_from_file(str(path))
    except Exception as error:
        raise InputError(f"{path} is not an accelerate config: {error}") from None
    return str(path)
