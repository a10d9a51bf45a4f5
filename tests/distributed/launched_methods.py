"""`-m tests.distributed.launched_methods MODEL OUT`: each case of `tests/by_hand.py`, to `OUT/<rank>.pt`."""

import os
import sys
from pathlib import Path

import torch

from tests import by_hand
from tests.distributed.launched import start_model, whole_weights
from tests.rig import dist_cpu_shim


def main():
    dist_cpu_shim.apply()
    model, out, processes, results = sys.argv[1], Path(sys.argv[2]), int(os.environ["WORLD_SIZE"]), {}
    # All at once: after the first ZeRO-3 config, a model would be loaded in shards.
    for case, policy in {case: start_model(model, lora=False) for case in by_hand.CASES}.items():
        trainer, _ = by_hand.train(case, policy, out / case, processes)
        results[case] = trainer.accelerator.distributed_type.value, whole_weights(trainer)
    torch.save(results, out / f"{os.environ['RANK']}.pt")


if __name__ == "__main__":
    main()
