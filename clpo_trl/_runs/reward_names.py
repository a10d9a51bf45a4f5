"""The names under which reward functions are stored, and whether a stored name may be imported.

An import runs code, and whoever publishes a model writes every file in it. So no file there can vouch for a name. The
user's own state folder does: it notes each folder in which they have used these functions.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._grading import math_reward
from clpo_trl._options import import_path, imported
from clpo_trl._runs import run_folder

VERIFIER = "math_reward"
VERIFIER_NAMES = (VERIFIER, "clpo_trl.math_reward", "clpo_trl:math_reward", import_path(math_reward))
# The names that `trl grpo` knows.
REWARDS_OF_ACCURACY = ("accuracy_reward", "reasoning_accuracy_reward")
REWARDS_OF_FORM = ("think_format_reward", "get_soft_overlong_punishment")
BUILT_IN = (VERIFIER, *REWARDS_OF_ACCURACY, *REWARDS_OF_FORM)


def name_of(reward: Any) -> str:
    """A built-in name, an import path, or `<name>` for what no path leads to, such as a closure or a partial."""
    if not isinstance(reward, str):
        name = getattr(reward, "__qualname__", "")
        if not name or getattr(sys.modules.get(reward.__module__), name, None) is not reward:
            inner = reward.func if isinstance(reward, partial) else reward
            return f"<{getattr(inner, '__name__', type(inner).__name__).strip('<>')}>"
        reward = import_path(reward)
    if reward.startswith("trl.") and short_name(reward) in BUILT_IN:
        return short_name(reward)
    return VERIFIER if reward in VERIFIER_NAMES else str(reward)


def of_script(functions: Sequence[Any]) -> dict[str, Any]:
    """What a model stores of a script's reward functions. The arguments of a partial may be secret, so none is kept."""
    stored: dict[str, Any] = {"reward_funcs": []}
    for function in functions:
        if isinstance(function, partial) and function.func is math_reward and function.keywords.keys() == {"lenient"}:
            stored["lenient"] = bool(function.keywords["lenient"])
            function = math_reward
        stored["reward_funcs"].append("<reward model>" if isinstance(function, str) else name_of(function))
    return stored


def short_name(name: str) -> str:
    return name.strip("<>").replace(":", ".").rpartition(".")[2]


def function_named(name: str, lenient: bool = False) -> Callable[..., Any]:
    if name in VERIFIER_NAMES:
        return partial(math_reward, lenient=lenient)
    if name in BUILT_IN:
        # Not by `imported`, which looks in the working folder first. That may be a download, with a `trl.py`.
        function: Callable[..., Any] = resolve_name(f"trl.rewards:{name}")
        return function(1280, 256) if name.startswith("get_") else function  # the lengths of `trl grpo`
    if "." not in name and ":" not in name:
        known = ", ".join(BUILT_IN)
        raise InputError(f"reward_funcs: cannot import {name!r}. Write it as module.function, or use {known}.")
    return imported_function(name, "reward_funcs")


def imported_function(path: str, option: str) -> Callable[..., Any]:
    function = imported(path, option)
    if not callable(function):
        raise InputError(f"{option}: {path!r} is not a function.")
    return function


def note_as_own(folder: Path, names: Sequence[str]) -> None:
    if marks := _marks(names):
        with suppress(OSError):  # an evaluation will then ask for them
            _note(folder, names).parent.mkdir(parents=True, exist_ok=True)
            _note(folder, names).write_text(" ".join(marks))


def are_own(folder: Path, names: Sequence[str]) -> bool:
    return os.path.exists(_note(folder, names))


def changed_since(folder: Path, noted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Those of the imported `names` whose module's file is not as it was. Two projects may each have a `rewards.py`."""
    return [name for mark, name in _marks(names).items() if mark not in _note(folder, noted).read_text()]


def _marks(names: Sequence[str]) -> dict[str, str]:
    """The import paths among these, each under a digest of it and of its module's file."""
    marks = {}
    for name in (name for name in names if name not in BUILT_IN and not name.startswith("<")):
        module, code = name.partition(":")[0] if ":" in name else name.rpartition(".")[0], b""
        with suppress(KeyError, OSError):  # a notebook has no file
            code = Path(vars(sys.modules[module])["__file__"] or "").read_bytes()
        marks[hashlib.sha256(name.encode() + code).hexdigest()] = name
    return marks


def _note(folder: Path, names: Sequence[str]) -> Path:
    run = run_folder(folder.resolve())
    digest = hashlib.sha256(json.dumps([str(run), *names]).encode()).hexdigest()
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "clpo-trl", "rewards", digest)
