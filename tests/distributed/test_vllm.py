"""Every round on the real engine: colocated, with sleep, tensor-parallel, and as a server. Two processes each."""

import json
from contextlib import ExitStack

import pytest

from tests.distributed.launched_vllm import HARD_PER_ROLLOUT, TOP_K
from tests.distributed.on_an_engine import GROUP, LIMIT
from tests.rig import accelerate, free_port, requires_vllm, run
from tests.rig.vllm_server import vllm_server
from tests.scripted import G
from tests.tiny import add_sampling_defaults, save_tiny_model, tiny_tokenizer

pytestmark = [pytest.mark.slow, requires_vllm]

SEEDS = {"full": 1, "lora": 2}
# A launch takes most of a minute, so each serves several checks. "sleep" resumes "colocate" after its first rollout,
# and "tp2" sleeps too.
RUNS = [*((mode, kind) for mode in ("colocate", "server", "sleep") for kind in SEEDS), ("tp2", "lora")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = save_tiny_model(tmp_path_factory.mktemp("model"), kv_heads=2)  # a head for each rank of an engine
    add_sampling_defaults(model)  # any that reached an engine would show as a gap
    done = {}

    def result(mode, kind):
        if (mode, kind) not in done:
            folder = tmp_path_factory.mktemp(f"{mode}-{kind}")
            script = ["-m", "tests.distributed.launched_vllm", model, folder, mode, kind, SEEDS[kind]]
            env = {"RESUME": str(result("colocate", kind)["folder"] / "checkpoint-2")} if mode == "sleep" else {}
            with ExitStack() as stack:
                if mode == "server":  # a fresh one, so that only the run's seed can make its samples differ
                    options = {"lora_rank": 16} if kind == "lora" else {"candidates": True}
                    server = vllm_server(model, folder / "server.log", 128, **options)
                    script += [stack.enter_context(server), free_port()]
                run(accelerate("ddp", 2, *script), folder / "log", **env)
            done[mode, kind] = json.loads((folder / "result.json").read_text()) | {"folder": folder}
            assert done[mode, kind]["processes"] == 2
        return done[mode, kind]

    return result


@pytest.mark.parametrize(("mode", "kind"), RUNS)
def test_each_round_samples_its_own_prompts_from_the_current_weights(trained, mode, kind):
    result, first = trained(mode, kind), 1 if mode == "sleep" else 0
    assert [rollout["rewrites"] for rollout in result["rollouts"]] == HARD_PER_ROLLOUT[first:]
    tolerance = 1e-3 if kind == "full" else 0.1  # the other engines compute in 16 bits
    for number, (rollout, validation) in enumerate(zip(result["rollouts"], result["validations"], strict=True), first):
        assert len(rollout["gap"]) == (3 if rollout["rewrites"] else 1)
        assert max(rollout["gap"].values()) < tolerance
        assert number == 0 or min(rollout["gap_to_initial"].values()) > 0.3, "stale weights would not show"
        assert max(sample["gap"] for sample in validation) < tolerance
        assert max(sample["gap_to_initial"] for sample in validation) > 0.3
    assert result["base_unchanged"] == (kind == "lora")
    assert not list(result["folder"].glob(".*")), "an adapter's copy for the server"


@pytest.mark.parametrize(("mode", "kind"), RUNS)
def test_one_sync_and_one_wake_per_rollout_and_validation(trained, mode, kind):
    calls = [rollout["calls"] for rollout in trained(mode, kind)["rollouts"]]
    names = ["sync_weights", *(["wake_up weights", "wake_up kv_cache", "sleep"] if mode in ("sleep", "tp2") else [])]
    # Each count but the first includes the validation before it.
    assert calls == [dict.fromkeys(names, 1)] + [dict.fromkeys(names, 2)] * (2 if mode == "sleep" else 3)


@pytest.mark.parametrize(("mode", "kind"), RUNS)
def test_the_correction_weighs_completions_near_one(trained, mode, kind):
    key = "sampling/importance_sampling_ratio/mean"
    assert [entry[key] for entry in trained(mode, kind)["log"] if "loss" in entry] == pytest.approx([1] * 8, abs=0.02)


@pytest.mark.parametrize("mode", ["colocate", "server"])
def test_the_seed_decides_the_samples(trained, mode):
    # A new adapter changes nothing, so both runs start from the same policy and the same problems.
    one, other = (trained(mode, kind)["rollouts"][0]["completions"]["solve"] for kind in SEEDS)
    assert sum(a == b for a, b in zip(one, other, strict=True)) < len(one) // 4
    assert all(len(set(map(tuple, one[start : start + G]))) > 1 for start in range(0, len(one), G))


@pytest.mark.parametrize(("mode", "kind"), RUNS)
def test_sampling_has_a_random_state_of_its_own(trained, mode, kind):
    result = trained(mode, kind)
    assert not result["random_state_disturbed"]
    # Each problem's completions come half from each process, so two engines with one seed would repeat each other.
    first = [tuple(sample["completion"]) for sample in result["validations"][0]]
    assert len(set(first)) == len(first) == 2 * G


@pytest.mark.parametrize(("kind", "file"), [("full", "model.safetensors"), ("lora", "adapter_model.safetensors")])
def test_a_resumed_run_samples_what_an_unbroken_one_does(trained, kind, file):
    def samples(result):
        validations = [[sample["completion"] for sample in validation] for validation in result["validations"]]
        return list(zip([rollout["completions"] for rollout in result["rollouts"]], validations, strict=True))

    unbroken, resumed = trained("colocate", kind), trained("sleep", kind)
    assert samples(resumed) == samples(unbroken)[1:]
    one, other = (result["folder"] / "checkpoint-8" / file for result in (unbroken, resumed))
    assert one.read_bytes() == other.read_bytes()


@pytest.fixture(params=[("colocate", "with candidates"), ("server", "with candidates"), ("server", "without")], ids=str)
def trial(request, trained):
    mode, route = request.param
    return trained(mode, "full")["trials"][route] | {"route": route}


def test_each_request_of_a_mixed_call_gets_what_it_gets_alone(trial):
    found = trial["mixed"]["together"]
    assert found == trial["mixed"]["alone"]
    free = found["free"]
    assert len(free) == LIMIT and found["shorter"] == free[:3] and found["stop id"] == found["stop string"] == free[:5]
    assert free not in (found["cooler"], found["another seed"], found["greedy"])


def test_a_group_equals_its_requests_sent_singly(trial):
    sampled, greedy = trial["group"], trial["greedy group"]
    assert sampled["together"] == sampled["alone"] and len(set(map(tuple, sampled["alone"]))) == GROUP
    assert greedy["together"] == greedy["alone"] == [trial["mixed"]["alone"]["greedy"]] * GROUP


def test_a_greedy_sample_goes_on_from_its_first_half(trial):
    assert trial["continued"] == trial["mixed"]["alone"]["greedy"]


def test_an_interrupted_sample_goes_on_after_the_inserted_text(trial):
    found, expected = trial["interrupted"]
    assert found == expected and trial["unreported"] == [3, 4]
    assert trial["no candidates"] == (trial["candidates"] and [3, 4])


def test_two_processes_interrupt_together(trial):
    assert trial["inserted"].count(tiny_tokenizer().encode("!")) > G / 2


def test_the_candidates_of_top_k_arrive(trial):
    if trial["route"] == "without":
        assert trial["candidates"] is None
    else:
        pairs = zip(trial["mixed"]["alone"]["free"], trial["candidates"], strict=True)
        assert all(token in its and len(set(its)) == TOP_K for token, its in pairs)
