"""`-m tests.distributed.launched_methods_vllm MODEL OUT`: a rollout of each method on a real, sleeping vLLM engine.

An engine takes long to start, so one trainer changes its settings between rollouts. A second pass over the same
settings, in a run resumed after the first, shows that each round's samples depend on the step alone.
"""

import json
import sys
from pathlib import Path

import torch
from clpo_trl._methods.table import METHODS
from transformers import TrainerCallback

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._runs.log import FILE_NAME, read_records
from tests.distributed.launched import whole_weights
from tests.rewards import coin
from tests.rig.chat_server import chat_server, completion
from tests.scripted import dataset, settings

OFF = {"method": "clpo"} | dict.fromkeys(("train_rewriter", "resample", "right_only", "carry_back", "replay"), False)
TURNS = [
    {"train_rewriter": True},
    *({"method": method} for method in METHODS if method != "clpo"),
    {"resample": True},
    {"right_only": True, "carry_back": True, "replay": True},
    {"method": "rewrite_first", "replay": True},
    {"train_rewriter": True},
]


class Turns(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        vars(args).update(OFF | TURNS[state.global_step])


def main():
    model, out = sys.argv[1], Path(sys.argv[2])
    problems = dataset([f"What is {n} + 100?" for n in range(12 * len(TURNS))])
    options = {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 12, "max_steps": len(TURNS)}
    options |= {"max_completion_length": 8, "critique_max_completion_length": 8, "rewrite_max_completion_length": 8}
    options |= {"simplify_template": "Reword {question}", "diversify_template": "Vary {question}"}
    options |= {"use_vllm": True, "vllm_mode": "colocate", "vllm_enable_sleep_mode": True, "vllm_max_model_length": 512}
    options |= {"save_strategy": "steps", "save_steps": 1, "learning_rate": 0.01, "train_rewriter": True}
    with chat_server(lambda text: completion("No.")) as (teacher, _):
        config = CLPOConfig(**settings(out, 12, **options, **teacher))
        traced = problems.add_column("trace", [f"T{n}" for n in range(len(problems))])
        trainer, gaps = CLPOTrainer(model, coin, config, traced, callbacks=[Turns()]), []
        loss = trainer.compute_loss

        def watched(policy, batch, **kwargs):
            if batch.sampler_log_probs is not None:
                with torch.no_grad():
                    gap = batch.through(policy, trainer.accelerator).log_probs - batch.sampler_log_probs
                gaps.append((batch.rewriting, float(gap.nan_to_num(0).abs().max())))
            return loss(policy, batch)

        trainer.compute_loss = watched
        runs = []
        for checkpoint in (None, str(out / "checkpoint-1")):
            trainer.train(checkpoint)
            trainer.accelerator.wait_for_everyone()
            metrics = [record["metrics"] for record in read_records(out / FILE_NAME) if record["type"] == "rollout"]
            runs.append({"metrics": metrics, "weights": [w.sum().item() for w in whole_weights(trainer).values()]})
    if trainer.accelerator.is_main_process:
        (out / "result.json").write_text(json.dumps({"runs": runs, "gaps": gaps}))


if __name__ == "__main__":
    main()
