"""Call the reward functions through TRL, and keep what the curriculum needs of the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from trl.trainer.utils import is_async_callable

from clpo_trl._errors import InputError
from clpo_trl._waiting import waiting_for


@dataclass(frozen=True)
class Scores:
    """One call of TRL's `_calculate_rewards`."""

    verifier: list[float]
    """The verifier's rewards, of all ranks. NaN where it returned None."""
    totals: list[float | None]
    """The weighted sums, of all ranks. None where every function returned None."""
    lengths: list[int]
    """Of this rank's completions, before any is masked."""
    truncated: list[bool]

    @property
    def correct(self) -> list[bool | None]:
        return [None if math.isnan(reward) else reward > 0 for reward in self.verifier]


def weighted_totals(matrix: Tensor, weights: Tensor) -> list[float | None]:
    sums, unscored = (matrix.cpu() * weights).nansum(dim=1).tolist(), matrix.isnan().all(dim=1).tolist()
    return [None if none else total for total, none in zip(sums, unscored, strict=True)]


def is_truncated(trainer: Any, token_ids: Sequence[int], limit: int | None) -> bool:
    if not token_ids or token_ids[-1] in (*trainer.eos_token_ids, trainer._tokenizer.pad_token_id):
        return False
    # A user's stop string ends a completion before the limit, and without an end token.
    has_stops = (trainer.args.generation_kwargs or {}).keys() & {"stop", "stop_strings", "stop_token_ids"}
    return not (has_stops and len(token_ids) < (limit or math.inf))


def require_finite(matrix: Tensor, names: Sequence[str]) -> None:
    """One infinite reward makes all of its group's advantages NaN."""
    for name, column in zip(names, matrix.T, strict=True):
        if column.isinf().any():
            raise InputError(
                f"The reward function {name} returned {column[column.isinf()][0].item()}, from which no advantage can "
                "be computed. Return a finite number, or None to leave a completion unscored."
            )


def guarded(functions: Sequence[Any], names: Sequence[str], failures: list[Exception]) -> list[Any]:
    """Reward functions that note an exception and go on, so that their rank still reaches TRL's gather."""
    return [
        function if isinstance(function, nn.Module) else _guard(function, f"the reward function {name}", failures)
        for function, name in zip(functions, names, strict=True)
    ]


def _guard(function: Callable[..., Any], title: str, failures: list[Exception]) -> Callable[..., Any]:
    def failed(error: Exception, kwargs: dict[str, Any]) -> list[float]:
        failures.append(error)
        return [0.0] * len(kwargs["prompts"])

    def call(**kwargs: Any) -> Any:
        try:
            with waiting_for(title):
                return function(**kwargs)
        except Exception as error:
            return failed(error, kwargs)

    async def call_async(**kwargs: Any) -> Any:
        try:
            with waiting_for(title):
                return await function(**kwargs)
        except Exception as error:
            return failed(error, kwargs)

    return call_async if is_async_callable(function) else call
