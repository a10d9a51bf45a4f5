"""Call the user's `rewrite_func` and `rewrite_checks`, whether plain or async, with the keywords that they take."""

import asyncio
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence, Set, Sized
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl.methods._records import PATIENCE
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest

_PLURALS = {"question": "questions", "rewrite": "rewrites", "solution": "solutions", "difficulty": "difficulties"}


@dataclass
class _NoReply:
    cause: str


class _OwnFunction:
    """Takes one process's share in one call: each request, with the keywords that go beside or over its own."""

    def __init__(self, what: str, function: Callable[..., Any], state: Any, takes_lists: bool) -> None:
        self.__name__, self._function, self._state, self._takes_lists = what, function, state, takes_lists
        self._parameters = inspect.signature(function).parameters
        self._silent: set[int] = set()
        """The steps since it last replied."""

    def __call__(self, share: Sequence[tuple[RewriteRequest, dict[str, Any]]]) -> Any:
        """The outcome of each, or an awaitable of them. The calls of an async function run at the same time."""
        lines = [_keywords(request) | more for request, more in share]
        results = list(map(self._called, [_as_batch(lines)] if self._takes_lists else lines))

        async def together() -> list[Any]:
            return self._outcomes(await asyncio.gather(*map(_awaited, results)), len(lines))

        return together() if any(map(inspect.isawaitable, results)) else self._outcomes(results, len(lines))

    def _called(self, keywords: dict[str, Any]) -> Any:
        parameters, given = self._parameters, keywords | {"trainer_state": self._state}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        try:
            return self._function(**{key: value for key, value in given.items() if takes_all or key in parameters})
        except Exception as error:
            return _forgiven(error)

    def _outcomes(self, results: list[Any], count: int) -> list[Any]:
        causes = [result.cause for result in results if isinstance(result, _NoReply)]
        self._silent = self._silent | {self._state.global_step} if len(causes) == len(results) else set()
        if len(self._silent) >= PATIENCE:
            raise InputError(
                f"For {PATIENCE} rollouts, every call of {self.__name__} has ended in {causes[0]}. Mend it."
            )
        if causes:
            message = f"{len(causes)} of {len(results)} calls of {self.__name__} ended in {causes[0]}"
            warnings.warn(f"{message}, and lost their rewrites.", stacklevel=1)
        if self._takes_lists:
            (batch,) = results
            is_listed = isinstance(batch, Sized) and not isinstance(batch, str | Mapping | Set)
            results = [batch] * count if causes else list(batch) if is_listed else []
            if len(results) != count:
                raise TypeError(
                    f"{self.__name__} must return a list of {count} for {count} rewrites, not {batch!r:.200}."
                )
        return list(map(self._outcome, results))

    def _outcome(self, result: Any) -> Any:
        raise NotImplementedError


class OwnRewriter(_OwnFunction):
    def __init__(self, function: Callable[..., Any], state: Any) -> None:
        super().__init__("rewrite_func", function, state, takes_lists=True)

    def _outcome(self, result: Any) -> Draft:
        if isinstance(result, _NoReply):
            return Draft("", "request_failed")
        if not isinstance(result, str | None):
            raise TypeError(f"rewrite_func must return a list of strings or None, but one is {result!r:.200}.")
        return Draft((result or "").strip())


class OwnCheck(_OwnFunction):
    def __init__(self, name: str, function: Callable[..., Any], state: Any) -> None:
        takes_lists = "rewrites" in inspect.signature(function).parameters
        super().__init__(f"the rewrite check {name}", function, state, takes_lists)
        self._name = name

    def _outcome(self, result: Any) -> str | None:
        """The rejection, if any."""
        if isinstance(result, _NoReply):
            return "not_judged"
        if result not in (True, False):
            raise TypeError(f"The rewrite check `{self._name}` returned {result!r}. Return True to accept, else False.")
        return None if result else self._name


async def _awaited(result: Any) -> Any:
    try:
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        return _forgiven(error)


def _forgiven(error: Exception) -> _NoReply:
    """Raises any error but a server's. Each HTTP client has classes of its own for those."""
    import openai

    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if not ("Timeout" in kinds or "Connect" in kinds or isinstance(error, openai.APIError)):
        raise error
    return _NoReply(type(error).__name__)


def _keywords(request: RewriteRequest) -> dict[str, Any]:
    ours = {"question": request.question, "solution": request.solution, "difficulty": request.difficulty.value}
    taken = (*_PLURALS, *_PLURALS.values())
    return {name: deepcopy(cell) for name, cell in request.problem.items() if name not in taken} | ours


def _as_batch(lines: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for line in lines for name in line)
    return {_PLURALS.get(name, name): [line.get(name) for line in lines] for name in names}
