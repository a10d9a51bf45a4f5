"""A Python that has imported the libraries, and forks for each `python -m MODULE ...` that it is asked to run.

The imports take ten seconds, which is most of a launch. It reads a request from a line, and answers with the exit code,
or at once with the id of a process that is not to be waited for.
"""

import gc
import json
import os
import runpy
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec

_OF_AN_ENGINE = (
    "vllm.entrypoints.common.cli_args",
    "vllm.model_executor.layers.quantization.online.base",
    "vllm.model_executor.layers.rotary_embedding.base",
    "vllm.v1.worker.cpu_worker",
)
"""What vLLM imports only as an engine starts."""


def forked_request():
    """Returns only in a child, which then ends as any Python does."""
    for line in sys.stdin:
        wait = (request := json.loads(line)).pop("wait")
        if (child := os.fork()) == 0:
            return request
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if wait else child, flush=True)
    os._exit(0)


def become(words, log, cwd, env):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(cwd)
    os.environ.update(env)
    tempfile.tempdir = None  # so that TMPDIR is read again
    sys.path[0], sys.argv = cwd, words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        import trl.trainer.grpo_trainer  # noqa: F401

        for name in _OF_AN_ENGINE if find_spec("vllm") else ():
            import_module(name)
    gc.freeze()
    become(**forked_request())
