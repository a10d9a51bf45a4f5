"""A model of the seconds that H100s take to sample and to train. `clpo check` and `make bench-speed` both use it."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from clpo_trl._commands.memory import cache_tokens, kv_bytes
from clpo_trl._commands.preflight import ModelFacts
from clpo_trl._config import CLPOConfig
from clpo_trl._sampling.engine import shares_of

BANDWIDTH = 2.7e12  # bytes a second from the GPU's memory, which is what limits decoding
FLOPS, PASS_FLOPS = 600e12, 200e12  # of an engine, and of a training pass with its padding
STEP, TENSOR_PARALLEL_STEP, TRANSFORMERS_LAYER = 1e-3, 0.7e-3, 0.8e-3  # seconds of a decoding step beyond its reading
PROMPT = 150
_STRIDE = 64  # decoding steps that are taken as one
_H100_GB, _VLLM_SLOTS = 80, 1024  # the second is vLLM's default on that card


@dataclass(frozen=True)
class Engines:
    """`count` engines of `width` GPUs, each of which runs up to `slots` sequences that fit its `cache` of tokens."""

    count: int
    width: int
    slots: float
    cache: float
    weights: float  # bytes, and also a token's operations
    token: float  # bytes that a step moves for each cached token
    overhead: float

    def round(self, lengths: Sequence[int]) -> float:
        """The seconds of one call, which waits for its slowest engine."""
        return max(map(self.decode, shares_of(lengths, self.count)))

    def decode(self, lengths: Sequence[int]) -> float:
        """In order of arrival. What does not fit waits, and its tokens are then read again."""
        stride, seconds = min(_STRIDE, math.ceil(max(lengths, default=1) / 32)), 0.0
        waiting, running = deque((0, length) for length in lengths), list[tuple[int, int]]()
        while waiting or running:
            used = sum(PROMPT + done + stride for done, _ in running)
            while used > self.cache and len(running) > 1:
                waiting.appendleft(running.pop())
                used -= PROMPT + waiting[0][0] + stride
            while waiting and len(running) < self.slots:
                if running and used + PROMPT + waiting[0][0] + stride > self.cache:
                    break
                running.append(waiting.popleft())
                used += PROMPT + running[-1][0] + stride
                seconds += (PROMPT + running[-1][0]) * self.weights / FLOPS / self.width
            products = self.weights * max(1 / BANDWIDTH, len(running) / FLOPS)
            reading = (used - len(running) * stride / 2) * self.token / BANDWIDTH
            seconds += stride * ((products + reading) / self.width + self.overhead)
            running = [(done + stride, length) for done, length in running if done + stride < length]
        return seconds


def engines_of(config: CLPOConfig, model: ModelFacts) -> Engines:
    ranks, weights, token = config.world_size, 2 * _multiplied(model), kv_bytes(model, config)
    if not config.use_vllm:  # Each step waits for Python, and copies the cache to make it one token longer.
        launches = TRANSFORMERS_LAYER * model.size("num_hidden_layers")
        overhead = max(0.0, launches - weights / BANDWIDTH)
        return Engines(ranks, 1, config._rows_at_once, math.inf, weights, 3 * token, overhead)
    if config.vllm_mode == "server":
        count, width, share = 1, min(ranks, 8), 0.9
    else:
        width, share = config.vllm_tensor_parallel_size, config.vllm_gpu_memory_utilization
        count = max(1, ranks // width)
    overhead = STEP + (TENSOR_PARALLEL_STEP if width > 1 else 0)
    cache = cache_tokens(model, config, share * _H100_GB, width)
    return Engines(count, width, _VLLM_SLOTS, cache, weights, token, overhead)


def row_seconds(config: CLPOConfig, model: ModelFacts, lora: bool, length: int) -> float:
    """Of one GPU, for all the passes over a completion that is trained on."""
    has_ratio = not config._imitates or bool(config.beta and config.use_bias_correction_kl)
    stale = 1 if config.num_iterations > 1 else 1 - 1 / config._updates_per_rollout
    others = bool(config.beta) + stale * (has_ratio and config.old_log_probs == "trainer")
    return forward_seconds(model, PROMPT + length) * (training_forwards(config, lora) * config.num_iterations + others)


def forward_seconds(model: ModelFacts, tokens: int) -> float:
    attention = 2 * model.size("num_hidden_layers") * model.size("hidden_size")
    return tokens * (2 * _multiplied(model) + attention * tokens) / PASS_FLOPS


def training_forwards(config: CLPOConfig, lora: bool) -> int:
    """What a forward and a backward pass cost, in forward passes."""
    return (2 if lora else 3) + bool(config.activation_checkpointing)


def other_seconds(model: ModelFacts) -> float:
    """Of a rollout: mostly the weights' way to vLLM."""
    return model.parameters / 1e9


def _multiplied(model: ModelFacts) -> int:
    """The parameters that each token meets. The input embedding is only looked up."""
    return model.parameters - (model.tables - model.table)
