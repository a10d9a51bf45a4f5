"""Bad settings are refused by name, before a model loads: the model here does not exist."""

import dataclasses
import inspect

import pytest
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer

from clpo_trl import CLPOConfig, CLPOTrainer, math_reward
from tests.scripted import MIXED, dataset, settings, verdict


@pytest.mark.parametrize(
    "changes",
    [
        {"restructure": "all"},
        {"loss_type": "typo"},
        {"scale_rewards": "typo"},
        {"multi_objective_aggregation": "typo"},
        {"hard_threshold": 0.8},
        {"medium_threshold": float("nan")},
        {"accuracy_threshold": float("nan")},
        {"accuracy_threshold": float("-inf")},
        {"hard_kl_scale": -1},
        {"learning_rate": float("nan")},
        {"epsilon": -0.2},
        {"seed": -1},
        {"top_k": -5},
        {"top_p": 0},
        {"vllm_gpu_memory_utilization": 50},
        {"per_device_eval_batch_size": 0},
        {"save_steps": 0, "save_strategy": "steps"},
        {"carry_back": True, "restructure": "medium"},
        {"carry_back": True, "restructure_unsolved": False},
        {"carry_back": True, "use_vllm": True, "top_k": 20},
        {"max_refills": -1},
        {"max_refills": 1, "filter_groups": False},
        {"max_generated_tokens": 0},
        {"rewrite_temperature": 0},
        {"rewrite_max_completion_length": 0},
        {"simplify_template": "no placeholder"},
        {"diversify_template": "{question} {answer}", "rewrite_show_answer": False},
        {"gradient_accumulation_steps": 3},
        {"save_steps": 3, "save_strategy": "steps", "gradient_accumulation_steps": 4},
        {"save_steps": 0.3, "save_strategy": "steps", "max_steps": 10, "num_iterations": 2},
        {"eval_steps": 3, "save_strategy": "best", "eval_strategy": "steps", "num_iterations": 2},
        {"metric_for_best_model": "pass@3"},
        {"optim": "lomo"},
        {"generation_kwargs": {"seed": 1}},
    ],
    ids=str,
)
def test_config(tmp_path, changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        CLPOConfig(**settings(tmp_path, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tools": [len]}, "`tools`"),
        ({"rollout_func": len}, "`rollout_func`"),
        ({"environment_factory": dict}, "`environment_factory`"),
        ({"reward_funcs": None}, "needs a reward function"),
        ({"rewrite_checks": ["leak"]}, "rewrite_checks must hold functions"),
        ({"rewrite_func": "simplify"}, "rewrite_func must be a function"),
        ({"train_dataset": None}, "needs a train_dataset"),
        ({"train_dataset": dataset(["a"])}, "has 1 problems, but one rollout takes 8"),
        ({"train_dataset": dataset(["a", "b"]).to_iterable_dataset()}, "has 2 problems, but one rollout takes 8"),
        ({"train_dataset": dataset(MIXED).remove_columns("prompt")}, "`prompt` column"),
        ({"eval_dataset": dataset(MIXED).remove_columns("prompt")}, "eval_dataset needs a `prompt` column"),
        ({"eval_dataset": {"a": dataset(MIXED).remove_columns("prompt")}}, r"eval_dataset\['a'\] needs a `prompt`"),
        ({"eval_dataset": dataset(MIXED).remove_columns("solution"), "reward_funcs": math_reward}, "eval_dataset has"),
        ({"train_dataset": dataset(MIXED).add_column("image", ["x"] * 8)}, "`image`"),
        ({"train_dataset": Dataset.from_dict({"prompt": ["x"] * 8}), "reward_funcs": math_reward}, "`solution` column"),
    ],
)
def test_trainer(tmp_path, changes, message):
    arguments = {"reward_funcs": verdict, "args": CLPOConfig(**settings(tmp_path)), "train_dataset": dataset(MIXED)}
    with pytest.raises(ValueError, match=message):
        CLPOTrainer(str(tmp_path / "absent"), **arguments | changes)


def test_an_unknown_verifier_and_a_plain_grpo_config(tmp_path):
    config = CLPOConfig(**settings(tmp_path, accuracy_reward_func="other"))
    with pytest.raises(ValueError, match=r"accuracy_reward_func='other'.*\['verdict'\]"):
        CLPOTrainer("absent", verdict, config, dataset(MIXED))
    with pytest.raises(ValueError, match="must be a CLPOConfig"):
        CLPOTrainer("absent", verdict, GRPOConfig(**settings(tmp_path)), dataset(MIXED))


def test_the_best_of_several_validation_sets_must_be_named(tmp_path):
    config = CLPOConfig(**settings(tmp_path, metric_for_best_model="pass@1"))
    with pytest.raises(ValueError, match="as in 'easy_pass@1'"):
        CLPOTrainer("absent", verdict, config, dataset(MIXED), {"easy": dataset(MIXED)})


def test_a_reference_that_could_not_be_loaded(tiny_model, tmp_path, monkeypatch):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tiny_model))
    model.config._name_or_path = ""
    with pytest.raises(ValueError, match="needs a reference model"):
        CLPOTrainer(model, verdict, CLPOConfig(**settings(tmp_path)), dataset(MIXED))
    monkeypatch.setattr("clpo_trl._training.arguments.is_fsdp_enabled", lambda: True)
    with pytest.raises(ValueError, match="fsdp_cpu_ram_efficient_loading"):
        CLPOTrainer(tiny_model, verdict, CLPOConfig(**settings(tmp_path)), dataset(MIXED))


def test_a_rewrite_request_that_can_never_fit(tiny_model, tmp_path):
    config = CLPOConfig(**settings(tmp_path, rewrite_max_completion_length=16300))
    with pytest.raises(ValueError, match="No rewrite would fit"):
        CLPOTrainer(tiny_model, verdict, config, dataset(MIXED))


def test_kl_scales_without_beta_warn(tmp_path):
    with pytest.warns(UserWarning, match="beta is 0"):
        CLPOConfig(**settings(tmp_path, beta=0.0))


def test_the_defaults_are_the_papers_and_otherwise_trls(tmp_path):
    stock = {field.name: field.default for field in dataclasses.fields(GRPOConfig)}
    ours = {field.name: field.default for field in dataclasses.fields(CLPOConfig)}
    assert {name: ours[name] for name in stock if ours[name] != stock[name]} == {
        "beta": 0.001,
        "disable_dropout": True,
        "use_bias_correction_kl": False,
        "vllm_importance_sampling_mode": "token_truncate",
        "save_steps": None,
    }
    config = CLPOConfig(str(tmp_path), steps_per_generation=8)
    assert (config.hard_threshold, config.medium_threshold, config.hard_kl_scale) == (0.3, 0.7, 0.3)
    assert config.save_steps == 504


def test_without_a_gpu_it_uses_the_cpu_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr("clpo_trl._config._has_accelerator", lambda: False)
    monkeypatch.setattr("clpo_trl._config._cpu_has_bf16", lambda: False)
    for options in ({}, {"bf16": True}):
        config = CLPOConfig(str(tmp_path), **options)
        assert (config.device.type, config.bf16) == ("cpu", False)


def test_the_trainer_takes_grpo_trainers_arguments_in_their_order():
    stock, ours = (list(inspect.signature(kind).parameters) for kind in (GRPOTrainer, CLPOTrainer))
    assert ours == [*stock, "rewrite_func", "rewrite_checks", "recipe"]
