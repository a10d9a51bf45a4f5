"""Other families of models, and adapters, train from the weights and with the log-probabilities that they came with."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from clpo_trl import InputError
from clpo_trl._evaluation.loading import load_model
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._runs.models import find_model
from tests.cli import clpo, small_run
from tests.families import WRAPPERS, adapted, edit_tensors, one_short, renamed, save_family
from tests.scripted import scripted_trainer
from tests.tiny import save_tiny_model, tiny_tokenizer

TOKENS = torch.arange(60, 80)[None]


@torch.no_grad()
def log_probs(model, fused=False):
    if fused:
        return model.eval()(input_ids=TOKENS, labels=TOKENS, fused_lm_head=True).log_probs
    return model.eval()(input_ids=TOKENS).logits[:, :-1].log_softmax(-1).gather(2, TOKENS[:, 1:, None])[..., 0]


def same(first, second):
    return torch.allclose(first, second, atol=1e-4)


def kls(trainer, **options):
    trainer.train(**options)
    return [entry["kl"] for entry in trainer.state.log_history if "kl" in entry]


def as_evaluated(folder):
    return log_probs(load_model(find_model(str(folder)), EngineOptions(dtype="float32"), "cpu"))


def reference_of(model):
    model.set_adapter("ref")
    return log_probs(model, fused=True)


def short(model, folder, **options):
    """On one problem."""
    return scripted_trainer(model, folder, {"one/RWRW": None}, **options)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_trains_on_text_and_is_saved_as_it_came(name, tmp_path):
    source, saved = Path(save_family(tmp_path / "model", name)), tmp_path / "run"
    trainer = short(str(source), saved)
    assert trainer.processing_class.chat_template == tiny_tokenizer().chat_template
    assert trainer.accelerator.ddp_handler.find_unused_parameters and trainer.args.ddp_find_unused_parameters
    assert kls(trainer) == [0]
    trainer.save_model()
    assert json.loads((saved / "config.json").read_text())["architectures"] == [name]
    assert (saved / "preprocessor_config.json").read_text() == (source / "preprocessor_config.json").read_text()
    assert same(as_evaluated(saved), log_probs(trainer.model)) and not same(as_evaluated(saved), as_evaluated(source))


def test_the_reference_of_a_wrappers_text_model_is_that_text_model(tmp_path):
    policy = AutoModelForCausalLM.from_pretrained(save_family(tmp_path / "model", WRAPPERS[0]))
    trainer = short(policy, tmp_path / "run")
    assert type(trainer.ref_model) is transformers.Qwen3_5ForCausalLM and kls(trainer) == [0]


@pytest.mark.parametrize("damage", [renamed, one_short])
def test_training_does_not_start_from_random_weights(damage, tmp_path):
    folder = edit_tensors(save_tiny_model(tmp_path / "model"), damage)
    for policy in (folder, AutoModelForCausalLM.from_pretrained(folder)):  # whose reference loads from there
        with pytest.raises(InputError, match=r"lacks \d+ of a Qwen3ForCausalLM's weights"):
            short(policy, tmp_path / "run")


@pytest.mark.parametrize("start", ["pissa", "olora"])
@pytest.mark.parametrize("as_object", [False, True])
def test_an_initialisation_that_changes_the_base_starts_at_the_model(start, as_object, tiny_model, tmp_path):
    def build(steps):
        config = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=start)
        policy = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config) if as_object else tiny_model
        given = {} if as_object else {"peft_config": config}
        return short(policy, tmp_path, trainer=given, max_steps=steps, save_strategy="steps", save_steps=1)

    first, original = build(1), as_evaluated(tiny_model)
    assert same(log_probs(first.model), original)
    assert all(weight.any() for name, weight in first.model.named_parameters() if "lora_B.default" in name)
    assert kls(first) == [0]
    resumed = build(2)
    assert kls(resumed, resume_from_checkpoint=True)[1] > 0
    trained = log_probs(resumed.model)
    assert same(as_evaluated(tmp_path / "checkpoint-2"), trained) and not same(trained, original)
    assert same(reference_of(resumed.model), original)


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("Qwen3ForCausalLM", {"attention_dropout": 0.3}),
        ("Starcoder2ForCausalLM", {"residual_dropout": 0.3, "embedding_dropout": 0.3}),
        ("FalconForCausalLM", {"hidden_dropout": 0.3, "head_dim": None}),  # which reads it from its config
    ],
)
def test_dropout_in_the_config_is_off_unless_asked_for(name, rates, tmp_path):
    folder = save_family(tmp_path / "model", name, **rates)
    assert kls(short(folder, tmp_path / "off")) == [0]
    assert kls(short(folder, tmp_path / "on", disable_dropout=False))[0] > 1e-4


@pytest.mark.parametrize(
    "options", [{}, {"target_modules": ["embed_tokens", "q_proj"]}, {"init_lora_weights": "pissa"}], ids=str
)
@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_a_saved_adapter_trains_on_with_itself_as_the_reference(options, tiny_model, tmp_path):
    came = adapted(AutoModelForCausalLM.from_pretrained(tiny_model), **options)
    came.save_pretrained(tmp_path / "adapter")
    trainer = short(str(tmp_path / "adapter"), tmp_path / "run")
    assert same(log_probs(trainer.model), log_probs(came)) and kls(trainer) == [0]
    trainer.save_model()
    trained = log_probs(trainer.model)
    assert same(as_evaluated(tmp_path / "run"), trained) and not same(trained, log_probs(came))
    assert same(reference_of(trainer.model), log_probs(came))


def test_a_saved_adapter_keeps_its_settings_and_a_resume_refuses_another(tiny_model, tmp_path):
    for name, start in (("one", True), ("other", False)):
        adapted(AutoModelForCausalLM.from_pretrained(tiny_model), init_lora_weights=start).save_pretrained(
            tmp_path / name
        )
    given = {"peft_config": LoraConfig(r=2, target_modules=["k_proj"])}
    with pytest.warns(UserWarning, match="keeps its settings"):
        trainer = short(str(tmp_path / "one"), tmp_path / "run", trainer=given, save_strategy="steps", save_steps=1)
    assert isinstance(trainer.model, PeftModel) and trainer.model.active_peft_config.r == 4
    trainer.train()
    with pytest.raises(InputError, match="model_name_or_path"):
        short(str(tmp_path / "other"), tmp_path / "run", max_steps=2).train(resume_from_checkpoint=True)


def test_an_adapter_that_does_not_load_whole_is_not_trained(tiny_model, tmp_path):
    adapted(AutoModelForCausalLM.from_pretrained(tiny_model)).save_pretrained(tmp_path / "adapter")
    with pytest.raises(InputError, match="missing adapter keys"):
        short(edit_tensors(tmp_path / "adapter", one_short), tmp_path / "run")


def test_trainable_tokens_on_tied_embeddings_have_the_models_log_probabilities(tmp_path, monkeypatch):
    folder = save_family(tmp_path / "model", "Qwen3ForCausalLM", tie_word_embeddings=True)
    config = LoraConfig(target_modules=["q_proj"], trainable_token_indices=list(range(60, 80)))
    trainer = short(folder, tmp_path / "run", trainer={"peft_config": config})
    assert kls(trainer) == [0]
    trainer.save_model()
    head = trainer.model.get_output_embeddings()
    assert not torch.equal(head.weight, head.original_module.weight)
    assert same(log_probs(trainer.model, fused=True), log_probs(trainer.model))
    assert same(as_evaluated(tmp_path / "run"), log_probs(trainer.model))
    assert same(reference_of(trainer.model), as_evaluated(folder))
    with pytest.raises(InputError, match="vLLM cannot be sent trainable_token_indices"):
        short(folder, tmp_path / "vllm", trainer={"peft_config": config}, use_vllm=True)
    monkeypatch.setattr("clpo_trl._training.loading.launched_with_fsdp2", lambda args: True)
    with pytest.raises(InputError, match="cannot shard trainable_token_indices"):
        short(folder, tmp_path / "sharded", trainer={"peft_config": config})


def test_a_logit_cap_holds_in_the_policy_and_the_reference(tmp_path):
    shape = {"lru_width": 32, "head_dim": 16, "block_types": ["recurrent", "attention"]}
    folder = save_family(tmp_path / "model", "RecurrentGemmaForCausalLM", logits_soft_cap=0.1, **shape)
    trainer, own = short(folder, tmp_path / "run"), as_evaluated(folder)
    assert same(log_probs(trainer.model, fused=True), own) and same(log_probs(trainer.ref_model, fused=True), own)


def test_the_commands_take_an_adapter_of_a_wrapper(tmp_path, capsys):
    base = AutoModelForImageTextToText.from_pretrained(save_family(tmp_path / "base", WRAPPERS[1]))
    came = adapted(base, target_modules=r".*language_model.*q_proj")
    came.save_pretrained(adapter := tmp_path / "adapter")
    for command in ("check", "probe", "train"):
        words = small_run(adapter, tmp_path / command, max_steps=1, limit=4 if command == "probe" else None)
        code, _, err = clpo(capsys, command, *words)
        assert not code, err
    config = json.loads((tmp_path / "train" / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(tmp_path / "base")
    assert same(as_evaluated(tmp_path / "train" / "ref"), log_probs(came))
    assert not torch.equal(as_evaluated(tmp_path / "train"), as_evaluated(adapter))
