"""`-m tests.distributed.launched_devices MODEL FOLDER FLAGS...`: train under FSDP2, on the GPU's side of each branch.

First a model object in bf16 takes an update in which one process has only padding. Then the command runs.
"""

import sys

import torch
from transformers import AutoModelForCausalLM

from clpo_trl._commands.main import main as clpo
from tests.rig import device_branches, dist_cpu_shim
from tests.scripted import scripted_trainer


def main(source, folder, *flags):
    model = AutoModelForCausalLM.from_pretrained(source).bfloat16()
    start = model.lm_head.weight.detach().float()
    dist_cpu_shim.apply()
    device_branches.apply()
    options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "mask_truncated_completions": True}
    options |= {"restructure": "none", "optim": "adamw_torch", "learning_rate": 1e-6}
    trainer = scripted_trainer(model, folder, {"a/RWWC": None}, **options)
    trainer.train()
    head = trainer.model.lm_head.weight.full_tensor()
    assert head.dtype == torch.float32 and head.isfinite().all() and (head != start).float().mean() > 0.8
    assert trainer.state.log_history[0]["kl"] == 0
    clpo(["train", *flags])


if __name__ == "__main__":
    main(*sys.argv[1:])
