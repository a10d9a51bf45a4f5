"""A trainer whose completions are fixed, so that the same rollout can be replayed under any settings.

A question is written `id/pattern`, as in `a/RWWW`: its k-th completion is right where the k-th letter is R, wrong for
W, cut off for C, and unscorable for N. A rewrite carries a pattern of its own. Only sampling is replaced.
"""

import random
import re

import torch
from datasets import Dataset
from transformers import TrainerCallback

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._sampling.engine import MOST_IN_A_GROUP, Output

G = 4
MIXED = {
    # question: its rewrite, which is asked for if the question is hard or medium
    "a/RWWW": "ra/RRWW",
    "b/WWWW": "rb/WRWW",
    "c/RRWW": "rc/RWRR",
    "d/RRRW": None,
    "e/RRRR": None,
    "f/WWWR": "rf/WWWW",
    "g/WRWR": None,
    "h/WWWW": "rh/RRRW",
}


def completion_text(question, k):
    draw = random.Random(f"{question}/{k}")
    return question.split("/")[1][k] + "".join(draw.choices("abcdefgh ", k=draw.randint(1, 14)))


def completion_ids(tokenizer, question, k):
    text = completion_text(question, k)
    return tokenizer.encode(text) + ([] if text[0] == "C" else [tokenizer.eos_token_id])


def text_of(completion):
    return completion if isinstance(completion, str) else completion[0]["content"]


def verdict(completions, **kwargs):
    return [{"R": 1.0, "N": None}.get(text_of(completion)[0], -1.0) for completion in completions]


def dataset(questions, chat=True):
    prompts = [[{"role": "user", "content": f"Q: {q} !"}] if chat else f"Q: {q} !" for q in questions]
    return Dataset.from_dict({"prompt": prompts, "problem": list(questions), "solution": ["77"] * len(prompts)})


class Script:
    def completions(self, prompt_ids, places):
        """The tokens for each prompt and place in its group, and any log-probabilities and candidates."""
        questions = [re.search(r"\w+/[RWCN]+", self._tokenizer.decode(ids))[0] for ids in prompt_ids]
        return [completion_ids(self._tokenizer, q, k % G) for q, k in zip(questions, places, strict=True)], None, None


class FixedSampling(Script):
    """For a stock `GRPOTrainer`."""

    def _generate_single_turn(self, prompt_ids, *args, **kwargs):
        first = self.accelerator.process_index * len(prompt_ids)
        return self.completions(prompt_ids, range(first, first + len(prompt_ids)))


class ScriptedTrainer(Script, CLPOTrainer):
    """It is its own engine."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._sampler.backend.engine = self

    def generate(self, requests):
        places = [request.seed % MOST_IN_A_GROUP for request in requests]
        parts = self.completions([request.prompt_ids for request in requests], places)
        return enumerate(map(Output, *(part or [None] * len(requests) for part in parts)))


def settings(folder, problems=8, **overrides):
    """Plain SGD with no clipping, so that a weight's change is its gradient times the learning rate."""
    return {
        "output_dir": str(folder),
        "use_cpu": True,
        "bf16": False,
        "num_generations": G,
        "generation_batch_size": problems * G,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": problems,
        "max_completion_length": 32,
        "max_steps": 1,
        "shuffle_dataset": False,
        "optim": "sgd",
        "learning_rate": 0.1,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "beta": 0.5,
        "activation_checkpointing": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
    } | overrides


def scripted_trainer(model, folder, script=MIXED, *, problems=None, chat=True, trainer=None, **overrides):
    arguments = {"reward_funcs": verdict, "train_dataset": dataset(script, chat)}
    if overrides.get("method", "clpo") in ("clpo", "rewrite_first"):
        arguments["rewrite_func"] = lambda questions, **kwargs: [script[question] for question in questions]
    arguments |= trainer or {}
    options = {"drop_validation_copies": False} | overrides  # most tests validate on the script itself
    config = CLPOConfig(**settings(folder, problems or len(script), **options))
    return ScriptedTrainer(model, args=config, **arguments)


def move_off_reference(model):
    """At the reference the KL term has no gradient, and a wrong KL scale could not show."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for _, parameter in sorted(model.named_parameters()):
            if parameter.requires_grad:
                parameter += 0.03 * torch.randn(parameter.shape, generator=generator)
    return model


def weights(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters() if parameter.requires_grad}


def relative_error(start, actual, expected):
    """The distance between two updates from the same start, as a share of the expected one's size."""
    error = sum((actual[name].double() - expected[name].double()).square().sum() for name in start)
    size = sum((expected[name].double() - start[name].double()).square().sum() for name in start)
    assert size > 0
    return float((error / size).sqrt())


class Snapshots(TrainerCallback):
    """Weights, optimizer state and schedule after each step."""

    def __init__(self):
        self.steps = []

    def on_step_end(self, args, state, control, model=None, optimizer=None, lr_scheduler=None, **kwargs):
        moments = [torch.as_tensor(value).clone() for entry in optimizer.state.values() for value in entry.values()]
        tensors = [*weights(model).values(), *moments]
        self.steps.append(
            (torch.cat([t.flatten() for t in tensors]), lr_scheduler.last_epoch, lr_scheduler.get_last_lr())
        )

    def same(self, first, second):
        (a, *rest_a), (b, *rest_b) = self.steps[first], self.steps[second]
        return torch.equal(a, b) and rest_a == rest_b
