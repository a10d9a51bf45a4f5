"""What reaches the sampler: the run's settings and none of the model's, and enough of an adapter."""

import json
import shutil
import warnings
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._sampling.adapter_rounding import AFTER_ROLLOUTS, AdapterRounding, surviving_share
from tests.scripted import dataset, scripted_trainer, settings
from tests.tiny import add_sampling_defaults


def sampled(model, folder, **overrides):
    """The tokens of each call of `generate`, in a rollout and a validation."""
    options = settings(
        folder,
        2,
        max_completion_length=6,
        rewrite_max_completion_length=40,
        simplify_template="Reword {question}",
        diversify_template="Vary {question}",
        **overrides,
    )
    problems = dataset(["one", "two"])
    trainer = CLPOTrainer(model, lambda prompts, **_: [-1.0] * len(prompts), CLPOConfig(**options), problems, problems)
    calls, generate = [], trainer._generate_single_turn

    def spy(*args):
        result = generate(*args)
        calls.append(result[0])
        return result

    trainer._generate_single_turn = spy
    trainer.train()
    trainer.evaluate()
    trainer.save_model(folder)
    return calls


def test_only_the_runs_settings_sample(terse_model, tmp_path):
    model = str(shutil.copytree(terse_model, tmp_path / "model"))
    defaults = add_sampling_defaults(model)
    expected = sampled(terse_model, tmp_path / "plain")
    assert len(expected) == 4  # solve, rewrite, solve again, validate
    assert sampled(model, tmp_path / "run") == expected
    assert json.loads((tmp_path / "run" / "generation_config.json").read_text()) == defaults
    for own in ({"min_p": 0.9}, {"generation_kwargs": {"typical_p": 0.2}}):
        assert sampled(model, tmp_path / "own", **own)[0] != expected[0]


@pytest.mark.parametrize(
    ("base", "engine", "size", "warns"),
    [
        ("bfloat16", torch.bfloat16, 2e-4, True),
        ("float32", torch.bfloat16, 2e-4, True),
        ("bfloat16", torch.float16, 2e-4, True),
        ("float32", torch.float16, 2e-4, False),
        ("bfloat16", torch.bfloat16, 1e-2, False),
        ("bfloat16", torch.bfloat16, 0, False),
    ],
)
def test_one_warning_when_rounding_takes_most_of_an_adapter(tiny_model, tmp_path, base, engine, size, warns):
    lora = {"peft_config": LoraConfig(r=4, lora_alpha=4, target_modules="all-linear")}
    trainer = scripted_trainer(tiny_model, tmp_path, trainer=lora, model_init_kwargs={"dtype": base})
    assert any(isinstance(callback, AdapterRounding) for callback in trainer.callback_handler.callbacks)
    for name, parameter in trainer.model.named_parameters():
        # As with a checkpoint that is stored in bf16.
        parameter.data.copy_(size * torch.randn(parameter.shape) if "lora_B" in name else parameter.bfloat16())

    callback, counts = AdapterRounding(trainer, SimpleNamespace(vllm=SimpleNamespace(dtype=engine))), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(AFTER_ROLLOUTS - 1, AFTER_ROLLOUTS + 2):
            callback.on_step_end(trainer.args, SimpleNamespace(global_step=step), None)
            counts.append(len(caught))
    assert counts == [0, warns, warns]
    assert not warns or f"Only {surviving_share(trainer, engine):.0%} of the LoRA adapter" in str(caught[0].message)
