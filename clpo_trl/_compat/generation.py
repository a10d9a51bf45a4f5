"""Where TRL's vLLM generation takes no argument."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from trl.generation import vllm_generation
from trl.trainer import grpo_trainer

from clpo_trl._compat.members import swapped


def generating_with(kind: Callable[..., Any]) -> AbstractContextManager[None]:
    """Within this block, `GRPOTrainer` builds this in place of `VLLMGeneration`."""
    return swapped(grpo_trainer, VLLMGeneration=kind)


def engine_options(changes: Callable[[dict[str, Any]], dict[str, Any]]) -> AbstractContextManager[None]:
    """Within this block, a colocated engine starts with these changes to TRL's options, made after TRL's own checks."""
    start = vllm_generation.LLM
    return swapped(vllm_generation, LLM=lambda **options: start(**options | changes(options)))


def merging_in(dtype: Any) -> AbstractContextManager[None]:
    """Within this block, `sync_weights` merges an adapter in this dtype. With None it sends the base alone."""
    merge = vllm_generation._merge_lora
    return swapped(vllm_generation, _merge_lora=lambda layer, base: merge(layer, base.to(dtype)) if dtype else base)


def has_weights(engine: Any) -> bool:
    """Whether a colocated engine has been woken since it last slept."""
    return not engine._llm_weights_sleeping


def put_to_sleep(engine: Any) -> None:
    engine.llm.sleep(level=2)
    engine._llm_weights_sleeping = True
