"""The functions that a recipe names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import trl.rewards
from trl.rewards import get_soft_overlong_punishment

from clpo_trl._commands.run_options import REWARDS_OF_ACCURACY, REWARDS_OF_FORM, VERIFIER_NAMES, RunOptions
from clpo_trl._errors import InputError
from clpo_trl._grading import math_reward
from clpo_trl._options import imported

_OF_TRL = {name: getattr(trl.rewards, name) for name in (*REWARDS_OF_ACCURACY, *REWARDS_OF_FORM)}
_OF_TRL["get_soft_overlong_punishment"] = get_soft_overlong_punishment(1280, 256)  # the lengths of `trl grpo`


def trainer_functions(run: RunOptions, limit: int | None) -> dict[str, Any]:
    """The trainer's `reward_funcs`, `rewrite_func` and `rewrite_checks`. `limit` is `max_completion_length`."""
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
    function = imported(path, option)
    if not callable(function):
        raise InputError(f"{option}: {path!r} is not a function.")
    return function
