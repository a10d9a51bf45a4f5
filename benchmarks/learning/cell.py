"""One run on the testbed: a method, a regime, a learning rate and a seed."""

import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback, logging
from trl.rewards import get_soft_overlong_punishment

from benchmarks.learning import drift, task
from clpo_trl import CLPOConfig, CLPOTrainer

TOKENS, ROLLOUTS = 200_000, 50
"""A final run is scored at both marks, and goes on until it has passed both. A sweep needs only the first."""
HELD_OUT, SAMPLES, LENGTH = 500, 2, 28

METHODS: dict[str, dict[str, Any]] = {
    "grpo": {"restructure": "none", "filter_groups": False, "hard_kl_scale": 1.0},
    "dapo": {"restructure": "none", "beta": 0.0, "hard_kl_scale": 1.0, "epsilon_high": 0.28, "max_refills": 9},
    "clpo": {},
    "clpo_carry_back_unsolved": {"carry_back": True, "restructure": "hard", "hard_threshold": 0.0},
    "clpo_carry_back": {"carry_back": True},
    "clpo_hard_only": {"restructure": "hard"},
    "clpo_medium_only": {"restructure": "medium"},
    "clpo_no_kl_scaling": {"hard_kl_scale": 1.0},
}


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


def one_quiet_core() -> None:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    logging.set_verbosity_error()


def held_out(phase: str, regime: str) -> list[dict[str, str]]:
    return task.rows(regime, f"held out/{phase}", HELD_OUT)


@torch.no_grad()
def score(model: Any, tokenizer: Any, problems: list[dict[str, str]]) -> float:
    """pass@1 at temperature 1. It leaves the run's random stream alone."""
    problems = problems * SAMPLES
    inputs = tokenizer([row["prompt"] for row in problems], padding=True, padding_side="left", return_tensors="pt")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        output = model.generate(**inputs, do_sample=True, top_k=0, max_new_tokens=LENGTH, use_cache=True)
    replies = output[:, inputs["input_ids"].size(1) :]
    truncated = (replies != tokenizer.eos_token_id).all(dim=1).tolist()
    texts = tokenizer.batch_decode(replies, skip_special_tokens=True)
    return task.last_value(texts, [row["solution"] for row in problems], truncated).count(1.0) / len(problems)


class _Marks(TrainerCallback):
    def __init__(self, cell: Cell) -> None:
        self._problems, self._final = held_out(cell.phase, cell.regime), cell.phase == "final"
        self.found: dict[str, dict[str, float]] = {}

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        tokens = logs.get("clpo/generated_tokens", 0)
        marks = {"equal_tokens": tokens >= TOKENS}
        if self._final:
            marks["equal_rollouts"] = state.global_step >= ROLLOUTS
        for name, reached in marks.items():
            if reached and name not in self.found:
                passed = score(kwargs["model"], kwargs["processing_class"], self._problems)
                self.found[name] = {"pass@1": passed, "rollouts": state.global_step, "tokens": int(tokens)}
        control.should_training_stop = all(marks.values())


def run_cell(cell: Cell, base: Path) -> dict[str, Any]:
    start = time.process_time()
    excluded = {row["problem"] for phase in ("sweep", "final") for row in held_out(phase, cell.regime)}
    problems = task.rows(cell.regime, f"{cell.phase}/{cell.seed}", 32_000, excluded)
    penalty = [get_soft_overlong_punishment(LENGTH, LENGTH // 4)] if cell.method == "dapo" else []
    marks = _Marks(cell)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        config = CLPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=False,
            seed=cell.seed,
            num_generations=4,
            per_device_train_batch_size=64,
            gradient_accumulation_steps=1,
            max_completion_length=LENGTH,
            rewrite_max_completion_length=20,
            simplify_template="simplify {question} =",
            diversify_template="diversify {question} =",
            learning_rate=cell.rate,
            lr_scheduler_type="constant",
            max_steps=len(problems) // 16,
            activation_checkpointing=False,
            save_strategy="no",
            logging_steps=1,
            disable_tqdm=True,
            **METHODS[cell.method],
        )
        trainer = CLPOTrainer(str(base), [task.last_value, *penalty], config, Dataset.from_list(problems))
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(marks)
        counts = drift.watch(trainer)
        trainer.train()
    return marks.found | {"drift": dict(counts), "seconds": round(time.process_time() - start)}
