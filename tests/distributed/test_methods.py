"""Each method on two processes: against its equation, and on the real engine."""

import json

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


@pytest.mark.parametrize("backend", ["ddp", "fsdp2", pytest.param("zero3", marks=requires_deepspeed)])
def test_each_rank_ends_with_the_methods_equation(tiny_model, tmp_path, backend):
    run(accelerate(backend, 2, "-m", "tests.distributed.launched_methods", tiny_model, tmp_path), tmp_path / "log")
    ranks, policy = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)], start_model(tiny_model, lora=False)
    for case in CASES:
        expected, _ = expected_weights(case, policy, AutoTokenizer.from_pretrained(tiny_model))
        for its_backend, actual in (rank[case] for rank in ranks):
            assert its_backend == BACKENDS[backend]
            assert relative_error(weights(policy), actual, expected) < 2e-5, case


@requires_vllm
def test_each_method_trains_and_resumes_on_vllm(terse_model, tmp_path):
    run(accelerate("ddp", 2, "-m", "tests.distributed.launched_methods_vllm", terse_model, tmp_path), tmp_path / "log")
    result = json.loads((tmp_path / "result.json").read_text())
    unbroken, resumed = result["runs"]
    for turn, metrics, again in zip(TURNS, unbroken["metrics"], resumed["metrics"], strict=True):
        assert metrics["updates/applied"] == 1 and metrics.get("guests/trained", 1) > 0, turn
        assert ("guests/asked" in metrics) == (turn.get("method", "raft") not in ("raft", "rewrite_first"))
        assert all(again[name] == value for name, value in metrics.items() if not name.startswith("seconds/")), turn
    assert unbroken["metrics"][-2]["batch/replayed"] > 0
    assert resumed["weights"] == unbroken["weights"]
    # The engine computes in 16 bits. Under another prompt or temperature, the gap would be several times this.
    assert {rewriting for rewriting, _ in result["gaps"]} == {False, True}
    assert max(gap for _, gap in result["gaps"]) < 0.1
