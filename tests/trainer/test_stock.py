"""With CLPO's features off, each loss option gives stock `GRPOTrainer`'s update on the same completions."""

import copy
import random

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Qwen3MoeConfig
from trl import GRPOConfig, GRPOTrainer

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._compat.members import swapped
from clpo_trl._training.passes import deal_updates
from tests import our_seeds
from tests.scripted import (
    MIXED,
    FixedSampling,
    Script,
    ScriptedTrainer,
    dataset,
    move_off_reference,
    relative_error,
    scripted_trainer,
    settings,
    text_of,
    verdict,
    weights,
)

OFF = {"restructure": "none", "filter_groups": False, "hard_kl_scale": 1.0}


class ScriptedGRPO(FixedSampling, GRPOTrainer):
    pass


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


def length_reward(completion_ids, **kwargs):
    return [len(ids) / 10 for ids in completion_ids]


@pytest.mark.parametrize(
    "options",
    [
        *({"loss_type": name} for name in ("dapo", "grpo", "dr_grpo", "cispo", "sapo", "vespo")),
        {"loss_type": "luspo", "importance_sampling_level": "sequence"},
        {"loss_type": "grpo", "mask_truncated_completions": True},
        {"mask_truncated_completions": True, "scale_rewards": "none", "use_bias_correction_kl": True},
        {"beta": 0.0, "temperature": 0.7, "max_grad_norm": 0.5},
        {"scale_rewards": "batch"},
        {"multi_objective_aggregation": "normalize_then_sum"},
        {"multi_objective_aggregation": "normalize_then_sum", "scale_rewards": "none", "reward_weights": [2, -0.5]},
        {"remove_unused_columns": True},
    ],
    ids=str,
)
@pytest.mark.usefixtures("either_passes")
def test_with_the_method_off_it_is_stock_grpo(tiny_model, tmp_path, options):
    script = dict.fromkeys(["a/RWWC", "b/WWWW", "c/RRNW", "d/RRRR"])
    shared = {
        "max_steps": 2,
        "num_iterations": 2,
        "use_bias_correction_kl": False,
        "reward_weights": [1, 0.5],
    } | options
    shared["learning_rate"] = 0.01 if options.get("loss_type") == "luspo" else 0.1  # its loss is a sum over tokens
    rewards = [verdict, length_reward]
    stock = ScriptedGRPO(
        move_off_reference(load(tiny_model)), rewards, GRPOConfig(**settings(tmp_path, 4, **shared)), dataset(script)
    )
    start = weights(stock.model)
    stock.train()
    policy = move_off_reference(load(tiny_model))
    ours = scripted_trainer(policy, tmp_path, script, trainer={"reward_funcs": rewards}, **shared, **OFF)
    ours.train()
    assert relative_error(start, weights(ours.model), weights(stock.model)) < 1e-5


@pytest.mark.parametrize("chat", [True, False])
def test_changing_two_class_names_samples_and_trains_the_same(tiny_model, tmp_path, chat, monkeypatch):
    monkeypatch.setattr(GRPOTrainer, "_generate_single_turn", our_seeds.generate)

    def parity(completion_ids, **kwargs):
        return [float(sum(ids) % 2) for ids in completion_ids]

    options = settings(tmp_path, 4, max_completion_length=6, use_bias_correction_kl=False, shuffle_dataset=True)
    results = []
    for trainer_class, config in ((GRPOTrainer, GRPOConfig(**options)), (CLPOTrainer, CLPOConfig(**options, **OFF))):
        trainer = trainer_class(move_off_reference(load(tiny_model)), parity, config, dataset(MIXED, chat))
        start = weights(trainer.model)
        trainer.train()
        results.append((weights(trainer.model), trainer.state.log_history[0]))
    (stock, stock_log), (ours, our_log) = results
    assert relative_error(start, ours, stock) < 1e-5
    assert set(stock_log) <= set(our_log)
    assert our_log["reward"] == stock_log["reward"]


