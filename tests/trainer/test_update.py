"""The weight update that `train()` makes, against Eq. 2."""

import copy
import statistics

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl._training import passes as passes_module
from clpo_trl._training.passes import deal_updates
from clpo_trl.methods._records import Group, Lot, Objective, Row, Sample
from tests.oracle import expected_groups, log_probs, rewards_of, train_by_hand
from tests.scripted import (
    MIXED,
    G,
    dataset,
    move_off_reference,
    relative_error,
    scripted_trainer,
    verdict,
    weights,
)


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
@pytest.mark.usefixtures("either_passes")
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


def test_the_batchs_deviation_is_that_of_the_trained_groups_of_all_rounds_and_updates(tiny_model, tmp_path):
    deviation = statistics.stdev(reward for question, _ in expected_groups(MIXED) for reward in rewards_of(question))
    options = {"scale_rewards": "batch", "gradient_accumulation_steps": 4, "oracle": {"deviation": deviation}}
    assert error_against_oracle(tiny_model, tmp_path, updates=2, **options)[0] < 1e-5


def test_bnpo_over_single_rows_is_the_grpo_loss(tiny_model, tmp_path):
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 32}
    assert (
        error_against_oracle(tiny_model, tmp_path, loss_type="bnpo", oracle={"per_sequence": True}, **sizes)[0] < 1e-5
    )


@pytest.mark.parametrize(("rows", "last"), [(5, 1), (6, 1 / 2), (8, 1 / 2)])
def test_under_bnpo_a_last_batch_weighs_as_much_as_its_rows_masked_or_not(rows, last):
    live = [Row(Sample([0], [0] * length, "", False), 0.0) for length in (2, 9, 1, 4, 7)]
    marked = passes_module.with_peer_lengths(live, rows, peers=2)
    assert {row.sample.length: row.peer_length for row in marked} == {9: 8, 7: 8, 4: 3, 2: 3, 1: last}


@pytest.mark.parametrize("streamed", [False, True])
def test_remove_unused_columns_keeps_what_the_rewriter_reads(tiny_model, tmp_path, streamed):
    def reward(completions, problem, solution, **kwargs):
        assert "other" not in kwargs
        return verdict(completions)

    data = dataset(MIXED).add_column("other", [0] * len(MIXED))
    arguments = {"reward_funcs": reward, "train_dataset": data.to_iterable_dataset() if streamed else data}
    assert error_against_oracle(tiny_model, tmp_path, remove_unused_columns=True, trainer=arguments)[0] < 1e-5


@pytest.mark.usefixtures("either_passes")
def test_checkpointing_and_padding_to_a_multiple_change_nothing(tiny_model, tmp_path):
    assert error_against_oracle(tiny_model, tmp_path, activation_checkpointing=True, pad_to_multiple_of=16)[0] < 1e-5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("checkpointing", [False, True])
def test_products_by_onednn_change_nothing(tiny_model, tmp_path, monkeypatch, checkpointing):
    asked = []
    monkeypatch.setattr("clpo_trl._products._LEAST_WEIGHTS", 1)
    monkeypatch.setattr("clpo_trl._products._prefers_onednn", lambda: not asked.append(torch.is_grad_enabled()))
    assert error_against_oracle(tiny_model, tmp_path, activation_checkpointing=checkpointing)[0] < 1e-5
    assert asked and any(asked) != checkpointing


@pytest.mark.usefixtures("either_passes")
def test_lora_is_equation_2_with_the_base_as_reference(tiny_model, tmp_path):
    lora = LoraConfig(r=4, target_modules="all-linear")
    trainer = scripted_trainer(tiny_model, tmp_path, trainer={"peft_config": lora})
    start = weights(move_off_reference(trainer.model))
    twin = get_peft_model(load(tiny_model), copy.deepcopy(lora))
    twin.load_state_dict(trainer.model.state_dict())
    expected, _ = train_by_hand(twin, load(tiny_model), trainer.processing_class, [expected_groups(MIXED)])
    trainer.train()
    assert relative_error(start, weights(trainer.model), expected) < 1e-5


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


