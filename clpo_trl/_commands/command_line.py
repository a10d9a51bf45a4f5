"""The command line of `train`, `check` and `probe`, as the keywords of their functions."""

import json
import re
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._options import NO_VALUE, as_word
from clpo_trl._text import excerpt

_FROM_LAUNCHER = "--from_launcher"


def read_flags(argv: list[str]) -> dict[str, Any]:
    """It needs no list of the options, whose import takes seconds that a launcher need not spend."""
    if argv[:1] == [_FROM_LAUNCHER]:
        return dict(json.loads(argv[1]))
    flags: list[tuple[str, list[str]]] = []
    for word in argv:
        if flag := re.fullmatch(r"--(\w[\w-]*)(?:=(.*))?", "--help" if word == "-h" else word, re.DOTALL):
            flags.append((flag[1].replace("-", "_"), [] if flag[2] is None else [flag[2]]))
        elif flags:
            flags[-1][1].append(word)
        else:
            raise InputError(f"{word!r} follows no flag. A recipe is given as --config {word}.")
    return dict(_option(name, words) for name, words in flags)


def _option(name: str, words: list[str]) -> tuple[str, Any]:
    if words:
        return name, words if words[1:] else words[0]
    return (name.removeprefix("no_"), False) if name.startswith("no_") else (name, NO_VALUE)


def for_other_processes(options: dict[str, Any]) -> list[str]:
    """The words from which `read_flags` gives these options back."""

    def word(value: Any) -> Any:
        if as_word(value) is value:
            raise InputError(f"{excerpt(value)} cannot be given to other processes. Name it by its import path.")
        return as_word(value)

    return [_FROM_LAUNCHER, json.dumps(options, default=word)]
