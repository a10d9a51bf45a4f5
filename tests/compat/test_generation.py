"""What `_compat/generation.py` assumes of TRL, shown around a stand-in for vLLM."""

from contextlib import suppress
from unittest.mock import MagicMock, call

import pytest
import torch
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

from clpo_trl import CLPOConfig
from clpo_trl._compat.generation import engine_options, generating_with, has_weights, merging_in, put_to_sleep
from clpo_trl._sampling.backends import Colocated
from tests.scripted import MIXED, dataset, settings, verdict


@pytest.fixture
def build(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", dict(vllm_generation.os.environ))  # TRL sets the ranks there
    monkeypatch.setattr(vllm_generation, "is_vllm_available", lambda **_: True)
    monkeypatch.setattr(vllm_generation, "LLM", lambda **options: MagicMock(options=options), raising=False)
    options = {"use_vllm": True, "vllm_enable_sleep_mode": True, "model_init_kwargs": {"dtype": "bfloat16"}}
    config, lora = GRPOConfig(**settings(tmp_path, **options)), LoraConfig(target_modules=["q_proj"])
    return lambda: GRPOTrainer(tiny_model, verdict, config, dataset(MIXED), peft_config=lora)


def test_the_trainer_builds_our_class_and_its_engine_gets_our_options(build):
    class Ours(vllm_generation.VLLMGeneration):
        pass

    with generating_with(Ours), engine_options(lambda _: {"enable_lora": True, "max_lora_rank": 8, "dtype": "float32"}):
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
        sent = dict(pair for its in load.load_weights.call_args_list for pair in its.args[0])
        assert torch.equal(sent["model.layers.0.self_attn.q_proj.weight"], expected)


def test_sending_the_weights_wakes_them_and_trl_knows_when_they_sleep(build):
    engine = build().vllm_generation
    assert not has_weights(engine)
    engine.sync_weights()
    engine.llm.wake_up.assert_called_once_with(tags=["weights"])
    assert has_weights(engine)
    put_to_sleep(engine)
    assert not has_weights(engine) and engine.llm.sleep.call_args_list == [call(level=2)] * 2, "the first is TRL's"


@pytest.fixture
def colocated(build, tmp_path):
    def start(sleeps):
        args, trainer = CLPOConfig(**settings(tmp_path, vllm_enable_sleep_mode=sleeps)), build()
        engine = trainer.vllm_generation
        engine.enable_sleep_mode = sleeps
        engine.llm.reset_mock()
        return Colocated(engine, trainer.model, args), engine

    return start


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize("raises", [True, False])
def test_an_engine_that_was_woken_sleeps_once_however_the_block_ends(colocated, rounds, raises):
    backend, engine = colocated(sleeps=True)
    with suppress(ZeroDivisionError), backend.awake():
        for _ in range(rounds):
            backend.generate([])
            assert has_weights(engine)
        if raises:
            raise ZeroDivisionError
    calls = [its for its in engine.llm.mock_calls if its[0] in ("wake_up", "sleep")]
    once = [call.wake_up(tags=["weights"]), call.wake_up(tags=["kv_cache"]), call.sleep(level=2)]
    assert calls == once * bool(rounds) and not has_weights(engine)


def test_each_block_sends_the_weights_once_since_a_checkpoint_may_have_been_loaded_at_the_same_step(colocated):
    (backend, engine), counts = colocated(sleeps=False), []
    engine.sync_weights = MagicMock()
    for _ in range(2):
        with backend.awake():
            for _ in range(2):
                backend.generate([])
                counts.append(engine.sync_weights.call_count)
    assert counts == [1, 1, 2, 2] and not engine.llm.sleep.called
