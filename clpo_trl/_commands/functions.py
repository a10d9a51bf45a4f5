"""The functions that a recipe names."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import trl.rewards
from trl.rewards import get_soft_overlong_punishment

from clpo_trl._commands.options import Options
from clpo_trl._commands.run_options import REWARDS_OF_ACCURACY, REWARDS_OF_FORM, VERIFIER_NAMES
from clpo_trl._errors import InputError
from clpo_trl._grading import math_reward

_OF_TRL = {name: getattr(trl.rewards, name) for name in (*REWARDS_OF_ACCURACY, *REWARDS_OF_FORM)}
_OF_TRL["get_soft_overlong_punishment"] = get_soft_overlong_punishment(1280, 256)  # the lengths of `trl grpo`


def trainer_functions(options: Options) -> dict[str, Any]:
    """The trainer's `reward_funcs`, `rewrite_func` and `rewrite_checks`."""
    run, limit = options.run, options.config.max_completion_length
    known = dict.fromkeys(VERIFIER_NAMES, partial(math_reward, lenient=run.lenient_grading)) | _OF_TRL
    for name in run.reward_funcs:
        if name not in known and "." not in name and ":" not in name:
            names = ", ".join(["math_reward", *_OF_TRL])
            raise InputError(f"reward_funcs: cannot import {name!r}. Write it as module.function, or use {names}.")
    rewards: list[Any] = [run.reward_model_name_or_path] if run.reward_model_name_or_path else []
    rewards += [known.get(name) or _imported(name, "reward_funcs") for name in run.reward_funcs]
    if run.overlong_buffer:
        if not 0 < run.overlong_buffer <= (limit or 0):
            raise InputError(
                f"overlong_buffer must be from 0 to max_completion_length ({limit}), not {run.overlong_buffer}."
            )
        rewards.append(get_soft_overlong_punishment(limit, run.overlong_buffer))
    return {
        "reward_funcs": rewards,
        "rewrite_func": _imported(run.rewrite_func, "rewrite_func") if run.rewrite_func else None,
        "rewrite_checks": [_imported(name, "rewrite_checks") for name in run.rewrite_checks],
    }


def _imported(path: str, option: str) -> Callable[..., Any]:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as `python -m` does, and a console script does not
    try:
        # Without a colon, an ImportError inside the module would be reported as a missing attribute.
        function = resolve_name(path if ":" in path else ":".join(path.rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{option}: cannot import {path!r} ({error}). Write it as module.function.") from None
    if not callable(function):
        raise InputError(f"{option}: {path!r} is not a function.")
    return function
