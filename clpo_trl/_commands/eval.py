"""`clpo eval`: score a model on benchmarks, or regrade saved samples."""

import argparse
import logging
from inspect import get_annotations
from pathlib import Path
from typing import Any, NoReturn, get_origin

from clpo_trl._errors import InputError
from clpo_trl._evaluation.benchmarks import NAMES
from clpo_trl._evaluation.options import KINDS, OPTIONS, EvalOptions
from clpo_trl._evaluation.results import FILE_NAME, format_table
from clpo_trl._evaluation.run import FINAL, evaluate
from clpo_trl._options import members


def main(argv: list[str]) -> None:
    given = vars(_parser().parse_args(argv))
    # Progress goes to stderr, so that stdout holds only the table.
    logger, handler = logging.getLogger("clpo_trl._evaluation"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        found = evaluate(**given)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    for name, results in found.items() if given.get("checkpoints") else [("", found)]:
        print(f"\n{name}\n" * bool(name) + format_table(results))
        if given.get("output_dir"):
            print(f"Results: {Path(given['output_dir'], '' if name == FINAL else name, FILE_NAME)}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See clpo eval --help.")


def _parser() -> argparse.ArgumentParser:
    """Not `HfArgumentParser`, whose import makes --help take seconds, and whose switches take a value."""
    parser = _Parser(
        prog="clpo eval",
        usage="clpo eval --model NAME_OR_FOLDER --benchmarks paper --output_dir DIR [options]\n"
        "       clpo eval --samples FILE [--output_dir DIR] [--lenient] [--reward_funcs ...]",
        description="Score a model on benchmarks. Samples are saved as they come, and the same command resumes.",
        epilog=f"The benchmarks are {', '.join(NAMES)}. paper is the first eight.",
        argument_default=argparse.SUPPRESS,  # `evaluate` tells the options that were given from the defaults.
        allow_abbrev=False,
    )
    for kind in (EvalOptions, *EvalOptions.__bases__):
        group = parser.add_argument_group(kind.__doc__)
        for name in filter(OPTIONS.__contains__, get_annotations(kind)):
            default, about = OPTIONS[name].default, OPTIONS[name].metadata
            how: dict[str, Any] = {"choices": about.get("choices")}
            if (takes := members(KINDS[name])[0]) is bool:
                how = {"action": argparse.BooleanOptionalAction if default is None else "store_true"}
            elif get_origin(takes) is list:
                how = {"nargs": "+", "action": "extend"}
            stated = f" (default: {default})" if type(default) in (int, float) else ""
            group.add_argument(f"--{name}", *about.get("aliases", ()), help=about["help"] + stated, **how)
    return parser
