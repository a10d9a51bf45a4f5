"""Make this process believe that it has H100s or a T4, and note what the libraries then ask of them.

Only the bottom is replaced: torch's CUDA queries, the process group, DDP and vLLM's entry points. Tensors stay on
the CPU. The branches in accelerate, transformers, TRL and PEFT are the real ones. There is no way back, so this is for
a process of its own.
"""

import importlib
import os
from collections import defaultdict
from unittest.mock import MagicMock, patch

import torch
import transformers.utils.import_utils
from accelerate.commands import launch
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import PreTrainedModel
from trl.generation import vllm_generation

from tests.rig import ROOT

GPU = 1
"""The card of a launched process. Not 0, which is where a forgotten device would point."""
asked = defaultdict(list)


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        def moved(value):
            if isinstance(value, torch.device | str) and str(value).startswith("cuda"):
                asked["devices"].append(str(value))
                return torch.device("cpu")
            return value

        if function is torch.device:
            return function(*args, **kwargs or {})
        return function(*map(moved, args), **{name: moved(value) for name, value in (kwargs or {}).items()})


def launcher_environment(launcher, processes):
    """What `accelerate launch` gives the first process, with a bundled config."""
    config = ROOT / "recipes" / "accelerate_configs" / f"{launcher}.yaml"
    if launcher == "zero3":  # DeepSpeed's own accelerator stays the CPU
        importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None  # a two-minute C++ build
    words = ["--config_file", str(config), "--num_processes", str(processes), "--main_process_port", "0", "script"]
    environment = {"RANK": "0", "LOCAL_RANK": str(GPU), "WORLD_SIZE": str(processes)}
    with patch.object(launch, "_run_torchrun", lambda args: environment.update(os.environ | environment)):
        launch.launch_command(launch.launch_command_parser().parse_args(words))
    return environment


def become(card):
    capability = {"H100": (9, 0), "T4": (7, 5)}[card]
    answers = {"is_available": True, "init": None, "empty_cache": None}
    answers |= {"get_device_capability": capability, "get_device_name": f"NVIDIA {card}", "current_device": GPU}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.is_bf16_supported = lambda including_emulation=True: including_emulation or capability >= (8, 0)
    for function in vars(transformers.utils.import_utils).values():
        getattr(function, "cache_clear", lambda: None)()


def apply():
    if importlib.util.find_spec("bitsandbytes"):  # before it could take this for a machine with CUDA's libraries
        importlib.import_module("bitsandbytes")
    torch.version.cuda = "13.0"
    torch.cuda.device_count = lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    torch.cuda.set_device = lambda device: asked["set_device"].append(str(device))
    torch.accelerator.is_available = lambda: True
    torch.accelerator.current_accelerator = lambda **kwargs: torch.device("cuda")
    become("H100")

    init_process_group, from_pretrained = torch.distributed.init_process_group, PreTrainedModel.from_pretrained.__func__

    def group(backend=None, timeout=None, **kwargs):
        asked["group"] = [backend, timeout.total_seconds()]
        init_process_group("fake", store=FakeStore(), rank=0, world_size=int(os.environ["WORLD_SIZE"]))

    def load(cls, source, *args, device_map=None, **kwargs):
        asked["loads"].append([device_map, str(kwargs.get("dtype")).removeprefix("torch.")])
        on_host = {"device_map": "cpu"} if kwargs.get("quantization_config") else {}  # or bitsandbytes picks the GPU
        return from_pretrained(cls, source, *args, **kwargs, **on_host)

    class Ddp(torch.nn.parallel.DistributedDataParallel):
        def __init__(self, module, device_ids, **kwargs):
            torch.nn.Module.__init__(self)
            self.module, asked["ddp"] = module, device_ids

    def engine(**kwargs):
        asked["engine"] = kwargs | {"local_rank": os.environ["LOCAL_RANK"]}
        llm = MagicMock(sleep=lambda level: asked["sleeps"].append(level))
        llm.llm_engine.model_config.max_model_len = kwargs["max_model_len"]
        return llm

    def client(**kwargs):
        model = {"logprobs_mode": "processed_logprobs", "return_sampling_mask": False, "max_model_len": 10240}
        return MagicMock(
            init_communicator=lambda device: asked["server"].append(str(device)),
            get_server_info=lambda: {"model_config": model},
        )

    torch.distributed.init_process_group, PreTrainedModel.from_pretrained = group, classmethod(load)
    torch.nn.parallel.DistributedDataParallel = Ddp
    vllm_generation.LLM, vllm_generation.VLLMClient = engine, client
    vllm_generation.is_vllm_available = lambda **kwargs: True
    importlib.import_module("clpo_trl._sampling.adapters")._default_sequences = lambda width: 1024
