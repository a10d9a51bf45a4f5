import subprocess
import sys
from decimal import Decimal

import pytest

from clpo_trl import math_reward
from clpo_trl._grading import Outcome, grade, worker
from clpo_trl._grading.reward import Grade


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


@pytest.mark.parametrize(
    ("completion", "reward"),
    [
        ("Answer: 42", 1.0),
        ("Answer: 41", -1.0),
        (None, -1.0),
        ([], -1.0),
        ([assistant("Answer: 42")], 1.0),
        ([assistant("Answer: 42", reasoning_content="Answer: 7")], 1.0),
        ([assistant(None, reasoning_content="Answer: 42")], -1.0),
        ([assistant("", reasoning_content="Answer: 42")], -1.0),
        ([assistant([{"type": "image"}, {"type": "text", "text": "Answer: 42"}])], 1.0),
        ([assistant("Answer: 7"), {"role": "tool", "content": "Answer: 42"}], -1.0),
        ([assistant(None), {"role": "tool", "content": "6 * 7"}, assistant("Answer: 42")], 1.0),
    ],
)
def test_completion_formats(completion, reward):
    assert math_reward([completion], ["42"], prompts=["?"], trainer_state=None) == [reward]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (0, "0", "1"),
        (27.0, "27", "270"),
        (0.1 + 0.2, "0.3", "0.31"),
        (1 / 3, "1/3", "0.33"),
        (7e-19, "7 \\times 10^{-19}", "2e-20"),
        (Decimal("2.50"), "5/2", "2"),
        (False, "False", "0"),
        (["24"], "24", "2"),
        ("inf", "\\infty", "0"),
        (float(2**70), "1.1805916207174113e21", "1e21"),
        ("No such number exists.", "no such number exists", "0"),
        pytest.param(10**5000, "1" + "0" * 5000, "1" + "0" * 4999, id="huge"),
        ("We add 2 and 3 to get $\\boxed{5}$.", "5", "3"),
        ("2 + 3 = 5\n#### 5", "5", "2"),
    ],
)
def test_gold_types(gold, right, wrong):
    assert math_reward([f"Answer: {right}", f"Answer: {wrong}"], [gold, gold]) == [1.0, -1.0]


@pytest.mark.parametrize(
    "gold",
    [None, "", " ", "$$", "nan", Decimal("nan"), [], float("nan"), float("inf"), {"a": 1}, "First we think. " * 20],
)
def test_an_unusable_gold_gives_none(gold):
    assert math_reward(["Answer: 1", ""], [gold, gold], completion_truncated=[False, True]) == [None, None]


@pytest.mark.parametrize("lenient", [False, True])
def test_a_cut_off_completion_is_wrong(lenient):
    rewards = math_reward(["Answer: 4"] * 2, ["4"] * 2, lenient=lenient, completion_truncated=[True, False])
    assert rewards == [-1.0, 1.0]


@pytest.mark.parametrize("solution", [["4"], "44"])
def test_golds_that_do_not_pair_up_are_refused(solution):
    with pytest.raises(ValueError, match="one entry for each"):
        math_reward(["Answer: 4"] * 2, solution)


def test_failures_are_logged_apart_from_wrong_answers(monkeypatch):
    def fail(answer, gold):
        raise worker.DeadlineExceeded if answer == "x" else worker.NoVerdict

    monkeypatch.setattr(worker, "equivalent", fail)
    completions = ["Answer: x", "Answer: y", "Answer: z", "", "", "", "Answer: 2", "Answer: 1"]
    logged = {}
    assert math_reward(completions, ["1"] * 8, log_metric=logged.__setitem__) == [-1.0] * 7 + [1.0]
    assert logged == {"verifier/timeout": 1 / 8, "verifier/error": 2 / 8, "verifier/unanswered": 3 / 8}


def test_an_empty_batch_logs_the_same_keys():
    logged = {}
    assert math_reward([], [], log_metric=logged.__setitem__) == []
    assert logged == {"verifier/timeout": 0, "verifier/error": 0, "verifier/unanswered": 0}


def test_a_grade_holds_the_span_as_written():
    assert grade("**Answer:** 12,500 km.", 12500) == Grade(Outcome.RIGHT, "12,500 km")


def test_the_parent_imports_nothing_heavy():
    script = (
        "import sys; from clpo_trl import math_reward\n"
        "assert math_reward(['Answer: 1+x'], ['x+1']) == [1.0]\n"
        "print(*{'torch', 'transformers', 'trl', 'sympy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
