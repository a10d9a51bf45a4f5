"""`-m tests.gpu.timed OUT FLAGS...`: time a decoding step and a training pass on one GPU, and write them as JSON.

`CLPOTrainer` and stock `GRPOTrainer` take turns, and their first turn is not counted. Both generate with transformers.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from benchmarks.gpu import alternating, clock
from benchmarks.passes import timed
from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.preflight import _model_facts
from clpo_trl._commands.schedule import PROMPT, engines_of, forward_seconds, training_forwards
from clpo_trl._sampling.engine import Output

ON_GPU = torch.cuda.is_available()
ROWS, STEPS, TOKENS, TURNS = (16, 128, 2048, 3) if ON_GPU else (4, 8, 192, 2)


def assumed_step(options, model, rows, length):
    return engines_of(options.config, model).decode([length] * rows) / length


def turns_of(kind, model, folder):
    """For ever: the seconds of a decoding step and of a pass in one update, and how much work it did."""
    work, extra = Counter(), {"restructure": "none", "hard_kl_scale": 1.0} if kind is CLPOTrainer else {}

    def lengthened(completions):
        """A few steps are timed, and their tokens repeated to the length of a pass."""
        work["steps"] += max(map(len, completions))
        return [(list(ids) * TOKENS)[: TOKENS - PROMPT] for ids in completions]

    config = (CLPOConfig if extra else GRPOConfig)(
        output_dir=str(folder),
        model_init_kwargs={"use_kernels": False},
        use_cpu=not ON_GPU,
        bf16=ON_GPU,
        activation_checkpointing=True,
        beta=0.001,
        use_bias_correction_kl=False,
        num_generations=4,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=ROWS,
        max_completion_length=TOKENS - PROMPT,
        generation_kwargs={"min_new_tokens": STEPS, "max_new_tokens": STEPS},
        optim="sgd",  # which is not timed, and leaves room for both trainers
        max_steps=1,
        save_strategy="no",
        report_to="none",
        **extra,
    )
    trainer = kind(model, alternating, config, Dataset.from_dict({"prompt": ["x" * PROMPT] * ROWS}))
    if kind is CLPOTrainer:
        backend = trainer._sampler.backend
        trainer.decode = backend.generate
        backend.generate = lambda asked: list(map(Output, lengthened([o.token_ids for o in trainer.decode(asked)])))
    else:
        trainer.decode = trainer._generate_single_turn
        trainer._generate_single_turn = lambda *args: (lengthened(trainer.decode(*args)[0]), None, None)
    backward = trainer.accelerator.backward
    trainer.accelerator.backward = lambda *args, **kwargs: work.update(passes=1) or backward(*args, **kwargs)
    forward, back = (
        timed(trainer, "decode", "compute_loss", clock=clock),
        timed(trainer.accelerator, "backward", clock=clock),
    )
    while True:
        for counter in (work, forward, back):
            counter.clear()
        trainer.train()
        passes = forward["compute_loss"] + back["backward"]
        yield {"step": forward["decode"] / work["steps"], "pass": passes / work["passes"], "work": dict(work)}


def main(out, *flags):
    given, plain = (
        parse_options("check", "", read_flags([*flags, *more]), dry_run=True) for more in ([], ["--use_vllm", "false"])
    )
    model, config = _model_facts(given), given.config
    assumed = {"step": assumed_step(plain, model, ROWS, STEPS), "pass": forward_seconds(model, TOKENS)}
    assumed["pass"] *= training_forwards(given.config, given.model.use_peft)
    rows = config.generation_batch_size // config.world_size
    assumed["engine"] = assumed_step(given, model, rows, config.max_completion_length)

    kinds = {"ours": CLPOTrainer, "stock": GRPOTrainer}
    folder = Path(out).with_suffix("")
    arms = [turns_of(kind, given.model.model_name_or_path, folder / name) for name, kind in kinds.items()]
    turns = [[next(arm) for arm in arms] for _ in range(1 + TURNS)][1:]
    figures = {name: {key: [turn[i][key] for turn in turns] for key in turns[0][i]} for i, name in enumerate(kinds)}
    names = {"step": f"a decoding step of transformers, {ROWS} rows", "pass": f"a training pass, {TOKENS:,} tokens"}
    Path(out).write_text(json.dumps(figures | {"assumed": assumed, "names": names}))


if __name__ == "__main__":
    main(*sys.argv[1:])
