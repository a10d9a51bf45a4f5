"""`CLPOTrainer` beside stock `GRPOTrainer`, on the same model and the same completions.

Sampling is replaced by fixed completions, so that only the passes count. The two
trainers take turns step by step, so that a busy moment of the machine slows both. Memory is measured apart, with each
trainer in a fresh process.
"""

import multiprocessing
import os
import random
import resource
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
import transformers
from datasets import Dataset
from transformers import AutoTokenizer, PrinterCallback, Qwen3Config, Qwen3ForCausalLM
from trl import GRPOConfig, GRPOTrainer

from benchmarks import markdown
from clpo_trl import CLPOConfig, CLPOTrainer, math_reward
from clpo_trl._sampling.engine import Output

TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"
G, ROWS, SCALE = 4, 32, 32
THOUGHT = "So $x^2 + 3x = 17$, and we check the case in which the second term is \\frac{1}{2}. Wait, that fails.\n"
THINKING = (
    *(862, 1007, 1151, 1251, 1320, 1358, 1425, 1482, 1548, 1640, 1792, 1824, 1896, 1975, 2016, 2191),
    *(2408, 2477, 2616, 2765, 3065, 3271, 3560, 4006, 4583, 4896, 5645, 7038, 8192, 8192, 8192, 8192),
)
"""Quantiles of the lengths of 156 thinking completions in tianyi-lab/MiP-Overthinking, capped at 8,192 tokens."""
COLUMNS = ("Work", "Stock", "Ours", "Ratio (range)", "Target", "In user time", "In slots", "Our passes", "Peak GB")


@dataclass(frozen=True)
class Work:
    key: str
    name: str
    uneven: bool
    filtered: bool
    target: float

    def trainer(self, kind: Any, model: str) -> Any:
        """One update of one full pass, for each call of `train()`. Half of the groups are uniform."""
        lengths = [round((length if self.uneven else statistics.fmean(THINKING)) / SCALE) for length in THINKING]
        # Neighbours in length go to a uniform and a mixed group, so that the filter drops half of the tokens too.
        uniform = random.Random(0).sample(lengths[::2], ROWS // 2)
        mixed = random.Random(1).sample(lengths[1::2], ROWS // 2)
        ours = {"restructure": "none", "filter_groups": self.filtered, "hard_kl_scale": 1.0}
        options = {"per_device_train_batch_size": ROWS, "max_steps": 1} | (ours if kind is CLPOTrainer else {})
        return build(kind, model, uniform + mixed, [0, 4, 0, 4, 2, 1, 3, 2], beta=0.001, **options)


WORKS = (
    Work("even_passes", "Features off, rows of even length", False, False, 1.0),
    Work("uneven_passes", "Features off, uneven lengths", True, False, 0.65),
    Work("filtered_passes", "Uneven lengths, half of the groups filtered", True, True, 0.35),
)


def save_model(folder: str) -> None:
    """Qwen3-8B's proportions. With a real vocabulary, the head would be nearly all of the work, and not 8% of it."""
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER).train_new_from_iterator([THOUGHT], 2048, show_progress=False)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 64}
    config = Qwen3Config(vocab_size=2048, hidden_size=256, intermediate_size=768, num_hidden_layers=8, **heads)
    torch.manual_seed(0)
    Qwen3ForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def build(kind: Any, model: str, lengths: list[int], right: list[int], **options: Any) -> Any:
    """A trainer whose completions have these lengths, and of whose group i `right[i % len(right)]` are right."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    thought = tokenizer.encode(THOUGHT) * 400
    endings = [[*tokenizer.encode(f"\n</think>\nAnswer: {n}"), tokenizer.eos_token_id] for n in (41, 42)]
    completions = []
    for row, length in enumerate(lengths):
        ending = endings[row % G < right[row // G % len(right)]]
        completions.append(thought[: length - len(ending)] + ending)

    class Replaying(GRPOTrainer):
        def _generate_single_turn(self, prompt_ids: Any, *args: Any, **kwargs: Any) -> Any:
            return completions[: len(prompt_ids)], None, None

    config = (CLPOConfig if kind is CLPOTrainer else GRPOConfig)(
        output_dir=tempfile.mkdtemp(dir=model),
        use_cpu=True,
        bf16=False,
        use_bias_correction_kl=False,
        num_generations=G,
        generation_batch_size=len(lengths),
        max_completion_length=8192,
        activation_checkpointing=False,
        shuffle_dataset=False,
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    prompts = [f"{n % 10}+x?" for n in range(len(lengths) // G)]  # the real ones have 91 tokens, or 3 at this scale
    data = Dataset.from_dict({"prompt": prompts, "solution": ["42"] * len(prompts)})
    extra = {"rewrite_func": lambda questions, **_: [f"Add: {q}" for q in questions]} if kind is CLPOTrainer else {}
    trainer = (kind if kind is CLPOTrainer else Replaying)(model, math_reward, config, data, **extra)
    if kind is CLPOTrainer:
        trainer._sampler.backend.engine.generate = lambda requests: enumerate(map(Output, completions[: len(requests)]))
    trainer.remove_callback(PrinterCallback)
    return trainer


def user_time() -> float:
    """Leaves out the system's time, which goes to mapping fresh memory. On a GPU, torch keeps and reuses its memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_utime


