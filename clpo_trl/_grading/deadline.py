"""One deadline for all the work on an answer, whether the caller does it or the worker."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from time import thread_time


class NoVerdict(Exception):
    """An answer could not be graded."""


class DeadlineExceeded(NoVerdict):
    """An answer has used up its time."""


class Budget:
    """The time that one answer has left. The calling thread's own processor time is taken off as it passes."""

    def __init__(self, cpu_seconds: float, wall_seconds: float) -> None:
        self._cpu_end = thread_time() + cpu_seconds
        self.wall_seconds = wall_seconds

    @property
    def cpu_seconds(self) -> float:
        return self._cpu_end - thread_time()

    def spend(self, *, cpu_seconds: float = 0, wall_seconds: float = 0) -> None:
        self._cpu_end -= cpu_seconds
        self.wall_seconds -= wall_seconds

    def check(self) -> None:
        if self.cpu_seconds <= 0 or self.wall_seconds <= 0:
            raise DeadlineExceeded


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def within(cpu_seconds: float, wall_seconds: float) -> Iterator[Budget]:
    """Start the clock. If it is running already, the outer deadline stands."""
    budget = _current.get() or Budget(cpu_seconds, wall_seconds)
    token = _current.set(budget)
    try:
        yield budget
    finally:
        _current.reset(token)


def check() -> None:
    """Raise `DeadlineExceeded` if the clock is running and the time is up."""
    if budget := _current.get():
        budget.check()
