"""What `vllm_engine_kwargs` does to the real engine, under FSDP2 with tensor parallelism, sleep and new weights."""

import json

import pytest

from tests.distributed.launched_levers import set_weights
from tests.families import family
from tests.rig import accelerate, requires_vllm, run
from tests.tiny import tiny_tokenizer

pytestmark = [pytest.mark.slow, requires_vllm]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levers")
    for name in ("tied", "untied"):
        model, _ = family("Qwen3ForCausalLM", num_key_value_heads=2, tie_word_embeddings=name == "tied")
        set_weights(model, seed=0)
        model.save_pretrained(folder / name)
        tiny_tokenizer().save_pretrained(folder / name)
    run(accelerate("fsdp2", 2, "-m", "tests.distributed.launched_levers", folder), folder / "log")
    return json.loads((folder / "result.json").read_text())


def test_an_8_bit_cache_differs_from_the_policy_only_by_its_rounding(measured):
    gaps = measured["cache"]
    assert len(gaps["exact"]) == 2 and max(gaps["8-bit cache"]) < 3e-4 < 3e-3 < min(gaps["exact"])
    assert gaps["trainer"] == pytest.approx(gaps["exact"], rel=0.01)


@pytest.mark.parametrize("case", ["head", "both with LoRA"])
def test_with_an_fp32_head_neither_a_bfloat16_engine_nor_the_trainer_rounds_the_logits(measured, case):
    gaps = measured[case]
    assert gaps["cache"] == ("auto" if case == "head" else "fp8")
    own = gaps["exact" if case == "head" else "8-bit cache"]
    assert len(own) == 2 and max(own) < 0.02 < 0.03 < min(gaps["16-bit head"])
    assert gaps["trainer"] == pytest.approx(gaps["exact"], abs=0.01)


def test_an_engine_takes_vllms_own_number_of_sequences(measured):
    assert [case["sequences"] for case in measured.values()] == [2 * 256] * 3, "on two CPUs. TRL would ask for 16"
