"""Start vLLM for a run, and give it the adapter that is being trained.

TRL sends base + adapter as one weight, and rounding that to 16 bits takes most of a small adapter back. Here the base
goes alone, and the engine adds the adapter to each layer's output, as the policy does in training. An adapter that vLLM
cannot take so is merged in float32, for a float32 engine.
"""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import is_peft_model
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file
from trl.distributed import DistributedBackend
from trl.generation.vllm_generation import VLLMGeneration

from clpo_trl._compat.generation import engine_options, generating_with, merging_in
from clpo_trl._errors import InputError
from clpo_trl._processes.ranks import on_main, slowly_on_main, unsharded
from clpo_trl._sampling import adapter_server
from clpo_trl._sampling.lora_support import adapter_obstacle, base_obstacle, lora_slot

_LEAST_DEFAULT = 256
"""Of vLLM's `max_num_seqs`, on any GPU."""
_RECURRENT = {"linear_attention", "conv", "hybrid", "hybrid_sliding"}


def starting_engine(model: Any, args: Any, peft_config: Any) -> AbstractContextManager[None]:
    """The block in which `GRPOTrainer.__init__` starts vLLM. A server that is plainly unfit is refused before it."""
    config = _active_config(model) if not isinstance(model, str) and is_peft_model(model) else peft_config
    if args.use_vllm and getattr(config, "trainable_token_indices", None):
        raise InputError("vLLM cannot be sent trainable_token_indices. Use modules_to_save, or set use_vllm to false.")
    kind, given = VLLMGeneration, args.vllm_engine_kwargs or {}
    if args.use_vllm and isinstance(config, LoraConfig) and find_spec("vllm"):  # TRL names what is missing
        kind = partial(AdapterGeneration, output_dir=Path(args.output_dir))
        if "dtype" in given:
            raise InputError("With LoRA, vllm_engine_kwargs cannot hold dtype: the adapter decides it. Remove it.")
        if args.vllm_mode == "server":
            settings = config.to_dict()
            obstacle = adapter_obstacle(settings, tensors=())
            slowly_on_main(lambda: adapter_server.takes_unmerged(adapter_server.connect(args), settings, obstacle))

    def start(model: Any, **options: Any) -> Any:
        with engine_options(lambda trls: _uncapped(trls, model) | given):
            return kind(model=model, **options)

    return generating_with(start)


def _uncapped(trls: dict[str, Any], model: Any) -> dict[str, Any]:
    """TRL caps an engine at its share of a batch, but a round may be larger. vLLM's default is for the card."""
    if _RECURRENT.intersection(getattr(model.config.get_text_config(), "layer_types", None) or ()):
        return {}  # on a GPU, vLLM does not start unless its cache holds a state for every sequence that it may run
    if trls["max_num_seqs"] <= _LEAST_DEFAULT:
        return {"max_num_seqs": None}
    most = max(trls["max_num_seqs"], _default_sequences(trls["tensor_parallel_size"]))
    return {"max_num_seqs": most, "max_num_batched_tokens": max(most, trls["max_num_batched_tokens"])}


def _default_sequences(width: int) -> int:
    from vllm import EngineArgs

    return int(max(EngineArgs.get_batch_defaults(width)[1].values()))


