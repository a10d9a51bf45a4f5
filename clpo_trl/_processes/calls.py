"""Call code that is not ours. However it ends, or fails to, this process goes on with a result or an `Exception`."""

import asyncio
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import NoReturn, TypeVar

from clpo_trl._compat.members import before_threads_are_joined
from clpo_trl._errors import InputError
from clpo_trl._processes.signals import StopRequest

R = TypeVar("R")

PATIENCE = 60.0
"""Seconds before the run says what it is waiting for. Each later word comes after twice the wait."""
GRACE = 10.0
"""Seconds that a call may still take once a signal has come. Schedulers allow some 30 before they kill."""
_TICK = 0.1


class GivenUp(InputError):
    """A call did not return in time."""


def call(what: str, function: Callable[[], R], limit: float | None = None) -> R:
    """In this thread, since a reward may set an alarm. After `limit` seconds it is given up on."""
    request = StopRequest.current if threading.current_thread() is threading.main_thread() else None
    request, process = request or StopRequest(), os.getpid()
    with _watched(what, limit, request.break_in) as overdue:
        try:
            try:
                request.interruptible = True
                return function()
            finally:
                request.interruptible = False
        except BaseException as error:
            if os.getpid() != process:  # a child of os.fork, which must not go on as the trainer
                _end_child(error)
            if overdue.done() and not isinstance(error, KeyboardInterrupt):
                raise overdue.result() from error
            _fail(what, error)


def call_async(what: str, function: Callable[[], Awaitable[R]], limit: float | None = None) -> R:
    """On a loop of its own, so that a coroutine that blocks or exits takes nothing with it. From any thread."""

    async def outcome() -> tuple[list[R], BaseException | None]:
        try:
            return [await function()], None
        except BaseException as error:
            return [], error

    work = asyncio.run_coroutine_threadsafe(outcome(), _loop())
    try:
        with _watched(what, limit, lambda: None) as overdue:
            wait([work, overdue], return_when="FIRST_COMPLETED")  # type: ignore[arg-type]
        results, error = work.result() if work.done() else ([], overdue.result())
    finally:
        work.cancel()
    if error is not None:
        _fail(what, error)
    return results[0]


def _fail(what: str, error: BaseException) -> NoReturn:
    if isinstance(error, Exception | KeyboardInterrupt):
        raise error
    raise RuntimeError(f"The run cannot go on, since {what} ended with {error!r}.") from error


def _end_child(error: BaseException) -> None:
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
    code = (error.code or 0) if isinstance(error, SystemExit) else 1
    os._exit(code if isinstance(code, int) else 1)


@contextmanager
def _watched(what: str, limit: float | None, interrupt: Callable[[], None]) -> Iterator[Future[GivenUp]]:
    """Say what the run is waiting for. Once that is overdue, the future holds why, and `interrupt` is called."""
    done, overdue, request = threading.Event(), Future[GivenUp](), StopRequest.current

    def watch() -> None:
        start, word, signalled = time.monotonic(), PATIENCE, None
        while not done.wait(min(_TICK, PATIENCE)):
            waited = time.monotonic() - start
            if waited >= word:
                rank = os.environ.get("RANK", "0")
                print(f"warning: Process {rank} has waited {word:g} s for {what}.", file=sys.stderr, flush=True)
                word *= 2
            signalled = signalled or (waited if request and request.signal else None)
            if (signalled and waited > signalled + GRACE) or (limit and waited > limit):
                why = f"{GRACE:g} s after a signal" if signalled else "when the other processes' ddp_timeout was near"
                overdue.set_result(GivenUp(f"Gave up on {what}, which had not returned {why}."))
                break
        while overdue.done() and not done.is_set():  # again and again, since its clean-up may hang too
            interrupt()
            done.wait(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield overdue
    finally:
        done.set()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all functions, since an async client works on one loop only."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # of a task, which passes it on to whatever awaits it
                loop.run_forever()

    threading.Thread(target=run, name="clpo-calls", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loop.cache_clear)


def exit_despite_stragglers(code: int) -> None:
    """Python waits at its exit for the threads and processes that a failed function has left. Bound that wait."""
    exiting, children = threading.Event(), multiprocessing.active_children()
    threads = [one for one in threading.enumerate() if not one.daemon and one is not threading.main_thread()]

    def end() -> None:
        exiting.wait()
        time.sleep(GRACE)
        for child in set(children) & set(multiprocessing.active_children()):
            child.kill()
        if any(thread.is_alive() for thread in threads):
            os._exit(code)

    threading.Thread(target=end, daemon=True).start()
    before_threads_are_joined(exiting.set)
