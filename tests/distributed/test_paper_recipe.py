"""The shipped Qwen3-8B recipes, changed only by flags, launched on the real DAPO file."""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack

import pytest
import torch
from pyarrow import parquet
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl._runs.log import read_records
from tests.distributed.test_resume import history, load_pushed
from tests.rig import ROOT, accelerate, free_port, requires_deepspeed, requires_vllm, run
from tests.rig.installed import install, outside_the_checkout, wheel
from tests.rig.vllm_server import vllm_server
from tests.shared_data import shared_file

pytestmark = pytest.mark.slow

# Each colocated engine takes over 1 GB.
ENGINES = int(os.environ.get("CLPO_TEST_ENGINES", 2))


def flags(model, folder, processes, rows):
    """Two rollouts of two updates, and a checkpoint after each."""
    options = {
        "model_name_or_path": model,
        "dataset_name": shared_file("dapo/dapo-math-17k.parquet"),
        "output_dir": folder,
        "reward_funcs": "tests.rewards.coin",
        "simplify_template": "Reword {question}",
        "diversify_template": "Vary {question}",
        "max_prompt_length": 200,
        "max_completion_length": 8,
        "rewrite_max_completion_length": 12,
        "generation_batch_size": rows,
        "gradient_accumulation_steps": rows // processes // 2,
        "max_steps": 4,
        "save_steps": 2,
        "warmup_steps": 1,
        "logging_steps": 2,
        "validation_size": 3,
        "per_device_eval_batch_size": 4,
    }
    return [word for name, value in options.items() for word in (f"--{name}", value)]


@pytest.fixture(scope="module")
def first_rows(tmp_path_factory):
    """The flag for a part of the file. Measuring all of its prompts takes a quarter of a launch, and two tests do."""
    path = tmp_path_factory.mktemp("dapo") / "dapo.parquet"
    parquet.write_table(parquet.read_table(shared_file("dapo/dapo-math-17k.parquet")).slice(0, 2000), path)
    return "--dataset_name", path


def check_run(folder, pushed, model, processes):
    header, *records = read_records(folder / "_run_log.jsonl")
    assert header["processes"] == processes
    assert [(r["type"], r["rollout"]) for r in records] == [
        *(("validation", 0), ("rollout", 1), ("validation", 1), ("rollout", 2), ("validation", 2), ("end", 2))
    ]
    assert [r["problems"] for r in records if r["type"] == "validation"] == [3, 3, 3]
    rollouts = [record["metrics"] for record in records if record["type"] == "rollout"]
    assert sum(metrics["batch/rewrites"] for metrics in rollouts) > 0
    assert sum(metrics["updates/applied"] for metrics in rollouts) == 4
    assert load_pushed(pushed, model).config.model_type == "qwen3"
    assert "## Validation" in (pushed / "README.md").read_text()
    assert not (pushed / "_run_log.jsonl").exists()
    return json.loads((folder / "checkpoint-4" / "trainer_state.json").read_text())["log_history"]


def test_the_papers_recipe_is_killed_resumes_and_pushes_on_eight_processes(terse_model, tmp_path, hub):
    folder, log = tmp_path / "run", tmp_path / "log"
    recipe = ["--config", ROOT / "recipes" / "qwen3-8b" / "clpo.yaml"]
    words = [*recipe, *flags(terse_model, folder, 8, rows=48), "--use_vllm", "false"]
    command = accelerate("ddp", 8, "-m", "tests.rig.clpo", "train", *words)
    output = run(command, log, succeeds=False, limit=1200, KILL_AT="rollout:2", **hub.env)
    assert "17,917 rows read" in output and "rig: MULTI_CPU on 8" in output
    assert "Resuming from" in run(command, log, limit=1200, **hub.env)
    assert hub.commits == ["End of training"]
    check_run(folder, tmp_path / "hub" / "me" / "run", terse_model, 8)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return install(wheel(folder), folder / "environment")


