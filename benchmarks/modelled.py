"""A rollout's seconds on eight H100s, modelled: our own driver's requests, replayed on Qwen3-8B's recorded lengths.

Nothing here is a measurement. A tiny model's trainer runs the recipe's method, and a stand-in for its engine answers
each request with a recorded length and verdict. `clpo check`'s model of the GPUs then gives each call its seconds.
"""

import json
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset
from transformers import Qwen3Config

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._commands import schedule
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._sampling.engine import MOST_IN_A_GROUP, Output, Request
from clpo_trl.methods._choice import flat_keys

SCALE = 0.77
"""AIME24's lengths are shrunk until 60% pass 7,168 tokens, as 58% do on DAPO-Math-17k."""
ACCEPTED, REWRITING_SECONDS, ROLLOUTS, GPUS = 0.9, 2, 40, 8
_SHAPE = {"hidden_size": 4096, "num_hidden_layers": 36, "num_key_value_heads": 8, "vocab_size": 151936}
QWEN3_8B = ModelFacts(None, Qwen3Config(**_SHAPE), 8_190_735_360, 8_190_735_360, None, False)
BEFORE = {"vllm_gpu_memory_utilization": 0.5}
"""The yardstick is commit 56e4088, whose engines also took 32 sequences, and whole groups."""


class Recorded:
    """An engine. A problem, and each of its rewrites, draws its samples from those of one recorded problem."""

    def __init__(self, trace: Path, tokenizer: Any) -> None:
        self._rows = [row for row in map(json.loads, trace.read_text().splitlines()) if row["set"] == "aime24"]
        self._tokenizer, self.calls = tokenizer, list[list[int]]()

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output]]:
        outputs = list(map(self._output, requests))
        self.calls.append([len(output.token_ids) for output in outputs])
        return enumerate(outputs)

    def _output(self, request: Request) -> Output:
        prompt, end = self._tokenizer.decode(request.prompt_ids), self._tokenizer.eos_token_id
        row = random.Random(re.findall(r"\d+", prompt)[0]).choice(self._rows)
        place = random.Random(f"{prompt}/{request.seed % MOST_IN_A_GROUP}").randrange(len(row["tokens"]))
        # Its first token tells the reward whether it is right. One that is too long loses its end token.
        tokens = [100 + int(row["right"][place])] * (int(row["tokens"][place] * SCALE) - 1) + [end]
        return Output(tokens[: request.max_tokens])


def _reward(completion_ids: list[list[int]], completion_truncated: list[bool], **columns: Any) -> list[float]:
    return [float(ids[0] == 101 and not cut) for ids, cut in zip(completion_ids, completion_truncated, strict=True)]


def _rewrite(questions: list[str], **columns: Any) -> list[str | None]:
    return [f"Put simply: {text}" if random.Random(text).random() < ACCEPTED else None for text in questions]


def recipe(name: str, **changes: Any) -> CLPOConfig:
    given = {"config": f"qwen3-8b/{name}", "num_processes": GPUS, **changes}
    return parse_options("check", "", given, dry_run=True).config


def requests_of(config: CLPOConfig, model: str, trace: Path, rollouts: int) -> tuple[list[list[int]], list[int]]:
    """The lengths in each call of the engines, and those of the rows that are trained on, over a whole run."""
    taken = ("num_generations", "generation_batch_size", "max_completion_length", "filter_groups", "method")
    options = {name: getattr(config, name) for name in (*taken, *flat_keys(type(config._new_method())))}
    size = config._problems_per_rollout
    rows = Dataset.from_dict({"prompt": [f"Find the value of case {n}." for n in range(size * rollouts)]})
    rows = rows.add_column("solution", ["x"] * len(rows))
    with tempfile.TemporaryDirectory() as folder:
        args = CLPOConfig(output_dir=folder, use_cpu=True, bf16=False, **options)
        trainer = CLPOTrainer(model, _reward, args, rows, rewrite_func=_rewrite)
    trainer._sampler.backend.engine = engine = Recorded(trace, trainer.processing_class)
    trained, waiting = list[int](), list[Any]()
    for number in range(rollouts):
        problems, is_last = [rows[number * size + n] for n in range(size)], number == rollouts - 1
        rollout = trainer._driver.roll_out(
            trainer.method, problems, trainer.state, str(number), (), waiting, lambda _, last=is_last: last
        )
        trained += [row.sample.length for lot in rollout.lots for row in lot.rows]
        waiting = rollout.waiting
    return engine.calls, trained


def measure(model: str, trace: Path, rollouts: int = ROLLOUTS) -> dict[str, dict[str, float]]:
    """For each schedule, the seconds of a rollout's generation, of its passes, and in all."""

    def seconds(config: CLPOConfig, calls: list[float], trained: list[int]) -> dict[str, float]:
        generation = sum(calls) / rollouts + REWRITING_SECONDS
        passes = (
            fmean(schedule.row_seconds(config, QWEN3_8B, False, n) for n in trained) * len(trained) / GPUS / rollouts
        )
        return {
            "generation": generation,
            "passes": passes,
            "all": generation + passes + schedule.other_seconds(QWEN3_8B),
        }

    found = {}
    for name in ("clpo", "fast"):
        calls, trained = requests_of(config := recipe(name), model, trace, rollouts)
        if name == "clpo":
            engines = replace(schedule.engines_of(recipe(name, **BEFORE), QWEN3_8B), slots=32)
            found["before"] = seconds(config, [max(map(engines.decode, _in_blocks(its))) for its in calls], trained)
        found[name] = seconds(config, list(map(schedule.engines_of(config, QWEN3_8B).round, calls)), trained)
    return found


def _in_blocks(lengths: list[int]) -> list[list[int]]:
    size = -(-len(lengths) // GPUS)
    return [lengths[start : start + size] for start in range(0, len(lengths), size)]
