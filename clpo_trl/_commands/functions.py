"""The functions that a recipe names."""

from typing import Any

from trl.rewards import get_soft_overlong_punishment

from clpo_trl._commands.run_options import RunOptions
from clpo_trl._errors import InputError
from clpo_trl._runs.reward_names import function_named, imported_function, name_of


def trainer_functions(run: RunOptions, limit: int | None) -> dict[str, Any]:
    """The trainer's `reward_funcs`, `rewrite_func` and `rewrite_checks`. `limit` is `max_completion_length`."""
    rewards: list[Any] = [run.reward_model_name_or_path] if run.reward_model_name_or_path else []
    rewards += [function_named(name, run.lenient_grading) for name in run.reward_funcs]
    if run.overlong_buffer:
        if not 0 < run.overlong_buffer <= (limit or 0):
            raise InputError(
                f"overlong_buffer must be from 0 to max_completion_length ({limit}), not {run.overlong_buffer}."
            )
        rewards.append(get_soft_overlong_punishment(limit, run.overlong_buffer))
    return {
        "reward_funcs": rewards,
        "rewrite_func": imported_function(run.rewrite_func, "rewrite_func") if run.rewrite_func else None,
        "rewrite_checks": [imported_function(name, "rewrite_checks") for name in run.rewrite_checks],
    }


def reward_names(run: RunOptions) -> list[str]:
    """As a model stores them, in the order of the trainer's `reward_funcs`."""
    model, penalty = bool(run.reward_model_name_or_path), bool(run.overlong_buffer)
    return ["<reward model>"] * model + list(map(name_of, run.reward_funcs)) + ["<overlong penalty>"] * penalty
