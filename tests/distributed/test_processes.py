"""The same fixed rollouts on 1, 2, 3 and 8 processes, and sharded: the same update, and no hang."""

import sys
from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.distributed.launched import SCENARIOS, model_of, start_model
from tests.oracle import expected_groups, sources, train_by_hand
from tests.rig import accelerate, free_port, requires_deepspeed, run, started
from tests.scripted import completion_text, relative_error, weights

pytestmark = pytest.mark.slow

SCRIPT = ("-m", "tests.distributed.launched")
LAUNCHES = [("ddp", 2), ("ddp", 3), ("ddp", 8), ("fsdp2", 2), pytest.param(("zero3", 2), marks=requires_deepspeed)]
TRAINING = [name for name in SCENARIOS if name != "nothing_kept"]


def results(folder, processes, names):
    return {name: [torch.load(folder / f"{name}-{rank}.pt") for rank in range(processes)] for name in names}


def launch(backend, processes, model, folder):
    run(accelerate(backend, processes, *SCRIPT, model, folder, *SCENARIOS), folder / "log", limit=900)
    return results(folder, processes, SCENARIOS)


@pytest.fixture(scope="module")
def alone(tiny_model, tmp_path_factory):
    return {name: ranks[0] for name, ranks in launch("ddp", 1, tiny_model, tmp_path_factory.mktemp("alone")).items()}


@pytest.fixture(scope="module", params=LAUNCHES, ids=lambda value: f"{value[0]}-{value[1]}")
def launched(request, tiny_model, tmp_path_factory):
    backend, processes = request.param
    found = launch(backend, processes, tiny_model, tmp_path_factory.mktemp(backend))
    assert {(rank["backend"], rank["processes"]) for ranks in found.values() for rank in ranks} == {request.param}
    return found


def start(model, name):
    return weights(model_of(name, model))


def test_one_process_is_equation_2(tiny_model, alone):
    first_rollout = dict(list(SCENARIOS["full"][0].items())[:6])
    reference, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_model), AutoTokenizer.from_pretrained(tiny_model)
    expected, _ = train_by_hand(start_model(tiny_model, False), reference, tokenizer, [expected_groups(first_rollout)])
    assert alone["full"]["processes"] == 1
    assert relative_error(start(tiny_model, "full"), alone["full"]["weights"][0], expected) < 1e-5


@pytest.mark.parametrize("name", [name for name in TRAINING if name != "skipped_updates"])
def test_every_rank_ends_with_the_update_of_one_process(tiny_model, alone, launched, name):
    for rank in launched[name]:
        assert relative_error(start(tiny_model, name), rank["weights"][-1], alone[name]["weights"][-1]) < 1e-5


@pytest.mark.parametrize("name", list(SCENARIOS))
def test_each_kept_completion_is_trained_once_under_its_own_prompt(launched, name):
    carried = {"b/WWWW": "rb/WRWW"} if name == "carry_back" else {}
    expected = [
        f"user\nQ: {question} !\nassistant\n{completion_text(*source)}"
        for question in [question for question, _ in expected_groups(SCENARIOS[name][0])] + list(carried)
        for source in sources(question, carried)
    ]
    assert Counter(row for rank in launched[name] for row in rank["rows"]) == Counter(expected)


def test_with_no_kept_group_on_any_rank_nothing_moves(tiny_model, launched):
    before = start(tiny_model, "nothing_kept")
    for rank in launched["nothing_kept"]:
        assert all(torch.equal(before[name], after) for name, after in rank["weights"][-1].items())


def test_an_empty_update_and_a_nan_on_one_rank_hold_adam_and_the_schedule(launched):
    for rank in launched["skipped_updates"]:
        first, empty, poisoned, last = (torch.cat([w.flatten() for w in step.values()]) for step in rank["weights"])
        assert torch.equal(first, empty) and torch.equal(first, poisoned)
        assert last.isfinite().all() and not torch.equal(first, last)
        assert rank["schedule"] == [1, 1, 1, 2]
        assert [entry["clpo/updates/non_finite"] for entry in rank["log"][:4]] == [0, 0, 1, 0]


@pytest.mark.parametrize("name", ["full", "one_rewrite_one_kept_group"])
def test_every_rank_logs_the_curriculum_of_one_process(alone, launched, name):
    def curriculum(log):
        varying = ("clpo/seconds", "clpo/batch/padding")
        return {key: value for key, value in log[0].items() if key.startswith("clpo/") and not key.startswith(varying)}

    for rank in launched[name]:
        assert curriculum(rank["log"]) == pytest.approx(curriculum(alone[name]["log"]), rel=1e-4)


def test_two_machines_train_alike_and_stop_together(tiny_model, alone, tmp_path):
    """Each launcher sees only its own process, so neither can be the one that ends the other."""
    port, failures = free_port(), ["reward_funcs", "rewrite_func", "rewrite_checks"]

    def machine(rank):
        layout = ("--num_machines", 2, "--machine_rank", rank)
        return accelerate("ddp", 2, *layout, *SCRIPT, tiny_model, tmp_path, "full", *failures, port=port, forked=False)

    with started(machine(1), tmp_path / "second.log") as second:
        run(machine(0), tmp_path / "first.log", succeeds=False)
        assert second.wait(120) != 0
    for rank in results(tmp_path, 2, ["full"])["full"]:
        assert (rank["backend"], rank["processes"]) == ("ddp", 2)
        assert relative_error(start(tiny_model, "full"), rank["weights"][-1], alone["full"]["weights"][-1]) < 1e-5
    for name in failures:
        assert (tmp_path / f"{name}-1.txt").read_text().startswith("ZeroDivisionError")
        assert "process 1 failed with ZeroDivisionError" in (tmp_path / f"{name}-0.txt").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="starves threads through /proc")
def test_a_process_that_ends_right_after_a_collective_does_not_abort(tmp_path):
    output = run([sys.executable, "-m", "tests.distributed.launched_exit", tmp_path], tmp_path / "log")
    assert "exit codes: [0]" in output
