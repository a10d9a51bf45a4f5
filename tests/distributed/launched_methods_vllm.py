"""`-m tests.distributed.launched_methods_vllm MODEL OUT`: a rollout of each method on a real, sleeping vLLM engine.

An engine takes long to start, so one trainer's method hands each rollout to another. A second pass, in a run resumed
after the first rollout, shows that each round's samples depend on the step and the methods' state alone.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import TrainerCallback

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl.methods import Method, Needs
from clpo_trl.methods._choice import built_in, options_of
from tests.distributed.launched import whole_weights
from tests.distributed.own_methods import OneNote
from tests.rewards import coin
from tests.rig.chat_server import chat_server, completion
from tests.scripted import dataset, settings

KINDS = built_in() | {"own": OneNote}
SHORT = {"critique_max_completion_length": 8, "rewrite_max_completion_length": 8}
SHORT |= {"simplify_template": "Reword {question}", "diversify_template": "Vary {question}"}
TURNS = [
    {"method": "own"},
    {"method": "clpo", "train_rewriter": True},
    *({"method": method} for method in built_in() if method != "clpo"),
    {"method": "clpo", "resample": True},
    {"method": "own"},
    {"method": "clpo", "right_only": True, "carry_back": True, "replay": True},
    {"method": "rewrite_first", "replay": True},
]


def method_of(turn):
    kind = KINDS[turn["method"]]
    return kind(**{name: value for name, value in (SHORT | turn).items() if name in options_of(kind)})


@dataclass
class Turns(Method):
    def __post_init__(self):
        self.done, self.methods = 0, {repr(turn): method_of(turn) for turn in TURNS}

    def begin(self, problems):
        self.now = self.methods[repr(TURNS[self.done])]
        return self.now.begin(problems)

    async def run(self, problem, ctx):
        return await self.now.run(problem, ctx)

    def finish(self, lots):
        self.done += 1
        return self.now.finish(lots)

    def state_dict(self):
        return {"done": self.done, "states": {name: method.state_dict() for name, method in self.methods.items()}}

    def load_state_dict(self, state):
        self.done = state["done"]
        for name, its in state["states"].items():
            self.methods[name].load_state_dict(its)

    def needs(self, args):
        return Needs(writing=method_of(TURNS[1]).needs(args).writing, teacher="critique_ft", columns=["trace"])


class Replaying(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        args.replay = TURNS[state.global_step].get("replay", False)


def main():
    model, out = sys.argv[1], Path(sys.argv[2])
    problems = dataset([f"What is {n} + 100?" for n in range(12 * len(TURNS))])
    options = {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 12, "max_steps": len(TURNS)}
    options |= {"use_vllm": True, "vllm_mode": "colocate", "vllm_enable_sleep_mode": True, "vllm_max_model_length": 512}
    options |= {"save_strategy": "steps", "save_steps": 1, "learning_rate": 0.01, "max_completion_length": 8}
    options |= {"interrupt_at": 3, "interrupt_text": "</think>!"}
    with chat_server(lambda text: completion("No.")) as (teacher, _):
        config = CLPOConfig(**settings(out, 12, method=Turns(), **options, **teacher))
        traced = problems.add_column("trace", [f"T{n}" for n in range(len(problems))])
        trainer, gaps = CLPOTrainer(model, coin, config, traced, callbacks=[Replaying()]), []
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
            rollouts = [record for record in read_records(out / FILE_NAME) if record["type"] == "rollout"]
            runs.append({"rollouts": rollouts, "weights": [w.sum().item() for w in whole_weights(trainer).values()]})
    if trainer.accelerator.is_main_process:
        (out / "result.json").write_text(json.dumps({"runs": runs, "gaps": gaps}))


if __name__ == "__main__":
    main()
