"""Train one run with the `clpo` command, score it, and keep only the scores."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl._data import DataOptions
from clpo_trl._jobs.output_folder import is_finished
from clpo_trl._jobs.recipes import read_recipe
from clpo_trl._prompts import make_prompt, render
from clpo_trl._report.evaluations import read_evaluation
from clpo_trl._report.sources import find_sources
from clpo_trl._runs.log import FILE_NAME, read_records

METHODS: dict[str, dict[str, Any]] = {
    "grpo": {"config": "demo/grpo"},
    "resample": {"config": "demo/clpo", "resample": True},
    "recommended": {"config": "demo/recommended"},
}
LONG_RUN = {
    "generation_batch_size": 32,
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 4,
}
LONG_RUN |= {"max_steps": 100_000, "save_strategy": "steps", "save_steps": 5, "save_total_limit": 1}
SAMPLES = {"sweep": 2, "final": 4}
_COUNTED = ("tokens/", "rewrites/carried_back", "resampled/rescued")
_WORDING = ("instruction", "system_prompt")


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
    dtype: str

    def path(self, run: Run) -> Path:
        return self.folder / f"{run}.json"

    def read(self, run: Run) -> dict[str, Any]:
        return json.loads(self.path(run).read_text())

    def run(self, run: Run) -> None:
        start, work = time.monotonic(), self.folder / str(run)
        training = self._train(run, work / "model") if run.method else {}
        scores = self._score(run, str(work / "model") if run.method else self.model, work / "eval")
        result = scores | training | {"seconds": round(time.monotonic() - start)}
        self.path(run).with_suffix(".tmp").write_text(json.dumps(result))
        self.path(run).with_suffix(".tmp").replace(self.path(run))
        for path in (*work.glob("model/checkpoint-*"), *work.glob("model/*.safetensors")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        print(f"{run}  pass@1 {result['pass@1']:.3f}  {result['seconds']} s", flush=True)

    def _train(self, run: Run, folder: Path) -> dict[str, Any]:
        if not is_finished(folder):
            options = {"model_name_or_path": self.model, "dataset_name": self.folder / "train.jsonl", "seed": run.seed}
            options |= {"max_generated_tokens": self.tokens, "learning_rate": run.rate}
            _clpo("train", folder, METHODS[run.method] | LONG_RUN | options)
        rollouts = [record["metrics"] for record in read_records(folder / FILE_NAME) if record["type"] == "rollout"]
        totals: Counter[str] = Counter()
        for metrics in rollouts:
            totals.update({name: n for name, n in metrics.items() if name.startswith(_COUNTED)})
        return {"rollouts": len(rollouts), **totals}

    def _score(self, run: Run, model: str, folder: Path) -> dict[str, Any]:
        recipe, samples = read_recipe("demo/clpo"), SAMPLES[run.phase]
        options = {key: recipe[key] for key in (*_WORDING, "max_completion_length", "temperature")}
        options |= {"model": model, "benchmarks": f"mawps={self.folder / run.phase}.jsonl", "num_samples": samples}
        _clpo("eval", folder, options | {"lenient": True, "dtype": self.dtype, "batch_size": 64})
        scores = read_evaluation(find_sources([folder]).results[0]).benchmarks["mawps"]
        _, *saved = map(json.loads, (folder / "samples.jsonl").read_text().splitlines())
        result = {f"pass@{k}": scores.pass_at[k].value for k in (1, samples)} | {"cut_off": scores.cut_off}
        result |= {"length": fmean(sample["tokens"] for sample in saved), "right": scores.right_by_problem}
        return result | {"entropy": self._entropy(model, [sample for sample in saved if sample["sample"] == 0], recipe)}

    def _entropy(self, name: str, samples: list[dict[str, Any]], recipe: dict[str, Any]) -> float:
        """In nats, at the sampling temperature, over the tokens of these completions."""
        model, tokenizer = (
            AutoModelForCausalLM.from_pretrained(name, dtype=self.dtype),
            AutoTokenizer.from_pretrained(name),
        )
        wording, entropies = DataOptions(**{key: recipe[key] for key in _WORDING}), []
        for sample in samples:
            prompt = tokenizer.encode(render(tokenizer, make_prompt(sample["problem"], wording), None))
            reply = tokenizer.encode(sample["completion"])
            with torch.no_grad():
                logits = model(torch.tensor([prompt + reply]), logits_to_keep=len(reply) + 1).logits[0].float()
            entropies += torch.special.entr((logits / recipe["temperature"]).softmax(-1)).sum(-1).tolist()
        return fmean(entropies)


def _clpo(command: str, folder: Path, options: dict[str, Any]) -> None:
    options = options | {"output_dir": folder}
    words = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".log"), "a") as log:
        code = subprocess.call([sys.executable, "-m", "clpo_trl", command, *words], stdout=log, stderr=log)
    if code:
        raise SystemExit(f"clpo {command} ended with {code}. See {os.path.relpath(log.name)}.")
