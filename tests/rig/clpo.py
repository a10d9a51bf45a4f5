"""`-m tests.rig.clpo train ...`: the real command, with the CPU shims and a way to die at a chosen moment.

`KILL_AT=rollout:N` sends SIGKILL in the rollout that starts at step N, and `KILL_AT=save:N` half-way through
checkpoint N.
"""

import os
import signal

from transformers import Trainer

from clpo_trl import CLPOTrainer
from clpo_trl._commands.main import main
from tests.rig import dist_cpu_shim


def before(owner, name, action):
    method = getattr(owner, name)

    def wrapped(self, *args, **kwargs):
        action(self)
        return method(self, *args, **kwargs)

    setattr(owner, name, wrapped)


def kill_at(moment):
    def check(trainer):
        if os.environ.get("KILL_AT") == f"{moment}:{trainer.state.global_step}":
            os.kill(os.getpid(), signal.SIGKILL)

    return check


def announce(trainer):
    state = trainer.accelerator.state
    print(f"rig: {state.distributed_type.value} on {state.num_processes}", flush=True)


if __name__ == "__main__":
    dist_cpu_shim.apply()
    if os.environ.get("PATCH_VLLM_CLIENT"):
        import vllm_cpu_shim

        vllm_cpu_shim.patch_trl_client()
    before(CLPOTrainer, "train", announce)
    before(CLPOTrainer, "_roll_out", kill_at("rollout"))
    before(Trainer, "_save_rng_state", kill_at("save"))
    main()
