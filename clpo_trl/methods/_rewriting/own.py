"""Call the user's `rewrite_func` and `rewrite_checks`, whether plain or async, with the keywords that they take."""

import asyncio
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from trl import GRPOTrainer

from clpo_trl._errors import InputError
from clpo_trl._methods.metrics import PATIENCE
from clpo_trl._methods.records import Draft, RewriteRequest
from clpo_trl._processes.calls import call, call_async

Candidate = tuple[RewriteRequest, str]

_NO_REPLY = object()
_PLURALS = {"question": "questions", "rewrite": "rewrites", "solution": "solutions", "difficulty": "difficulties"}


class OwnFunctions:
    """Its methods take one process's share."""

    def __init__(self, trainer: GRPOTrainer) -> None:
        self._trainer = trainer
        self._silent: dict[str, set[int]] = {}
        """The steps since each function last replied."""

    def rewrite(self, function: Callable[..., Any], requests: Sequence[RewriteRequest]) -> list[Draft]:
        shown = self._trainer.args.rewrite_show_answer
        lines = [_keywords(request) | ({} if shown else {"solution": None}) for request in requests]
        (texts,) = self._results("rewrite_func", function, [_as_batch(lines)])
        if texts is _NO_REPLY:
            return [Draft("", "request_failed")] * len(requests)
        well_formed = isinstance(texts, list | tuple) and all(isinstance(text, str | None) for text in texts)
        if not well_formed or len(texts) != len(requests):
            raise TypeError(
                f"rewrite_func must return a list with a string or None for each of its {len(requests)} questions, "
                f"but returned {texts!r:.200}."
            )
        return [Draft((text or "").strip()) for text in texts]

    def check(self, name: str, function: Callable[..., Any], candidates: Sequence[Candidate]) -> list[str | None]:
        """The rejection of each. A function with a parameter `rewrites` gets them all in one call."""
        lines = [_keywords(request) | {"rewrite": text} for request, text in candidates]
        if "rewrites" not in _parameters(function):
            verdicts = self._results(f"the rewrite check {name}", function, lines)
        else:
            (batch,) = self._results(f"the rewrite check {name}", function, [_as_batch(lines)])
            verdicts = [batch] * len(lines) if batch is _NO_REPLY else list(batch) if hasattr(batch, "__len__") else []
            if len(verdicts) != len(lines):
                raise TypeError(f"The rewrite check `{name}` returned {batch!r:.200} for {len(lines)} rewrites.")
        for verdict in verdicts:
            if verdict is not _NO_REPLY and verdict not in (True, False):
                raise TypeError(f"The rewrite check `{name}` returned {verdict!r}. Return True to accept, else False.")
        return ["not_judged" if verdict is _NO_REPLY else None if verdict else name for verdict in verdicts]

    def _results(self, what: str, function: Callable[..., Any], calls: Sequence[dict[str, Any]]) -> list[Any]:
        """The calls of an async function run at the same time."""
        parameters, failures = _parameters(function), []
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
            given = keywords | {"trainer_state": self._trainer.state}
            try:
                return function(**{name: value for name, value in given.items() if takes_all or name in parameters})
            except Exception as error:
                return failed(error)

        async def awaited(result: Any) -> Any:
            try:
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                return failed(error)

        async def together(results: list[Any]) -> list[Any]:
            return list(await asyncio.gather(*map(awaited, results)))

        limit = self._trainer.args._longest_call
        results = call(what, lambda: list(map(plain, calls)), limit)
        if any(map(inspect.isawaitable, results)):
            results = call_async(what, lambda: together(results), limit)
        silent = self._silent.get(what, set()) | {self._trainer.state.global_step}
        self._silent[what] = silent if len(failures) == len(calls) else set()
        if len(self._silent[what]) >= PATIENCE:
            raise InputError(f"For {PATIENCE} rollouts, every call of {what} has ended in {failures[0]}. Mend it.")
        if failures:
            message = (
                f"{len(failures)} of {len(calls)} calls of {what} ended in {failures[0]}, and lost their rewrites."
            )
            warnings.warn(message, stacklevel=1)
        return results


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
