"""Call the user's `rewrite_func` and `rewrite_checks`, whether plain or async, with the keywords that they take."""

import asyncio
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl.methods._records import PATIENCE
from clpo_trl.methods._rewriting.records import Draft, RewriteRequest

Candidate = tuple[RewriteRequest, str]

_NO_REPLY = object()
_PLURALS = {"question": "questions", "rewrite": "rewrites", "solution": "solutions", "difficulty": "difficulties"}


class _OwnFunction:
    """Takes one process's share in one call, and gives the results or an awaitable of them."""

    def __init__(self, what: str, function: Callable[..., Any], state: Any) -> None:
        self.__name__, self._function, self._state = what, function, state
        self._silent: set[int] = set()
        """The steps since it last replied."""

    def _results(self, calls: Sequence[dict[str, Any]], read: Callable[[list[Any]], list[Any]]) -> Any:
        """The calls of an async function run at the same time."""
        parameters, failures = _parameters(self._function), list[str]()
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

        def failed(error: Exception) -> object:
            import openai

            # Each HTTP client has classes of its own for these.
            kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
            if not ("Timeout" in kinds or "Connect" in kinds or isinstance(error, openai.APIError)):
                raise error
            failures.append(type(error).__name__)
            return _NO_REPLY

        def plain(keywords: dict[str, Any]) -> Any:
            given = keywords | {"trainer_state": self._state}
            try:
                return self._function(**{key: value for key, value in given.items() if takes_all or key in parameters})
            except Exception as error:
                return failed(error)

        async def awaited(result: Any) -> Any:
            try:
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                return failed(error)

        async def together(results: list[Any]) -> list[Any]:
            return read(self._noted(await asyncio.gather(*map(awaited, results)), failures))

        results = list(map(plain, calls))
        return together(results) if any(map(inspect.isawaitable, results)) else read(self._noted(results, failures))

    def _noted(self, results: list[Any], failures: list[str]) -> list[Any]:
        self._silent = self._silent | {self._state.global_step} if len(failures) == len(results) else set()
        if len(self._silent) >= PATIENCE:
            raise InputError(
                f"For {PATIENCE} rollouts, every call of {self.__name__} has ended in {failures[0]}. Mend it."
            )
        if failures:
            message = f"{len(failures)} of {len(results)} calls of {self.__name__} ended in {failures[0]}"
            warnings.warn(f"{message}, and lost their rewrites.", stacklevel=1)
        return results


class OwnRewriter(_OwnFunction):
    def __init__(self, function: Callable[..., Any], state: Any, show_answer: bool) -> None:
        super().__init__("rewrite_func", function, state)
        self._hidden = {} if show_answer else {"solution": None}

    def __call__(self, requests: Sequence[RewriteRequest]) -> Any:
        def read(results: list[Any]) -> list[Draft]:
            (texts,) = results
            if texts is _NO_REPLY:
                return [Draft("", "request_failed")] * len(requests)
            well_formed = isinstance(texts, list | tuple) and all(isinstance(text, str | None) for text in texts)
            if not well_formed or len(texts) != len(requests):
                raise TypeError(
                    f"rewrite_func must return a list with a string or None for each of its {len(requests)} "
                    f"questions, but returned {texts!r:.200}."
                )
            return [Draft((text or "").strip()) for text in texts]

        return self._results([_as_batch([_keywords(request) | self._hidden for request in requests])], read)


class OwnCheck(_OwnFunction):
    def __init__(self, name: str, function: Callable[..., Any], state: Any) -> None:
        super().__init__(f"the rewrite check {name}", function, state)
        self._name = name

    def __call__(self, candidates: Sequence[Candidate]) -> Any:
        """The rejection of each. A function with a parameter `rewrites` gets them all in one call."""
        lines = [_keywords(request) | {"rewrite": text} for request, text in candidates]

        def read_batch(results: list[Any]) -> list[str | None]:
            (batch,) = results
            verdicts = [batch] * len(lines) if batch is _NO_REPLY else list(batch) if hasattr(batch, "__len__") else []
            if len(verdicts) != len(lines):
                raise TypeError(f"The rewrite check `{self._name}` returned {batch!r:.200} for {len(lines)} rewrites.")
            return self._rejections(verdicts)

        if "rewrites" in _parameters(self._function):
            return self._results([_as_batch(lines)], read_batch)
        return self._results(lines, self._rejections)

    def _rejections(self, verdicts: list[Any]) -> list[str | None]:
        for verdict in verdicts:
            if verdict is not _NO_REPLY and verdict not in (True, False):
                raise TypeError(
                    f"The rewrite check `{self._name}` returned {verdict!r}. Return True to accept, else False."
                )
        return ["not_judged" if verdict is _NO_REPLY else None if verdict else self._name for verdict in verdicts]


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _keywords(request: RewriteRequest) -> dict[str, Any]:
    columns = {
        name: deepcopy(cell) for name, cell in request.problem.items() if name not in (*_PLURALS, *_PLURALS.values())
    }
    return columns | {
        "question": request.question,
        "solution": request.solution,
        "difficulty": request.difficulty.value,
    }


def _as_batch(lines: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for line in lines for name in line)
    return {_PLURALS.get(name, name): [line.get(name) for line in lines] for name in names}