def test_a_few_tokens_far_from_the_reference_do_not_swamp_the_update(tiny_model, tmp_path):
    norms = []
    for gap in (0.0, 20.0):
        trainer = scripted_trainer(tiny_model, tmp_path, beta=0.001)

        def widen(module, inputs, output, gap=gap):
            output.log_probs[:, -1] += gap

        trainer.ref_model.register_forward_hook(widen)
        trainer.train()
        norms.append(trainer.state.log_history[0]["grad_norm"])
    assert norms[0] != norms[1] < 2 * norms[0]


def test_each_row_has_its_own_objective_and_kl_factor(tiny_model, tmp_path):
    policy, reference = move_off_reference(load(tiny_model)), load(tiny_model).double()
    twin, trainer = copy.deepcopy(policy).double(), scripted_trainer(policy, tmp_path)
    gains = {
        Objective.CLIPPED: lambda now: (now - now.detach()).exp(),
        Objective.SHAPED: lambda now: now.exp() / (now.exp() + 0.1),
        Objective.CROSS_ENTROPY: lambda now: now,
    }
    rows, terms = [], []
    for i, (objective, gain) in enumerate([*gains.items()] * 2):
        prompt, completion, advantage, kl_scale = [*range(5, 8 + i)], [*range(20 + i, 30)], 1.5 - i, i / 4
        # A sampler that was far off must change nothing in a row that has no ratio.
        reported = None if objective is Objective.CLIPPED else [-0.1] * len(completion)
        rows.append(Row(Sample(prompt, completion, "", False, reported), advantage, kl_scale, objective))
        now = log_probs(twin, prompt, completion)
        gap = log_probs(reference, prompt, completion).detach() - now
        terms.append(0.5 * kl_scale * (gap.exp() - gap - 1) - advantage * gain(now))
    torch.cat(terms).mean().backward()
    for batch in trainer._updater.schedule([Lot(Group({}, ()), tuple(rows))])[0].passes:
        trainer.compute_loss(policy, batch).backward()
    zero, actual, expected = (
        {name: factor * parameter.grad for name, parameter in model.named_parameters()}
        for factor, model in ((0, twin), (1, policy), (1, twin))
    )
    assert relative_error(zero, actual, expected) < 1e-5


@pytest.mark.parametrize("multiple", [None, 16])
@pytest.mark.usefixtures("plain_passes")
def test_passes_have_no_attention_mask_and_the_logged_padding_is_theirs(tiny_model, tmp_path, monkeypatch, multiple):
    sizes = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 4}
    trainer, calls = scripted_trainer(tiny_model, tmp_path, pad_to_multiple_of=multiple, **sizes), []
    attend, slots = torch.nn.functional.scaled_dot_product_attention, []

    def spy(*args, **kwargs):
        calls.append((kwargs["attn_mask"], kwargs["is_causal"]))
        return attend(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    trainer.model.model.embed_tokens.register_forward_hook(lambda _, ids, out: slots.append(ids[0].numel()))
    trainer.train()
    assert set(calls) == {(None, True)}
    logged = trainer.state.log_history[0]
    assert logged["clpo/batch/padding"] == pytest.approx(1 - logged["clpo/batch/tokens"] / sum(slots))


@pytest.mark.parametrize("cost", [0, 10**9])
@pytest.mark.usefixtures("plain_passes")
def test_splitting_a_pass_by_length_leaves_the_update_as_it_is(tiny_model, tmp_path, monkeypatch, cost):
    passes, collate = [], passes_module._collate
    monkeypatch.setitem(passes_module._PASS_COST, "cpu", cost)
    monkeypatch.setattr(passes_module, "_collate", lambda *args: passes.append(args) or collate(*args))
    sizes = {"per_device_train_batch_size": 32, "gradient_accumulation_steps": 1}
    assert error_against_oracle(tiny_model, tmp_path, **sizes)[0] < 1e-5
    assert len(passes) == 2 if cost else len(passes) > 10
