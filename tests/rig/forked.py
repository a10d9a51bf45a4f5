"""`accelerate launch ... -m MODULE`, with its processes forked once the libraries are imported.

A process spends ten seconds on its imports, which is most of a launch. All else is the real launcher's.
"""

import gc
import runpy
import sys

import torch.distributed.run as torchrun
from accelerate.commands import launch
from torch.distributed.launcher import elastic_launch


def run_module(name, *words):
    sys.argv = [name, *words]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def run_forked(args):
    import trl.trainer.grpo_trainer  # noqa: F401

    gc.freeze()
    args.start_method = "fork"
    elastic_launch(torchrun.config_from_args(args)[0], run_module)(args.training_script, *args.training_script_args)


if __name__ == "__main__":
    torchrun.run = run_forked
    launch.main()