class AsAnEngine(Script):
    """Completions of distinct lengths, since TRL breaks ties at random. With `reports`, also what vLLM would add."""

    reports = ()

    @torch.no_grad()
    def completions(self, prompt_ids, places):
        draw, scripted = random.Random(0), super().completions(prompt_ids, places)[0]
        completions = [[ids[0], *draw.choices(range(40, 60), k=5 * i % 16), ids[-1]] for i, ids in enumerate(scripted)]
        candidates = [[list({token, *draw.sample(range(90), 20)}) for token in ids] for ids in completions]
        reported = []
        for prompt, ids, allowed in zip(prompt_ids, completions, candidates, strict=True):
            logits = self.model(torch.tensor([prompt + ids])).logits[0, -len(ids) - 1 : -1]
            kept = allowed if "candidates" in self.reports else [slice(None)] * len(ids)
            exact = [line[token] - line[k].logsumexp(0) for line, token, k in zip(logits, ids, kept, strict=True)]
            reported.append([None if draw.random() < 0.05 else float(value) + draw.gauss(0, 0.5) for value in exact])
        return completions, reported if self.reports else None, candidates if "candidates" in self.reports else None


class StockWithEngine(AsAnEngine, FixedSampling, GRPOTrainer):
    def _compute_loss(self, model, inputs):
        with swapped(self, use_vllm=bool(self.reports)):
            return super()._compute_loss(model, inputs)


class OursWithEngine(AsAnEngine, ScriptedTrainer):
    pass


def both(model, folder, reports=(), adapter=None, later=None, evaluate=False, **options):
    """The error of our update beside stock's, and the logs of both."""
    options = {"max_steps": 2, "num_iterations": 2, "use_bias_correction_kl": False} | options
    options = settings(folder, 4, **{"vllm_importance_sampling_mode": "token_truncate"} | options)
    data, results = dataset(["a/RWWC", "b/WWWW", "c/RRNW", "d/RRRR"]), []
    for kind, config in (
        (StockWithEngine, GRPOConfig(**options)),
        (OursWithEngine, CLPOConfig(**options, **OFF, max_sampler_gap=0)),
    ):
        torch.manual_seed(0)
        trainer = kind(model, [verdict, length_reward], config, data, data, peft_config=copy.deepcopy(adapter))
        vars(trainer).update(later or {})  # as a callback might
        trainer.reports, start = reports, weights(move_off_reference(trainer.model))
        trainer.train()
        results.append((weights(trainer.model), trainer.evaluate() if evaluate else trainer.state.log_history[1]))
    (stock, stock_log), (ours, our_log) = results
    return relative_error(start, ours, stock), stock_log, our_log


VLLM = {"reports": ["log_probs"]}
MODES = ["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"]


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 0.05, "epsilon_high": 0.1, "delta": 1.2},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.01},
        {"loss_type": "cispo", "epsilon_high": 1.05, **VLLM},
        {"loss_type": "sapo", "sapo_temperature_neg": 3.0, **VLLM},
        {"loss_type": "vespo", "vllm_importance_sampling_mode": "token_mask", **VLLM},
        {"loss_type": "dr_grpo", "mask_truncated_completions": True, **VLLM},
        {"loss_type": "bnpo"},
        {"loss_type": "bnpo", "mask_truncated_completions": True, "entropy_coef": 0.5, **VLLM},
        {"loss_type": "bnpo", "per_device_train_batch_size": 8, "gradient_accumulation_steps": 2},
        *({"vllm_importance_sampling_mode": mode, "vllm_importance_sampling_clip_min": 0.5, **VLLM} for mode in MODES),
        {"vllm_importance_sampling_correction": False, "off_policy_mask_threshold": 0.01, **VLLM},
        {"off_policy_mask_threshold": 0.01},
        {"reports": ["log_probs", "candidates"]},
        {"adapter": LoraConfig(r=4, target_modules="all-linear"), "use_bias_correction_kl": True, **VLLM},
        {"adapter": PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)},
        {"later": {"beta": 2.0, "epsilon_low": 0.01, "epsilon_high": 0.02, "loss_type": "grpo"}},
        {"top_entropy_quantile": 0.3},
        {"entropy_coef": 0.5, "top_entropy_quantile": 0.5, "mask_truncated_completions": True},
        {"entropy_coef": 0.2, "use_adaptive_entropy": True, "entropy_target": 9.0, "entropy_coef_delta": 0.1},
        {"cast_lm_head_to_fp32": True, "temperature": 1.3, "pad_to_multiple_of": 8},
        {"sync_ref_model": True, "ref_model_sync_steps": 1, "num_iterations": 1},
    ],
    ids=lambda options: " ".join(options),
)
def test_every_other_loss_option_is_stock_grpo_too(tiny_model, tmp_path, options):
    error, stock_log, our_log = both(tiny_model, tmp_path, **options)
    assert error < 1e-5
    assert set(stock_log) <= set(our_log) and our_log["loss"] == pytest.approx(stock_log["loss"], rel=1e-4)


