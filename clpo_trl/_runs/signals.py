"""Turn the signals that would end a run into a request to stop, and say how the run ended."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]
OUTCOME = "_CLPO_OUTCOME_FILE"


class Stopped(SystemExit):
    """The run has stopped where it can resume."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = number


class StopRequest:
    """The first signal is noted. Only a second Ctrl-C interrupts, since a scheduler's signal may arrive many times."""

    def __init__(self, announce: bool = True) -> None:
        self._announce = announce and os.environ.get("LOCAL_RANK", "0") == "0"
        self._signal = 0
        self._interrupted = False
        self._launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None

    @property
    def signal(self) -> int:
        """The number of the signal that asked for the stop, or 0. A process whose launcher has died stops too."""
        orphaned = self._launcher not in (None, os.getppid())
        return self._signal or (signal.SIGTERM if orphaned else 0)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take each signal for which the program has no handler of its own."""
        before = {number: signal.getsignal(number) for number in SIGNALS}
        defaults = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
        allowed = threading.current_thread() is threading.main_thread()
        taken = [number for number in SIGNALS if allowed and before[number] in defaults]
        for number in taken:
            signal.signal(number, self._note)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, before[number])
            if taken:
                self._signal, self._interrupted = 0, False

    def _note(self, number: int, frame: Any) -> None:
        if number == signal.SIGINT:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
        if not self._signal:
            self._signal = number
            if self._announce:
                # A handler cannot print: it may have interrupted another print.
                os.write(2, b"\nStopping once the work in hand is saved. A second Ctrl-C stops at once.\n")


def tell_launcher(code: int) -> None:
    """Fix the exit code once the work is safe. A process may yet abort as it exits, as a sleeping vLLM engine can."""
    if OUTCOME in os.environ and os.environ.get("LOCAL_RANK", "0") == "0":
        Path(os.environ[OUTCOME]).write_text(str(code))


def exit_for(number: int) -> NoReturn:
    """End the program as the signal would have, so that the code after `train()` does not take the run for finished."""
    raise KeyboardInterrupt if number == signal.SIGINT else Stopped(number)
