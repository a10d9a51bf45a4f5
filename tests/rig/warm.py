"""A Python that has imported the libraries, and forks for each `python -m MODULE ...` that it is asked to run.

The imports take ten seconds, which is most of a launch. It reads a request from a line, and answers with the exit code.
"""

import gc
import json
import os
import runpy
import sys
from contextlib import redirect_stdout


def forked_request():
    """Returns only in a child, which then ends as any Python does."""
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def become(words, log, cwd, env):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(cwd)
    os.environ.update(env)
    sys.path[0], sys.argv = cwd, words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        import trl.trainer.grpo_trainer  # noqa: F401

    gc.freeze()
    become(**forked_request())
