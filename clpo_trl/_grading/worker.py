"""Hold each answer to one deadline, and keep `worker_main.py` running, which does its algebra under that deadline."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from decimal import Decimal
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, NamedTuple

from clpo_trl._errors import VerifierUnavailable

_SCRIPT = Path(__file__).with_name("worker_main.py")
_REMEMBERED = 20_000


class NoVerdict(Exception):
    """An answer could not be graded."""


class DeadlineExceeded(NoVerdict):
    """An answer has used up its time."""


class _SignalledAtStart(VerifierUnavailable):
    """A signal ended the worker before it was ready."""


class Limits(NamedTuple):
    # For one answer, in the caller and the worker together. Processor time,
    # so that a busy machine gives the same grades as an idle one.
    cpu_seconds: float = 3.0
    # For a worker that is stopped or starved, and for systems with no processor-time signal.
    wall_seconds: float = 20.0
    start_seconds: float = 300.0
    memory_bytes: int = 2**30


class Budget:
    """The time that one answer has left. The calling thread's own processor time is taken off as it passes."""

    def __init__(self, limits: Limits) -> None:
        self.cpu_end = thread_time() + limits.cpu_seconds
        self.wall_seconds = limits.wall_seconds

    @property
    def cpu_seconds(self) -> float:
        return self.cpu_end - thread_time()

    def check(self) -> None:
        if self.cpu_seconds <= 0 or self.wall_seconds <= 0:
            raise DeadlineExceeded


current_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def one_deadline() -> Iterator[Budget]:
    """All the grading inside this block shares the time of one answer. If a clock is running already, it stands."""
    budget = current_budget.get() or Budget(shared.limits)
    token = current_budget.set(budget)
    try:
        yield budget
    finally:
        current_budget.reset(token)


class Worker:
    """One subprocess, started on first use and shared by all threads."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.process: subprocess.Popen[bytes] | None = None
        self._pipes = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._replies: dict[str, dict[str, Any]] = {}

    def call(self, operation: str, *arguments: str, remember: bool = True) -> Any:
        """The result of a function of `symbolic.py`."""
        request = json.dumps([operation, *arguments])
        with one_deadline() as budget, self._lock:
            budget.check()
            reply = self._replies.get(request) if remember else None
            # A time-out holds only for an answer that has about as little time left.
            margin = self.limits.cpu_seconds / 10
            if not reply or ("timeout" in reply and budget.cpu_seconds > reply["seconds"] + margin):
                reply = self._replies[request] = self._ask(request, budget)
                if len(self._replies) > _REMEMBERED:
                    del self._replies[next(iter(self._replies))]
        # A remembered reply costs what it first did, so that a grade does not depend on what was graded before.
        budget.cpu_end -= reply["seconds"]
        if "timeout" in reply:
            raise DeadlineExceeded
        budget.check()
        if "error" in reply:
            raise NoVerdict(reply["error"])
        return reply["result"]

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            process.kill()
            process.wait()
        self._pipes.close()

    def forget_after_fork(self) -> None:
        """The subprocess stays the parent's, and the lock may be held by a thread that was not copied."""
        self._lock = threading.Lock()
        if self.process:
            self.process.returncode = 0  # Not ours to wait for.
        self.process = None
        self._pipes.close()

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
        line, seconds, began = b"", max(budget.cpu_seconds, 1e-3), monotonic()
        with _killed_after(budget.wall_seconds, process), contextlib.suppress(OSError):
            process.stdin.write(f"[{seconds}, {request}]\n".encode())
            line = process.stdout.readline()
        elapsed = monotonic() - began
        budget.wall_seconds -= elapsed
        if line.endswith(b"\n"):
            reply = json.loads(line)
            if reply.get("error") == "MemoryError":
                self.stop()
            return reply
        self.stop()
        if budget.wall_seconds <= 0 or (sys.platform != "win32" and process.returncode == -signal.SIGPROF):
            return {"timeout": True, "seconds": seconds}
        budget.cpu_end -= elapsed  # It cannot say how much it used.
        budget.check()
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            process = self._spawn()
        except OSError as error:
            raise VerifierUnavailable(f"The verifier cannot run {sys.executable!r}: {error}") from error
        assert process.stdout
        output, began = b"", monotonic()
        with _killed_after(self.limits.start_seconds, process):
            for line in process.stdout:
                if line.strip() == b"ready":
                    return process
                output += line
        expired = monotonic() - began >= self.limits.start_seconds
        failure = _SignalledAtStart if not expired and process.wait() < 0 else VerifierUnavailable
        cause = "it timed out" if expired else output.decode(errors="backslashreplace").strip()[-1500:]
        raise failure(
            f"The verifier's worker did not start. Check that {sys.executable} can import math_verify "
            f"(pip install 'math-verify>=0.9,<0.10'). Cause: {cause or 'it ended without a message'}"
        )

    def _spawn(self) -> subprocess.Popen[bytes]:
        with _spawning:
            lifeline, our_end = os.pipe()
            self._pipes.callback(os.close, our_end)
            path = [entry for entry in sys.path if entry and isinstance(entry, str)]
            try:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", str(_SCRIPT), str(lifeline), str(self.limits.memory_bytes), *path],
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
            for pipe in filter(None, (self.process.stdin, self.process.stdout)):
                self._pipes.enter_context(pipe)
            return self.process


@contextlib.contextmanager
def _killed_after(seconds: float, process: subprocess.Popen[bytes]) -> Iterator[None]:
    timer = threading.Timer(seconds, process.kill)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


# A fork in the middle of a start would keep copies of the new pipes, and then neither side would see the other die.
_spawning = threading.Lock()
shared = Worker(Limits())
atexit.register(shared.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_spawning.acquire, after_in_parent=_spawning.release, after_in_child=_spawning.release)
    os.register_at_fork(after_in_child=shared.forget_after_fork)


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
