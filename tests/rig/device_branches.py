"""Take the GPU's side of each branch on a model's or a tensor's device that can really run on a CPU.

This file imports nothing from `tests`, so that it can be copied.
"""

import torch


class _OnTheGpu:
    """A model, as a method of its own would see it on a GPU."""

    device = torch.device("cuda")

    def __init__(self, model):
        self._model = model

    def __getattr__(self, name):
        return getattr(self._model, name)


def apply(put=setattr):
    """For the rest of the process, unless `put` is pytest's `monkeypatch.setattr`."""
    from peft import peft_model
    from transformers import GenerationMixin
    from transformers.integrations import hub_kernels
    from trl.trainer import utils

    from clpo_trl._training import passes

    def replace(owner, name, value):
        getattr(owner, name)  # a name that has gone would otherwise force nothing
        put(owner, name, value)

    # Which kernels a model fetches from the Hub, also as it loads.
    replace(hub_kernels, "get_device_type", lambda device=None: "cuda")
    # TRL's head scores only the unmasked tokens. Its tiles are still folded by torch.
    replace(utils, "_use_triton", lambda device: True)
    # Whether `generate` compiles the model, and up to transformers 5.25 how it runs experts.
    for name in {"_valid_auto_compile_criteria"} | ({"_optimize_model_for_decode"} & vars(GenerationMixin).keys()):
        method = getattr(GenerationMixin, name)
        replace(GenerationMixin, name, lambda self, *a, method=method, **k: method(_OnTheGpu(self), *a, **k))
    # Where PEFT reads an adapter to, unless it is told. Here such a read fails.
    replace(peft_model, "infer_device", lambda: "cuda")
    # Rows are dealt to fewer and wider passes.
    replace(passes, "_PASS_COST", {})
