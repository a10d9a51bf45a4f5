"""A rollout's seconds on eight H100s, modelled: our own driver's requests, replayed on Qwen3-8B's recorded lengths.

Nothing here is a measurement. A tiny model's trainer runs the recipe's method, and a stand-in for its engine answers
each request with a recorded length and verdict. `clpo check`'s model of the GPUs then gives each call its seconds.
"""

import json
import random
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import Qwen3Config

from benchmarks import markdown
from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._commands import schedule
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._sampling.engine import MOST_IN_A_GROUP, Output, Request
from clpo_trl.methods import Lot
from clpo_trl.methods._choice import flat_keys

SCALE = 0.77
"""AIME24's lengths are shrunk until 60% pass 7,168 tokens, as 58% do on DAPO-Math-17k."""
ACCEPTED, REWRITING_SECONDS, FORCED_ANSWER, ROLLOUTS, GPUS = 0.9, 2, 16, 40, 8
_SHAPE = {"hidden_size": 4096, "num_hidden_layers": 36, "num_key_value_heads": 8, "vocab_size": 151936}
QWEN3_8B = ModelFacts(None, Qwen3Config(**_SHAPE), 8_190_735_360, 8_190_735_360, None, False)
ADDED: dict[str, dict[str, Any]] = {
    "interrupted": {"interrupt_at": 8100},
    "filtered": {"filter_groups": True, "beta": 0},
}
"""Savings that change the update, and have not paid on the real model."""
BEFORE = {"vllm_gpu_memory_utilization": 0.5}
"""The yardstick is commit 56e4088, whose engines also took 32 sequences, and whole groups."""


class Recorded:
    """An engine. A problem, and each of its rewrites, draws its samples from those of one recorded problem."""

    def __init__(self, trace: Path, tokenizer: Any) -> None:
        self._rows = [row for row in map(json.loads, trace.read_text().splitlines()) if row["set"] == "aime24"]
        self._tokenizer, self.calls = tokenizer, list[list[int]]()
        self.read_again = 0
        """The tokens of interrupted samples, as if the engine's cache had lost them all."""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output]]:
        outputs = list(map(self._output, requests))
        self.calls.append([len(output.token_ids) for output in outputs])
        return enumerate(outputs)

    def _output(self, request: Request) -> Output:
        end = self._tokenizer.eos_token_id
        if len(request.prompt_ids) > 1000:  # it has been interrupted
            self.read_again += len(request.prompt_ids)
            return Output([100] * FORCED_ANSWER + [end])
        prompt = self._tokenizer.decode(request.prompt_ids)
        row = random.Random(re.findall(r"\d+", prompt)[0]).choice(self._rows)
        place = random.Random(f"{prompt}/{request.seed % MOST_IN_A_GROUP}").randrange(len(row["tokens"]))
        # Its first token tells the reward whether it is right. One that is too long loses its end token.
        right, length = row["right"][place], int(row["tokens"][place] * SCALE)
        if length > request.max_tokens:  # the record has a forced answer for each 500 tokens
            right = row["right_if_stopped"][place][: int(request.max_tokens / SCALE / 500)][-1]
        return Output(([100 + int(right)] * (length - 1) + [end])[: request.max_tokens])


def _reward(completion_ids: list[list[int]], completion_truncated: list[bool], **columns: Any) -> list[float]:
    return [float(ids[0] == 101 and not cut) for ids, cut in zip(completion_ids, completion_truncated, strict=True)]


def _rewrite(questions: list[str], **columns: Any) -> list[str | None]:
    return [f"Put simply: {text}" if random.Random(text).random() < ACCEPTED else None for text in questions]


def recipe(name: str, **changes: Any) -> CLPOConfig:
    given = {"config": f"qwen3-8b/{name}", "num_processes": GPUS, **changes}
    return parse_options("check", "", given, dry_run=True).config


