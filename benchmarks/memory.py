"""The memory that `clpo check` counts, beside the peak of the live tensors in a real run on the CPU.

python -m benchmarks.memory    # the demo's model; the quantised case needs bitsandbytes
"""

import argparse
import gc
import tempfile
import weakref
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import markdown
from clpo_trl._commands.memory import Footprint
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import preflight
from clpo_trl._commands.train import build_trainer, recipe_of
from clpo_trl._files import GB

_LORA = {"use_peft": True, "lora_target_modules": ["all-linear"], "optim": "adamw_torch_fused"}
_LONG = {"max_completion_length": 256}
CASES: dict[str, dict[str, Any]] = {
    "AdamW": {"optim": "adamw_torch_fused"},
    "Adafactor": {},
    "SGD, no reference, long rows": {"optim": "sgd", "beta": 0.0, **_LONG},
    "AdamW in bf16 passes": {"optim": "adamw_torch_fused", "bf16": True},
    "LoRA on bf16, long rows, checkpointing": _LORA | _LONG | {"dtype": "bfloat16", "activation_checkpointing": True},
    "LoRA in 4 bits": _LORA | {"load_in_4bit": True, "activation_checkpointing": True},
    "8-bit AdamW": {"optim": "adamw_8bit"},
}
NEED_BITSANDBYTES = ("LoRA in 4 bits", "8-bit AdamW")


class LiveTensors(TorchDispatchMode):
    """Counts each storage from the first operation that touches it until it is freed.

    Unlike the profiler's count of allocations, it includes the weights that were loaded before it began.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.now = self.peak = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves((args, kwargs, result)):
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.is_cpu:
                self._count(tensor.untyped_storage())
        return result

    def _count(self, storage: torch.UntypedStorage) -> None:
        if (key := id(storage)) not in self.sizes:
            self.sizes[key] = storage.nbytes()
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self._free, key)

    def _free(self, key: int) -> None:
        self.now -= self.sizes.pop(key)


def alternating(completions: list[Any], **_: Any) -> list[float]:
    return [float(row % 2) for row in range(len(completions))]


def measure(own: dict[str, Any]) -> tuple[float, float]:
    """The GB that live in two rollouts, and that are counted.

    The count is of the worst case, so the run is one: all rows reach the limit, and none shares its prompt in a pass.
    """
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        (data := Path(folder, "sums.csv")).write_text("problem,answer\nWhat is 2 + 3?,5\nWhat is 4 + 5?,9\n")
        flags = {"config": "demo/grpo", "dataset_name": data, "output_dir": Path(folder, "run"), "use_cpu": True}
        flags |= {"max_steps": 2, "num_generations": 2, "generation_batch_size": 4, "per_device_train_batch_size": 1}
        flags |= {
            "gradient_accumulation_steps": 4,
            "max_completion_length": (length := own.get("max_completion_length", 40)),
        }
        flags |= {"reward_funcs": ["benchmarks.memory.alternating"], "drop_benchmark_overlap": False, "bf16": False}
        flags |= {"system_prompt": "Add.", "instruction": "", "generation_kwargs": {"min_new_tokens": length}}
        options = parse_options("train", "", flags | own)
        checked = preflight(options)
        lengths = checked.problems.longest_prompt, options.config.max_completion_length
        (counted,) = Footprint(options, checked.model, *lengths).phases().values()
        trainer = build_trainer(options, checked.problems, checked.engine_length, recipe_of(options, checked.problems))
        gc.collect()
        with LiveTensors() as live:
            trainer.train()
    return live.peak / GB, counted.peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args, rows = parser.parse_args(), []
    for name in args.cases:
        if name not in NEED_BITSANDBYTES or find_spec("bitsandbytes"):
            live, counted = measure(CASES[name] | {"model_name_or_path": args.model})
            rows.append([name, f"{live:.2f}", f"{counted:.2f}", f"{counted / live:.2f}"])
    print(markdown.table(["Run", "Live GB", "Counted GB", "Counted over live"], rows))


if __name__ == "__main__":
    main()
