"""Turn the signals that would end a run into a request to stop, and say how the run ended."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NoReturn

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]
OUTCOME = "_CLPO_OUTCOME_FILE"
BEGUN = "begun"


class Stopped(SystemExit):
    """The run has stopped where it can resume."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = number


class Interrupted(BaseException):
    """Raised inside a user's function, past any `except Exception` of its own."""


class StopRequest:
    """The first signal is noted. Only a second Ctrl-C interrupts, since a scheduler's signal may arrive many times."""

    current: ClassVar["StopRequest | None"] = None
    """The one whose handlers are installed."""

    def __init__(self, announce: bool = True) -> None:
        self._announce = announce and os.environ.get("LOCAL_RANK", "0") == "0"
        self._signal = 0
        self._interrupted = self._breaking_in = False
        self._launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None
        self._before: dict[int, Any] = {}
        self._board: Any = None
        self.interruptible = False
        """Whether the main thread is in a user's function."""

    @property
    def signal(self) -> int:
        """The number of the signal that asked for the stop, or 0. A process whose launcher has died stops too."""
        if self._launcher not in (None, os.getppid()):
            return self._signal or signal.SIGTERM
        with suppress(RuntimeError):  # the board goes with the launcher
            if not self._signal and self._board is not None and self._board.check(["stop"]):
                return int(self._board.get("stop"))
        return self._signal

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take each signal for which the program has no handler of its own."""
        defaults = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
        free = {number: handler for number in SIGNALS if (handler := signal.getsignal(number)) in defaults}
        if not free or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._before, StopRequest.current = free, self
        for number in free:
            signal.signal(number, self._note)
        try:
            yield
        finally:
            self._give_back()
            self._signal, self._interrupted = 0, False

    @contextmanager
    def shared_on(self, board: Any) -> Iterator[None]:
        """Tell the other threads and processes of a signal through a torch store.

        A handler cannot. It does not run while this process waits in a collective for one whose reward hangs, nor
        while the main thread waits for an async reward, if the system gave the signal to another thread.
        """
        if StopRequest.current is not self:
            yield
            return
        ours, written = socket.socketpair()

        def post() -> None:
            with ours, suppress(RuntimeError):
                while heard := ours.recv(1):
                    if heard[0] in self._before:
                        board.set("stop", str(heard[0]))

        written.setblocking(False)
        self._board, before = board, signal.set_wakeup_fd(written.fileno())
        threading.Thread(target=post, daemon=True).start()
        try:
            yield
        finally:
            self._board = None
            signal.set_wakeup_fd(before)
            written.close()

    def break_in(self) -> None:
        """From another thread: raise `Interrupted` in the user's function, also in a call that blocks."""
        if self.interruptible and (number := next(iter(self._before), None)):
            self._breaking_in = True
            signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _note(self, number: int, frame: Any) -> None:
        if self._breaking_in:
            self._breaking_in = False
            if self.interruptible:
                raise Interrupted
            return
        if number == signal.SIGINT:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
        if not self._signal:
            self._signal = number
            if self._announce:
                # A handler cannot print: it may have interrupted another print.
                os.write(2, b"\nStopping once the work in hand is saved. A second Ctrl-C stops at once.\n")

    def _give_back(self) -> None:
        before, self._before, StopRequest.current = self._before, {}, None
        for number, handler in before.items():
            if signal.getsignal(number) == self._note:
                signal.signal(number, handler)


_forking = threading.local()


def _hold_signals() -> None:
    """Or a child that is terminated at once would lose the signal to our handler, and live on."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _leave_child_alone() -> None:
    if request := StopRequest.current:
        signal.set_wakeup_fd(-1)
        request._give_back()
    _release_signals()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_signals, after_in_parent=_release_signals, after_in_child=_leave_child_alone)


def tell_launcher(code: int | str) -> None:
    """Fix the exit code once the work is safe. A process may yet abort as it exits, as a sleeping vLLM engine can."""
    if OUTCOME in os.environ and os.environ.get("LOCAL_RANK", "0") == "0":
        Path(os.environ[OUTCOME]).write_text(str(code))


def exit_for(number: int) -> NoReturn:
    """End the program as the signal would have, so that the code after `train()` does not take the run for finished."""
    raise KeyboardInterrupt if number == signal.SIGINT else Stopped(number)
