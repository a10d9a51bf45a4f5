"""Sample from the policy through TRL's generation, with transformers or vLLM."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from transformers import GenerationConfig, ProcessorMixin
from trl import GRPOTrainer
from trl.data_utils import prepare_multimodal_messages

from clpo_trl._compat.members import generate, swapped, tokenizer_of
from clpo_trl._methods.records import Prompt, Sample, SamplingParams
from clpo_trl._ranks import equal_share
from clpo_trl._sampling.vllm import Vllm

NO_THINKING = {"enable_thinking": False}


def model_max_length(model_config: Any) -> int | None:
    return getattr(model_config.get_text_config(), "max_position_embeddings", None)


class PolicySampler:
    """Each process samples an equal share, and all get every sample."""

    def __init__(self, trainer: GRPOTrainer) -> None:
        self._trainer = trainer
        self.tokenizer = tokenizer_of(trainer)
        self.vllm = Vllm(trainer) if trainer.use_vllm else None
        limit = self.vllm.max_length if self.vllm else model_max_length(trainer.model.config)
        self.max_length: float = limit or math.inf
        """Of a prompt and its completion together."""
        if not self.vllm:
            trainer.generation_config = _CompleteConfig(**vars(trainer.generation_config))

    def awake(self) -> AbstractContextManager[None]:
        """A block around several rounds that sample from the same weights."""
        return self.vllm.awake() if self.vllm else nullcontext()

    def sample(self, prompts: Sequence[Prompt], params: SamplingParams) -> list[list[Sample]]:
        trainer = self._trainer
        prompt_ids = self.encode(equal_share(prompts, params.n), params.is_solution)
        if self.vllm:
            owner, settings = trainer.vllm_generation, self.vllm.settings(params)
            context = self.vllm.random_state(params)
        else:
            given = {"max_new_tokens": params.max_tokens, "temperature": params.temperature}
            owner, settings = trainer.generation_config, {name: value for name, value in given.items() if value}
            # Autocast keeps its 16-bit copies of the weights until the outermost block ends. Without this one, it
            # would cast the whole model again for each token.
            context = trainer.accelerator.autocast()
        with swapped(owner, **settings), context:
            token_ids, log_probs, candidates = generate(trainer, prompt_ids, params.n)

        # Arrays, since lists of millions of numbers are slow to gather and large to hold.
        mine = [
            Sample(
                np.array(prompt_ids[i], dtype=np.int32),
                np.array(ids, dtype=np.int32),
                self.tokenizer.decode(ids, skip_special_tokens=True),
                self._is_truncated(ids, params),
                log_probs and np.array(log_probs[i], dtype=np.float32),
                candidates and _rectangular(candidates[i]),
            )
            for i, ids in enumerate(map(list, token_ids))
        ]
        samples = gather_object(mine)
        return [samples[i * params.n : (i + 1) * params.n] for i in range(len(prompts))]

    def encode(self, prompts: Sequence[Prompt], is_solution: bool = True) -> list[list[int]]:
        processor = self._trainer.processing_class
        if isinstance(prompts[0], str):
            return list(processor(text=list(prompts), return_tensors=None)["input_ids"])
        if isinstance(processor, ProcessorMixin):
            prompts = [prepare_multimodal_messages(prompt) for prompt in prompts]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": None}
        options |= self._trainer.chat_template_kwargs | ({} if is_solution else NO_THINKING)
        return list(processor.apply_chat_template(list(prompts), **options)["input_ids"])

    def _is_truncated(self, token_ids: Sequence[int], params: SamplingParams) -> bool:
        trainer = self._trainer
        if not token_ids or token_ids[-1] in (*trainer.eos_token_ids, self.tokenizer.pad_token_id):
            return False
        # A user's stop string ends a completion before the limit, and without an end token.
        has_stops = (trainer.args.generation_kwargs or {}).keys() & {"stop", "stop_strings", "stop_token_ids"}
        return not (has_stops and len(token_ids) < (params.max_tokens or trainer.max_completion_length or math.inf))


def _rectangular(lists: Sequence[Sequence[int]]) -> Any:
    array = np.full((len(lists), max(map(len, lists), default=0)), -1, dtype=np.int32)
    for line, values in zip(array, lists, strict=True):
        line[: len(values)] = values
    return array


class _CompleteConfig(GenerationConfig):
    """Takes no sampling defaults from the model's `generation_config.json`.

    `generate` fills each unset field from there, and many have no neutral value to be set to instead.
    """

    def update(self, defaults_only: bool = False, allow_custom_entries: bool = False, **kwargs: Any) -> Any:
        if defaults_only and allow_custom_entries:  # the model's defaults, not transformers' own
            # A run with no max_completion_length has no other limit.
            kwargs = {name: kwargs.get(name) for name in ("max_length", "max_new_tokens")}
        return super().update(defaults_only=defaults_only, allow_custom_entries=allow_custom_entries, **kwargs)
