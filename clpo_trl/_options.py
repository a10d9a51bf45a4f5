"""Declare an option, and check its value. The config and the methods share these."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import field
from pkgutil import resolve_name
from typing import Any

from clpo_trl._errors import InputError


def option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def require_one_of(owner: object, **choices: Sequence[Any]) -> None:
    for name, allowed in choices.items():
        if (value := getattr(owner, name)) not in allowed:
            raise InputError(f"{name}={value!r} is not a valid value. Use {' or '.join(map(repr, allowed))}.")


def require_positive(owner: object, *names: str, at_most: float | None = None) -> None:
    for name in names:
        if not 0 < ((value := getattr(owner, name)) or 0) <= (at_most or sys.float_info.max):
            raise InputError(f"{name} must be above 0{f' and at most {at_most}' * bool(at_most)}, not {value}.")


def require_not_negative(owner: object, *names: str) -> None:
    for name in names:
        if not 0 <= ((value := getattr(owner, name)) or 0) < math.inf:
            raise InputError(f"{name} must be 0 or more, not {value}.")


def imported(path: str, option: str, form: str = "module.function") -> Any:
    """What the import path in this option names."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as `python -m` does, and a console script does not
    try:
        # Without a colon, an ImportError inside the module would be reported as a missing attribute.
        return resolve_name(path if ":" in path else ":".join(path.rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{option}: cannot import {path!r} ({error}). Write it as {form}.") from None


def import_path(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"