class AdapterGeneration(VLLMGeneration):
    """TRL's generation for a model with a LoRA adapter."""

    def __init__(self, model: Any, output_dir: Path, **options: Any) -> None:
        self._output_dir = output_dir
        # By the names that they have before FSDP or activation checkpointing wraps them.
        self._layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, LoraLayer)}
        with engine_options(lambda _: self._choose_engine()):
            super().__init__(model=model, **options)
        if self.mode == "server":
            settings, obstacle = _active_config(model).to_dict(), self._obstacle()
            self.unmerged = on_main(lambda: adapter_server.takes_unmerged(self.vllm_client, settings, obstacle))
            if self.unmerged:
                self._send_adapter()  # only this shows that the server can read it
            else:
                self._require_exact_merge()

    def sync_weights(self) -> None:
        # The base goes each time: a sleep discards it, and what vLLM loaded itself need not be what is trained on.
        bare = self.unmerged and self.mode == "colocate"
        with merging_in(None if self.unmerged else torch.float32), _bare_layers(self.llm) if bare else nullcontext():
            super().sync_weights()
        if self.unmerged:
            self._send_adapter()

    def _choose_engine(self) -> dict[str, Any]:
        obstacle = self._obstacle()
        self.unmerged = obstacle is None
        if self.unmerged:
            from vllm.lora.request import LoRARequest

            self.request = LoRARequest("policy", 1, "not yet sent")
            return {"enable_lora": True, "max_lora_rank": lora_slot(_active_config(self.model).to_dict())}
        self._require_exact_merge()
        if self.accelerator.is_main_process:
            warnings.warn(
                f"{obstacle} vLLM therefore runs in float32, where a merge keeps all of the adapter. That is slower, "
                "and takes twice the memory. If the engine does not start, raise vllm_gpu_memory_utilization, train "
                "plain LoRA, or set use_vllm to false.",
                stacklevel=2,
            )
        return {"dtype": "float32"}

    def _obstacle(self) -> str | None:
        model = self.model
        active, *others = model.active_adapters
        if others:
            return "vLLM applies one adapter at a time, and several are active."
        tensors = [
            name.replace(f".{active}.", ".")
            for name, parameter in model.named_parameters()
            if f".{active}." in f"{name}." or (parameter.requires_grad and model.prefix not in name)
        ]
        base = {"trust_remote_code": self.trust_remote_code, "model_impl": self.model_impl}
        settings = _active_config(model).to_dict()
        return on_main(lambda: adapter_obstacle(settings, tensors) or base_obstacle(model.name_or_path, **base))

    def _require_exact_merge(self) -> None:
        embedding, head = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        if isinstance(embedding, LoraLayer) and embedding.get_base_layer().weight is head.weight:
            raise InputError(
                "This model's embedding is also its head, so vLLM would apply the embedding's LoRA to both. Remove the "
                "embedding from the adapter's target modules, or set use_vllm to false."
            )
        # PEFT adds a variant's change to the base by itself, in the wider of their two dtypes.
        cast = self.accelerator.state.deepspeed_plugin is not None and self.accelerator.mixed_precision != "no"
        for layer in (layer for layer in self._layers.values() if layer.lora_variant):
            parts = [layer.lora_A[name] for name in layer.active_adapters if name in layer.lora_A]
            if parts and (cast or all(part.weight.dtype != torch.float32 for part in (layer.get_base_layer(), *parts))):
                raise InputError(
                    "DoRA and other variants of LoRA must be merged for vLLM, and with 16-bit adapter weights, as "
                    "under DeepSpeed or on a quantised base, that would round most of the adapter away. Train plain "
                    "LoRA, use DDP or FSDP2 on an unquantised base, or set use_vllm to false."
                )

    def _send_adapter(self) -> None:
        config, tensors = _active_config(self.model), self._gather_adapter()

        def write(folder: str) -> None:
            config.save_pretrained(folder)
            save_file(tensors, Path(folder) / "adapter_model.safetensors")

        if self.mode == "server":
            on_main(lambda: adapter_server.load_adapter(self.vllm_client, write, self._output_dir, config.to_dict()))
            return
        with tempfile.TemporaryDirectory(prefix="clpo-adapter-") as self.request.lora_path:
            write(self.request.lora_path)
            self.llm.llm_engine.remove_lora(self.request.lora_int_id)
            self.llm.llm_engine.add_lora(self.request)

    @torch.no_grad()
    def _gather_adapter(self) -> dict[str, torch.Tensor]:
        """Every process must call. In float32, so that vLLM converts each tensor, and keeps no view of the file."""
        (active,) = self.model.active_adapters
        weights = {
            f"{name}.{part}.weight": getattr(layer, part)[active].weight
            for name, layer in self._layers.items()
            for part in ("lora_A", "lora_B")
            if active in layer.lora_A
        }
        with DistributedBackend(self.accelerator).gather_params(list(weights.values())):
            return {
                name: unsharded(weight.detach().to(self.accelerator.device)).to("cpu", torch.float32, copy=True)
                for name, weight in weights.items()
            }


def _active_config(model: Any) -> Any:
    return model.peft_config[model.active_adapters[0]]


@contextmanager
def _bare_layers(llm: Any) -> Iterator[None]:
    """Take vLLM's LoRA wrappers off its linear layers. Some models, such as MiniCPM, find no weight behind them."""
    from vllm.lora.layers.base_linear import BaseLinearLayerWithLoRA

    (model,) = llm.apply_model(lambda model: model)
    layers = model.named_modules(remove_duplicate=False)
    wrappers = {name: layer for name, layer in layers if isinstance(layer, BaseLinearLayerWithLoRA)}
    try:
        for name, wrapper in wrappers.items():
            model.set_submodule(name, wrapper.base_layer)
        yield
    finally:
        for name, wrapper in wrappers.items():
            model.set_submodule(name, wrapper)
