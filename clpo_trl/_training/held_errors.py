"""Hold the error of a callback or a stream until the rollout is whole and all processes can save it together."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from typing import Any

from transformers.trainer_callback import CallbackHandler

PATIENCE = 60.0
"""Seconds for the other processes to come out of the event in which a callback has raised on this one."""
_AT_ONCE = ("on_train_begin", "on_pre_optimizer_step")
"""In the first there is nothing to lose yet. A callback that raises in the second means to prevent the update."""


class HeldErrors:
    first: Exception | None = None

    @contextmanager
    def holding(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.first is None:
                self.first = error
                say(f"{what} raised {error!r}. Stopping once the work in hand is saved.")


class HoldingHandler(CallbackHandler):
    """Takes over from a trainer's handler. During a run, a callback that raises keeps no other from being called."""

    def __init__(self, handler: CallbackHandler, errors: HeldErrors, vital: Sequence[Any]) -> None:
        """A checkpoint would be wrong without the `vital` callbacks, so their errors are not held."""
        self.__dict__.update(vars(handler))
        self._errors, self._vital = errors, vital
        self._calls: Counter[str] | None = None

    @contextmanager
    def during_run(self, board: Any) -> Iterator[None]:
        """`board` is a torch store, if there are several processes."""
        self._errors.first, self._calls, self._board = None, Counter(), board
        try:
            yield
        finally:
            self._calls = self._board = None

    def call_event(self, event: str, args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
        if self._calls is None or event in _AT_ONCE:
            return super().call_event(event, args, state, control, **kwargs)
        alone, errors, before = copy(self), self._errors, self._errors.first
        for callback in self.callbacks:
            alone.callbacks = [callback]
            with nullcontext() if callback in self._vital else errors.holding(f"{type(callback).__name__}.{event}"):
                control = CallbackHandler.call_event(alone, event, args, state, control, **kwargs)
        # A callback that raised may have skipped a collective of its own, in which the others now wait.
        # So the error is held only if all processes come out of the event.
        if self._board is not None:
            self._calls[name := f"{event}/{state.global_step}"] += 1
            self._board.add(key := f"{name}/{self._calls[name]}", 1)
            if before is None and errors.first is not None and not _reaches(self._board, key, args.world_size):
                raise errors.first
        return control


def _reaches(board: Any, key: str, count: int) -> bool:
    deadline = time.monotonic() + PATIENCE
    while (missing := board.add(key, 0) < count) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not missing


def say(message: str) -> None:
    """A closed pipe may be the very failure, and must not keep the run from saving."""
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)
