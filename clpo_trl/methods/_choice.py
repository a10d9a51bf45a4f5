"""From the option `method` and the options that go with it to a method, and back."""

import inspect
from collections.abc import Mapping
from dataclasses import Field, fields
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from clpo_trl import methods
from clpo_trl._errors import InputError
from clpo_trl._options import import_path, imported
from clpo_trl.methods._method import Method


@cache
def built_in() -> dict[str, type[Method]]:
    """Each public module of this package defines one."""
    names = [module.name for module in iter_modules(methods.__path__) if not module.name.startswith("_")]
    modules = {name: import_module(f"{methods.__name__}.{name}") for name in names}
    return {
        name: kind
        for name, module in modules.items()
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, Method) and kind.__module__ == module.__name__
    }


def flat_keys(kind: type[Method] | None = None) -> dict[str, Field[Any]]:
    """The options that are also keys of the config: all, or those that this method has from a class of ours."""
    ours = {base for its in built_in().values() for base in its.__mro__ if issubclass(base, Method)}
    bases = sorted((base for base in ours if kind is None or issubclass(kind, base)), key=import_path)
    return {its.name: its for base in bases for its in fields(base) if its.metadata}


def kind_of(method: Any) -> type[Method]:
    """`method` is a built-in name, an import path or an instance."""
    if isinstance(method, str) and {".", ":"} & set(method):
        kind = imported(method, "method", "module.Class")
    else:
        kind = built_in().get(method) if isinstance(method, str) else type(method)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(
            f"method={method!r} is not a valid value. Use {', '.join(built_in())}, the import path of a class that "
            "extends clpo_trl.methods.Method, or from Python an instance of it."
        )
    if kind.run is Method.run or not inspect.iscoroutinefunction(kind.run):
        raise InputError(f"{kind.__name__} needs `async def run(self, problem, ctx)`.")
    if (kind.state_dict is Method.state_dict) != (kind.load_state_dict is Method.load_state_dict):
        raise InputError(
            f"{kind.__name__} needs both state_dict and load_state_dict, or a resume would lose its state."
        )
    return kind


def name_of(kind: type[Method]) -> str:
    return next((name for name, its in built_in().items() if its is kind), import_path(kind))


def options_of(kind: type[Method]) -> list[str]:
    return [its.name for its in fields(kind) if its.init]


def idle_keys(method: Any) -> set[str]:
    """The options of the built-in methods that this one does not take."""
    return {key for kind in built_in().values() for key in options_of(kind)} - set(options_of(kind_of(method)))


def require_options(kind: type[Method], given: Mapping[str, Any]) -> None:
    """The one rule: a method is given no option that it would ignore."""
    for key in given:
        if key not in options_of(kind):
            takers = [name for name, its in built_in().items() if key in options_of(its)]
            own = f"Its options are its dataclass's fields: {', '.join(options_of(kind)) or 'it has none'}."
            shown = key if callable(given[key]) or isinstance(given[key], list) else f"{key}={given[key]}"
            raise InputError(
                f"{shown} would do nothing under method={name_of(kind)}. "
                + (f"It is for {', '.join(takers)}. Remove it." if takers else own)
            )


def typed(kind: type[Method], options: Mapping[str, Any]) -> dict[str, Any]:
    """As the fields' annotations say. YAML reads `1e-3` as text."""
    require_options(kind, options)
    hints, values = get_type_hints(kind) if options else {}, {}
    for key, value in options.items():
        # In a list, since a dataclass or a model takes no config from outside.
        adapter = TypeAdapter(list[hints[key]], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]
        try:
            (values[key],) = adapter.validate_python([value])
        except ValidationError as error:
            raise InputError(f"method_options: {key} is {value!r:.80}. {error.errors()[0]['msg']}.") from None
    return values


def built(kind: type[Method], options: Mapping[str, Any]) -> Method:
    require_options(kind, options)
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise InputError(f"method={name_of(kind)} is {error}. Give it in method_options.") from None
    return kind(**options)
