"""What `_compat/generation.py` assumes of TRL, shown around a stand-in for vLLM."""

from contextlib import suppress
from unittest.mock import MagicMock

import pytest
import torch
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from clpo_trl._compat.generation import engine_options, generating_with, has_weights, merging_in
from clpo_trl._compat.members import generate
from clpo_trl._sampling.sampler import Vllm
from tests.scripted import MIXED, dataset, settings, verdict


@pytest.fixture
def build(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", dict(vllm_generation.os.environ))  # TRL sets the ranks there
    monkeypatch.setattr(vllm_generation, "is_vllm_available", lambda **_: True)
    monkeypatch.setattr(vllm_generation, "SamplingParams", dict, raising=False)
    monkeypatch.setattr(vllm_generation, "LLM", lambda **options: MagicMock(options=options), raising=False)
    options = {"use_vllm": True, "vllm_enable_sleep_mode": True, "model_init_kwargs": {"dtype": "bfloat16"}}
    config, lora = GRPOConfig(**settings(tmp_path, **options)), LoraConfig(target_modules=["q_proj"])
    return lambda: GRPOTrainer(tiny_model, verdict, config, dataset(MIXED), peft_config=lora)


def test_the_trainer_builds_our_class_and_its_engine_gets_our_options(build):
    class Ours(vllm_generation.VLLMGeneration):
        pass

    with generating_with(Ours), engine_options(lambda: {"enable_lora": True, "max_lora_rank": 8, "dtype": "float32"}):
        engine = build().vllm_generation
    assert type(engine) is Ours and engine.llm.options["enable_lora"] and engine.llm.options["enable_sleep_mode"]


def test_each_adapted_weight_passes_through_the_merge(build):
    engine = build().vllm_generation
    layer = engine.model.get_base_model().model.layers[0].self_attn.q_proj
    layer.lora_B["default"].weight.data.fill_(0.1)
    base, load = layer.get_base_layer().weight, engine.llm.llm_engine.model_executor.driver_worker.model_runner.model
    for dtype, expected in [(None, base), (torch.float32, base.float() + layer.get_delta_weight("default"))]:
        with merging_in(dtype):
            engine.sync_weights()
        sent = dict(pair for call in load.load_weights.call_args_list for pair in call.args[0])
        assert torch.equal(sent["model.layers.0.self_attn.q_proj.weight"], expected)


@pytest.mark.parametrize("stay", [True, False])
@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize("raises", [True, False])
def test_an_engine_that_was_woken_sleeps_once_however_the_block_ends(build, stay, samples, raises):
    trainer = build()
    engine = trainer.vllm_generation
    engine.llm.sleep.reset_mock()
    with suppress(ZeroDivisionError), Vllm(trainer).awake(stay):
        assert has_weights(engine)
        if samples:
            generate(trainer, [[1]], 1)
        if raises:
            raise ZeroDivisionError
    assert engine.llm.sleep.call_count == 1 and not has_weights(engine) and engine.enable_sleep_mode


def test_a_resume_does_not_sample_the_best_checkpoint_that_was_validated_at_its_step(build):
    trainer = build()
    engine, sampler = trainer.vllm_generation, Vllm(trainer)
    engine.enable_sleep_mode, engine.sync_weights, counts = False, MagicMock(), []
    for trainer.is_in_train in (False, True, True):
        with sampler.awake(True):
            generate(trainer, [[1]], 1)
        counts.append(engine.sync_weights.call_count)
    assert counts == [1, 2, 2]
