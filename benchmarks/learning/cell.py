"""One run on the testbed: a method, a regime, a learning rate and a seed, which also picks the base model."""

import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback, logging
from trl.rewards import get_soft_overlong_punishment

from benchmarks.learning import drift, task
from benchmarks.learning.methods import METHODS, VARIANTS
from benchmarks.scoring import sample
from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._statistics import pass_at_k
from clpo_trl.methods._choice import idle_keys

TOKENS, BASES = 200_000, 3
MARKS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.33, 0.4, 0.5, 0.6, 0.8, 1.0)
"""The shares of the tokens at which a final run is scored. A sweep needs only the last."""
HELD_OUT, LENGTH, LAST_SAMPLES = 500, 28, 4
REWRITING = {
    "rewrite_max_completion_length": 20,
    "simplify_template": "simplify {question} =",
    "diversify_template": "diversify {question} =",
    "rewrite_new_numbers": True,  # as in the published runs, which count the drift that gets through
}
_PROBLEMS = 16_000


@dataclass(frozen=True)
class Cell:
    phase: str
    """`sweep` or `final`. Each has held-out problems of its own."""
    regime: str
    method: str
    rate: float
    seed: int

    def __str__(self) -> str:
        return f"{self.phase}/{self.regime}/{self.method}/{self.rate:g}/{self.seed}"

    @property
    def base(self) -> int:
        return self.seed % BASES

    @property
    def marks(self) -> tuple[float, ...]:
        return MARKS if self.phase == "final" else MARKS[-1:]


def one_quiet_core() -> None:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    logging.set_verbosity_error()


@cache
def held_out(phase: str, regime: str) -> list[dict[str, str]]:
    return task.rows(regime, f"held out/{phase}", HELD_OUT)


@cache
def _problems(phase: str, regime: str, seed: int) -> Dataset:
    excluded = {row["problem"] for its in ("sweep", "final") for row in held_out(its, regime)}
    return Dataset.from_list(list(map(task.with_trace, task.rows(regime, f"{phase}/{seed}", _PROBLEMS, excluded))))


def score(model: Any, tokenizer: Any, problems: list[dict[str, str]], samples: int = 1) -> dict[str, float]:
    """At temperature 1."""
    rows = sorted(problems, key=lambda row: (len(row["prompt"]), row["prompt"]))
    prompts, golds = tokenizer([row["prompt"] for row in rows])["input_ids"], [row["solution"] for row in rows]
    replies, entropies = sample(model, tokenizer, prompts, samples, LENGTH, 1.0, batch=256 // samples)
    texts = tokenizer.batch_decode(replies, skip_special_tokens=True)
    truncated = [ids[-1] != tokenizer.eos_token_id for ids in replies]
    rewards = task.last_value(texts, [gold for gold in golds for _ in range(samples)], truncated)
    right = [reward > 0 for reward in rewards]
    counts = [sum(right[start : start + samples]) for start in range(0, len(right), samples)]
    scores = {f"pass@{k}": fmean(pass_at_k(samples, count, k) for count in counts) for k in {1, samples}}
    return scores | {"entropy": sum(entropies) / sum(map(len, replies))}


class _Curve(TrainerCallback):
    """Scores the first rollout that reaches each mark."""

    def __init__(self, cell: Cell) -> None:
        self._cell, self._marks = cell, list(cell.marks)
        self.points: list[dict[str, float]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.on_log(args, state, control, {}, **kwargs)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        tokens = int(logs.get("clpo/generated_tokens", 0))
        # A policy that has collapsed to a few tokens a completion runs out of problems first.
        reached = 1 if state.global_step == state.max_steps else tokens / TOKENS
        if self._marks and reached >= self._marks[0]:
            self._marks = [mark for mark in self._marks if reached < mark]
            problems, samples = held_out(self._cell.phase, self._cell.regime), 1 if self._marks else LAST_SAMPLES
            scores = score(kwargs["model"], kwargs["processing_class"], problems, samples)
            self.points.append({"tokens": tokens, "rollouts": state.global_step, **scores})
        control.should_training_stop = not self._marks


def run_cell(cell: Cell, folder: Path) -> dict[str, Any]:
    start, curve, options = time.process_time(), _Curve(cell), (METHODS | VARIANTS)[cell.method]
    idle = idle_keys(options.get("method", "clpo"))
    penalty = [get_soft_overlong_punishment(LENGTH, LENGTH // 4)] if cell.method == "dapo" else []
    with tempfile.TemporaryDirectory() as output_dir, warnings.catch_warnings(action="ignore"):
        config = CLPOConfig(
            output_dir=output_dir,
            use_cpu=True,
            bf16=False,
            seed=cell.seed,
            num_generations=4,
            per_device_train_batch_size=64,
            gradient_accumulation_steps=1,
            max_completion_length=LENGTH,
            learning_rate=cell.rate,
            lr_scheduler_type="constant",
            max_steps=_PROBLEMS // 16,
            activation_checkpointing=False,
            save_strategy="no",
            logging_steps=1,
            disable_tqdm=True,
            **{name: value for name, value in REWRITING.items() if name not in idle},
            **options,
        )
        problems = _problems(cell.phase, cell.regime, cell.seed)
        trainer = CLPOTrainer(str(folder / f"base-{cell.base}"), [task.last_value, *penalty], config, problems)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(curve)
        quarters = drift.watch(trainer, TOKENS)
        trainer.train()
    return {"curve": curve.points, "rewrites": quarters, "seconds": round(time.process_time() - start)}