def requests_of(config: CLPOConfig, model: str, trace: Path, rollouts: int) -> tuple[Recorded, list[Lot]]:
    """The engine, which has the lengths in each of its calls, and what is trained on, over a whole run."""
    taken = ("num_generations", "generation_batch_size", "max_completion_length", "filter_groups", "method")
    taken += ("interrupt_at",)
    options = {name: getattr(config, name) for name in (*taken, *flat_keys(type(config._new_method())))}
    size = config._problems_per_rollout
    rows = Dataset.from_dict({"prompt": [f"Find the value of case {n}." for n in range(size * rollouts)]})
    rows = rows.add_column("solution", ["x"] * len(rows))
    with tempfile.TemporaryDirectory() as folder:
        args = CLPOConfig(output_dir=folder, use_cpu=True, bf16=False, **options)
        trainer = CLPOTrainer(model, _reward, args, rows, rewrite_func=_rewrite)
    trainer._sampler.backend.engine = engine = Recorded(trace, trainer.processing_class)
    trained, waiting = list[Lot](), list[Any]()
    for number in range(rollouts):
        problems, is_last = [rows[number * size + n] for n in range(size)], number == rollouts - 1
        rollout = trainer._driver.roll_out(
            trainer.method, problems, trainer.state, str(number), (), waiting, lambda _, last=is_last: last
        )
        trained += rollout.lots
        waiting = rollout.waiting
    return engine, trained


def _seconds(config: CLPOConfig, calls: Iterable[float], trained: list[Lot], rollouts: int) -> dict[str, float]:
    generation = sum(calls) / rollouts + REWRITING_SECONDS * (config.restructure != "none")
    lengths = (row.sample.length for lot in trained for row in lot.rows)
    passes = sum(schedule.row_seconds(config, QWEN3_8B, False, length) for length in lengths) / GPUS / rollouts
    return {"generation": generation, "passes": passes, "all": generation + passes + schedule.other_seconds(QWEN3_8B)}


def measure(model: str, trace: Path, rollouts: int = ROLLOUTS) -> dict[str, dict[str, float]]:
    """For each schedule, the seconds of a rollout's generation, of its passes, and in all."""
    found = {}
    for name in ("clpo", "fast"):
        engine, trained = requests_of(config := recipe(name), model, trace, rollouts)
        if name == "clpo":
            engines = replace(schedule.engines_of(recipe(name, **BEFORE), QWEN3_8B), slots=32)
            calls = [max(map(engines.decode, _in_blocks(its))) for its in engine.calls]
            found["before"] = _seconds(config, calls, trained, rollouts)
        found[name] = _seconds(
            config, map(schedule.engines_of(config, QWEN3_8B).round, engine.calls), trained, rollouts
        )
    return found


def mixed_groups(model: str, trace: Path, rollouts: int = ROLLOUTS) -> dict[str, dict[str, float]]:
    """For each recipe, the groups of a rollout that can teach something, and how many a GPU-hour buys."""
    found, recipes = {}, {name: recipe(name) for name in ("grpo", "clpo", "recommended")}
    for name, config in (recipes | {name: recipe("recommended", **its) for name, its in ADDED.items()}).items():
        engine, trained = requests_of(config, model, trace, rollouts)
        engines = schedule.engines_of(config, QWEN3_8B)
        calls = [*map(engines.round, engine.calls), engine.read_again * engines.weights / schedule.FLOPS / GPUS]
        seconds = _seconds(config, calls, trained, rollouts)["all"]
        mixed = sum(bool(lot.group and lot.group.mixed) for lot in trained) / rollouts
        found[name] = {"mixed": mixed, "seconds": seconds, "per_gpu_hour": mixed * 3600 / seconds / GPUS}
    return found


def mixed_table(found: dict[str, dict[str, float]]) -> str:
    names = {name: f"`{name}`" for name in found} | {
        name: "`recommended` with " + " and ".join(f"`{key}: {json.dumps(value)}`" for key, value in its.items())
        for name, its in ADDED.items()
    }
    rows = [
        [names[n], f"{its['mixed']:.1f}", f"{its['seconds']:.0f}", f"{its['per_gpu_hour']:.0f}"]
        for n, its in found.items()
    ]
    return markdown.table(["Modelled", "Mixed groups in a rollout", "Its seconds", "Mixed groups for a GPU-hour"], rows)


def _in_blocks(lengths: list[int]) -> list[list[int]]:
    size = -(-len(lengths) // GPUS)
    return [lengths[start : start + size] for start in range(0, len(lengths), size)]
