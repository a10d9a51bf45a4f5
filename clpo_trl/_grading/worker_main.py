"""The worker process: limit itself, say that it is ready, then answer one JSON line with another.

Run as a script, so that it needs neither the parent's working directory nor its `__main__`.
"""

import contextlib
import json
import logging
import os
import runpy
import signal
import sys
import time
from pathlib import Path


def main() -> None:
    lifeline, memory_bytes, *path = sys.argv[1:]
    sys.path += [entry for entry in path if entry not in sys.path]
    if sys.platform != "win32":
        _confine(int(lifeline), int(memory_bytes))
    sys.set_int_max_str_digits(0)  # The deadline bounds the cost instead.
    logging.disable()

    operations = runpy.run_path(str(Path(__file__).with_name("symbolic.py")))
    # This also pays for the parser's and sympy's lazy set-up before any deadline runs.
    if not operations["equivalent"](r"\frac{x^{2}-1}{x-1}+\sqrt{8}", r"x+1+2\sqrt{2}"):
        sys.exit("math-verify fails on two equal expressions")

    replies = os.fdopen(os.dup(1), "w")
    sys.stdout.flush()
    # From here on, whatever a library prints must not be taken for a reply.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    print("\nready", file=replies, flush=True)

    for line in sys.stdin:
        cpu_seconds, (operation, *arguments) = json.loads(line)
        began = time.process_time()
        _set_deadline(cpu_seconds)
        try:
            reply = {"result": operations[operation](*arguments)}
        except Exception as error:
            reply = {"error": type(error).__name__}  # Printing the error may print a huge expression.
        _set_deadline(0)
        print(json.dumps({**reply, "seconds": time.process_time() - began}), file=replies, flush=True)


def _confine(lifeline: int, memory_bytes: int) -> None:
    import fcntl
    import resource

    # Left to their default action these signals end the process, even inside a C call that holds the interpreter.
    for fatal in (signal.SIGPROF, signal.SIGIO):
        signal.signal(fatal, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [fatal])
    # Linux sends SIGIO when the parent's end of this pipe closes. PR_SET_PDEATHSIG would fire as soon as the starting
    # thread ends. On other systems an orphan ends at its deadline, or when it finds its input closed.
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    # macOS refuses this limit, and a lower hard limit cannot be raised.
    with contextlib.suppress(AttributeError, ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))


def _set_deadline(cpu_seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


if __name__ == "__main__":
    main()
