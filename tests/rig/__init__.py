"""Runs the GPU code paths on a CPU: several processes, FSDP2, ZeRO, real vLLM and a stand-in Hub."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]

requires_vllm = pytest.mark.rig("vllm")
requires_deepspeed = pytest.mark.rig("deepspeed")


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
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def accelerate(backend, processes, *arguments, port=None, forked=True):
    """The command that launches with one of the shipped accelerate configs, on fewer processes and in fp32."""
    if processes == 1 and backend == "ddp":
        return [sys.executable, *map(str, arguments)]
    return [
        *(sys.executable, "-u", "-m", "tests.rig.forked" if forked else "accelerate.commands.launch"),
        *("--config_file", str(ROOT / "recipes" / "accelerate_configs" / f"{backend}.yaml")),
        *("--num_processes", str(processes), "--mixed_precision", "no"),
        *("--main_process_ip", "127.0.0.1", "--main_process_port", str(port or free_port())),
        *map(str, arguments),
    ]


def kill_tree(process):
    """SIGKILL for a process and all under it. A launcher's workers have sessions of their own."""
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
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


def run(command, log, succeeds=True, limit=600, cwd=None, **env):
    """Run to the end and return the output. `succeeds` may be an exit code. The limit turns a hang into a failure."""
    __tracebackhide__ = True
    with started(command, log, cwd, **env) as process:
        try:
            code = process.wait(limit)
        except subprocess.TimeoutExpired:
            pytest.fail(f"no end after {limit} s:\n{Path(log).read_text()[-6000:]}")
    output = Path(log).read_text()
    as_expected = (code == 0) == succeeds if isinstance(succeeds, bool) else code == succeeds
    assert as_expected, f"exit code {code}:\n{_before_the_launchers_report(output)}"
    return output


def _before_the_launchers_report(output):
    return output.partition("torch/distributed/elastic/multiprocessing/api.py")[0][-5000:]
