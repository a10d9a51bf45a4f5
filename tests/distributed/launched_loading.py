"""`-m tests.distributed.launched_loading RUNS`: several runs of the command in one launch. Prints each load's dtype."""

import json
import sys
from unittest.mock import patch

import torch
from transformers import PreTrainedModel

from clpo_trl._commands.main import main as clpo
from tests.rig import dist_cpu_shim


def main():
    torch.distributed.destroy_process_group = lambda group=None: None  # a launch cannot make a second one
    from_pretrained = PreTrainedModel.from_pretrained.__func__
    for name, words in json.loads(sys.argv[1]).items():
        if name != "unsharded":  # which comes first
            dist_cpu_shim.apply()

        def load(cls, *args, name=name, **kwargs):
            sys.stdout.write(f"{name} loads {kwargs['dtype']}\n")
            return from_pretrained(cls, *args, **kwargs)

        with patch.object(PreTrainedModel, "from_pretrained", classmethod(load)):
            clpo(["train", *words])


if __name__ == "__main__":
    main()
