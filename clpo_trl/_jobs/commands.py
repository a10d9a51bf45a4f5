"""`train` and `check`, for Python and for the command. Both go through one parser, so they take the same options."""

import json
import os
from typing import Any

from clpo_trl._jobs import launch


def train(config: str | os.PathLike[str] | None = None, **options: Any) -> None:
    """Do what `clpo train --config CONFIG` does. Each option is one of its flags, `num_processes` too.

    Raises `InputError` for bad input. A run that a signal stopped, or that failed in the processes that it launched,
    raises `SystemExit` with the command's exit code.
    """
    train_from_flags(_as_flags({"config": config, **options}))


def check(config: str | os.PathLike[str] | None = None, **options: Any) -> str:
    """Do what `clpo check --config CONFIG` does, and return its text. A fault raises `InputError`."""
    return check_from_flags(_as_flags({"config": config, **options}))


def train_from_flags(argv: list[str]) -> None:
    launcher_flags, argv = launch.split_flags(argv)
    if launcher_flags not in ([], ["--num_processes=1"]) and not {"-h", "--help"} & set(argv):
        if code := launch.launch(launcher_flags, argv):
            raise SystemExit(code)
        return
    from clpo_trl._jobs.train import run_training  # takes seconds, which a launcher need not spend

    run_training(argv)


def check_from_flags(argv: list[str]) -> str:
    from clpo_trl._jobs.check import run_check

    launcher_flags, argv = launch.split_flags(argv)
    return run_check([*argv, f"--num_processes={launch.processes(launcher_flags)}"])


def _as_flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        if isinstance(value, list | tuple):
            flags += [f"--{name}", *map(_as_word, value)]
        elif value is not None:
            flags.append(f"--{name}={_as_word(value)}")
    return flags


def _as_word(value: Any) -> str:
    if callable(value) and hasattr(value, "__qualname__"):  # by name, since other processes must find it too
        return f"{value.__module__}.{value.__qualname__}"
    return json.dumps(value) if isinstance(value, bool | dict) else str(value)
