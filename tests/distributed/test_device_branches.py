"""The GPU's side of the branches on a model's or a tensor's device, really run."""

import json

import pytest
import torch
from peft import LoraConfig

from clpo_trl.methods._rewriting.entailment import Entailment
from tests.distributed.test_paper_recipe import flags
from tests.rig import ROOT, accelerate, device_branches, requires_vllm, run
from tests.rig.forced_cuda import OnTheCpu
from tests.scripted import scripted_trainer, weights
from tests.tiny import save_tiny_judge


@pytest.mark.slow
@requires_vllm
def test_the_papers_recipe_validates_with_its_loss_offline_under_fsdp2_and_vllm(terse_model, tmp_path):
    """vLLM gets the weights after each batch of a validation, whose passes no backward pass follows."""
    folder = tmp_path / "run"
    words = ["--config", "qwen3-8b/clpo", *flags(terse_model, folder, 2, rows=24), "--push_to_hub", "false"]
    words += ["--dataset_name", ROOT / "recipes" / "demo" / "problems.jsonl", "--max_prompt_length", 600]
    words += ["--metric_for_best_model", "reward", "--max_steps", 2, "--logging_steps", 1]
    script = ["-m", "tests.distributed.launched_devices", terse_model, tmp_path / "object"]
    run(accelerate("fsdp2", 2, *script, *words), tmp_path / "log")
    history = json.loads((folder / "checkpoint-2" / "trainer_state.json").read_text())["log_history"]
    assert [entry["step"] for entry in history if "eval_loss" in entry] == [0, 2]
    assert history[0]["eval_kl"] == next(entry["kl"] for entry in history if "kl" in entry) == 0
    assert (folder / "model.safetensors").exists()


def test_a_resume_reads_the_adapter_onto_no_gpu_of_another_process(tiny_model, tmp_path, monkeypatch):
    device_branches.apply(monkeypatch.setattr)
    options = {"trainer": {"peft_config": LoraConfig()}, "save_strategy": "steps", "save_steps": 1, "max_steps": 2}
    unbroken = scripted_trainer(tiny_model, tmp_path / "unbroken", **options)
    unbroken.train()
    resumed = scripted_trainer(tiny_model, tmp_path / "resumed", **options)
    resumed.train(resume_from_checkpoint=str(tmp_path / "unbroken" / "checkpoint-1"))
    torch.testing.assert_close(weights(resumed.model), weights(unbroken.model))


def test_the_entailment_judge_scores_in_float16_on_a_gpu(tmp_path):
    judge, pairs = save_tiny_judge(tmp_path), [("a", "b"), ("Two and two", "make four.")]
    expected = Entailment(judge, torch.device("cpu")).both_ways(pairs)
    with OnTheCpu():
        scores = Entailment(judge, torch.device("cuda:1")).both_ways(pairs)
    assert scores != expected and scores == pytest.approx(expected, rel=0.05)
