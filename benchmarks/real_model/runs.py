"""Train one run from its recipe, score it, and keep only the scores."""

import ctypes
import json
import threading
import time
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import TrainerCallback

from benchmarks.real_model.plan import SAMPLES, Run
from benchmarks.scoring import sample
from clpo_trl import CLPOTrainer, load_problems, math_reward
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import preflight
from clpo_trl._commands.train import build_trainer, recipe_of
from clpo_trl._runs.log import FILE_NAME, read_records

_COUNTED = ("tokens/", "seconds/", "batch/originals", "batch/rewrites", "forced/", "failed/", "rewrites/asked")
_BATCH, _HALFWAY_SAMPLES = 160, 2


@dataclass(frozen=True)
class Bench:
    folder: Path
    """For the problems and the logs."""
    record: Path
    """A line for each run that has ended."""

    def read(self) -> dict[Run, dict[str, Any]]:
        lines = self.record.read_text().splitlines() if self.record.exists() else []
        return {Run(**result.pop("run")): result for result in map(json.loads, lines)}

    def missing(self, runs: list[Run]) -> list[Run]:
        done = self.read()
        return [run for run in runs if run not in done]

    def run(self, run: Run) -> None:
        start = time.process_time()
        threading.Thread(target=_give_memory_back, daemon=True).start()
        with (self.folder / f"{run}.log").open("w", buffering=1) as log, redirect_stdout(log):
            trainer, wording = self._trainer(run)
            problems = list(load_problems(str(self.folder / f"{run.phase}.jsonl"), **wording))
            result = _train(trainer, problems, run.is_scored_halfway) if run.method else {}
        trainer.ref_model = trainer.model.zero_grad()  # for their memory
        result |= score(trainer, problems, SAMPLES, room=2)
        result |= {"all_seconds": round(time.process_time() - start), "cpu": torch.backends.cpu.get_cpu_capability()}
        with self.record.open("a") as file:
            file.write(json.dumps({"run": asdict(run), **result}) + "\n")
        print(f"{run}  pass@1 {fmean(map(int, result['right'])) / SAMPLES:.3f}  {result['all_seconds']} s", flush=True)

    def _trainer(self, run: Run) -> tuple[CLPOTrainer, dict[str, Any]]:
        """As `clpo train` builds it, and the wording of its prompts."""
        files = {"dataset_name": self.folder / "train.jsonl", "output_dir": self.folder / str(run)}
        options = parse_options("train", "", run.options | files)
        checked = preflight(options)
        trainer = build_trainer(options, checked.problems, checked.engine_length, recipe_of(options, checked.problems))
        return trainer, {name: getattr(options.data, name) for name in ("instruction", "system_prompt")}


def _give_memory_back() -> None:
    """Each pass and each step of decoding has another size, so glibc's heap fills with gigabytes of holes."""
    while trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
        time.sleep(5)


class _Halfway(TrainerCallback):
    """Scores the model after the rollout that should end nearest to half of the budget."""

    def __init__(self, trainer: CLPOTrainer, problems: list[dict[str, Any]]) -> None:
        self._trainer, self._problems = trainer, problems
        self.result: dict[str, Any] = {}
        self.seconds = 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        (rollouts, inside), tokens = divmod(state.global_step, args._steps_per_rollout), self._trainer._run.generated
        if not (self.result or inside) and tokens * (1 + 0.5 / rollouts) >= args.max_generated_tokens / 2:
            start = time.process_time()
            right = score(self._trainer, self._problems, _HALFWAY_SAMPLES, room=1)["right"]
            self.result = {"tokens": tokens, "samples": _HALFWAY_SAMPLES, "right": right}
            self.seconds = time.process_time() - start


def _train(trainer: CLPOTrainer, problems: list[dict[str, Any]], is_scored_halfway: bool) -> dict[str, Any]:
    halfway = _Halfway(trainer, problems)
    if is_scored_halfway:
        trainer.add_callback(halfway)
    start = time.process_time()
    trainer.train()
    seconds = round(time.process_time() - start - halfway.seconds)
    records = read_records(Path(trainer.args.output_dir) / FILE_NAME)
    rollouts = [record["metrics"] for record in records if record["type"] == "rollout"]
    totals: Counter[str] = Counter()
    for metrics in rollouts:
        totals.update({name: n for name, n in metrics.items() if name.startswith(_COUNTED) and n})
    result = {"rollouts": len(rollouts), "tokens": rollouts[-1]["generated_tokens"], "seconds": seconds}
    return result | {"totals": {name: round(n) for name, n in totals.items()}, "halfway": halfway.result}


def score(trainer: CLPOTrainer, problems: list[dict[str, Any]], samples: int, room: int) -> dict[str, Any]:
    """At the run's temperature, and never interrupted. The completions go on to `room` times the limit.

    `right` has a digit for each problem: how many of its samples were right.
    """
    tokenizer, limit = trainer.processing_class, trainer.max_completion_length
    ordered = sorted(problems, key=lambda row: (len(row["problem"]), row["problem"]))
    rows, chats = [row for row in ordered for _ in range(samples)], [row["prompt"] for row in ordered]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    model, batch = trainer.model.eval(), _BATCH // samples
    replies, entropies = sample(model, tokenizer, prompts, samples, room * limit, trainer.temperature, batch)

    def right(most: int) -> str:
        cut_off = [tokenizer.eos_token_id not in ids[:most] for ids in replies]
        texts, golds = tokenizer.batch_decode(replies, skip_special_tokens=True), [row["solution"] for row in rows]
        rewards = math_reward(texts, golds, lenient=True, completion_truncated=cut_off)
        solved = Counter(row["problem"] for row, reward in zip(rows, rewards, strict=True) if reward == 1)
        return "".join(str(solved[row["problem"]]) for row in problems)

    return {
        "entropy": round(sum(entropies[:limit]) / sum(min(len(ids), limit) for ids in replies), 4),
        "cut_off": round(fmean(tokenizer.eos_token_id not in ids[:limit] for ids in replies), 4),
        "length": round(fmean(min(len(ids), limit) for ids in replies), 2),
        "right": right(limit),
        "right_with_room": right(room * limit),
    }
