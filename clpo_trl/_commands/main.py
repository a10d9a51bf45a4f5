"""Choose the command, and show a user's mistake as one message."""

import argparse
import os
import sys
import time
import warnings
from importlib import import_module
from typing import Any

import clpo_trl
from clpo_trl._commands import runs
from clpo_trl._errors import InputError, VerifierUnavailable

_COMMANDS = {
    "train": "train from a recipe: clpo train --config demo/clpo",
    "check": "show what a recipe would do, and find its faults, without a GPU",
    "probe": "find out whether CLPO would help your model on your data, with no training",
    "eval": "score a model on benchmarks",
    "report": "draw one HTML page from runs, evaluations and probes, or write their table of results",
    "export": "write a run's accepted rewrites as a data set",
}


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="clpo",
        description="Reinforcement learning in which the model writes its own curriculum.",
        epilog="clpo COMMAND --help lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"clpo-trl {clpo_trl.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1] or ["--help"]).command
    try:
        _run(command, argv[1:])
    except (InputError, VerifierUnavailable) as error:
        if os.environ.get("LOCAL_RANK", "0") != "0":
            # The launcher stops all processes once one exits. Let the first speak for all, if it has failed too.
            time.sleep(10)
        print(f"clpo {command}: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print(f"\nclpo {command}: interrupted.", file=sys.stderr)
        sys.exit(130)


def _run(command: str, argv: list[str]) -> None:
    if command in ("report", "export"):
        return getattr(runs, command)(argv)
    if command == "eval":
        return import_module("clpo_trl._commands.eval").main(argv)
    from clpo_trl._commands.command_line import read_flags
    from clpo_trl._commands.launch import check, start_probe, train

    warnings.showwarning = _show_warning
    if command == "check":
        return print(check(**read_flags(argv)))
    (train if command == "train" else start_probe)(**read_flags(argv))


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    from tqdm import tqdm

    tqdm.write(f"warning: {message}", file=sys.stderr)
