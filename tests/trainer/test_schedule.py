"""Deferred rewrites, a validation's one call, and what the sampler's log-probabilities are used for."""

import copy
import datetime
import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from clpo_trl import CLPOConfig, InputError
from clpo_trl._sampling.engine import shares_of
from clpo_trl._training.passes import deal_updates
from tests.oracle import expected_groups, log_probs, train_by_hand
from tests.scripted import MIXED, G, dataset, move_off_reference, relative_error, scripted_trainer, settings, weights
from tests.trainer.test_training import rollouts

load = AutoModelForCausalLM.from_pretrained
DEFERRING = {"defer_rewrites": True, "max_steps": 3}


def calls_of(trainer):
    """For each call of the engine, its number of requests and the step of the weights."""
    calls, generate = [], trainer.generate

    def counted(requests):
        calls.append((len(requests), trainer.state.global_step))
        return generate(requests)

    trainer.generate = counted
    return calls


def test_a_rollouts_rewrites_are_solved_beside_the_next_problems(tiny_model, tmp_path):
    calls = calls_of(trainer := scripted_trainer(tiny_model, tmp_path, **DEFERRING))
    trainer.train()
    assert calls == [(8 * G, 0), (13 * G, 1), (13 * G, 2), (5 * G, 2)], "the last rollout also solves its own"
    metrics = [record["metrics"] for record in rollouts(tmp_path)]
    counts = [[its[name] for its in metrics] for name in ("problems", "rewrites/accepted", "rewrites/kept")]
    assert counts == [[8, 8, 8], [5, 5, 5], [0, 4, 8]]
    assert [len(record["rewrites"]) for record in rollouts(tmp_path)] == [1, 6, 11]


def test_a_budget_of_tokens_leaves_no_rewrite_waiting(tiny_model, tmp_path):
    calls = calls_of(trainer := scripted_trainer(tiny_model, tmp_path, max_generated_tokens=1, **DEFERRING))
    trainer.train()
    assert calls == [(8 * G, 0), (5 * G, 0)]


@pytest.mark.parametrize("scale", [0.3, 1.0])
def test_a_deferred_rewrite_is_trained_by_equation_2_with_its_originals_difficulty(tiny_model, tmp_path, scale):
    policy, tokenizer = move_off_reference(load(tiny_model)), AutoTokenizer.from_pretrained(tiny_model)
    start, by_hand, groups = weights(policy), copy.deepcopy(policy), expected_groups(MIXED, scale)
    originals, rewrites = ([its for its in groups if (its[0] in MIXED) == kind] for kind in (True, False))
    for batch in (originals, originals + rewrites, originals + rewrites * 2):
        expected, _ = train_by_hand(by_hand, load(tiny_model), tokenizer, [batch])
        by_hand.load_state_dict(expected, strict=False)
    (trainer := scripted_trainer(policy, tmp_path, **DEFERRING)).train()
    assert (relative_error(start, weights(trainer.model), expected) < 1e-5) == (scale == 0.3)


def test_a_resume_takes_up_the_waiting_rewrites(tiny_model, tmp_path):
    def run(folder, checkpoint=None):
        rows = {"train_dataset": dataset(MIXED).add_column("made", [datetime.date(2020, 1, 2)] * len(MIXED))}
        options = {"save_strategy": "steps", "save_steps": 1, "trainer": rows} | DEFERRING
        (trainer := scripted_trainer(tiny_model, tmp_path / folder, **options)).train(checkpoint)
        return weights(trainer.model)

    whole, first = run("whole"), tmp_path / "whole" / "checkpoint-1"
    assert all(torch.equal(whole[name], value) for name, value in run("resumed", str(first)).items())
    assert not (tmp_path / "whole" / "checkpoint-3" / "waiting.pt").exists()
    torch.save(torch.load(first / "waiting.pt", weights_only=False) | {"version": 2}, first / "waiting.pt")
    with pytest.raises(InputError):
        run("later", str(first))


