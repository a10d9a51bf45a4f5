"""An estimate of a run's peak memory, from the model's shape alone. `benchmarks/memory.py` holds it to real runs."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from transformers.training_args import OptimizerNames

from clpo_trl._commands.options import Options
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._config import CLPOConfig
from clpo_trl._files import GB
from clpo_trl._training.precision import asks_for_16_bits, is_16_bits, may_load_in_bf16

_ENGINE_GB = 2
"""Of vLLM's share, what is neither weights nor cache."""
_TILE = 4096, 32768
"""The most tokens, and entries of the vocabulary, that TRL's head scores at once."""
_MOMENTS = {"sgd|adafactor|galore|apollo": 0, "lion|rmsprop|adagrad|muon": 1, "ademamix": 3}
"""The numbers that an optimizer keeps for each weight, where they are not two."""


@dataclass(frozen=True)
class Phases:
    """In GB on one device."""

    resident: float
    """Weights, optimizer and reference: there in every phase."""
    training: float
    sampling: float
    at_once: bool
    """Whether the engine keeps its memory during training."""

    @property
    def peak(self) -> float:
        return self.resident + (self.training + self.sampling if self.at_once else max(self.training, self.sampling))


@dataclass(frozen=True)
class Footprint:
    options: Options
    model: ModelFacts
    prompt: int
    """The tokens of the longest."""
    completion: int
    """The most tokens that follow it."""
    card: float | None = None
    """A GPU's memory in GB. None on the CPU."""
    cached: int | None = None
    """The tokens that each row has sampled when transformers' cache is fullest. By default, all `completion`."""

    @property
    def config(self) -> CLPOConfig:
        return self.options.config

    @property
    def colocated(self) -> bool:
        return bool(self.config.use_vllm and self.config.vllm_mode == "colocate")

    @property
    def dtype(self) -> str:
        """Of the trained weights, or of LoRA's base."""
        dtype, lora = self.options.asked_dtype, self.options.model.use_peft
        if lora and dtype == "auto":
            dtype = self.model.stored_dtype
        narrow = is_16_bits(dtype) if lora else asks_for_16_bits(self.config, dtype)
        return str(dtype).removeprefix("torch.") if narrow else "float32"

    @property
    def bits(self) -> int | None:
        """Of a quantised weight, whether the options ask for that or the model is stored so."""
        stated = self._quantisation
        return 4 if stated.get("load_in_4bit") else 8 if stated.get("load_in_8bit") else stated.get("bits")

    @property
    def _quantisation(self) -> dict[str, Any]:
        given = vars(self.model.config) | (self.config.model_init_kwargs or {})
        return vars(self.options.model) | dict(given.get("quantization_config") or {})

    @property
    def host_gb(self) -> float:
        """Of one process as FSDP2 starts. The reference has left the host by the time that the policy is upcast."""
        lora = self.options.model.use_peft
        copies, upcast = 2 if self.config.beta and not lora else 1, not lora and self.config.mixed_precision != "no"
        return self.model.parameters * max(copies * self._fsdp_width, 4 * upcast) / GB

    def phases(self) -> dict[str, Phases]:
        """For each back end that the number of processes allows."""
        config, model, ranks, lora = self.config, self.model, self.config.world_size, self.options.model.use_peft
        trained, width = model.trainable, 4 if lora else self._width
        frozen = model.parameters if lora or config.beta else 0  # LoRA's base, or the reference
        at_once = self.colocated and not config.vllm_enable_sleep_mode

        def in_gb(resident: float, training: float, sampling: float) -> Phases:
            return Phases(resident / GB, training / GB, sampling / GB, at_once)

        whole = in_gb(
            self._frozen(frozen) + trained * width + self._moments(width),
            trained * width + self._beside_gradients(width),
            self._sampling(self._width, copies=self._pass_width < self._width),
        )
        if ranks == 1:
            return {"one GPU" if self.card else "the CPU": whole}
        # The embedding and the head are gathered whole, with their gradients.
        working = 4 * trained / ranks + 2 * model.table * (2 + 4) + sum(self._activations())
        # TRL shards the reference as one unit, so FSDP2 gathers all of it, in 16 bits and through a buffer of that
        # size. That is before the update, when there are no gradients or activations yet.
        reference, state = 0 if lora else 2 * 2 * frozen, 4 * trained + self._moments(4)
        sampling = self._sampling(self._pass_width, copies=True)
        return {
            "DDP": whole,
            "FSDP2": in_gb((self._frozen(frozen, self._fsdp_width) + state) / ranks, max(reference, working), sampling),
            "ZeRO-3": in_gb((self._frozen(frozen, 2) + 4 * trained + state) / ranks, working, sampling),
        }

    @property
    def _width(self) -> int:
        return 4 if self.dtype == "float32" else 2

    @property
    def _pass_width(self) -> int:
        return self._width if self.config.mixed_precision == "no" else 2

    @property
    def _fsdp_width(self) -> int:
        stored = self.model.stored_dtype == torch.bfloat16
        return 2 if stored and may_load_in_bf16(self.config, self.options.model.use_peft) else self._width

    def _frozen(self, count: int, width: int = 0) -> float:
        """bitsandbytes leaves the embedding, the head and experts. In 4 bits, each 64 weights have a scale in fp32."""
        experts = 0 if "bits" in self._quantisation else self.model.experts
        width, plain = width or self._width, min(count, self.model.tables + experts)
        return plain * width + (count - plain) * (self.bits / 8 + (self.bits == 4) * 4 / 64 if self.bits else width)

    def _moments(self, width: int) -> float:
        name, trained = OptimizerNames(self.config.optim).value, self.model.trainable
        moments = next((count for names, count in _MOMENTS.items() if re.search(names, name)), 2)
        bits = re.search(r"(\d+)bit", name)
        # The Trainer has bitsandbytes keep the embedding's state in fp32.
        wide = self.model.table if bits and "torch" not in name and not self.options.model.use_peft else 0
        return moments * (4 * wide + (trained - wide) * (int(bits[1]) / 8 if bits else width))

    def _beside_gradients(self, width: int) -> float:
        """The more of a pass, whose gradients add to those of earlier ones, and of the optimizer's step."""
        config, model, lora = self.config, self.model, self.options.model.use_peft
        rows, columns = min(self._tokens, _TILE[0]), min(model.size("vocab_size"), _TILE[1])
        # Without Triton, the head's steps each have a tile of their own in fp32.
        head = rows * (_TILE[1] * self._pass_width + (0 if self.card else 29 * columns))
        head += 0 if lora else 4 * model.table
        casts = (model.trainable if lora else model.parameters - model.table) * 2 * (self._pass_width < width)
        kept, again = self._activations()
        in_pass = kept + (max(head, casts, again) if config.activation_checkpointing else head + casts)
        name, largest = OptimizerNames(config.optim).value, 0 if lora else model.table * 4
        step = {"adafactor": 3 * largest, "adamw_torch": model.trainable * width if self.card else 2 * largest}
        return max(in_pass, step.get(name, 0))

    @property
    def _tokens(self) -> int:
        return int(self.config.per_device_train_batch_size * (self.prompt + self.completion))

    def _activations(self) -> tuple[float, float]:
        """What a forward pass keeps, and under checkpointing what the backward pass computes again, with gradients."""
        hidden, layers = self.model.size("hidden_size"), self.model.size("num_hidden_layers")
        layer = self._pass_width * (12 * hidden + 4 * (self.model.size("intermediate_size") or 4 * hidden))
        if self.config.activation_checkpointing:
            return self._tokens * layers * hidden * self._width, self._tokens * 2 * layer
        return self._tokens * layers * layer, 0

    def _sampling(self, width: int, copies: bool) -> float:
        """vLLM takes its share. Transformers takes a cache for rows that may all reach the limit, and their scores.

        It also `copies` the weights in 16 bits, if they are wider or sharded.
        """
        config = self.config
        if config.use_vllm:
            return config.vllm_gpu_memory_utilization * (self.card or 0) * GB * self.colocated
        cache = (self.prompt + (self.cached or self.completion)) * kv_bytes(self.model, config) * width / 2
        return config._rows_at_once * (cache + 24 * self.model.size("vocab_size")) + 2 * self.model.parameters * copies


def kv_bytes(model: ModelFacts, config: CLPOConfig) -> int:
    """The keys and values of one token, in 16 bits or in vLLM's 8."""
    engine: Any = config.vllm_engine_kwargs or {}
    heads = model.size("num_attention_heads") or 1
    width = (model.size("num_key_value_heads") or heads) * (
        model.size("head_dim") or model.size("hidden_size") // heads
    )
    return max(1, (2 if "fp8" in str(engine.get("kv_cache_dtype")) else 4) * model.size("num_hidden_layers") * width)


def cache_tokens(model: ModelFacts, config: CLPOConfig, gb: float, gpus: int) -> int:
    """How many tokens a vLLM engine can cache, with so much of each of its GPUs."""
    return max(0, int((gpus * (gb - _ENGINE_GB) * GB - 2 * model.parameters) / kv_bytes(model, config)))