@requires_vllm
def test_from_a_wheel_and_offline_the_papers_recipe_survives_a_reward_that_raises(terse_model, tmp_path, installed):
    """The model is in the Hub's cache under its real name, and nothing answers at the Hub's address."""
    cached, commit = tmp_path / "cache" / "models--Qwen--Qwen3-8B", "0" * 40
    AutoModelForCausalLM.from_pretrained(terse_model).bfloat16().save_pretrained(cached / "snapshots" / commit)
    AutoTokenizer.from_pretrained(terse_model).save_pretrained(cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    env = outside_the_checkout(tmp_path) | {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "0"}

    def train(name, **more):
        words = [
            installed[0],
            "train",
            "--config",
            "qwen3-8b/clpo",
            "--num_processes",
            2,
            "--accelerate_config",
            "fsdp2",
        ]
        words += [*flags("Qwen/Qwen3-8B", tmp_path / name, 2, rows=24), "--main_process_port", free_port()]
        words += [
            "--reward_funcs",
            "rewards.coin_with_a_fault",
            "--validation_size",
            16,
            "--per_device_eval_batch_size",
            32,
        ]
        words += ["--benchmarks", "paper", f"amc23={shared_file('eval/amc23.jsonl')}", "--save_steps", 4]
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
            return run(words, tmp_path / "log", cwd=tmp_path, **env, **hub, **more)

    output = train("unbroken")
    assert "rig: FSDP on 2 in bf16" in output and "17,917 rows read" in output and "Hub is still out of reach" in output
    assert "copies of validation problems" in output and "rig: 0 of 16 validation problems are trained on" in output
    assert "dropped for that" in output and "not checked: math500" in output
    output = train("run", succeeds=1, FAULT="2 0 raise")
    assert "ZeroDivisionError" in output and not (tmp_path / "run" / "_finished").exists()
    assert f"Resuming from {tmp_path}/run/checkpoint-2" in train("run")

    assert history(tmp_path / "run") == history(tmp_path / "unbroken")
    assert history(tmp_path / "run")[1]["metrics"]["kl"] == pytest.approx(0, abs=1e-6)
    start, ours, unbroken = (
        load_file(folder / "model.safetensors")
        for folder in (cached / "snapshots" / commit, tmp_path / "run/checkpoint-4", tmp_path / "unbroken/checkpoint-4")
    )
    assert all(
        torch.equal(ours[name], unbroken[name]) and not torch.equal(ours[name], start[name].float()) for name in start
    )


@requires_vllm
def test_from_a_wheel_the_papers_recipe_is_preempted_resumes_and_pushes_bfloat16(
    terse_model, tmp_path, hub, installed, first_rows
):
    """With FSDP2, bf16 and colocated vLLM, and a last process that aborts whenever it exits."""
    clpo, packages = installed
    folder, log = tmp_path / "run", tmp_path / "log"
    command = [clpo, "train", "--config", "qwen3-8b/clpo", "--num_processes", ENGINES, "--accelerate_config", "fsdp2"]
    command += [*flags(terse_model, folder, ENGINES, rows=48), "--reward_funcs", "rewards.coin_and_signal"]
    command += ["--save_steps", 4, "--eval_steps", 2, *first_rows, "--main_process_port", free_port()]
    env = hub.env | outside_the_checkout(tmp_path) | {"ABORT_AT_EXIT": str(ENGINES - 1)}
    preemption = {"SIGNAL": "0 USR1 launcher", "SIGNAL_AFTER": "2"}  # in the first rollout
    output = run(command, log, succeeds=128 + signal.SIGUSR1, cwd=tmp_path, **preemption, **env)
    assert f"rig: FSDP on {ENGINES} in bf16, from {packages}" in output and "2,000 rows read" in output
    assert not hub.commits and not (folder / "_finished").exists()
    hub.failures = {"/commit/": [500]}  # the push then outlasts the other processes' work
    assert f"Resuming from {folder}/checkpoint-2" in run(command, log, cwd=tmp_path, **env)
    assert hub.commits == ["End of training"]
    assert hub.created[0].get("private") or hub.created[0].get("visibility") == "private"
    logged = check_run(folder, pushed := tmp_path / "hub" / "me" / "run", terse_model, ENGINES)
    gaps = [entry[key] for entry in logged if (key := "sampling/sampling_logp_difference/max") in entry]
    assert len(gaps) == 2 and all(gap < 0.2 for gap in gaps)

    model = AutoModelForCausalLM.from_pretrained(pushed)
    assert model.dtype == torch.bfloat16 and model.config.use_cache
    assert {tensor.dtype for tensor in load_file(pushed / "model.safetensors").values()} == {torch.bfloat16}
    assert {t.dtype for t in load_file(folder / "checkpoint-4" / "model.safetensors").values()} == {torch.float32}
    prompt = AutoTokenizer.from_pretrained(pushed).apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True, return_tensors="pt"
    )
    assert model.generate(**prompt, min_new_tokens=3, max_new_tokens=3).shape[1] == prompt["input_ids"].shape[1] + 3


