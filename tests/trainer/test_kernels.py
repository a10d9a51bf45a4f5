"""Kernels from the Hub are off for every model unless asked for, and the same for the policy and the reference."""

import copy
import logging

import kernels
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, modeling_utils
from transformers.integrations import hub_kernels

from clpo_trl._commands.eval import main as evaluate
from clpo_trl._evaluation.loading import load_model
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._runs.models import find_model
from clpo_trl.methods._rewriting.entailment import Entailment
from tests.rig import ROOT, device_branches
from tests.scripted import MIXED, dataset, scripted_trainer, verdict
from tests.tiny import save_tiny_judge, save_tiny_model

POLICIES = {
    "name": lambda folder: folder,
    "object": AutoModelForCausalLM.from_pretrained,
    "adapter": lambda folder: get_peft_model(
        AutoModelForCausalLM.from_pretrained(folder), LoraConfig(target_modules="all-linear")
    ),
}


class Repository:
    """Stands in for the Hub. Its kernel gives other numbers than torch's, and for each mode others again."""

    def __init__(self, scale, used):
        self.scale, self.used = scale, used

    def load(self):
        scale, used = self.scale, self.used
        used.append("fetched")

        class Norm(torch.nn.Module):
            def forward(self, hidden_states):
                used.append("ran")
                return scale * type(self).forward(self, hidden_states)

        return Norm


@pytest.fixture
def hub(monkeypatch):
    """The uses of its kernels."""
    used = []
    modes = {kernels.Mode.TRAINING: Repository(1.2, used), kernels.Mode.INFERENCE: Repository(0.8, used)}
    monkeypatch.setattr(hub_kernels, "get_kernel_mapping_transformers", lambda: {"RMSNorm": {"cuda": modes}})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    with kernels.use_kernel_mapping({}, inherit_mapping=False):
        yield used


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("reward"))
    AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1).save_pretrained(folder)
    return folder


def first_kl(trainer):
    trainer.train()
    return next(entry["kl"] for entry in trainer.state.log_history if "kl" in entry)


@pytest.mark.parametrize("kind", POLICIES)
def test_no_model_runs_a_kernel_from_the_hub(kind, tiny_model, reward_model, hub, tmp_path, monkeypatch, caplog):
    device_branches.apply(monkeypatch.setattr)
    policy, given = POLICIES[kind](tiny_model), AutoModelForSequenceClassification.from_pretrained(reward_model)
    assert "fetched" in hub, "as transformers does by itself"
    hub.clear()
    more = {"reward_funcs": [verdict, reward_model, given], "eval_dataset": dataset(list(MIXED)[:2])}
    with caplog.at_level(logging.WARNING):
        trainer = scripted_trainer(policy, tmp_path, trainer=more, eval_strategy="steps", eval_on_start=True)
    assert first_kl(trainer) == 0 and not hub
    assert trainer.args.model_init_kwargs is None and "model_init_kwargs" not in caplog.text


@pytest.mark.parametrize("kind", ["name", "object"])
@pytest.mark.parametrize("loads_on_the_gpu", [True, False])
def test_kernels_that_are_asked_for_run_in_the_reference_too(
    kind, loads_on_the_gpu, tiny_model, hub, tmp_path, monkeypatch, caplog
):
    if loads_on_the_gpu:
        device_branches.apply(monkeypatch.setattr)
    policy = tiny_model if kind == "name" else AutoModelForCausalLM.from_pretrained(tiny_model, use_kernels=False)
    with caplog.at_level(logging.WARNING):
        trainer = scripted_trainer(policy, tmp_path, model_init_kwargs={"use_kernels": True})
    if not loads_on_the_gpu:  # as under a launcher
        device_branches.apply(monkeypatch.setattr)
    assert first_kl(trainer) == 0 and "ran" in hub
    assert "model_init_kwargs" not in caplog.text


def test_an_object_still_warns_of_the_options_that_it_ignores(tiny_model, reward_model, tmp_path, caplog):
    given = {"dtype": "auto", "attn_implementation": "eager"}
    before, rewards = copy.deepcopy(given), {"reward_funcs": [verdict, reward_model]}
    trainer = scripted_trainer(POLICIES["object"](tiny_model), tmp_path, trainer=rewards, model_init_kwargs=given)
    assert "`model_init_kwargs` will be ignored" in caplog.text
    assert trainer.args.model_init_kwargs == given == before


def test_a_run_needs_no_kernels_package(tiny_model, reward_model, tmp_path, monkeypatch):
    monkeypatch.setattr(modeling_utils, "is_kernels_available", lambda: False)
    with pytest.raises(ValueError, match="Kernels are not available"):
        AutoModelForCausalLM.from_pretrained(tiny_model)
    for policy in (tiny_model, AutoModelForCausalLM.from_pretrained(tiny_model, use_kernels=False)):
        assert first_kl(scripted_trainer(policy, tmp_path, trainer={"reward_funcs": [verdict, reward_model]})) == 0
    assert Entailment(save_tiny_judge(tmp_path / "judge"), torch.device("cpu")).both_ways([("a", "b")])[0] > 0


def test_an_evaluation_and_its_merge_fetch_nothing(tiny_model, hub, tmp_path, monkeypatch):
    POLICIES["adapter"](tiny_model).save_pretrained(adapter := tmp_path / "adapter")
    device_branches.apply(monkeypatch.setattr)
    monkeypatch.setattr(torch, "compile", lambda *args, **kwargs: hub.append("compiled"))
    words = ["--model", adapter, "--backend", "transformers", "-n", 1, "--max_completion_length", 3]
    words += ["--benchmarks", ROOT / "examples" / "held_out.jsonl", "--output_dir", tmp_path / "out"]
    evaluate(list(map(str, words)))
    load_model(find_model(str(adapter)), EngineOptions(), "cpu").merge_and_unload().train()
    assert not hub and (tmp_path / "out" / "results.json").exists()
