"""Trained weights have a master copy in fp32, unless the user names a dtype of 16 bits."""

import warnings

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from tests.cli import clpo, small_run
from tests.scripted import relative_error, scripted_trainer, weights
from tests.tiny import save_tiny_model

SMALL_STEP = {"optim": "adamw_torch", "learning_rate": 1e-6}
load = AutoModelForCausalLM.from_pretrained


@pytest.fixture(scope="module")
def bf16_model(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("bf16"))
    load(folder).bfloat16().save_pretrained(folder)
    return folder


def trained(model, folder, **options):
    """The trainer after one small update, which must start from a KL of 0, and the share of weights that moved."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The trained weights are in 16 bits")
        trainer = scripted_trainer(model, folder, **SMALL_STEP | options)
    start = weights(trainer.model)
    trainer.train()
    assert trainer.state.log_history[0]["kl"] == 0
    moved = torch.cat([(weight != start[name]).flatten() for name, weight in weights(trainer.model).items()])
    return trainer, float(moved.float().mean())


def dtypes(model):
    return {weight.dtype for weight in weights(model).values()}


@pytest.mark.parametrize("bf16", [False, True])
def test_an_object_and_auto_train_to_the_same_weights_as_a_name(bf16, bf16_model, tmp_path):
    by_name, share = trained(bf16_model, tmp_path, bf16=bf16)
    expected, auto = weights(by_name.model), {"dtype": "auto"}
    assert share > 0.8
    for model, kwargs in [(load(bf16_model), None), (load(bf16_model), auto), (bf16_model, auto)]:
        actual = weights(trained(model, tmp_path, bf16=bf16, model_init_kwargs=kwargs)[0].model)
        assert all(torch.equal(actual[name], weight) for name, weight in expected.items())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_reference_is_rounded_as_the_object_was(dtype, tiny_model, tmp_path):
    model = load(tiny_model).to(dtype)  # which rounds the rotary frequencies too
    model.model.embed_tokens.requires_grad_(False)
    assert trained(model, tmp_path)[1] > 0.8


@pytest.mark.parametrize("dtype", ["bfloat16", torch.bfloat16])
@pytest.mark.parametrize("as_object", [False, True])
def test_a_dtype_of_16_bits_is_the_way_back_and_warns(dtype, as_object, bf16_model, tmp_path):
    with pytest.warns(UserWarning, match="The trained weights are in 16 bits"):
        model = load(bf16_model) if as_object else bf16_model
        trainer = scripted_trainer(model, tmp_path, model_init_kwargs={"dtype": dtype})
    assert dtypes(trainer.model) == {trainer.ref_model.dtype} == {torch.bfloat16}


def test_an_object_is_never_narrowed_and_nor_is_its_reference(tiny_model, tmp_path):
    assert trained(load(tiny_model), tmp_path, model_init_kwargs={"dtype": "bfloat16"})[1] > 0.8


@pytest.mark.parametrize("as_object", [False, True])
def test_fp16s_scaler_gets_fp32_weights(as_object, tiny_model, tmp_path):
    model = load(tiny_model, dtype="float16") if as_object else tiny_model
    trainer, _ = trained(model, tmp_path, fp16=True, model_init_kwargs={"dtype": "float16"})
    assert dtypes(trainer.model) == {torch.float32}


def test_the_users_optimizer_steps_the_fp32_weights(bf16_model, tmp_path):
    model = load(bf16_model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0)
    (0 * model(torch.tensor([[1, 2]])).logits.sum()).backward()
    optimizer.step()  # so that it has a state in bf16
    assert trained(model, tmp_path, trainer={"optimizers": (optimizer, None)})[1] > 0.8


@pytest.mark.parametrize(
    ("more", "base"),
    [({}, torch.bfloat16), ({"modules_to_save": ["embed_tokens"]}, torch.float32)],
    ids=["an adapter alone", "a whole layer too"],
)
def test_an_adapter_in_16_bits(more, base, bf16_model, tmp_path):
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, **more)
    model = get_peft_model(load(bf16_model), config, autocast_adapter_dtype=False)
    assert trained(model, tmp_path)[1] > 0.25
    assert dtypes(model) == {torch.float32} and model.lm_head.weight.dtype == base


@pytest.mark.parametrize("kwargs", [None, {"dtype": "bfloat16"}])
@pytest.mark.parametrize("given", [False, True])
def test_the_adapter_of_a_quantised_base_stays_in_fp32(given, kwargs, bf16_model, tmp_path):
    model, config = load(bf16_model), LoraConfig(target_modules="all-linear", init_lora_weights=not given)
    adapted = get_peft_model(model, config) if given else model
    with pytest.MonkeyPatch.context() as patch:
        # bitsandbytes is not needed for TRL to take its branch, and PEFT must not take its own.
        patch.setattr(type(model), "is_loaded_in_4bit", True, raising=False)
        patch.setattr("peft.tuners.lora.model.is_bnb_4bit_available", lambda: False)
        arguments = {} if given else {"peft_config": config}
        trainer, share = trained(adapted, tmp_path, trainer=arguments, bf16=True, model_init_kwargs=kwargs)
    assert dtypes(trainer.model) == {torch.float32} and model.lm_head.weight.dtype == torch.bfloat16
    assert share > 0.4


def test_the_command_trains_and_estimates_auto_in_fp32(bf16_model, tmp_path, capsys):
    words = small_run(bf16_model, tmp_path, dtype="auto", max_steps=1)
    code, out, _ = clpo(capsys, "check", *words)
    assert code == 0 and "adafactor, float32 weights" in out
    assert clpo(capsys, "train", *words)[0] == 0 and load(tmp_path).dtype == torch.float32


@pytest.mark.slow
@pytest.mark.rig("bitsandbytes")
def test_after_sampling_a_base_in_4_bits_gives_the_update_of_the_same_weights_in_fp32(tmp_path, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    folder = save_tiny_model(tmp_path / "model", hidden_size=64)
    four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    quantised, plain = (load(folder, quantization_config=four_bits, device_map="cpu") for _ in range(2))
    adapters = []
    for name, model in {"quantised": quantised, "plain": plain.dequantize()}.items():
        config = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
        trainer = scripted_trainer(model, tmp_path / name, trainer={"peft_config": config})
        start = {name: weight for name, weight in weights(trainer.model).items() if "lora_" in name}
        with torch.no_grad():
            trainer.model.eval()(torch.tensor([[1, 2]]))
        trainer.train()
        adapters.append({name: weights(trainer.model)[name] for name in start})
    assert relative_error(start, *adapters) < 1e-3
