"""A callback, a stream and a method fail on the last process alone. Each rank notes how `train()` ended for it."""

import os
import sys
from pathlib import Path

import torch
from datasets import IterableDataset
from transformers import TrainerCallback

from clpo_trl._training import held_errors
from tests.distributed.own_methods import Faulty
from tests.rig import dist_cpu_shim
from tests.scripted import MIXED, dataset, scripted_trainer

RANK = int(os.environ["RANK"])


class Tracker(TrainerCallback):
    def on_log(self, args, state, control, **kwargs):
        if RANK and state.global_step == 2:
            raise ZeroDivisionError


class Meeting(Tracker):
    def on_log(self, *args, **kwargs):
        super().on_log(*args, **kwargs)
        torch.distributed.barrier()


def stream():
    for number, row in enumerate(dataset([*MIXED] * 4)):
        if RANK and number == 14:
            raise ZeroDivisionError
        yield row


def main():
    dist_cpu_shim.apply()
    model, out = sys.argv[1], Path(sys.argv[2])
    faults = {
        "callback": {"trainer": {"callbacks": [Tracker()]}},
        "stream": {"trainer": {"train_dataset": IterableDataset.from_generator(stream)}},
        "method": {"method": Faulty("raises")},
        "choice": {"method": Faulty("chooses")},
    }
    sizes = {"problems": 4, "gradient_accumulation_steps": 1, "max_steps": 10}
    for name, arguments in faults.items():
        try:
            scripted_trainer(model, out / name, **arguments, **sizes).train()
        except Exception as error:
            (out / f"{name}-{RANK}.txt").write_text(repr(error))
    # The other process waits in the callback's own collective, so this one must end the launch.
    held_errors.PATIENCE = 1
    scripted_trainer(model, out / "meeting", trainer={"callbacks": [Meeting()]}, **sizes).train()


if __name__ == "__main__":
    main()
