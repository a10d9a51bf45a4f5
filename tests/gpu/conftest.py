"""The summary that ends `make test-gpu`."""

import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version

PACKAGES = ("clpo-trl", "torch", "triton", "trl", "transformers", "accelerate", "peft", "kernels", "vllm")


def pytest_terminal_summary(terminalreporter):
    outcomes = ("passed", "failed", "error", "skipped")
    reports = [
        r for key in outcomes for r in terminalreporter.stats.get(key, []) if "gpu" in getattr(r, "keywords", ())
    ]
    if not reports:
        return
    import torch

    lines = [
        f"Python {platform.python_version()} on {platform.platform()}; torch is built for CUDA {torch.version.cuda}",
        ", ".join(f"{name} {_version(name)}" for name in PACKAGES),
        *_gpus(),
        "",
    ]
    for report in sorted(reports, key=lambda report: report.start):
        name = report.nodeid.partition("::test_")[2].replace("_", " ")
        lines.append(f"{report.outcome.upper():8}{name} ({report.duration:.0f} s)")
        lines += [f"        {key}: {value}" for key, value in report.user_properties]
        if report.skipped:
            lines.append(f"        {report.longrepr[2].removeprefix('Skipped: ')}")
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            lines += [f"      ! {line}" for line in (crash.message if crash else str(report.longrepr)).splitlines()]
    terminalreporter.section("summary for a bug report")
    terminalreporter.write_line("\n".join(lines))


def _version(name):
    try:
        return version(name)
    except PackageNotFoundError:
        return "missing"


def _gpus():
    command = ["nvidia-smi", "--query-gpu=index,name,driver_version,memory.total,memory.used", "--format=csv"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired) as error:
        return [f"nvidia-smi: {error}"]
