"""Declare options, type them by their annotations whether flags, a recipe or Python gave them, and check them."""

import difflib
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import field, fields, is_dataclass
from datetime import date
from enum import EnumType
from numbers import Number
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import InstanceOf, TypeAdapter, ValidationError

from clpo_trl._errors import InputError
from clpo_trl._text import excerpt

NO_VALUE = "\0"
"""The value of a flag that stands alone. No word of a command line can be this."""

_MAPPING = """a mapping, which on a command line is a JSON object such as '{"key": true}'"""
_WANTED = {"int": "a whole number", "float": "a number", "string": "text", "bool": "true or false", "list": "a list"}
_WANTED |= dict.fromkeys(("dict", "json", "invalid-json-value"), _MAPPING)
"""By the first word of pydantic's type of error."""


def option(default: Any, help: str, **flag: Any) -> Any:
    """A dataclass's field, with what argparse needs to describe its flag."""
    how = {"default_factory": default.copy} if isinstance(default, list) else {"default": default}
    return field(**how, metadata={"help": help, **flag})


def kinds_of(*owners: type) -> dict[str, Any]:
    """The annotation of each field of these dataclasses, narrowed to its choices if it has any."""
    kinds: dict[str, Any] = {}
    for owner in owners:
        hints = get_type_hints(owner, include_extras=True)
        for part in filter(lambda part: part.init, fields(owner)):
            enums: list[Any] = [kind for kind in members(hints[part.name]) if isinstance(kind, EnumType)]
            choices = part.metadata.get("choices", [one.value for enum in enums for one in enum])
            kinds[part.name] = Literal[tuple(choices)] if choices else hints[part.name]
    return kinds


def members(kind: Any) -> list[Any]:
    """What an annotation allows besides None. Text comes last, since it would take any word."""
    allowed = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return sorted((member for member in allowed if member is not NoneType), key=lambda member: member is str)


def typed_options(given: Mapping[str, Any], kinds: Mapping[str, Any], listed: str, source: str = "") -> dict[str, Any]:
    """None stands for an option that was not given. A message begins with the `source`, or else speaks of a flag."""
    for name in given:
        if name not in kinds:
            close = difflib.get_close_matches(name, kinds, n=1, cutoff=0.8)
            raise InputError(f"{source}There is no option {name!r}. {f'Did you mean {close[0]}?' if close else listed}")
    label = source or "--"
    return {name: typed(label + name, value, kinds[name]) for name, value in given.items() if value is not None}


def typed(label: str, value: Any, kind: Any) -> Any:
    allowed, word, wanted = members(kind), as_word(value), []
    if word == NO_VALUE:
        if bool not in allowed:
            raise InputError(f"{label}: expected one argument.")
        return True
    if word is False and "no" in get_args(kind):
        return "no"  # YAML reads a bare no as false
    items = word if isinstance(word, list) else [word]
    strict = any(isinstance(item, bool) for item in items)  # or true would pass for 1
    for member in allowed:
        shape = None if str in allowed else get_origin(member) or member  # where text is allowed, a word stays one
        adapter = TypeAdapter(InstanceOf[member] if is_dataclass(member) else member)
        try:
            if shape is dict and isinstance(word, str):
                return adapter.validate_json(word)
            return adapter.validate_python(items if shape is list else word, strict=strict)
        except ValidationError as error:
            fault = error.errors()[0]
            wanted.append(_WANTED.get(fault["type"].partition("_")[0], fault["msg"].removeprefix("Input should be ")))
    shown = str(value).lower() if isinstance(value, bool) else excerpt(value)
    raise InputError(f"{label} must be {' or '.join(dict.fromkeys(wanted))}, not {shown}.")


def as_word(value: Any) -> Any:
    """A path, a number or a function as a flag would give it, so that it is read in the same way."""
    if isinstance(value, list | tuple):
        return list(map(as_word, value))
    if callable(value) and hasattr(value, "__qualname__"):  # by name, since other processes must find it too
        return import_path(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, Number | date) and not isinstance(value, bool) else value


def built(owner: Any, options: Mapping[str, Any]) -> Any:
    """The dataclass, from those of the options that are its own."""
    return owner(**{part.name: options[part.name] for part in fields(owner) if part.name in options})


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
