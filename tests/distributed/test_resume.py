"""SIGKILL a run, in a rollout and in a save, and run the same command again."""

import json
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from clpo_trl._runs.log import read_records
from tests.rig import accelerate, requires_deepspeed, run

pytestmark = pytest.mark.slow

BACKENDS = {"ddp": "MULTI_CPU", "fsdp2": "FSDP", "zero3": "DEEPSPEED"}
LORA = ["--use_peft", "--lora_target_modules", "all-linear", "--lora_r", "4"]
REFILL = ["--max_refills", "1", "--restructure", "hard", "--reward_funcs", "tests.rewards.coin_or_easy"]


def command(backend, processes, model, folder, *flags, forked=True):
    """Six rollouts of two updates, in three epochs, with a checkpoint and a validation after each."""
    data = folder.parent / "problems.jsonl"
    data.write_text("".join(json.dumps({"problem": f"What is {n} + 50?", "answer": n + 50}) + "\n" for n in range(10)))
    options = {
        "model_name_or_path": model,
        "dataset_name": data,
        "output_dir": folder,
        "reward_funcs": "tests.rewards.coin",
        "simplify_template": "Reword {question}",
        "diversify_template": "Vary {question}",
        "instruction": "",
        "num_generations": 4,
        "generation_batch_size": 16,
        "per_device_train_batch_size": 8 // processes,
        "max_completion_length": 5,
        "rewrite_max_completion_length": 8,
        "max_steps": 12,
        "save_steps": 2,
        "save_total_limit": 1,
        "validation_size": 2,
        "per_device_eval_batch_size": 4,
        "learning_rate": 1e-3,
        "beta": 0.1,
    }
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    return accelerate(backend, processes, "-m", "tests.rig.clpo", "train", *words, *flags, forked=forked)


def history(folder):
    records = [record for record in read_records(folder / "_run_log.jsonl") if record["type"] != "run"]
    for record in records:
        record["metrics"] = {k: v for k, v in record.get("metrics", {}).items() if not k.startswith("seconds/")}
    return records


def saved_weights(folder):
    (path,) = folder.glob("*.safetensors")
    return load_file(path)


def load_pushed(folder, base):
    """A pushed adapter does not say where on this machine its base is."""
    if (folder / "adapter_config.json").exists():
        return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
    return AutoModelForCausalLM.from_pretrained(folder)


def assert_same(one, other):
    assert one.keys() == other.keys()
    assert all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize(
    ("backend", "processes", "flags"),
    [
        ("ddp", 1, []),
        ("ddp", 2, [*LORA, *REFILL]),
        ("fsdp2", 2, REFILL),
        ("fsdp2", 2, LORA),
        pytest.param("zero3", 2, [], marks=requires_deepspeed),
    ],
)
def test_a_killed_run_ends_like_an_unbroken_one_and_what_it_pushes_loads(
    terse_model, tmp_path, hub, backend, processes, flags
):
    unbroken, broken, log = tmp_path / "unbroken", tmp_path / "broken", tmp_path / "log"
    output = run(command(backend, processes, terse_model, unbroken, *flags), log)
    assert f"rig: {BACKENDS[backend] if processes > 1 else 'NO'} on {processes}" in output

    again = command(backend, processes, terse_model, broken, *flags, "--push_to_hub", "--log_completions")
    again += ["--hub_strategy", "checkpoint"]
    run(again, log, succeeds=False, KILL_AT="save:8", **hub.env)
    assert (broken / "checkpoint-8").is_dir()
    # Step 6 is the middle of the second epoch, and step 8 the start of the third.
    if processes == 1:
        assert "checkpoint-6" in run(again, log, succeeds=False, KILL_AT="rollout:8", **hub.env)
    assert f"Resuming from {broken}/checkpoint-{8 if processes == 1 else 6}" in run(again, log, **hub.env)

    assert history(broken) == history(unbroken)
    assert [record["rollout"] for record in history(broken) if record["type"] == "rollout"] == [1, 2, 3, 4, 5, 6]
    assert sum(record["metrics"].get("batch/rewrites", 0) for record in history(broken)) > 0
    refills = sum(record["metrics"].get("refills", 0) for record in history(broken) if record["step"] > 6)
    assert (refills > 0) == ("--max_refills" in flags)
    assert_same(saved_weights(broken), saved_weights(unbroken))
    scores = {r["step"]: r["metrics"]["pass@1"] for r in history(broken) if r["type"] == "validation" and r["step"]}
    assert_same(saved_weights(broken), saved_weights(broken / f"checkpoint-{max(reversed(scores), key=scores.get)}"))

    pushed = tmp_path / "hub" / "me" / "broken"
    assert_same(saved_weights(pushed), saved_weights(broken))
    prompt = torch.tensor([[5, 6, 7]])
    logits = [load_pushed(Path(source), terse_model)(prompt).logits for source in (pushed, terse_model)]
    assert logits[0].isfinite().all() and not torch.equal(*logits)
    assert "arXiv:2509.25004" in (pushed / "README.md").read_text()
    assert (broken / "completions").is_dir()
    assert [path.name for path in pushed.iterdir() if path.is_dir() or path.name.startswith("_")] == ["last-checkpoint"]
    here = str(tmp_path.parent).encode()
    assert not [path for path in pushed.rglob("*") if path.is_file() and here in path.read_bytes()]


@pytest.mark.parametrize("backend", ["fsdp2", pytest.param("zero3", marks=requires_deepspeed)])
def test_a_sharded_resume_takes_a_new_learning_rate(terse_model, tmp_path, backend):
    folder, log = tmp_path / "run", tmp_path / "log"
    plain = ["--lr_scheduler_type", "constant", "--load_best_model_at_end", "false"]
    run(command(backend, 2, terse_model, folder, *plain, "--max_steps", 2), log)
    before = {name: value.clone() for name, value in saved_weights(folder).items()}
    slower = ["--max_steps", 4, "--learning_rate", 1e-6, "--resume_from_checkpoint", "true"]
    assert f"rig: {BACKENDS[backend]} on 2" in run(command(backend, 2, terse_model, folder, *plain, *slower), log)
    moved = max(float((after - before[name]).abs().max()) for name, after in saved_weights(folder).items())
    assert 5e-7 < moved < 5e-6, "each of Adam's two steps moves a weight by about the rate, at most"