def test_a_checkpoint_inside_a_rollout_holds_the_rewrites_that_it_began_with(tiny_model, tmp_path):
    class Saving(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_save = state.global_step in (1, 2, 3)

    options = {"defer_rewrites": True, "max_steps": 6, "problems": 4, "gradient_accumulation_steps": 2}
    scripted_trainer(tiny_model, tmp_path, trainer={"callbacks": [Saving()]}, **options).train()
    first, between, inside = (tmp_path / f"checkpoint-{step}" / "waiting.pt" for step in (1, 2, 3))
    assert not first.exists() and torch.load(inside)["waiting"] == torch.load(between)["waiting"] != []


def test_a_column_that_no_checkpoint_could_hold_is_refused_before_the_model_loads(tmp_path):
    rows = dataset(MIXED).with_transform(lambda batch: batch | {"box": [object()] * len(batch["prompt"])})
    with pytest.raises(InputError, match="'box' holds"):
        scripted_trainer(str(tmp_path), tmp_path, trainer={"train_dataset": rows}, **DEFERRING)


@pytest.mark.parametrize("option", ["carry_back", "train_rewriter", "resample"])
def test_nothing_that_older_weights_wrote_is_trained_on(tmp_path, option):
    with pytest.raises(InputError, match=f"defer_rewrites, {option}"):
        CLPOConfig(**settings(tmp_path, defer_rewrites=True, **{option: True}))


def test_a_trial_defers_nothing(tiny_model, tmp_path):
    rollout, metrics = scripted_trainer(tiny_model, tmp_path, **DEFERRING).roll_out(list(dataset(MIXED)))
    assert not rollout.waiting and metrics["rewrites/kept"] == 4


@pytest.mark.parametrize("metric", [None, "pass@1"])
def test_a_validation_is_one_call(tiny_model, tmp_path, metric):
    options = {"per_device_eval_batch_size": G, "metric_for_best_model": metric}
    calls = calls_of(trainer := scripted_trainer(tiny_model, tmp_path, **options))
    scores = trainer.evaluate(dataset(MIXED))
    assert calls == [(8 * G, 0)] and scores["eval_pass@1"] == 13 / 32 and ("eval_loss" in scores) == (metric is None)


def test_a_groups_samples_go_to_different_engines():
    shares = shares_of([group for group in range(6) for _ in range(G)], 4)
    assert shares == [list(range(6))] * 4


def with_sampler(trainer, noise):
    """Its engine gives the log-probabilities of the weights at the start, each off by `noise` of the completion."""
    model, completions = copy.deepcopy(trainer.model), trainer.completions

    @torch.no_grad()
    def reported(prompts, places):
        tokens = completions(prompts, places)[0]
        return (
            tokens,
            [(log_probs(model, p, c) + noise(c)).tolist() for p, c in zip(prompts, tokens, strict=True)],
            None,
        )

    trainer.completions = reported
    return trainer


def rough(completion):
    draw = random.Random(str(completion))
    return torch.tensor([draw.uniform(-0.3, 0.3) for _ in completion])


@pytest.mark.parametrize(("updates", "iterations"), [(1, 1), (2, 1), (2, 2)])
def test_the_samplers_log_probabilities_stand_for_the_old_policys(tiny_model, tmp_path, updates, iterations):
    policy, tokenizer = move_off_reference(load(tiny_model)), AutoTokenizer.from_pretrained(tiny_model)
    start, dealt = weights(policy), deal_updates(expected_groups(MIXED), updates, G, "42/0") * iterations
    expected, clipped = train_by_hand(policy, load(tiny_model), tokenizer, dealt, sampler_error=rough)
    sizes = {"gradient_accumulation_steps": 8 // updates, "num_iterations": iterations, "max_steps": len(dealt)}
    trainer, without_gradient = with_sampler(scripted_trainer(policy, tmp_path, **sizes), rough), []
    trainer.args.old_log_probs = "sampler"
    trainer.model.register_forward_hook(lambda *_: without_gradient.append(not torch.is_grad_enabled()))
    trainer.train()
    assert relative_error(start, weights(trainer.model), expected) < 1e-5 and clipped > 20
    assert without_gradient and not any(without_gradient), "no pass of the old policy"
    assert rollouts(tmp_path)[0]["metrics"]["sampler_gap"] == pytest.approx(0.15, abs=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"use_vllm": False},
        {"repetition_penalty": 1.1},
        {"top_k": 20},
        {"generation_kwargs": {"temperature": 0.6}},
        {"vllm_mode": "server", "temperature": 0.6},
    ],
    ids=str,
)
def test_they_are_refused_where_they_are_not_the_policys(tmp_path, options):
    plain = {"use_vllm": True, "vllm_importance_sampling_correction": False, "old_log_probs": "sampler"}
    CLPOConfig(**settings(tmp_path, **plain))
    with pytest.raises(InputError, match="old_log_probs"):
        CLPOConfig(**settings(tmp_path, **plain | options))


def test_replayed_rows_do_not_count_towards_the_gap(tiny_model, tmp_path):
    options = {"method": "raft", "replay": True, "max_steps": 2, "learning_rate": 0.0}
    error = iter([-0.1] * 32 + [0.0] * 32)
    with_sampler(scripted_trainer(tiny_model, tmp_path, **options), lambda _: next(error)).train()
    metrics = [record["metrics"] for record in rollouts(tmp_path)]
    assert [its["sampler_gap"] for its in metrics] == pytest.approx([0.1, 0], abs=1e-4) and metrics[1]["batch/replayed"]


@pytest.mark.parametrize(
    ("gap", "options"), [(0.19, {}), (0.3, {"max_sampler_gap": 0}), (0.3, {}), (0.3, {"method": "raft"})]
)
def test_a_run_stops_at_a_checkpoint_once_the_sampler_has_drifted(tiny_model, tmp_path, gap, options):
    trainer = with_sampler(scripted_trainer(tiny_model, tmp_path, max_steps=2, **options), lambda _: -gap)
    if gap < 0.2 or "max_sampler_gap" in options:
        assert trainer.train().global_step == 2
        return
    with pytest.raises(InputError, match=r"by 0.3, over max_sampler_gap \(0.2\)"):
        trainer.train()
    assert (tmp_path / "checkpoint-1" / "clpo_checkpoint.json").exists() and len(rollouts(tmp_path)) == 1
