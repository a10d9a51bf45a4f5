"""Train one run from its recipe, score it, and keep only the scores."""

import ctypes
import json
import time
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import TrainerCallback

from benchmarks.scoring import sample
from clpo_trl import CLPOTrainer, load_problems, math_reward
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import preflight
from clpo_trl._commands.train import build_trainer, recipe_of
from clpo_trl._files import replacing
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._statistics import pass_at_k

METHODS: dict[str, dict[str, Any]] = {
    "grpo": {"config": "demo/grpo"},
    "resample": {"config": "demo/clpo", "resample": True},
    "recommended": {"config": "demo/recommended"},
    "no_replay": {"config": "demo/recommended", "replay": False},
}
LONG_RUN = {
    "generation_batch_size": 32,
    "per_device_train_batch_size": 16,
    "gradient_accumulation_steps": 2,
    "max_steps": 100_000,
}
AS_PUBLISHED = {"rewrite_show_answer": True, "rewrite_new_numbers": True}
"""The published figures were measured with these."""
SAMPLES = {"sweep": 2, "final": 4}
_COUNTED = ("tokens/", "rewrites/asked", "rewrites/accepted", "rewrites/carried_back", "resampled/", "seconds/")
_BATCH = 160


@dataclass(frozen=True)
class Run:
    phase: str
    method: str | None = None
    """None is the model before training."""
    rate: float = 0.0
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.phase}-{self.method}-{self.rate:g}-{self.seed}" if self.method else f"{self.phase}-before"


@dataclass(frozen=True)
class Bench:
    folder: Path
    model: str
    tokens: int

    def path(self, run: Run) -> Path:
        return self.folder / f"{run}.json"

    def read(self, run: Run) -> dict[str, Any]:
        return json.loads(self.path(run).read_text())

    def run(self, run: Run) -> None:
        start = time.process_time()
        with self.path(run).with_suffix(".log").open("w", buffering=1) as log, redirect_stdout(log):
            trainer, wording = self._trainer(run)
            training = _train(trainer) if run.method else {}
        trainer.ref_model = trainer.model.zero_grad()  # for their memory
        problems = load_problems(str(self.folder / f"{run.phase}.jsonl"), **wording)
        result = score(trainer, list(problems), run.phase) | training | {"seconds": round(time.process_time() - start)}
        with replacing(self.path(run)) as file:
            file.write(json.dumps(result).encode())
        print(f"{run}  pass@1 {result['pass@1']:.3f}  {result['seconds']} s", flush=True)

    def _trainer(self, run: Run) -> tuple[CLPOTrainer, dict[str, Any]]:
        """As `clpo train` builds it, and the wording of its prompts."""
        given = {"model_name_or_path": self.model, "dataset_name": self.folder / "train.jsonl", "seed": run.seed}
        given |= {"max_generated_tokens": self.tokens, "learning_rate": run.rate, "output_dir": self.folder / str(run)}
        given |= METHODS[run.method or "grpo"] | LONG_RUN | AS_PUBLISHED
        options = parse_options("train", "", given)
        checked = preflight(options)
        trainer = build_trainer(options, checked.problems, checked.engine_length, recipe_of(options, checked.problems))
        return trainer, {name: getattr(options.data, name) for name in ("instruction", "system_prompt")}


class _ReturnMemory(TrainerCallback):
    """Each pass has another size, so glibc's heap fills with holes, and would grow past 12 GB in a run."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % 4 == 0 and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)


def _train(trainer: CLPOTrainer) -> dict[str, Any]:
    trainer.add_callback(_ReturnMemory)
    trainer.train()
    records = read_records(Path(trainer.args.output_dir) / FILE_NAME)
    rollouts = [record["metrics"] for record in records if record["type"] == "rollout"]
    totals: Counter[str] = Counter()
    for metrics in rollouts:
        totals.update({name: n for name, n in metrics.items() if name.startswith(_COUNTED)})
    return {"rollouts": len(rollouts), **totals}


def score(trainer: CLPOTrainer, problems: list[dict[str, Any]], phase: str) -> dict[str, Any]:
    """At the run's temperature and limit. A final score also lets the completions that reach the limit go on."""
    tokenizer, limit, samples = trainer.processing_class, trainer.max_completion_length, SAMPLES[phase]
    ordered = sorted(problems, key=lambda row: (len(row["problem"]), row["problem"]))
    rows, room = [row for row in ordered for _ in range(samples)], limit * (2 if phase == "final" else 1)
    chats = [row["prompt"] for row in ordered]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    with trainer.accelerator.autocast():
        drawn = sample(trainer.model.eval(), tokenizer, prompts, samples, room, trainer.temperature, _BATCH // samples)
    replies, entropies = drawn

    def right(most: int) -> dict[str, int]:
        cut_off = [tokenizer.eos_token_id not in ids[:most] for ids in replies]
        texts, golds = tokenizer.batch_decode(replies, skip_special_tokens=True), [row["solution"] for row in rows]
        rewards = math_reward(texts, golds, lenient=True, completion_truncated=cut_off)
        solved = Counter(row["problem"] for row, reward in zip(rows, rewards, strict=True) if reward == 1)
        return {row["problem"]: solved[row["problem"]] for row in problems}

    counts = right(limit)
    return {
        **{f"pass@{k}": fmean(pass_at_k(samples, count, k) for count in counts.values()) for k in (1, samples)},
        "pass@1_with_room": fmean(right(room).values()) / samples,
        "entropy": sum(entropies[:limit]) / sum(min(len(ids), limit) for ids in replies),
        "cut_off": fmean(tokenizer.eos_token_id not in ids[:limit] for ids in replies),
        "length": fmean(min(len(ids), limit) for ids in replies),
        "right": list(counts.values()),
    }
