"""Refills and the token budget, through `train()`."""

import statistics

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl._runs.log import read_records
from tests.oracle import expected_groups, rewards_of, train_by_hand
from tests.scripted import MIXED, dataset, move_off_reference, relative_error, scripted_trainer, weights

# The first two problems give too few groups, and the refill can only be the other two.
SPARSE = {"e/RRRR": None, "b/WWWW": "rb/WRWW", "c/RRWW": "rc/RWRR", "d/RRRW": None}
TWO_A_ROLLOUT = {"problems": 2, "gradient_accumulation_steps": 2}


def rollouts(folder):
    records = [record for record in read_records(folder / "_run_log.jsonl") if record["type"] == "rollout"]
    return [{k: v for k, v in record["metrics"].items() if not k.startswith("seconds/")} for record in records]


@pytest.mark.parametrize(("restructure", "scale"), [("none", "group"), ("both", "group"), ("both", "batch")])
def test_a_refilled_update_is_equation_2_on_all_the_mixed_groups(tiny_model, tmp_path, restructure, scale):
    policy = move_off_reference(AutoModelForCausalLM.from_pretrained(tiny_model))
    start, reference = weights(policy), AutoModelForCausalLM.from_pretrained(tiny_model)
    groups = expected_groups(SPARSE if restructure == "both" else dict.fromkeys(SPARSE))
    deviation = (
        statistics.stdev(r for question, _ in groups for r in rewards_of(question)) if scale == "batch" else None
    )
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    expected, _ = train_by_hand(policy, reference, tokenizer, [groups], deviation=deviation)
    options = {"max_refills": 5, "restructure": restructure, "scale_rewards": scale}
    trainer = scripted_trainer(policy, tmp_path, SPARSE, **TWO_A_ROLLOUT, **options)
    trainer.train()
    assert relative_error(start, weights(trainer.model), expected) < 1e-5
    logged = trainer.state.log_history[0]
    assert (logged["clpo/refills"], logged["clpo/problems"], logged["clpo/batch/groups"]) == (1, 4, len(groups))
    assert logged["reward"] == 0, "TRL's metrics describe the first draw"
    assert logged["clpo/accuracy"] == 9 / 16


def test_a_stream_cannot_be_refilled_from(tiny_model, tmp_path):
    with pytest.raises(ValueError, match="max_refills"):
        stream = {"train_dataset": dataset(MIXED).to_iterable_dataset()}
        scripted_trainer(tiny_model, tmp_path, trainer=stream, max_refills=1)


def budgeted(model, folder, budget, **changes):
    """Rollouts of two problems and two updates, with refills."""
    script = MIXED | {f"e{n}/RRRR": None for n in range(8)}
    options = {"gradient_accumulation_steps": 1, "max_steps": 14, "shuffle_dataset": True, "logging_steps": 100}
    options |= {"max_generated_tokens": budget, "max_refills": 1, "save_strategy": "steps", "save_steps": 100}
    return scripted_trainer(model, folder, script, problems=2, **options | changes)


def test_the_budget_ends_the_run_with_the_rollout_that_reaches_it_and_holds_across_a_resume(tiny_model, tmp_path):
    budgeted(tiny_model, tmp_path / "free", None).train()
    free = rollouts(tmp_path / "free")
    totals = [metrics["generated_tokens"] for metrics in free]
    assert totals[-1] == sum(count for metrics in free for name, count in metrics.items() if name.startswith("tokens/"))
    assert sum(metrics["refills"] for metrics in free[2:4]) > 0

    unbroken = budgeted(tiny_model, tmp_path / "unbroken", totals[2] + 1)
    unbroken.train()
    assert rollouts(tmp_path / "unbroken") == free[:4] and unbroken.state.global_step == 8
    assert unbroken.state.log_history[0]["clpo/generated_tokens"] == totals[3]

    budgeted(tiny_model, tmp_path / "broken", totals[1]).train()
    assert [path.name for path in (tmp_path / "broken").glob("checkpoint-*")] == ["checkpoint-4"]
    for _ in range(2):  # the second time, the budget is spent from the start
        resumed = budgeted(tiny_model, tmp_path / "broken", totals[2] + 1)
        resumed.train(resume_from_checkpoint=True)
        assert rollouts(tmp_path / "broken") == free[:4]
        assert all(torch.equal(weights(unbroken.model)[name], value) for name, value in weights(resumed.model).items())


def test_the_last_weights_of_a_budgeted_run_are_validated(tiny_model, tmp_path):
    validation = {"trainer": {"eval_dataset": dataset(MIXED)}, "eval_strategy": "steps", "eval_steps": 100}
    budgeted(tiny_model, tmp_path, 1, per_device_eval_batch_size=4, **validation).train()
    kinds = [(record["type"], record.get("rollout")) for record in read_records(tmp_path / "_run_log.jsonl")]
    assert kinds[1:] == [("rollout", 1), ("validation", 1), ("end", 1)]
