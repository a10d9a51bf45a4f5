"""`-m tests.distributed.launched_cuda CASES OUT`: start each case with CUDA forced, and stop before its first rollout.

A case has a launcher, a number of processes, and either the command's words or a model for the Python interface.
"""

import gc
import json
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate.state import AcceleratorState
from transformers import AutoModelForCausalLM, TrainerCallback

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._commands import preflight
from clpo_trl._commands.main import main as clpo
from tests.rig import forced_cuda
from tests.rig.forced_cuda import asked
from tests.scripted import MIXED, dataset, settings, verdict


class Started(BaseException):
    pass


class Stop(TrainerCallback):
    def __init__(self, trainer):
        self.trainer = trainer

    def on_train_begin(self, args, state, control, **kwargs):
        trainer = self.trainer
        trained = [parameter for parameter in trainer.model.parameters() if parameter.requires_grad]
        asked.update(
            backend=trainer.accelerator.distributed_type.value,
            precision=trainer.accelerator.mixed_precision,
            quantised=getattr(trainer.model, "is_loaded_in_4bit", False),
            padding=trainer.pad_to_multiple_of,
            trained=sorted({str(parameter.dtype).removeprefix("torch.") for parameter in trained}),
            sharded=[is_sharded(model) for model in (trainer.model, trainer.ref_model) if model is not None],
        )
        raise Started


def is_sharded(model):
    return all(hasattr(parameter, "full_tensor") or hasattr(parameter, "ds_id") for parameter in model.parameters())


def from_python(case):
    given, model = case["model_init_kwargs"], case["model"]
    config = CLPOConfig(**settings(case["folder"], gradient_accumulation_steps=1, use_cpu=False, bf16=True))
    config.model_init_kwargs = asked["given"] = given
    if case["as_object"]:
        model = AutoModelForCausalLM.from_pretrained(model)
    CLPOTrainer(model, [verdict, *case["reward_models"]], config, dataset(MIXED)).train()


def start(case):
    os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,2,3,4,5,6,7" if case["launcher"] else "0"
    forced_cuda.become("T4" if case.get("t4") else "H100")
    if case["launcher"]:
        os.environ.update(forced_cuda.launcher_environment(case["launcher"], case["processes"]))
    with forced_cuda.OnTheCpu(), suppress(Started):
        clpo(["train", *case["words"]]) if "words" in case else from_python(case)


def main():
    forced_cuda.apply()
    preflight.find_spec = lambda name: True
    train, results = CLPOTrainer.train, {}

    def stopping(self, *args, **kwargs):
        self.callback_handler.callbacks.insert(0, Stop(self))
        return train(self, *args, **kwargs)

    CLPOTrainer.train = stopping
    for name, case in json.loads(Path(sys.argv[1]).read_text()).items():
        gc.freeze()  # or the Trainer's collections would take half of the time
        with patch.dict(os.environ):
            try:
                start(case)
            except (Exception, SystemExit):
                asked["error"] = traceback.format_exc()
        results[name] = dict(asked)
        asked.clear()
        AcceleratorState._reset_state(reset_partial_state=True)
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        if "deepspeed.utils.groups" in sys.modules:
            sys.modules["deepspeed.utils.groups"]._WORLD_GROUP = None
    Path(sys.argv[2]).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
