"""Start `worker_main.py`, which does the algebra under a deadline and a memory cap, and replace it when it dies."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from clpo_trl._errors import VerifierUnavailable

_SCRIPT = Path(__file__).with_name("worker_main.py")
_REMEMBERED = 20_000


class NoVerdict(Exception):
    """The worker failed on one answer."""


class DeadlineExceeded(NoVerdict):
    """The worker ran out of time on one answer."""


@dataclass(frozen=True)
class Limits:
    # Processor time, so that a busy machine gives the same grades as an idle one.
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
        with self._lock:
            reply = self._replies.get(request) if remember else None
            if reply is None:
                reply = self._replies[request] = self._ask(request)
                if len(self._replies) > _REMEMBERED:
                    del self._replies[next(iter(self._replies))]
        if "timeout" in reply:
            raise DeadlineExceeded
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

    def _ask(self, request: str) -> dict[str, Any]:
        try:
            # A death that is not the deadline may come from outside, so it gets a second try.
            reply = self._exchange(request) or self._exchange(request) or {"error": "the worker died"}
        except BaseException:
            self.stop()  # After Ctrl-C, a late reply would be taken for the next request's.
            raise
        if reply.get("error") == "MemoryError":
            self.stop()
        return reply

    def _exchange(self, request: str) -> dict[str, Any] | None:
        process = self.process or self._start()
        assert process.stdin and process.stdout
        line = b""
        with _killed_after(self.limits.wall_seconds, process) as expired, contextlib.suppress(OSError):
            process.stdin.write(request.encode() + b"\n")
            line = process.stdout.readline()
        if line.endswith(b"\n"):
            return json.loads(line)
        self.stop()
        out_of_cpu = sys.platform != "win32" and process.returncode == -signal.SIGPROF
        return {"timeout": True} if out_of_cpu or expired.is_set() else None

    def _start(self, retry: bool = True) -> subprocess.Popen[bytes]:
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
        if retry and not expired.is_set() and process.wait() < 0:  # a scheduler signals all of a job's processes
            self.stop()
            return self._start(retry=False)
        cause = "it timed out" if expired.is_set() else output.decode(errors="replace").strip()[-1500:]
        raise VerifierUnavailable(
            f"The verifier's worker did not start. Check that {sys.executable} can import math_verify "
            f"(pip install 'math-verify>=0.9,<0.10'). Cause: {cause or 'it ended without a message'}"
        )

    def _spawn(self) -> subprocess.Popen[bytes]:
        with _spawning:
            lifeline, self._lifeline = os.pipe()
            settings = {
                "lifeline": lifeline,
                "cpu_seconds": self.limits.cpu_seconds,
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


def equivalent(answer: str, gold: str) -> bool:
    return bool(shared.call("equivalent", answer, gold))


def integer_value(gold: str) -> Decimal | None:
    digits = shared.call("integer_value", gold)
    return None if digits is None else Decimal(digits)


def self_check() -> None:
    """Start the worker now, and raise `VerifierUnavailable` unless it tells a right answer from a wrong one."""
    try:
        verdicts = [shared.call("equivalent", x, r"2\sqrt{3}", remember=False) for x in (r"\sqrt{12}", r"\sqrt{13}")]
    except NoVerdict as failure:
        raise VerifierUnavailable(f"The verifier's worker started but cannot compare answers: {failure!r}") from failure
    if verdicts != [True, False]:
        raise VerifierUnavailable("math-verify misgrades a known case. Install 'math-verify>=0.9,<0.10'.")
