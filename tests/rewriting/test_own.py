"""The user's own rewriter and checks, and what a run stores of its rewrites."""

import asyncio

import pytest

from tests.rewriting import rollout_of
from tests.scripted import MIXED, completion_text, dataset, scripted_trainer

SCRIPT = {question: rewrite for question, rewrite in MIXED.items() if rewrite}


@pytest.fixture
def rewrites(tiny_model, tmp_path):
    def run(options=None, **functions):
        rows = dataset(SCRIPT).add_column("topic", [question[0] for question in SCRIPT])
        trainer = scripted_trainer(
            tiny_model, tmp_path, SCRIPT, trainer={"train_dataset": rows} | functions, **options or {}
        )
        return rollout_of(trainer)["rewrites"]

    return run


def verdicts(rewrites):
    return [rewrite["verdict"] for rewrite in rewrites]


def test_async_functions_get_the_rows_columns_and_their_calls_overlap(rewrites):
    everyone = asyncio.Barrier(len(SCRIPT))

    async def write(questions, topic):
        assert topic == list("abcfh")
        return [SCRIPT[question] for question in questions]

    async def not_b(topic, rewrite, **kwargs):
        await asyncio.wait_for(everyone.wait(), 30)
        assert (SCRIPT[kwargs["question"]], kwargs["solution"]) == (rewrite, "77")
        assert kwargs["difficulty"] == ("medium" if topic == "c" else "hard")
        return topic != "b"

    assert verdicts(rewrites(rewrite_func=write, rewrite_checks=[not_b])) == ["accepted", "not_b", *["accepted"] * 3]


def test_a_check_of_a_batch_gets_what_the_checks_before_it_accepted(rewrites):
    calls = []

    def not_a(question, **kwargs):
        return question[0] != "a"

    def batch(questions, rewrites, topic, **kwargs):
        calls.append((topic, rewrites == [SCRIPT[question] for question in questions]))
        return [letter != "h" for letter in topic]

    assert verdicts(rewrites(rewrite_checks=[not_a, batch])) == ["not_a", *["accepted"] * 3, "batch"]
    assert calls == [(list("bcfh"), True)]


def test_an_http_clients_time_out_costs_one_rewrite(rewrites):
    def remote(topic):
        if topic == "c":
            raise type("ReadTimeout", (Exception,), {})
        return True

    with pytest.warns(UserWarning, match="ended in ReadTimeout"):
        assert verdicts(rewrites(rewrite_checks=[remote])).count("not_judged") == 1


def test_a_time_out_costs_one_rewrite(rewrites):
    async def slow(topic):
        await asyncio.wait_for(asyncio.sleep(60 * (topic == "c")), 0.2)
        return True

    with pytest.warns(UserWarning, match="1 of 5 calls of the rewrite check slow ended in TimeoutError"):
        assert verdicts(rewrites(rewrite_checks=[slow])) == ["accepted"] * 2 + ["not_judged"] + ["accepted"] * 2


@pytest.mark.parametrize(
    ("check", "message"), [(lambda **kwargs: None, "returned None"), (lambda rewrites: [True], "for 5 rewrites")]
)
def test_a_check_must_decide_on_each_rewrite(rewrites, check, message):
    with pytest.raises(TypeError, match=message):
        rewrites(rewrite_checks=[check])


def test_a_rewrites_completions_are_stored_on_request(rewrites):
    stored = rewrites({"log_rewrite_completions": True})[0]["completions"]
    expected = [(completion_text("ra/RRWW", k), k < 2) for k in range(4)]
    assert [(completion["text"], completion["correct"]) for completion in stored] == expected
