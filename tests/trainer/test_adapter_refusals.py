"""An engine that would sample from less than the whole adapter is refused, with the way out."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from clpo_trl import InputError
from clpo_trl._sampling import adapter_server
from tests.rig import requires_vllm
from tests.scripted import scripted_trainer

pytestmark = [pytest.mark.slow, requires_vllm]

FIT = {"max_lora_rank": 32, "target_modules": None}
START = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora --max-lora-rank 32"


def server(dtype="torch.bfloat16", lora=FIT, route=405):
    """A stand-in for TRL's client. `tests/distributed/test_vllm.py` has the real server."""
    model = {"dtype": dtype, "logprobs_mode": "processed_logprobs", "return_sampling_mask": False, "max_model_len": 99}
    client = MagicMock(get_server_info=lambda: {"model_config": model, "lora_config": lora})
    client.session.get.return_value.status_code = route
    return client


@pytest.fixture
def start(monkeypatch, tmp_path):
    def build(model, client=None, options=None, **lora):
        for module in ("clpo_trl._sampling.adapter_server", "trl.generation.vllm_generation"):
            monkeypatch.setattr(f"{module}.VLLMClient", lambda **_: client)
        monkeypatch.setattr("clpo_trl._sampling.adapters.base_obstacle", lambda *_, **__: None)
        config = LoraConfig(**{"target_modules": ["q_proj", "v_proj"], "rank_pattern": {"v_proj": 20}} | lora)
        given = {"peft_config": config} if isinstance(model, str) else {}
        model = model if given else get_peft_model(model, config, autocast_adapter_dtype=False)
        mode = "server" if client else "colocate"
        return scripted_trainer(model, tmp_path, trainer=given, use_vllm=True, vllm_mode=mode, **options or {})

    return build


@pytest.mark.parametrize(
    ("fault", "lora", "message"),
    [
        ({"lora": None}, {}, f"its bfloat16 weights would round.*{START}"),
        ({"lora": FIT | {"max_lora_rank": 16}}, {}, f"up to rank 16, and this one has rank 20.*{START}"),
        ({"lora": FIT | {"target_modules": ["o_proj"]}}, {}, "--lora-target-modules"),
        ({"route": 404}, {}, f"once it has started.*{START}"),
        ({}, {"use_dora": True}, "DoRA.*--dtype float32"),
        ({}, {"init_lora_weights": "pissa"}, "PiSSA.*--dtype float32"),
    ],
)
def test_an_unfit_server_is_refused_before_the_model_loads(start, tmp_path, fault, lora, message):
    with pytest.raises(InputError, match=message):
        start(str(tmp_path / "no such model"), server(**fault), **lora)


def test_what_only_the_model_shows_is_refused_before_training(start, tiny_model):
    with pytest.raises(InputError, match=r"embed_tokens.*--dtype float32"):
        start(tiny_model, server(), target_modules=["embed_tokens", "v_proj"])


def test_a_server_that_cannot_read_the_adapter_is_refused_and_no_copy_is_left(start, tiny_model, tmp_path):
    client = server()
    client.session.post.return_value = SimpleNamespace(ok=False, text="No adapter found.")
    with pytest.raises(InputError, match=r"No adapter found.*finds output_dir at the same path"):
        start(tiny_model, client)
    assert client.session.post.call_args.kwargs["json"]["lora_path"].startswith(str(tmp_path))
    assert not list(tmp_path.rglob("*adapter*"))


def test_a_float32_server_gets_a_float32_merge_of_a_bfloat16_base(start, tiny_model):
    client, sent = server("torch.float32", lora=None), {}
    client.update_named_params = lambda metadata, weights: sent.update(weights)
    trainer = start(AutoModelForCausalLM.from_pretrained(tiny_model, dtype="bfloat16"), client)
    layer = trainer.model.get_base_model().model.layers[0].self_attn.q_proj
    layer.lora_B["default"].weight.data.fill_(1e-5)
    trainer.vllm_generation.sync_weights()
    change = sent["model.layers.0.self_attn.q_proj.weight"] - layer.get_base_layer().weight.float()
    meant = layer.get_delta_weight("default").float()
    assert (change - meant).norm() < 0.01 * meant.norm() and client.model != adapter_server.NAME


def test_a_merge_that_float32_would_not_make_right_is_refused(start, tiny_model):
    narrow = {"model_init_kwargs": {"dtype": "bfloat16"}}
    with pytest.raises(InputError, match="16-bit adapter weights"):
        start(AutoModelForCausalLM.from_pretrained(tiny_model, dtype="bfloat16"), options=narrow, use_dora=True)
    tied = AutoModelForCausalLM.from_pretrained(tiny_model)
    tied.lm_head.weight = tied.model.embed_tokens.weight
    with pytest.raises(InputError, match="embedding is also its head"):
        start(tied, target_modules=["embed_tokens", "v_proj"])
