"""A CUDA build of torch that cannot start, with a stand-in for nvidia-smi."""

import pytest
import torch

from clpo_trl import CLPOConfig
from clpo_trl._nvidia import driver_fault
from tests.cli import clpo, small_run

OLD = "echo 550.54.15; echo 550.54.15"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def fail():
        raise RuntimeError("CUDA unknown error.\nMore.")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", fail)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("PATH", str(tmp_path))

    def with_nvidia_smi(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return with_nvidia_smi


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (OLD, r"driver is 550.54.15, and torch .* is built for CUDA 13.0. That needs driver 580 or later"),
        ("echo 580.65.06", r"driver is 580.65.06, .* torch says: CUDA unknown error. To run"),
        ("echo Failed to initialize NVML: Driver/library version mismatch; exit 18", "a reboot"),
    ],
)
def test_a_gpu_that_does_not_start_is_refused(machine, script, message):
    machine(script)
    with pytest.raises(ValueError, match=message):
        CLPOConfig()


def test_also_when_torch_only_counts_the_cards(machine, monkeypatch):
    machine(OLD)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    with pytest.raises(ValueError, match="driver is 550"):
        CLPOConfig()


def test_an_old_driver_on_which_cuda_starts_is_fine(machine, monkeypatch):
    machine(OLD)  # as with NVIDIA's forward-compatibility package
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    assert driver_fault() is None


@pytest.mark.parametrize("script", [None, "echo No devices were found; exit 6", "echo NVIDIA-SMI has failed; exit 9"])
def test_a_machine_without_a_gpu_runs_on_the_cpu(machine, script):
    if script:
        machine(script)
    assert CLPOConfig().use_cpu


@pytest.mark.parametrize("setting", ["CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=-1", "ACCELERATE_USE_CPU=true"])
def test_the_cpu_can_be_asked_for(machine, monkeypatch, setting):
    machine(OLD)
    assert CLPOConfig(use_cpu=True).use_cpu
    monkeypatch.setenv(*setting.split("="))
    assert CLPOConfig().use_cpu


def test_train_and_eval_stop_and_check_warns(capsys, machine, tiny_model, tmp_path):
    machine(OLD)
    flags = small_run(tiny_model, tmp_path / "out")
    code, out, err = clpo(capsys, "train", *flags)
    assert (code, out) == (2, "") and "error: CUDA does not start" in err
    (tmp_path / "benchmark.jsonl").write_text('{"problem": "What is 1 + 1?", "answer": 2}')
    code, _, err = clpo(capsys, "check", *flags, "--benchmarks", tmp_path / "benchmark.jsonl")
    assert code == 0 and "warning: CUDA does not start" in err
    flags = ["--model", tiny_model, "--benchmarks", tmp_path / "benchmark.jsonl", "--output_dir", tmp_path / "eval"]
    code, _, err = clpo(capsys, "eval", *flags)
    assert code == 2 and "error: CUDA does not start" in err
