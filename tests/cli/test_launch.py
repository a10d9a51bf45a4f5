"""`clpo train` as the launcher of several processes."""

import os
import sys

import pytest

import clpo_trl
from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.recipes import BUNDLED
from tests.cli import clpo, small_run
from tests.rewards import coin
from tests.rig import free_port, run


@pytest.fixture
def asked(monkeypatch, capsys):
    """What torch's launcher is asked for, and the environment that it would hand on."""

    def ask(*words):
        calls = []
        monkeypatch.setattr("torch.distributed.run.run", lambda args: calls.append((args, dict(os.environ))))
        assert clpo(capsys, "train", *words)[0] == 0
        return calls[0]

    return ask


def test_launch_flags_go_to_accelerate_and_the_rest_to_the_trainer(asked):
    ours = ["--config", "qwen3-8b/clpo", "--gradient_accumulation_steps", "2", "--instruction", "-m 2", "--bf16"]
    machines = ["--num-machines=2", "--machine_rank", 1, "--main_process_ip", "127.0.0.1", "--main_process_port", 1234]
    args, env = asked(*ours[:2], "--num_processes", 16, "--accelerate_config", "fsdp2", "--quiet", *ours[2:], *machines)
    command, *words = args.training_script_args
    assert (args.module, args.training_script, command) == (True, "clpo_trl", "train")
    assert read_flags(words) == read_flags(ours) and read_flags(words)["instruction"] == "-m 2"
    assert (args.nproc_per_node, args.nnodes, args.node_rank, args.rdzv_endpoint) == ("8", "2", 1, "127.0.0.1:1234")
    assert (env["ACCELERATE_USE_FSDP"], env["FSDP_VERSION"], env["ACCELERATE_MIXED_PRECISION"]) == ("true", "2", "bf16")


def test_a_config_may_be_a_file_or_left_out_and_flags_override_it(asked, tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text((BUNDLED / "accelerate_configs" / "fsdp2.yaml").read_text())
    args, env = asked("--accelerate_config", tmp_path / "mine.yaml", "--fsdp_offload_params", "true")
    assert (args.nproc_per_node, env["FSDP_OFFLOAD_PARAMS"]) == ("8", "true")
    monkeypatch.setattr("clpo_trl._commands.launch.default_config_file", str(tmp_path / "absent"))
    args, env = asked("--num_processes", 3)
    assert (args.nproc_per_node, env["ACCELERATE_MIXED_PRECISION"]) == ("3", "no") and "ACCELERATE_USE_FSDP" not in env


def test_python_gives_the_launchers_switches_as_booleans_and_other_processes_its_values(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr("torch.distributed.run.run", calls.append)
    plain = {"report_to": [], "datasets": [{"path": "a"}], "instruction": "--seed", "bf16": False}
    clpo_trl.train(
        "demo/clpo", num_processes=2, multi_gpu=True, cpu=False, **plain, output_dir=tmp_path, reward_funcs=[coin]
    )
    named = {"config": "demo/clpo", "output_dir": str(tmp_path), "reward_funcs": ["tests.rewards.coin"]}
    assert (calls[0].nproc_per_node, read_flags(calls[0].training_script_args[1:])) == ("2", plain | named)
    with pytest.raises(clpo_trl.InputError, match="cannot be given to other processes"):
        clpo_trl.train("demo/clpo", num_processes=2, method=object())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--accelerate_config", "fsdp"], "zero2, zero3 or a file"),
        (["--accelerate_config", BUNDLED / "demo" / "clpo.yaml"], "is not an accelerate config"),
        (["--num_processes", "0"], "must be at least 1"),
        (["--num_processes"], "expected one argument"),
        (["--multi_gpu", "--cpu"], "only use one of"),
    ],
)
def test_bad_launch_flags(capsys, words, message):
    code, _, err = clpo(capsys, "train", "--config", "demo/clpo", *words)
    assert code == 2 and message in err


def test_check_takes_the_same_command_line(capsys, tiny_model, tmp_path):
    flags = small_run(tiny_model, tmp_path, per_device_train_batch_size=1, gradient_accumulation_steps=2)
    code, out, _ = clpo(capsys, "check", *flags, "--accelerate_config", "fsdp2", "--main_process_port", 1)
    assert code == 0 and "8 process(es)" in out


@pytest.mark.slow
def test_signals_to_the_launcher_alone_reach_all_processes(tiny_model, tmp_path):
    def command(folder):
        options = {"reward_funcs": "tests.rewards.coin_and_signal", "gradient_accumulation_steps": 1, "max_steps": 6}
        flags = small_run(tiny_model, folder, **options, num_processes=2, main_process_port=free_port())
        return [sys.executable, "-m", "clpo_trl", "train", *flags]

    folder, log = tmp_path / "run", tmp_path / "log"
    run(command(tmp_path / "unbroken"), log)
    output = run(command(folder), log, succeeds=130, SIGNAL="0 INT launcher")
    assert output.count("Stopped after rollout 1") == 1 and "Traceback" not in output
    run(command(folder), log, succeeds=130, limit=300, SIGNAL="2 INT INT launcher")
    assert [path.name for path in folder.glob("checkpoint-*")] == ["checkpoint-2"]
    assert "Resuming from" in run(command(folder), log)
    assert (folder / "model.safetensors").read_bytes() == (tmp_path / "unbroken" / "model.safetensors").read_bytes()
    output = run(command(folder), log, succeeds=2)
    assert output.count("holds a finished run") == 1 and "Traceback" not in output
