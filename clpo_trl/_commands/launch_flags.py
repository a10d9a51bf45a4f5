"""Which options are the launcher's: those of `accelerate launch`, and torchrun's main ones."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import launch_command_parser

from clpo_trl._commands.recipes import BUNDLED, read_recipe
from clpo_trl._compat.members import actions_of
from clpo_trl._errors import InputError
from clpo_trl._options import typed
from clpo_trl._processes.signals import OUTCOME

CONFIGS = BUNDLED / "accelerate_configs"
_NOT_PASSED = ("help", "debug", "gradient_accumulation_steps", "env", "module", "no_python")
"""accelerate's flags that are the trainer's too, or that would launch another program."""
_KINDS = {
    flag.removeprefix("--").replace("-", "_"): bool if action.nargs == 0 else str
    for action in actions_of(launch_command_parser())
    for flag in action.option_strings
    if flag.startswith("--") and action.dest not in _NOT_PASSED
}
_OTHER_NAMES = {
    "accelerate_config": "config_file",
    "nnodes": "num_machines",
    "node_rank": "machine_rank",
    "master_addr": "main_process_ip",
    "master_port": "main_process_port",
}
LAUNCH_KEYS = frozenset([*_KINDS, *_OTHER_NAMES, "nproc_per_node"])


def split_options(options: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The flags for `accelerate launch`, and the options for the trainer."""
    given: dict[str, Any] = {}
    # A process that has been launched already reads the same recipe, and must not launch again.
    if options["config"] is not None and "LOCAL_RANK" not in os.environ and OUTCOME not in os.environ:
        given = _over(given, read_recipe(typed("--config", options["config"], str)))
    given = _over(given, options)
    if "config_file" in given:
        given["config_file"] = _config_file(given["config_file"])
    count = given.get("num_processes", "1")
    if not count.isdecimal() or int(count) < 1:
        raise InputError(f"--num_processes must be at least 1, not {count}.")
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items() if value]
    return flags, {name: value for name, value in options.items() if name not in LAUNCH_KEYS}


def _over(below: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The launcher's options among these, by accelerate's names, over those `below`."""
    given = dict(below)
    for key, value in options.items():
        if key in LAUNCH_KEYS and value is not None:
            name = _OTHER_NAMES.get(key, key)
            word = str(value).lower() if isinstance(value, bool) else value  # as in --fsdp_offload_params false
            given[name] = typed(f"--{key}", word, _KINDS.get(name, str))
    if each := given.pop("nproc_per_node", None):
        each = str(max(torch.accelerator.device_count(), 1)) if each in ("gpu", "auto") else each
        machines = given.get("num_machines", "1")
        if not (each + machines).isdecimal():
            raise InputError(f"--nproc_per_node and --nnodes must be whole numbers, not {each} and {machines}.")
        given["num_processes"] = str(int(each) * int(machines))
    return given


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
