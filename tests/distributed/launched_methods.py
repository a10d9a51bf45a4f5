"""`-m tests.distributed.launched_methods MODEL OUT`: each case of `tests/by_hand.py`, to `OUT/<rank>.pt`.

Then a user's own method samples with transformers, and a new trainer resumes it after its first rollout.
"""

import os
import sys
from pathlib import Path

import torch

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._runs.log import FILE_NAME, read_records
from tests import by_hand
from tests.distributed.launched import start_model, whole_weights
from tests.rewards import coin
from tests.rig import dist_cpu_shim
from tests.scripted import dataset, settings


def own_method(policy, folder, checkpoint=None):
    options = {"method": "tests.distributed.own_methods.OneNote", "method_options": {"hint": "Look again."}}
    options |= {"gradient_accumulation_steps": 2, "max_completion_length": 5, "max_steps": 3, "optim": "adamw_torch"}
    options |= {"interrupt_at": 1, "interrupt_text": "</think>!"}
    options |= {"save_strategy": "steps", "save_steps": 1, "learning_rate": 0.01, "beta": 0.0}
    # ZeRO-3 samples in both of its ways. Without its weights gathered, it needs every process for each token.
    options["ds3_gather_for_generation"] = not checkpoint
    problems = dataset([f"What is {n} + 100?" for n in range(12)])
    trainer = CLPOTrainer(policy, coin, CLPOConfig(**settings(folder, 4, **options)), problems)
    trainer.train(checkpoint)
    trainer.accelerator.wait_for_everyone()
    rollouts = [record for record in read_records(folder / FILE_NAME) if record["type"] == "rollout"]
    return {"rollouts": rollouts, "weights": whole_weights(trainer), "first_step": trainer._upstream.first_step}


def main():
    dist_cpu_shim.apply()
    model, out, processes, results = sys.argv[1], Path(sys.argv[2]), int(os.environ["WORLD_SIZE"]), {}
    # All at once: after the first ZeRO-3 config, a model would be loaded in shards.
    policies = {case: start_model(model, lora=False) for case in (*by_hand.CASES, "unbroken", "resumed")}
    for case in by_hand.CASES:
        trainer, _ = by_hand.train(case, policies[case], out / case, processes)
        results[case] = trainer.accelerator.distributed_type.value, whole_weights(trainer)
    results["unbroken"] = own_method(policies["unbroken"], out / "own")
    results["resumed"] = own_method(policies["resumed"], out / "own", str(out / "own" / "checkpoint-1"))
    torch.save(results, out / f"{os.environ['RANK']}.pt")


if __name__ == "__main__":
    main()
