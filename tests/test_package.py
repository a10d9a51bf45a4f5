"""The package as users get it."""

import os
import shutil
import signal

import pytest

import clpo_trl
from tests.cli import small_run
from tests.rig import ROOT, run
from tests.rig.installed import install, wheel


def test_the_public_names():
    names = [
        "CLPOConfig",
        "CLPOTrainer",
        "InputError",
        "load_problems",
        "math_reward",
        "check",
        "probe",
        "train",
        "evaluate",
        "report",
        "export",
    ]
    assert sorted(clpo_trl.__all__) == sorted([*names, "__version__"])
    assert all(getattr(clpo_trl, name).__name__ == name for name in names)
    assert f'version = "{clpo_trl.__version__}"' in (ROOT / "pyproject.toml").read_text()
    public = {path.name for path in (ROOT / "clpo_trl").iterdir() if not path.name.startswith("_")}
    assert public == {"methods", "py.typed"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_finds_its_bundled_recipe(tiny_model, tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    clpo, packages = install(wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}", tmp_path / "environment")
    shutil.copy(ROOT / "tests" / "rewards.py", tmp_path)
    flags = small_run(tiny_model, None, reward_funcs="rewards.coin", rewrite_func=None, rewrite_max_completion_length=4)
    output = run([clpo, "train", *flags], tmp_path / "log", cwd=tmp_path, PYTHONPATH="")
    assert f"Data: {packages / 'clpo_trl' / '_recipes' / 'demo' / 'problems.jsonl'}" in output
    run([clpo, "report", "runs/demo", "--output", "page.html"], tmp_path / "log", cwd=tmp_path, PYTHONPATH="")
    assert (tmp_path / "runs" / "demo" / "model.safetensors").exists() and (tmp_path / "page.html").exists()


def test_the_slurm_example_launches_each_node_with_the_papers_arithmetic_and_requeues(tmp_path):
    stand_ins = {
        "scontrol": """if [ "$1" = show ]; then printf 'first\\nsecond\\n'; else echo "$@"; fi""",
        "srun": 'shift; for node in 0 1; do SLURM_NODEID=$node "$@"; done',
        "clpo": 'echo "$@"; exit ${CODE:-0}',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "SLURM_NNODES": "2", "SLURM_JOB_NODELIST": "x"}
    script, log = ["bash", ROOT / "recipes" / "train.slurm"], tmp_path / "log"
    assert run([*script, "qwen3-8b/grpo", "--seed", 1], log, **slurm).splitlines() == [
        f"train --machine_rank {node} --accelerate_config fsdp2 --num_machines 2 --num_processes 16 "
        "--main_process_ip first --main_process_port 29500 --config qwen3-8b/grpo --gradient_accumulation_steps 2 "
        "--seed 1"
        for node in (0, 1)
    ]
    requeued = run([*script, "--overwrite_output_dir"], log, SLURM_RESTART_COUNT="1", **slurm)
    assert "--config qwen3-8b/clpo " in requeued and requeued.endswith(" --overwrite_output_dir false\n")
    assert "resume_from_checkpoint" not in requeued
    rewound = [*script, "--resume_from_checkpoint", "run/checkpoint-80"]
    assert run(rewound, log, **slurm).endswith(" run/checkpoint-80\n")
    assert "checkpoint-80 --resume_from_checkpoint true " in run(rewound, log, SLURM_RESTART_COUNT="1", **slurm)
    for code, again in ((128 + signal.SIGUSR1, True), (128 + signal.SIGTERM, True), (1, False), (2, False)):
        assert ("requeue 7" in run(script, log, succeeds=False, CODE=str(code), SLURM_JOB_ID="7", **slurm)) == again
    assert "#SBATCH --signal=USR1@1800" in script[1].read_text()
