"""Sampling without vLLM, beside stock `GRPOTrainer`'s: 8 MAWPS problems x 8, with the demo's model, prompt and limit.

python -m benchmarks.generation --data FOLDER    # holds mawps_*.jsonl
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from trl import GRPOConfig, GRPOTrainer

from benchmarks.real_model.problems import split
from clpo_trl import CLPOConfig, CLPOTrainer, load_problems, math_reward
from clpo_trl._commands.recipes import read_recipe
from clpo_trl._sampling.engine import Request

PROBLEMS, G, TURNS = 8, 8, 2
DATA = Path("../shared/data/easy")


def samplers(data: Path, folder: str, bf16: bool) -> dict[str, Callable[[int], list[list[int]]]]:
    """From a seed to the completions, by the call through which each trainer samples."""
    if not (files := sorted(data.glob("mawps_*.jsonl"))):
        raise FileNotFoundError(f"{data} holds no mawps_*.jsonl")
    recipe, path = read_recipe("demo/clpo"), Path(folder, "problems.jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in split(files, PROBLEMS)["final"]))
    wording = {name: recipe[name] for name in ("instruction", "system_prompt")}
    problems = load_problems(str(path), drop_benchmark_overlap=False, **wording)
    limit, temperature = recipe["max_completion_length"], recipe["temperature"]
    options: dict[str, Any] = {"max_completion_length": limit, "temperature": temperature, "num_generations": G}
    options |= {"output_dir": folder, "use_cpu": True, "bf16": bf16, "generation_batch_size": PROBLEMS * G}
    stock = GRPOTrainer(recipe["model_name_or_path"], math_reward, GRPOConfig(**options), problems)
    ours = CLPOTrainer(recipe["model_name_or_path"], math_reward, CLPOConfig(**options), problems)
    ours.ref_model, tokenizer = None, ours.processing_class
    for trainer in (stock, ours):  # as `train()` does, which brings in mixed precision
        trainer.model = trainer.model_wrapped = trainer.accelerator.prepare(trainer.model)
    prompts = tokenizer.apply_chat_template(list(problems["prompt"]), add_generation_prompt=True, return_dict=False)
    asked = [ids for ids in prompts for _ in range(G)]

    def by_stock(seed: int) -> list[list[int]]:
        torch.manual_seed(seed)
        return stock._generate_single_turn(asked, None, {}, G)[0]

    def by_ours(seed: int) -> list[list[int]]:
        seeded = enumerate(asked, start=seed * len(asked))
        requests = [Request(ids, limit, temperature, its, [tokenizer.eos_token_id]) for its, ids in seeded]
        return [output.token_ids for output in ours._sampler.backend.generate(requests)]

    return {"trl": by_stock, "our": by_ours}


def peak_gb(sample: Callable[[int], Any]) -> float:
    """Of the tensors that are alive at once, beyond the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        sample(0)
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns()))) / 2**30


def measure(data: Path = DATA, bf16: bool = False) -> dict[str, float]:
    """In processor time on one thread. The turn that counts memory warms up, and who goes first then alternates."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        sides = samplers(data, folder, bf16)
        results = {f"{side}_peak_gb": peak_gb(sample) for side, sample in sides.items()}
        turns: dict[str, list[tuple[float, int]]] = {side: [] for side in sides}
        for turn in range(1, TURNS + 1):
            for side in sorted(sides, reverse=bool(turn % 2)):
                start = time.process_time()
                tokens = sum(map(len, sides[side](turn)))
                turns[side].append((time.process_time() - start, tokens))
    for side, its in turns.items():
        results[f"{side}_seconds"], results[f"{side}_tokens"] = map(fmean, zip(*its, strict=True))
    return {"generation_over_trl": results["our_seconds"] / results["trl_seconds"], **results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--bf16", action="store_true", help="In mixed precision, and not in float32.")
    for name, value in measure(**vars(parser.parse_args())).items():
        print(f"{name:20} {value:.3f}")


if __name__ == "__main__":
    main()
