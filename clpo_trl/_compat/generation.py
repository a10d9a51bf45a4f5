"""Where TRL's vLLM generation takes no argument, and where `generate` takes no function."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from accelerate import PartialState
from transformers import GenerationMixin
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module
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


def decoding_by(draw: Callable[..., Any]) -> Callable[..., Any]:
    """For `custom_generate`: the usual loop, with `draw` after all filters. A user's processors come before them."""

    def decode(model: Any, input_ids: Any, logits_processor: Any, generation_config: Any, **kwargs: Any) -> Any:
        logits_processor.append(draw)
        generation_config.do_sample = False  # `draw` leaves one token
        sharded = (is_deepspeed_zero3_enabled() or is_fsdp_managed_module(model)) and PartialState().num_processes > 1
        return GenerationMixin._sample(
            model, input_ids, logits_processor, generation_config=generation_config, synced_gpus=sharded, **kwargs
        )

    return decode
