"""The weight update that `train()` makes, against Eq. 2 and against stock GRPO."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._training.planning import deal_updates
from tests.oracle import expected_groups, train_by_hand
from tests.scripted import (
    MIXED,
    FixedSampling,
    G,
    dataset,
    move_off_reference,
    relative_error,
    scripted_trainer,
    settings,
    verdict,
    weights,
)

OFF = {"restructure": "none", "filter_groups": False, "hard_kl_scale": 1.0}


class ScriptedGRPO(FixedSampling, GRPOTrainer):
    pass


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


def error_against_oracle(folder, out, *, updates=1, iterations=1, oracle_scale=0.3, oracle=None, **overrides):
    policy = move_off_reference(load(folder))
    start = weights(policy)
    # Which groups share an update is a free choice, and so the one thing that the oracle is told.
    dealt = deal_updates(expected_groups(MIXED, oracle_scale), updates, G, "42/0") * iterations
    expected, clipped = train_by_hand(
        policy, load(folder), AutoTokenizer.from_pretrained(folder), dealt, **oracle or {}
    )
    trainer = scripted_trainer(policy, out, max_steps=len(dealt), num_iterations=iterations, **overrides)
    trainer.train()
    return relative_error(start, weights(trainer.model), expected), clipped


@pytest.mark.parametrize(("rows", "accumulation"), [(32, 1), (8, 4), (1, 32)])
def test_one_update_is_equation_2_for_any_accumulation(tiny_model, tmp_path, rows, accumulation):
    sizes = {"per_device_train_batch_size": rows, "gradient_accumulation_steps": accumulation}
    assert error_against_oracle(tiny_model, tmp_path, **sizes)[0] < 1e-5


@pytest.mark.parametrize(("updates", "iterations", "rows"), [(2, 1, 4), (4, 1, 8), (1, 2, 8), (2, 2, 2)])
def test_several_updates_per_rollout_are_equation_2(tiny_model, tmp_path, updates, iterations, rows):
    sizes = {"per_device_train_batch_size": rows, "gradient_accumulation_steps": 32 // rows // updates}
    error, clipped = error_against_oracle(tiny_model, tmp_path, updates=updates, iterations=iterations, **sizes)
    assert clipped > 0, "the later updates should be off-policy enough to clip"
    assert error < 1e-5


def test_the_comparison_fails_if_the_kl_scale_is_ignored(tiny_model, tmp_path):
    assert error_against_oracle(tiny_model, tmp_path, hard_kl_scale=1.0)[0] > 1e-2


def test_a_kl_scale_of_zero(tiny_model, tmp_path):
    assert error_against_oracle(tiny_model, tmp_path, hard_kl_scale=0.0, oracle_scale=0.0)[0] < 1e-5


def test_the_grpo_loss_averages_over_kept_rows_alone(tiny_model, tmp_path):
    error, _ = error_against_oracle(tiny_model, tmp_path, loss_type="grpo", oracle={"per_sequence": True})
    assert error < 1e-5


def test_checkpointing_and_padding_to_a_multiple_change_nothing(tiny_model, tmp_path):
    assert error_against_oracle(tiny_model, tmp_path, activation_checkpointing=True, pad_to_multiple_of=16)[0] < 1e-5


def test_lora_is_equation_2_with_the_base_as_reference(tiny_model, tmp_path):
    lora = LoraConfig(r=4, target_modules="all-linear")
    trainer = scripted_trainer(tiny_model, tmp_path, trainer={"peft_config": lora})
    start = weights(move_off_reference(trainer.model))
    twin = get_peft_model(load(tiny_model), copy.deepcopy(lora))
    twin.load_state_dict(trainer.model.state_dict())
    expected, _ = train_by_hand(twin, load(tiny_model), trainer.processing_class, [expected_groups(MIXED)])
    trainer.train()
    assert relative_error(start, weights(trainer.model), expected) < 1e-5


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
    ],
    ids=str,
)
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
def test_changing_two_class_names_samples_and_trains_the_same(tiny_model, tmp_path, chat):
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


@pytest.mark.parametrize("gap", [20.0, 100.0, float("inf")])
@pytest.mark.parametrize("hard_scale", [0.0, 0.3])
def test_a_huge_gap_to_the_reference_leaves_the_gradient_finite(tiny_model, tmp_path, gap, hard_scale):
    trainer = scripted_trainer(tiny_model, tmp_path, hard_kl_scale=hard_scale, max_grad_norm=1.0, beta=0.001)

    def widen(module, inputs, output):
        output.log_probs[:, -1] += gap  # a live token in the longest row of a pass, and padding in the others

    trainer.ref_model.register_forward_hook(widen)
    trainer.train()
    log = trainer.state.log_history[0]
    assert log["clpo/kl"] > 1e3
    assert log["clpo/updates/applied"] == 1
    assert torch.isfinite(torch.tensor([log["loss"], log["grad_norm"]])).all()