@requires_vllm
@pytest.mark.parametrize(
    ("recipe", "backend", "reported"),
    [pytest.param("lora", "zero3", "DEEPSPEED", marks=requires_deepspeed), ("server", "fsdp2", "FSDP")],
)
def test_the_other_recipes_run(terse_model, tmp_path, hub, first_rows, recipe, backend, reported):
    folder = tmp_path / "run"
    words = ["--config", f"qwen3-8b/{recipe}", *flags(terse_model, folder, 2, rows=24), *first_rows]
    with ExitStack() as stack:
        env = hub.env
        if recipe == "server":
            port = stack.enter_context(vllm_server(terse_model, tmp_path / "server.log", 256))
            words += ["--vllm_server_port", port, "--vllm_group_port", free_port()]
            env = env | {"PATCH_VLLM_CLIENT": "1"}
        output = run(accelerate(backend, 2, "-m", "tests.rig.clpo", "train", *words), tmp_path / "log", **env)
    assert f"rig: {reported} on 2" in output
    check_run(folder, tmp_path / "hub" / "me" / "run", terse_model, 2)
    assert (folder / "adapter_model.safetensors").exists() == (recipe == "lora")


@requires_vllm
def test_scalerl_interrupts_and_scores_its_best_weights_with_room(terse_model, tmp_path, first_rows):
    folder = tmp_path / "run"
    words = ["--config", "qwen3-8b/scalerl", *flags(terse_model, folder, ENGINES, rows=64), "--push_to_hub", "false"]
    words += [*first_rows, "--interrupt_at", 2, "--interrupt_text", "</think>!", "--restructure", "none"]
    assert "no interruption: pass@1" in run(
        accelerate("fsdp2", ENGINES, "-m", "tests.rig.clpo", "train", *words), tmp_path / "log"
    )
    *records, end, with_room = read_records(folder / "_run_log.jsonl")
    rollouts = [record["metrics"] for record in records if record["type"] == "rollout"]
    assert all(its["forced/answers"] and its["updates/applied"] and its["sampler_gap"] < 0.05 for its in rollouts)
    assert (len(rollouts), with_room["step"], with_room["problems"]) == (2, end["final_step"], 3)


@requires_vllm
def test_the_papers_recipe_validates_on_benchmarks_and_on_a_file(terse_model, tmp_path, first_rows):
    folder = tmp_path / "run"
    sets = [f"amc23={shared_file('eval/amc23.jsonl')}", ROOT / "examples" / "held_out.jsonl"]
    words = ["--config", "qwen3-8b/clpo", *flags(terse_model, folder, ENGINES, rows=24), "--push_to_hub", "false"]
    words += [*first_rows, "--max_steps", 2, "--validation_sets", *sets]
    output = run(accelerate("fsdp2", ENGINES, "-m", "tests.rig.clpo", "train", *words), tmp_path / "log")
    kept, overlong = map(int, re.search(r"(\d+) problems, without (\d+) that are overlong", output).groups())
    assert f"rig: FSDP on {ENGINES}" in output and kept + overlong == 40
    logged = [(r["name"], r["problems"]) for r in read_records(folder / "_run_log.jsonl") if r["type"] == "validation"]
    assert logged == [("eval_holdout", 3), ("eval_amc23", kept), ("eval_held_out", 4)] * 2
    assert (folder / "model.safetensors").exists()
