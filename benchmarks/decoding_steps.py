"""The steps of real vLLM in a rollout with `defer_rewrites`, over those without. The last line is a JSON object.

    .venv-rig/bin/python -m benchmarks.decoding_steps TRACE

TRACE holds Qwen3-8B's recorded lengths and verdicts, in a line of JSON for each problem. `CLPOTrainer` runs the
paper's rollout on a tiny random model. The engine decodes each sample to its recorded length, scaled down, and the text
is then replaced by one with the recorded verdict. Both sides get the same draws. One engine stands for four.

The first rollout has no deferred rewrites to solve, and the last also solves its own. The ratio is over those between,
as are 198 of the paper's 200. A CPU's time goes by tokens and not by steps, so the seconds say nothing about a GPU.
"""

import argparse
import json
import math
import os
import random
import sys
import tempfile
import time
from itertools import pairwise, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from tests.rig import rig_env

SCALE = 128
"""Recorded tokens for each token here."""
SHRINK = 0.77
"""AIME24's lengths, shrunk until 60% pass 7,168 tokens. On DAPO-Math-17k, 58% do."""
PROBLEMS, GROUP, PROMPT, LIMIT, REWRITE, ACCEPTED = 64, 4, 150, 8192, 512, 0.9
BLOCK, NAME = 32, 3
"""Tokens of a block of the rig's cache, and of a problem here."""


def recorded(rows: list[dict[str, Any]], name: str, place: int) -> tuple[int, str, bool]:
    """A solution's length and text, and whether it ends. A rewrite is as hard as its original, which ends alike."""
    row = random.Random(name[1:]).choice(rows)
    index = random.Random(f"{name}/{place}").randrange(len(row["tokens"]))
    tokens = row["tokens"][index] * SHRINK
    ends = tokens <= LIMIT
    return max(2, math.ceil(min(tokens, LIMIT) / SCALE)), "R" if ends and row["right"][index] == "1" else "W", ends


def rewritten(name: str) -> tuple[int, str, bool]:
    """Their lengths are not recorded, so each takes its limit. One that does not end is rejected."""
    return REWRITE // SCALE, f"b{name[1:]}", random.Random(f"accepted/{name}").random() < ACCEPTED


def cached_tokens() -> float:
    """Of all the fast recipe's engines on 8 H100s. Each holds the weights, and 8 bits for each key and value."""
    from clpo_trl._commands.recipes import merged, read_layers

    recipe = merged(list(read_layers("qwen3-8b/fast").values()))
    share, width = recipe["vllm_gpu_memory_utilization"], recipe["vllm_tensor_parallel_size"]
    return float(8 // width * (width * (share * 80 - 2) * 2**30 - 16.4e9) / 73_728)


def measure(model: str, rows: list[dict[str, Any]], rollouts: int, defer: bool) -> list[dict[str, float]]:
    """The steps, the seconds and the sampled tokens of each rollout, with its updates."""
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback

    from clpo_trl import CLPOConfig, CLPOTrainer
    from clpo_trl._sampling.engine import MOST_IN_A_GROUP

    # As many sequences of the full length as the fast recipe's cache holds, since a block here is half a sequence.
    blocks = int(cached_tokens() / (PROMPT + LIMIT)) * math.ceil((NAME + LIMIT // SCALE) / BLOCK)
    room = {"block_size": BLOCK, "num_gpu_blocks_override": blocks, "max_num_seqs": 1024}  # an H100's default
    config = CLPOConfig(
        output_dir=f"{model}/run-{defer}",
        defer_rewrites=defer,
        num_generations=GROUP,
        generation_batch_size=PROBLEMS * GROUP,
        per_device_train_batch_size=PROBLEMS,
        gradient_accumulation_steps=GROUP,
        max_steps=rollouts,
        max_completion_length=LIMIT // SCALE,
        rewrite_max_completion_length=REWRITE // SCALE,
        simplify_template="{question}",
        diversify_template="{question}",
        generation_kwargs={"ignore_eos": True},
        use_cpu=True,
        bf16=False,
        use_vllm=True,
        vllm_max_model_length=128,
        vllm_engine_kwargs=room,
        max_sampler_gap=None,  # the text is not the one that was sampled
        save_strategy="no",
        disable_tqdm=True,
    )
    names = ["a" + "".join(letters) for letters in product(ascii_lowercase, repeat=NAME - 1)][: rollouts * PROBLEMS]
    trainer = CLPOTrainer(
        model,
        lambda completions, **_: [float(text.startswith("R")) for text in completions],
        config,
        Dataset.from_dict({"prompt": names, "solution": ["77"] * len(names)}),
    )
    backend, engine, tokenizer = (
        trainer._sampler.backend,
        trainer.vllm_generation.llm.llm_engine,
        trainer.processing_class,
    )
    generate, step, counts, marks = backend.generate, engine.step, {"steps": 0, "tokens": 0}, []

    def counted_step() -> Any:
        counts["steps"] += 1
        return step()

    def replay(requests: list[Any]) -> list[Any]:
        plans = [
            recorded(rows, name, request.seed % MOST_IN_A_GROUP) if request.is_solution else rewritten(name)
            for request in requests
            for name in [tokenizer.decode(request.prompt_ids)]
        ]
        outputs = generate(
            [its._replace(max_tokens=n, stop_ids=()) for its, (n, _, _) in zip(requests, plans, strict=True)]
        )
        assert [len(output.token_ids) for output in outputs] == [length for length, _, _ in plans]
        counts["tokens"] += sum(length for length, _, _ in plans)
        return [
            output._replace(
                token_ids=tokenizer.encode(text.ljust(length - ends, "x")) + [tokenizer.eos_token_id] * ends
            )
            for output, (length, text, ends) in zip(outputs, plans, strict=True)
        ]

    class Marks(TrainerCallback):
        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            marks.append(counts | {"seconds": time.perf_counter()})

        on_train_begin = on_step_end

    backend.generate, engine.step = replay, counted_step
    trainer.add_callback(Marks())
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return [{key: after[key] - before[key] for key in after} for before, after in pairwise(marks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--rollouts", type=int, choices=range(3, 11), default=5, help="with the first and the last")
    args = parser.parse_args()
    rows = [row for row in map(json.loads, args.trace.read_text().splitlines()) if row["set"] == "aime24"]
    os.environ.update(rig_env())  # before vLLM is imported
    sys.path += os.environ["PYTHONPATH"].split(os.pathsep)
    from tests.tiny import save_tiny_model

    with tempfile.TemporaryDirectory() as folder:
        model = save_tiny_model(folder, chat=False)
        sides = {name: measure(model, rows, args.rollouts, name == "deferred") for name in ("deferred", "not_deferred")}
    result = {
        key: {name: round(sum(its[key] for its in side[1:-1]), 1) for name, side in sides.items()}
        for key in ("steps", "seconds", "tokens")
    }
    each = {name: [its["steps"] for its in side] for name, side in sides.items()}
    ratio = result["steps"]["deferred"] / result["steps"]["not_deferred"]
    print(json.dumps({"fast_decoding_steps": ratio, "rollouts": args.rollouts - 2, **result, "steps_by_rollout": each}))


if __name__ == "__main__":
    main()
