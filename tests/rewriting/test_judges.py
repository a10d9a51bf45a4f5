"""The entailment model and the policy as judges."""

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from clpo_trl import InputError
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl.methods import Reply
from clpo_trl.methods._rewriting.entailment import Entailment
from clpo_trl.methods._rewriting.judges import says_yes
from tests.cli import clpo, small_run
from tests.rewriting import rollout_of
from tests.scripted import MIXED, scripted_trainer
from tests.tiny import save_tiny_judge

PAIRS = [(question, rewrite) for question, rewrite in MIXED.items() if rewrite]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return save_tiny_judge(tmp_path_factory.mktemp("judge"))


def by_hand(folder, pairs):
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def entails(*pair):
        return model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(1)[0, 1].item()

    return [min(entails(one, other), entails(other, one)) for one, other in pairs]


def test_a_score_in_a_batch_is_the_lesser_of_the_pairs_own_two(judge):
    pairs = [("a" * length, "bc" * (20 - length)) for length in range(1, 20)]
    assert Entailment(judge, torch.device("cpu")).both_ways(pairs) == pytest.approx(by_hand(judge, pairs), abs=1e-4)


def test_a_pair_that_the_model_cannot_read_whole_is_not_accepted(judge, tiny_model, tmp_path):
    options = {"rewrite_judge": "entailment", "entailment_model": judge, "entailment_threshold": 1e-30}
    trainer = scripted_trainer(tiny_model, tmp_path, {"a/WWWW": "ra/RRWW", "b/WWWW": "r" * 64 + "/RRWW"}, **options)
    assert [rewrite["verdict"] for rewrite in rollout_of(trainer)["rewrites"]] == ["accepted", "not_judged"]


def test_a_run_solves_only_the_rewrites_that_reach_the_threshold(judge, tiny_model, tmp_path):
    scores = by_hand(judge, PAIRS)
    threshold = sum(sorted(scores)[1:3]) / 2
    options = {"rewrite_judge": "entailment", "entailment_model": judge, "entailment_threshold": threshold}
    rewrites = rollout_of(scripted_trainer(tiny_model, tmp_path, **options))["rewrites"]
    assert [
        (rewrite["verdict"], rewrite["rewrite_accuracy"] is None) for rewrite in rewrites if rewrite["rewrite"]
    ] == [("accepted", False) if score > threshold else ("meaning_changed", True) for score in scores]


def test_a_model_that_is_no_judge_is_refused_before_any_loads(tiny_model, tmp_path):
    for name, message in ((tiny_model, "has no label for entailment"), (str(tmp_path), "Cannot read entailment_model")):
        with pytest.raises(InputError, match=message):
            scripted_trainer("no/such-model", tmp_path, rewrite_judge="entailment", entailment_model=name)


@pytest.mark.parametrize(
    ("answer", "rejection"),
    [
        (Reply("Yes, they have no differences."), None),
        (Reply("<think>No?</think>\n**yes**"), None),
        (Reply("The answer is no."), "meaning_changed"),
        (Reply("No, since the", truncated=True), "meaning_changed"),
        (Reply("I would not say yes", truncated=True), "not_judged"),
        (Reply("Yes or no"), "not_judged"),
        (Reply("Nothing"), "not_judged"),
        (Reply(fault="request_failed"), "not_judged"),
    ],
)
def test_only_a_clear_yes_accepts(answer, rejection):
    assert says_yes(answer) == {None: True, "meaning_changed": False, "not_judged": None}[rejection]


def test_the_policys_verdicts_count_towards_its_token_budget(capsys, tiny_model, tmp_path):
    assert clpo(capsys, "train", *small_run(tiny_model, tmp_path, rewrite_judge="policy", max_steps=1))[0] == 0
    (metrics,) = [record["metrics"] for record in read_records(tmp_path / FILE_NAME) if "rewrites" in record]
    assert metrics["tokens/judge"] > 0
    assert metrics["generated_tokens"] == metrics["tokens/solve"] + metrics["tokens/judge"]


def test_only_a_rejected_rewrite_is_asked_for_again(tiny_model, tmp_path):
    calls = []

    def rewrite(questions):
        calls.append(questions)
        return [MIXED[question] if i == 0 else question for i, question in enumerate(questions)]

    trainer = scripted_trainer(tiny_model, tmp_path, rewrite_attempts=2, trainer={"rewrite_func": rewrite})
    verdicts = [rewrite["verdict"] for rewrite in rollout_of(trainer)["rewrites"]]
    assert calls[1:] == [calls[0][1:]] and verdicts == ["accepted"] * 2 + ["unchanged"] * (len(verdicts) - 2)


def test_every_attempt_counts_towards_the_token_budget(capsys, tiny_model, tmp_path):
    options = {"rewrite_func": None, "rewrite_attempts": 3, "rewrite_max_completion_length": 1, "max_steps": 1}
    assert clpo(capsys, "train", *small_run(tiny_model, tmp_path, **options))[0] == 0
    (metrics,) = [record["metrics"] for record in read_records(tmp_path / FILE_NAME) if "rewrites" in record]
    assert metrics["tokens/rewrite"] == 3 * metrics["rewrites/rejected"] > 0
