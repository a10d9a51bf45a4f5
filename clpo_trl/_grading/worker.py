"""Start `worker_main.py`, which does the algebra under a deadline and a memory cap, and replace it when it dies."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from clpo_trl._errors import VerifierUnavailable
from clpo_trl._grading.deadline import Budget, DeadlineExceeded, NoVerdict, within

_SCRIPT = Path(__file__).with_name("worker_main.py")
_REMEMBERED = 20_000


class _SignalledAtStart(VerifierUnavailable):
    """A signal ended the worker before it was ready."""


@dataclass(frozen=True)
class Limits:
    # For one answer, in the caller and the worker together. Processor time,
    # so that a busy machine gives the same grades as an idle one.
    cpu_seconds: float = 3.0
    # For a worker that is stopped or starved, and for systems with no processor-time signal.
    wall_seconds: float = 20.0
    start_seconds: float = 300.0
    memory_bytes: int = 2**30


class Worker:
    """One subprocess, started on first use and shared by all threads."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.process: subprocess.Popen[bytes] | None = None
        self._lifeline: int | None = None
        self._lock = threading.Lock()
        self._replies: dict[str, dict[str, Any]] = {}

    def call(self, operation: str, *arguments: str, remember: bool = True) -> Any:
        """The result of a function of `symbolic.py`."""
        request = json.dumps([operation, *arguments])
        with within(self.limits.cpu_seconds, self.limits.wall_seconds) as budget, self._lock:
            budget.check()
            reply = self._recall(request, budget) if remember else None
            if reply is None:
                reply = self._replies[request] = self._ask(request, budget)
                if len(self._replies) > _REMEMBERED:
                    del self._replies[next(iter(self._replies))]
        # A remembered reply costs what it first did, so that a grade does not depend on what was graded before.
        budget.spend(cpu_seconds=reply["seconds"])
        if "timeout" in reply:
            raise DeadlineExceeded
        budget.check()
        if "error" in reply:
            raise NoVerdict(reply["error"])
        return reply["result"]

    def stop(self) -> None:
        if process := self.process:
            process.kill()
            process.wait()
        self._let_go()

    def forget_after_fork(self) -> None:
        """The subprocess stays the parent's, and the lock may be held by a thread that was not copied."""
        self._lock = threading.Lock()
        if self.process:
            self.process.returncode = 0  # Not ours to wait for.
        self._let_go()

    def _recall(self, request: str, budget: Budget) -> dict[str, Any] | None:
        """A remembered reply. A time-out holds only for an answer that has about as little time left."""
        reply = self._replies.get(request)
        if reply and "timeout" in reply and budget.cpu_seconds > reply["seconds"] + self.limits.cpu_seconds / 10:
            return None
        return reply

    def _ask(self, request: str, budget: Budget) -> dict[str, Any]:
        try:
            # A death that is not the deadline may come from outside, so it gets a second try. That includes a death
            # during the start: a scheduler signals all of a job's processes.
            with contextlib.suppress(_SignalledAtStart):
                if reply := self._exchange(request, budget):
                    return reply
            return self._exchange(request, budget) or {"error": "the worker died", "seconds": 0}
        except BaseException:
            self.stop()  # After Ctrl-C, a late reply would be taken for the next request's.
            raise

    def _exchange(self, request: str, budget: Budget) -> dict[str, Any] | None:
        if self.process and self.process.poll() is not None:
            self.stop()
        process = self.process or self._start()
        assert process.stdin and process.stdout
        line, seconds, began = b"", max(budget.cpu_seconds, 1e-3), time.monotonic()
        with _killed_after(budget.wall_seconds, process) as expired, contextlib.suppress(OSError):
            process.stdin.write(f"[{seconds}, {request}]\n".encode())
            line = process.stdout.readline()
        elapsed = time.monotonic() - began
        budget.spend(wall_seconds=elapsed)
        if line.endswith(b"\n"):
            reply = json.loads(line)
            if reply.get("error") == "MemoryError":
                self.stop()
            return reply
        self.stop()
        if expired.is_set() or (sys.platform != "win32" and process.returncode == -signal.SIGPROF):
            return {"timeout": True, "seconds": seconds}
        budget.spend(cpu_seconds=elapsed)  # It cannot say how much it used.
        budget.check()
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            process = self._spawn()
        except OSError as error:
            raise VerifierUnavailable(f"The verifier cannot run {sys.executable!r}: {error}") from error
        assert process.stdout
        output = b""
        with _killed_after(self.limits.start_seconds, process) as expired:
            for line in process.stdout:
                if line.strip() == b"ready":
                    return process
                output += line
        failure = _SignalledAtStart if not expired.is_set() and process.wait() < 0 else VerifierUnavailable
        cause = "it timed out" if expired.is_set() else output.decode(errors="backslashreplace").strip()[-1500:]
        raise failure(
            f"The verifier's worker did not start. Check that {sys.executable} can import math_verify "
            f"(pip install 'math-verify>=0.9,<0.10'). Cause: {cause or 'it ended without a message'}"
        )

    def _spawn(self) -> subprocess.Popen[bytes]:
        with _spawning:
            lifeline, self._lifeline = os.pipe()
            settings = {
                "lifeline": lifeline,
                "memory_bytes": self.limits.memory_bytes,
                "path": [entry for entry in sys.path if entry and isinstance(entry, str)],
            }
            try:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", str(_SCRIPT), json.dumps(settings)],
                    bufsize=0,  # A buffer has a lock, which a fork could copy while it is held.
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=() if sys.platform == "win32" else (lifeline,),
                    # A thread pool's stacks would count against the memory cap.
                    env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is for the parent.
                )
            finally:
                os.close(lifeline)
            return self.process

    def _let_go(self) -> None:
        process, lifeline, self.process, self._lifeline = self.process, self._lifeline, None, None
        if process and process.stdin and process.stdout:
            process.stdin.close()
            process.stdout.close()
        if lifeline is not None:
            os.close(lifeline)


@contextlib.contextmanager
def _killed_after(seconds: float, process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    expired = threading.Event()

    def kill() -> None:
        expired.set()
        process.kill()

    timer = threading.Timer(seconds, kill)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


# A fork in the middle of a start would keep copies of the new pipes, and then neither side would see the other die.
_spawning = threading.Lock()
shared = Worker(Limits())
atexit.register(shared.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_spawning.acquire, after_in_parent=_spawning.release, after_in_child=_spawning.release)
    os.register_at_fork(after_in_child=shared.forget_after_fork)


def one_deadline() -> contextlib.AbstractContextManager[Budget]:
    """All the grading inside this block shares the time of one answer."""
    return within(shared.limits.cpu_seconds, shared.limits.wall_seconds)


def equivalent(answer: str, gold: str) -> bool:
    return bool(shared.call("equivalent", answer, gold))


def value(operation: str, latex: str) -> Decimal | None:
    digits = shared.call(operation, latex)
    return None if digits is None else Decimal(digits)


def self_check() -> None:
    """Start the worker now, and raise `VerifierUnavailable` unless it tells a right answer from a wrong one."""
    try:
        verdicts = [shared.call("equivalent", x, r"2\sqrt{3}", remember=False) for x in (r"\sqrt{12}", r"\sqrt{13}")]
    except NoVerdict as failure:
        raise VerifierUnavailable(f"The verifier's worker started but cannot compare answers: {failure!r}") from failure
    if verdicts != [True, False]:
        raise VerifierUnavailable("math-verify misgrades a known case. Install 'math-verify>=0.9,<0.10'.")
