"""Engines for the tests of the workers. They are in a module of their own because a worker imports them."""

import os
import subprocess
import sys


def report_devices(job, requests):
    for place in range(len(requests)):
        yield place, [int(gpu) for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]


def stall_with_a_child(job, requests):
    """As vLLM does with tensor parallelism, while it loads. The reply names both processes."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)"])
    yield 0, [os.getpid(), child.pid]
    child.wait()


def raise_after_one(job, requests):
    yield 0, []
    raise RuntimeError("out of luck")


def exit_after_one(job, requests):
    yield 0, []
    os._exit(3)
