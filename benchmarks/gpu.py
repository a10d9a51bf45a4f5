"""Time and memory on one GPU at Qwen3's real shapes, beside what `clpo check` models. The weights are random.

python -m benchmarks.gpu    # needs bitsandbytes, 80 GB on the card, and 22 GB of temporary disk
"""

import argparse
import json
import multiprocessing
import random
import tempfile
import time
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM

from benchmarks import markdown
from benchmarks.passes import timed
from clpo_trl._commands import memory, schedule
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import preflight
from clpo_trl._commands.train import build_trainer, recipe_of
from clpo_trl._sampling import transformers_engine
from clpo_trl._sampling.engine import Output, Request
from tests.tiny import qwen3_config, tiny_tokenizer

GROUP, ROWS, STEPS, CONTEXT = 4, 16, 16, 1024
_LORA = {"config": "qwen3-8b/lora"}
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "0.6B in fp16": ("0.6B", 2048, {"bf16": False, "fp16": True}),
    "1.7B": ("1.7B", 4096, {}),
    "1.7B with LoRA": ("1.7B", 4096, _LORA),
    "8B with LoRA": ("8B", 8192, _LORA),
    "8B with LoRA in 4 bits": ("8B", 8192, _LORA | {"load_in_4bit": True}),
    # FSDP2 computes on weights in bf16 too. One card has no room for a master copy or a reference.
    "8B with weights in bf16": ("8B", 8192, {"dtype": "bfloat16", "beta": 0.0, "hard_kl_scale": 1.0}),
}


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def tokens(count: int) -> list[int]:
    return random.choices(range(200), k=count)


def save_model(folder: Path) -> None:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(qwen3_config(folder.name), dtype=torch.bfloat16).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    torch.cuda.empty_cache()


def pass_seconds(trainer: Any, length: int) -> float:
    """Two rollouts of one group, whose completions are given and all at the limit. The first is not timed."""
    spent = [timed(trainer, "compute_loss", clock=clock), timed(trainer.accelerator, "backward", clock=clock)]

    def given(requests: list[Request]) -> Any:
        for seconds in spent:
            seconds.clear()
        return enumerate(Output([*tokens(length - 1), one.stop_ids[0]]) for one in requests)

    with patch.object(trainer._sampler.backend.engine, "generate", given), redirect_stdout(StringIO()):
        trainer.train()
    return sum(sum(seconds.values()) for seconds in spent) / GROUP


def step_seconds(trainer: Any) -> float:
    """Without the reading of the prompts, which differ in length so that they are padded."""
    engine, times = trainer._sampler.backend.engine, []
    requests = [Request(tokens(CONTEXT + row // GROUP), 3 + STEPS, 1.0, row) for row in range(ROWS)]
    hook = trainer.model.eval().get_input_embeddings().register_forward_hook(lambda *_: times.append(clock()))
    with hook, patch.object(engine, "_batch_size", ROWS):
        list(engine.generate(requests))
    return (times[-1] - times[-1 - STEPS]) / STEPS


def measure(name: str, folder: Path) -> dict[str, float]:
    shape, length, own = CASES[name]
    flags = {"config": "qwen3-8b/clpo", "model_name_or_path": folder / shape, "output_dir": folder / "run" / name}
    flags |= {"dataset_name": Path(__file__).parents[1] / "recipes" / "demo" / "problems.jsonl"}
    flags |= {"reward_funcs": ["benchmarks.memory.alternating"], "restructure": "none", "max_completion_length": length}
    flags |= {"generation_batch_size": GROUP, "gradient_accumulation_steps": GROUP, "max_steps": 2, "warmup_steps": 0}
    flags |= {"use_vllm": False, "push_to_hub": False, "drop_benchmark_overlap": False, "validation_size": 0}
    options = parse_options("train", "", flags | {"save_strategy": "no"} | own)
    checked, row = preflight(options), schedule.PROMPT + length
    trainer = build_trainer(options, checked.problems, checked.engine_length, recipe_of(options, checked.problems))
    found = {"tokens": length, "pass": pass_seconds(trainer, length), "gb": torch.cuda.max_memory_allocated() / 2**30}
    found["step"] = step_seconds(trainer)
    with patch.object(transformers_engine, "_without_cudnn_attention", nullcontext):
        found["step_with_cudnn"] = step_seconds(trainer)

    (estimate,) = memory.Footprint(options, checked.model, schedule.PROMPT, length, card=80).phases().values()
    forwards = schedule.training_forwards(options.config, options.model.use_peft)
    engines = schedule.engines_of(options.config, checked.model)
    return found | {
        "gb_modelled": estimate.resident + estimate.training,
        "pass_modelled": forwards * schedule.forward_seconds(checked.model, row),
        "step_modelled": (engines.weights + ROWS * CONTEXT * engines.token) / schedule.BANDWIDTH + engines.overhead,
    }


def table(cases: dict[str, dict[str, float]]) -> str:
    rows = [
        [
            name,
            f"{its['tokens']:,}",
            f"{its['gb']:.1f} ({its['gb_modelled']:.1f})",
            f"{its['pass']:.2f} ({its['pass_modelled']:.2f})",
            f"{1000 * its['step']:.0f} ({1000 * its['step_modelled']:.0f})",
            f"{its['step'] / its['step_with_cudnn']:.2f}",
        ]
        for name, its in cases.items()
    ]
    head = ["Qwen3", "Tokens", "Peak GB", "A pass, in s", "A decoding step, in ms", "That step over cuDNN's"]
    return markdown.table(head, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/gpu.json"))
    args, cases = parser.parse_args(), {}
    machine = {"version": 1, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    fresh = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            if not (model := Path(folder) / CASES[name][0]).exists():
                save_model(model)
            cases[name] = fresh.apply(measure, (name, Path(folder)))
            args.output.write_text(json.dumps(machine | {"cases": cases}, indent=1) + "\n")
    print(table(cases))


if __name__ == "__main__":
    main()
