"""Runs the GPU code paths on a CPU: several processes, FSDP2, ZeRO, real vLLM and a stand-in Hub."""

import json
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]

requires_vllm = pytest.mark.rig("vllm")
requires_deepspeed = pytest.mark.rig("deepspeed")

# `run` forks these from a Python that has made its imports. The `clpo` command itself always starts afresh.
_WARM_MODULES = ("tests.rig.forked", "tests.rig.clpo", "tests.distributed.launched", "tests.distributed.launched_cuda")
_READ_AT_IMPORT = ("HF_", "PYTHON")


def rig_env(**extra):
    """The environment of a child process, which reaches nothing but the loopback address."""
    rig = {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests" / "rig" / "plugin")]),
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_LOGGING_LEVEL": "WARNING",
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "TORCH_COMPILE_DISABLE": "1",
        "TORCHDYNAMO_DISABLE": "1",
    }
    return {**os.environ, **rig, **extra}


def free_port():
    """Below those that the system hands out, or another process's connection could take it before it is used."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(19_000)))
            return probe.getsockname()[1]


def accelerate(backend, processes, *arguments, port=None, forked=True):
    """The command that launches with one of the shipped accelerate configs, on fewer processes and in fp32."""
    if processes == 1 and backend == "ddp":
        return [sys.executable, *map(str, arguments)]
    return [
        *(sys.executable, *(("-m", "tests.rig.forked") if forked else ("-u", "-m", "accelerate.commands.launch"))),
        *("--config_file", str(ROOT / "recipes" / "accelerate_configs" / f"{backend}.yaml")),
        *("--num_processes", str(processes), "--mixed_precision", "no"),
        *("--main_process_ip", "127.0.0.1", "--main_process_port", str(port or free_port())),
        *map(str, arguments),
    ]


def _kill_all_under(pid):
    """A launcher's workers have sessions of their own."""
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)


def kill_tree(process):
    """SIGKILL for a process and all under it."""
    _kill_all_under(process.pid)
    process.wait()


@contextmanager
def started(command, log, cwd=None, **env):
    with open(log, "w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, env=rig_env(**env), cwd=cwd
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process)


@lru_cache(maxsize=2)
def _warm_python(**env):
    """It ends when it is dropped from here, since that closes its input."""
    command = [sys.executable, "-u", "-m", "tests.rig.warm"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=rig_env(**env), bufsize=0)


def _run_warm(words, log, limit, cwd, env, wait=True):
    """Returns the exit code, or without `wait` the id of the process."""
    python = _warm_python(**{name: value for name, value in env.items() if name.startswith(_READ_AT_IMPORT)})
    request = {"words": words, "log": str(log), "cwd": str(cwd or Path.cwd()), "env": rig_env(**env)}
    answer = None
    try:
        python.stdin.write(json.dumps(request | {"wait": wait}).encode() + b"\n")
        if select.select([python.stdout], [], [], limit)[0]:
            answer = int(python.stdout.readline())
    finally:
        if answer is None:
            kill_tree(python)
            _warm_python.cache_clear()
    return answer


@contextmanager
def serving(words, log, **env):
    """A block during which `python -m WORDS` runs."""
    pid = _run_warm(list(map(str, words)), log, 600, None, env, wait=False)
    assert pid, "the warm Python did not start"
    try:
        yield
    finally:
        _kill_all_under(pid)


def run(command, log, succeeds=True, limit=600, cwd=None, **env):
    """Run to the end and return the output. `succeeds` may be an exit code. The limit turns a hang into a failure."""
    __tracebackhide__ = True
    words = list(map(str, command))
    if words[:2] == [sys.executable, "-m"] and words[2] in _WARM_MODULES:
        code = _run_warm(words[2:], log, limit, cwd, env)
    else:
        code = None
        with started(command, log, cwd, **env) as process, suppress(subprocess.TimeoutExpired):
            code = process.wait(limit)
    output = Path(log).read_text()
    if code is None:
        pytest.fail(f"no end after {limit} s:\n{output[-6000:]}")
    as_expected = (code == 0) == succeeds if isinstance(succeeds, bool) else code == succeeds
    assert as_expected, f"exit code {code}:\n{_before_the_launchers_report(output)}"
    return output


def _before_the_launchers_report(output):
    return output.partition("torch/distributed/elastic/multiprocessing/api.py")[0][-5000:]
