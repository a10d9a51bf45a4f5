"""What reaches the sampler: the run's settings and none of the model's."""

import json
import shutil

from clpo_trl import CLPOConfig, CLPOTrainer
from tests.scripted import dataset, settings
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
        rewrite_new_numbers=True,  # which random text has
        **overrides,
    )
    problems = dataset(["one", "two"])
    trainer = CLPOTrainer(model, lambda prompts, **_: [-1.0] * len(prompts), CLPOConfig(**options), problems, problems)
    calls, generate = [], trainer._sampler.backend.generate
    trainer._sampler.backend.generate = lambda requests: calls.append(generate(requests)) or list(calls[-1])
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
        assert sampled(model, tmp_path / next(iter(own)), **own)[0] != expected[0]