def timed(trainer: Any, *names: str, clock: Callable[[], float] = time.process_time) -> Counter[str]:
    """The seconds that this trainer will spend in each of these methods."""
    seconds: Counter[str] = Counter()

    def timing(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            result = method(*args, **kwargs)
            seconds[name] += clock() - start
            return result

        return call

    for name in names:
        setattr(trainer, name, timing(name, getattr(trainer, name)))
    return seconds


def step_costs(trainer: Any) -> Callable[[], dict[str, float]]:
    """A function that trains one step. Its seconds are those of `training_step`, less those of the rewards."""
    whole, rewards, counts = "training_step", "_calculate_rewards", Counter[str]()
    clocks = {"seconds": timed(trainer, whole, rewards), "user": timed(trainer, whole, rewards, clock=user_time)}
    embedding = trainer.model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, ids, out: counts.update(slots=ids[0].numel(), passes=1))

    def step() -> dict[str, float]:
        for counter in (counts, *clocks.values()):
            counter.clear()
        with redirect_stdout(None):
            trainer.train()
        return {name: spent[whole] - spent[rewards] for name, spent in clocks.items()} | counts

    return step


def compare(model: str, work: Work, repeats: int) -> list[list[dict[str, float]]]:
    """For each repeat, stock's costs and ours. Who goes first alternates, and a first turn is not counted."""
    steps = [step_costs(work.trainer(kind, model)) for kind in (GRPOTrainer, CLPOTrainer)]
    return [[step() for step in steps[::order]][::order] for order in [(-1) ** n for n in range(repeats + 1)]][1:]


def peak_gb(model: str, work: Work, kind: Any) -> float:
    """Of the tensors that are alive at once, as a GPU counts it. The process's own peak varies with malloc's luck."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work.trainer(kind, model).train()
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns()))) / 2**30


def bookkeeping(model: str, problems: int) -> tuple[float, float, float]:
    """Seconds for a rollout in which every group is mixed and rewritten, with no model; then those of two parts."""
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": problems * G, "max_steps": 1}
    trainer = build(CLPOTrainer, model, [8192] * problems * G, [1, 2], beta=0.0, hard_kl_scale=1.0, **sizes)
    trainer.compute_loss = lambda *args, **kwargs: torch.zeros((), requires_grad=True)
    seconds, text = timed(trainer, "training_step", "_calculate_rewards"), timed(trainer.processing_class, "decode")
    trainer.train()
    assert trainer.state.log_history[-1]["clpo/generated_tokens"] == 2 * problems * G * 8192
    return seconds["training_step"], text["decode"], seconds["_calculate_rewards"]


def cells(work: Work, turns: list[list[dict[str, float]]], stock_gb: float, our_gb: float) -> list[str]:
    """One for each of `COLUMNS`."""
    seconds = [statistics.median(costs["seconds"] for costs in arm) for arm in zip(*turns, strict=True)]
    ratios = [ours["seconds"] / stock["seconds"] for stock, ours in turns]
    user = statistics.median(ours["user"] / stock["user"] for stock, ours in turns)
    stock, ours = turns[0]
    return [
        work.name,
        *(f"{median:.1f} s" for median in seconds),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        str(work.target),
        f"{user:.2f}",
        f"{ours['slots'] / stock['slots']:.2f}",
        str(ours["passes"]),
        f"{our_gb:.3f} against {stock_gb:.3f}",
    ]


def quiet() -> None:
    torch.set_num_threads(1)  # steadier than several
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler that counts memory prints a line at each start and stop
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def measure(model: str, repeats: int) -> dict[str, dict[str, float]]:
    """Prints a table. For each work its median ratio, and for `bookkeeping` its seconds."""
    found = {}
    with multiprocessing.get_context("spawn").Pool(1, quiet, maxtasksperchild=1) as fresh:
        print(markdown.header(COLUMNS))
        for work in WORKS:
            turns = fresh.apply(compare, (model, work, repeats if work.uneven else 3 * repeats))  # the close one
            memory = [fresh.apply(peak_gb, (model, work, kind)) for kind in (GRPOTrainer, CLPOTrainer)]
            print(markdown.row(cells(work, turns, *memory)), flush=True)
            ratio = statistics.median(ours["seconds"] / stock["seconds"] for stock, ours in turns)
            found[work.key] = {"ratio": ratio, "stock_gb": memory[0], "our_gb": memory[1]}
        seconds = fresh.apply(bookkeeping, (model, 64))
    return found | {"bookkeeping": dict(zip(("all", "decoding", "rewards"), seconds, strict=True))}
