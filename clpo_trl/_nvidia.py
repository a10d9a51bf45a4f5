"""Tell a machine without a GPU from one whose GPU torch cannot use, or has no bf16."""

import os
import subprocess

_OLDEST_DRIVER = {"12": 525, "13": 580}
"""For each major version of CUDA."""


def driver_fault() -> str | None:
    """Why CUDA does not start on this machine's NVIDIA GPU. None if it starts, or if there is no GPU to start on."""
    import torch

    cuda = torch.version.cuda
    if cuda is None or os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-", "N"):  # N: NoDevFiles
        return None
    try:
        # Not `is_available`: once vLLM is imported, that only counts the cards, whatever their driver.
        torch.cuda.init()
    except RuntimeError as error:
        driver = _driver()
        if driver is None:
            return None
        major, oldest = driver.partition(".")[0], _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
        cause = (
            f"That needs driver {oldest} or later. Update the driver, or choose a machine that has it."
            if major.isdigit() and int(major) < oldest
            else f"torch says: {str(error).strip().splitlines()[0].rstrip('.')}."
        )
        return (
            f"CUDA does not start on this machine's GPU. The NVIDIA driver is {driver}, and torch {torch.__version__} "
            f'is built for CUDA {cuda}. {cause} To run on the CPU, set CUDA_VISIBLE_DEVICES="".'
        )
    return None


def lacks_bf16() -> bool:
    """As a T4 does. torch emulates it there, but vLLM refuses it, and TRL's head fails in its first backward pass."""
    import torch

    return bool(torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False))


def _driver() -> str | None:
    """The version of the driver, if it has a GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if "version mismatch" in result.stdout + result.stderr:
        return "half updated (nvidia-smi reports a version mismatch, which a reboot ends)"
    return next(iter(result.stdout.split()), None) if result.returncode == 0 else None