@pytest.mark.parametrize("options", [{"scale_rewards": "batch"}, {"multi_objective_aggregation": "normalize_then_sum"}])
def test_batch_statistics_leave_out_what_no_function_scored(tiny_model, tmp_path, options):
    def partly(completions, **kwargs):
        return [None if text_of(c)[0] in "NC" else len(text_of(c)) / 10 for c in completions]

    data, results = dataset(["a/RWWC", "b/NNNN", "c/RRNW", "d/RNNN"]), []
    options = settings(tmp_path, 4, use_bias_correction_kl=False, log_completions=True, **options)
    for kind, config in ((ScriptedGRPO, GRPOConfig(**options)), (ScriptedTrainer, CLPOConfig(**options, **OFF))):
        trainer = kind(move_off_reference(load(tiny_model)), [verdict, partly], config, data)
        start = weights(trainer.model)
        trainer.train()
        logged = [*trainer._logs["advantages"], trainer.state.log_history[0]["frac_reward_zero_std"]]
        results.append((weights(trainer.model), logged))
    (stock, stock_logged), (ours, our_logged) = results
    assert relative_error(start, ours, stock) < 1e-5
    assert len(stock_logged) == 17 and our_logged == pytest.approx(stock_logged, abs=1e-5)


def test_an_update_smaller_than_a_group_is_stock_grpo_on_the_same_rows(tiny_model, tmp_path, monkeypatch):
    # Which rows share an update is a free choice, so TRL is given ours.
    order = [row for rows in deal_updates(range(16), 8, 1, "42/0") for row in rows]

    def in_our_order(batch):
        return {name: value[order] if value.ndim else value for name, value in batch.items()}

    monkeypatch.setattr("trl.trainer.grpo_trainer.shuffle_sequence_dict", in_our_order)
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 1, "max_steps": 16}
    assert both(tiny_model, tmp_path, loss_type="grpo", learning_rate=0.01, **sizes)[0] < 1e-4


def test_the_comparison_sees_a_missing_correction(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("clpo_trl._training.loss._sampler_correction", lambda batch, old, *args: torch.ones_like(old))
    assert both(tiny_model, tmp_path, **VLLM)[0] > 0.05


def test_a_mixture_of_experts_gets_the_same_balancing_loss(tiny_model, tmp_path):
    dense = AutoConfig.from_pretrained(tiny_model).to_dict()
    shape = {name: value for name, value in dense.items() if name not in ("model_type", "architectures")}
    experts = Qwen3MoeConfig(**shape, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
    AutoModelForCausalLM.from_config(experts).save_pretrained(folder := str(tmp_path / "experts"))
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(folder)
    error, stock_log, our_log = both(folder, tmp_path, router_aux_loss_coef=0.5)
    assert error < 1e-5 and our_log["aux_loss"] == pytest.approx(stock_log["aux_loss"])


@pytest.mark.parametrize("evaluate", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {"vllm_importance_sampling_mode": "token_mask"},
        {"vllm_importance_sampling_mode": "sequence_truncate"},
        {"loss_type": "bnpo", "scale_rewards": "batch", "mask_truncated_completions": True},
    ],
    ids=str,
)
def test_trls_metrics_have_trls_values(tiny_model, tmp_path, evaluate, changes):
    # TRL averages its passes' means, so the two agree when there is one pass.
    sizes = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1, "per_device_eval_batch_size": 16}
    options = {"num_iterations": 1, "epsilon": 0.05} | changes
    _, stock_log, our_log = both(tiny_model, tmp_path, evaluate=evaluate, **VLLM, **sizes, **options)
    expected = {name: value for name, value in stock_log.items() if "time" not in name and "second" not in name}
    assert len(expected) > 30
    assert {name: our_log[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-6)
