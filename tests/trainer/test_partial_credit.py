"""`accuracy_threshold`: which of a graded reward's values count as solved."""

import pickle
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from clpo_trl import CLPOConfig, InputError
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._sampling.verdicts import Verdicts
from tests.scripted import MIXED, dataset, scripted_trainer, settings, text_of, verdict, weights


def graded(completions, **kwargs):
    """Right for a threshold of 0.7, which float32 rounds down, exactly where `verdict` says so."""
    texts = map(text_of, completions)
    return [0.7 if text[0] == "R" else 0.69 - len(text) / 100 for text in texts]


def run(model, folder, reward, script=MIXED, **options):
    """The trainer, its warnings, and its log without the times."""
    arguments = {"reward_funcs": reward, "eval_dataset": dataset(script)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer = scripted_trainer(model, folder, script, trainer=arguments, **options)
        trainer.train()
    records = [record for record in read_records(folder / FILE_NAME) if "metrics" in record]
    for record in records:
        record["metrics"] = {name: value for name, value in record["metrics"].items() if "seconds" not in name}
    return trainer, [str(warning.message) for warning in caught], records


def test_the_threshold_decides_all_that_a_plain_verdict_does(tiny_model, tmp_path):
    options = {"carry_back": True, "eval_strategy": "steps", "eval_steps": 1}
    _, _, plain = run(tiny_model, tmp_path / "plain", verdict, **options)
    _, said, partial = run(tiny_model, tmp_path / "partial", graded, accuracy_threshold=0.7, **options)
    rollout, validation = partial
    assert rollout["metrics"]["rewrites/carried_back"] == 2 and validation["metrics"]["pass@1"] == 13 / 32
    assert rollout["metrics"].pop("reward") > 0.5 > plain[0]["metrics"].pop("reward")
    assert partial == plain and not [message for message in said if "graded" in message]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter_groups": False, "method": "raft"},
        {"filter_groups": False, "eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True},
    ],
    ids=str,
)
def test_unset_a_run_that_goes_by_right_and_wrong_stops_at_once(tiny_model, tmp_path, options):
    with pytest.raises(InputError, match=r"graded are graded: they run from 0\.5\d to 0\.7 .*accuracy_threshold"):
        run(tiny_model, tmp_path, graded, max_steps=3, **options)
    assert [record["type"] for record in read_records(tmp_path / FILE_NAME)] == ["run"]


def test_unset_plain_grpo_learns_and_its_card_claims_no_score(tiny_model, tmp_path):
    trainer, said, _ = run(tiny_model, tmp_path, graded, filter_groups=False, eval_strategy="steps", eval_steps=1)
    trainer.create_model_card()
    assert trainer.state.log_history[0]["grad_norm"] > 0.01 and "pass@" not in (tmp_path / "README.md").read_text()
    assert sum("graded are graded" in message for message in said) == 1


def test_without_the_filter_partial_credit_is_learnt_from(tiny_model, tmp_path):
    options = {"accuracy_threshold": 1, "filter_groups": False, "max_steps": 3}
    trainer, said, records = run(tiny_model, tmp_path, graded, {"a/WWWW": None}, **options)
    assert [record["metrics"]["share/unsolved"] for record in records] == [1, 1, 1]
    assert trainer.state.log_history[0]["grad_norm"] > 0.01
    assert not [message for message in said if "taught the model nothing" in message]


def verdicts_at(threshold):
    return Verdicts(
        ["reward"], [0], SimpleNamespace(accuracy_threshold=threshold, accuracy_reward_func=None, _needs_verdicts=True)
    )


@pytest.mark.parametrize(
    ("batches", "is_graded"),
    [
        *(([levels], False) for levels in ([0, 1], [-1, 1], [0, 2], [-1, 0, 1, None], [0], [None], [-3, -2, -1, 1, 2])),
        *(([levels], True) for levels in ([0, 0.01], [0, 0.5, 1], [1, 2], [-1, 0.5, 1], [-4, -3, -2, -1])),
        ([[0, 2], [0, 3]], True),
    ],
    ids=str,
)
def test_which_rewards_are_graded(batches, is_graded):
    verdicts = verdicts_at(None)
    assert verdicts.grades([[rewards] for rewards in batches]) == batches
    with pytest.raises(InputError) if is_graded else nullcontext():
        verdicts.require_clear()


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(None, [False, False, True]), (0, [False, True, True]), (-0.3, [True, True, True]), (2, [False] * 3)],
)
def test_a_threshold_is_inclusive_and_may_have_any_sign(threshold, expected):
    rewards = torch.tensor([-0.3, 0, 1]).tolist()
    assert list(map(verdicts_at(threshold).is_right, [*rewards, None])) == [*expected, None]


@pytest.mark.parametrize("as_path", [True, False])
def test_a_reward_model_can_be_the_verifier(tiny_model, tmp_path, as_path):
    torch.manual_seed(0)
    judge = AutoModelForSequenceClassification.from_config(AutoConfig.from_pretrained(tiny_model, num_labels=1))
    judge.save_pretrained(folder := str(tmp_path / "judge"))
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(folder)
    rewards = [folder if as_path else AutoModelForSequenceClassification.from_pretrained(folder), verdict]
    options = {
        "restructure": "none",
        "log_completions": True,
        "logging_strategy": "no",
        "accuracy_reward_func": "judge",
    }

    unset, said, _ = run(tiny_model, tmp_path / "unset", rewards, filter_groups=False, **options)
    assert sum("rewards of judge are graded" in message for message in said) == 1
    threshold = sorted(unset._logs["rewards"]["judge"])[-12]

    trainer, _, (rollout,) = run(tiny_model, tmp_path / "set", rewards, accuracy_threshold=threshold, **options)
    assert rollout["metrics"]["accuracy"] == 12 / 32 and rollout["metrics"]["updates/applied"] == 1
    start = dict(trainer.ref_model.named_parameters())
    assert any(not torch.equal(value, start[name]) for name, value in weights(trainer.model).items())


def test_arguments_that_were_pickled_without_the_option_leave_it_unset(tmp_path):
    config = CLPOConfig(**settings(tmp_path, accuracy_threshold=0.5))
    del config.accuracy_threshold
    assert b"accuracy_threshold" not in (stored := pickle.dumps(config))
    assert pickle.loads(stored).to_dict()["accuracy_threshold"] is None
