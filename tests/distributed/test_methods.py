"""Each method on two processes: against its equation, and on the real engine."""

import json
from functools import cache

import pytest
import torch
from transformers import AutoTokenizer

from tests.by_hand import CASES, expected_weights
from tests.distributed.launched import start_model
from tests.distributed.launched_methods_vllm import TURNS
from tests.rig import accelerate, requires_deepspeed, requires_vllm, run
from tests.scripted import relative_error, weights

pytestmark = pytest.mark.slow

BACKENDS = {"ddp": "MULTI_CPU", "fsdp2": "FSDP", "zero3": "DEEPSPEED"}


@pytest.fixture(scope="module", params=["ddp", "fsdp2", pytest.param("zero3", marks=requires_deepspeed)])
def launched(request, tiny_model, tmp_path_factory):
    folder, script = tmp_path_factory.mktemp(request.param), ("-m", "tests.distributed.launched_methods")
    run(accelerate(request.param, 2, *script, tiny_model, folder), folder / "log")
    return request.param, [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@cache
def equation(case, model):
    return expected_weights(case, start_model(model, lora=False), AutoTokenizer.from_pretrained(model))[0]


def test_each_rank_ends_with_the_methods_equation(tiny_model, launched):
    (backend, ranks), start = launched, weights(start_model(tiny_model, lora=False))
    for case in CASES:
        for its_backend, actual in (rank[case] for rank in ranks):
            assert its_backend == BACKENDS[backend]
            assert relative_error(start, actual, equation(case, tiny_model)) < 2e-5, case


def timeless(rollouts):
    return [
        its | {"metrics": {name: value for name, value in its["metrics"].items() if not name.startswith("seconds/")}}
        for its in rollouts
    ]


def check_own_method(rollouts, problems):
    """Each looks again at a problem of an earlier one, and has a round in which only one process has a request."""
    seen = []
    for rollout in rollouts:
        questions = [look["question"] for look in rollout["looks"]]
        assert len(questions) == problems + bool(seen) and (not seen or questions[0] in seen)
        seen += questions[-problems:]
        assert rollout["metrics"]["second_look/seen"] == len(seen) and rollout["metrics"]["updates/applied"] == 1
        assert {len(look["hinted"]) for look in rollout["looks"]} == {3}
        assert rollout["notes"] == [{"tokens": rollout["metrics"]["tokens/note"]}] != [{"tokens": 0}]


def test_a_users_method_resumes_exactly_and_may_leave_a_process_without_a_request(launched):
    unbroken = launched[1][0]["unbroken"]
    assert len(unbroken["rollouts"]) == 3
    check_own_method(unbroken["rollouts"], problems=4)
    for resumed in (rank["resumed"] for rank in launched[1]):
        assert resumed["first_step"] == 1 and timeless(resumed["rollouts"]) == timeless(unbroken["rollouts"])
        assert all(torch.equal(weight, resumed["weights"][name]) for name, weight in unbroken["weights"].items())


@requires_vllm
def test_each_method_trains_and_resumes_on_vllm(terse_model, tmp_path):
    run(accelerate("ddp", 2, "-m", "tests.distributed.launched_methods_vllm", terse_model, tmp_path), tmp_path / "log")
    result = json.loads((tmp_path / "result.json").read_text())
    unbroken, resumed = result["runs"]
    for turn, metrics in zip(TURNS, (rollout["metrics"] for rollout in unbroken["rollouts"]), strict=True):
        assert metrics["updates/applied"] == 1 and metrics.get("guests/trained", 1) > 0, turn
        assert ("guests/asked" in metrics) == (turn["method"] not in ("clpo", "prefix", "raft", "rewrite_first", "own"))
        assert metrics["forced/answers"] > 0
    check_own_method([rollout for rollout in unbroken["rollouts"] if "looks" in rollout], problems=12)
    assert unbroken["rollouts"][-1]["metrics"]["batch/replayed"] > 0
    assert timeless(resumed["rollouts"]) == timeless(unbroken["rollouts"])
    assert resumed["weights"] == unbroken["weights"]
    # The engine computes in 16 bits. Under another prompt or temperature, the gap would be several times this.
    assert {rewriting for rewriting, _ in result["gaps"]} == {False, True}
    assert max(gap for _, gap in result["gaps"]) < 0.1
