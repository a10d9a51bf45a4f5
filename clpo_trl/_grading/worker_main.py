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
    settings = json.loads(sys.argv[1])
    sys.path += [entry for entry in settings["path"] if entry not in sys.path]
    _obey_signals()
    _die_with_parent(settings["lifeline"])
    _cap_memory(settings["memory_bytes"])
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


def _obey_signals() -> None:
    """Left to their default action these signals end the process, even inside a C call that holds the interpreter."""
    if sys.platform != "win32":
        fatal = {signal.SIGPROF, signal.SIGIO}
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)


def _die_with_parent(lifeline: int) -> None:
    """Have Linux send SIGIO when the parent's end of this pipe closes.

    PR_SET_PDEATHSIG would fire as soon as the starting thread ends. On other systems an orphan ends at its deadline,
    or when it finds its input closed.
    """
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _cap_memory(limit: int) -> None:
    # Windows has no `resource`, macOS refuses this limit, and a lower hard limit cannot be raised.
    with contextlib.suppress(ImportError, AttributeError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _set_deadline(cpu_seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


if __name__ == "__main__":
    main()
