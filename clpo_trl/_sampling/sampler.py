"""Sample from the policy through TRL's generation, with transformers or vLLM."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object, set_seed
from transformers import GenerationConfig, ProcessorMixin
from trl import GRPOTrainer
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id
from trl.data_utils import prepare_multimodal_messages

from clpo_trl._compat.generation import has_weights
from clpo_trl._compat.members import generate, put_to_sleep, send_weights, swapped, tokenizer_of
from clpo_trl._methods.records import Prompt, Sample, SamplingParams
from clpo_trl._processes.ranks import equal_share, on_main
from clpo_trl._processes.sharding import reshard
from clpo_trl._prompts import request_kwargs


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

    def awake(self, stay: bool = True) -> AbstractContextManager[None]:
        """A block around several rounds that sample from the same weights."""
        return self.vllm.awake(stay) if self.vllm else nullcontext()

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

        # Arrays, since lists of millions of numbers are slow to decode and to gather, and large to hold.
        mine = [
            Sample(
                np.array(prompt_ids[i], dtype=np.int32),
                array := np.array(ids, dtype=np.int32),
                self.tokenizer.decode(array, skip_special_tokens=True),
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
        kwargs = self._trainer.chat_template_kwargs
        apply = partial(processor.apply_chat_template, tokenize=True, return_dict=True, return_tensors=None)
        if is_solution:
            return list(apply(list(prompts), **({"add_generation_prompt": True} | kwargs))["input_ids"])
        return [apply([prompt], **request_kwargs(prompt, kwargs))["input_ids"][0] for prompt in prompts]

    def as_sample(self, prompt_ids: Sequence[int], text: str, limit: int | None) -> Sample | str:
        """Someone else's text as if the policy had written it and ended its turn. Or else why it cannot be."""
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        ids = list(takewhile(lambda token: token not in self._trainer.eos_token_ids, ids))
        if not (text := self.tokenizer.decode(ids, skip_special_tokens=True)).strip():
            return "empty"
        if len(ids) + 1 > min(limit or math.inf, self.max_length - len(prompt_ids)):
            return "too_long"
        return Sample(np.array(prompt_ids, np.int32), np.array([*ids, self._end_token], np.int32), text, False)

    @cached_property
    def _end_token(self) -> int:
        """Some chat templates end a turn with another token than the tokenizer's own."""
        end = self.tokenizer.chat_template and get_chat_template_end_of_turn_token_id(self._trainer.processing_class)
        return int(end if end in self._trainer.eos_token_ids else self.tokenizer.eos_token_id)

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


class Vllm:
    """A colocated engine, or a server."""

    def __init__(self, trainer: GRPOTrainer) -> None:
        self._trainer, self._engine = trainer, trainer.vllm_generation
        self._colocated = self._engine.mode == "colocate"
        self._was_training = True
        if self._colocated:  # as it started, it seeded this process's generators from its rank
            set_seed(trainer.args.seed, device_specific=True)

    @property
    def max_length(self) -> int:
        if self._colocated:
            return int(self._engine.llm.llm_engine.model_config.max_model_len)
        return int(on_main(lambda: self._engine.vllm_client.get_server_info()["model_config"]["max_model_len"]))

    @contextmanager
    def awake(self, stay: bool) -> Iterator[None]:
        """With `stay`, keep a sleeping engine awake. TRL would sleep, wake and send the weights for each round."""
        engine, training = self._engine, self._trainer.is_in_train
        sleeps = self._colocated and engine.enable_sleep_mode
        reshard(self._trainer.model)  # a user's callback may have run it
        try:
            # Outside training, or as it resumes, a checkpoint may have been loaded. TRL goes by the step alone.
            if (stay and sleeps) or not (training and self._was_training):
                send_weights(self._trainer)
            self._was_training = training
            if stay and sleeps:
                engine.llm.wake_up(tags=["kv_cache"])
            with swapped(engine, enable_sleep_mode=sleeps and not stay):
                yield
        finally:
            if sleeps and has_weights(engine):
                put_to_sleep(engine)

    def settings(self, params: SamplingParams) -> dict[str, Any]:
        """The attributes of TRL's `VLLMGeneration` for one round."""
        given = {"max_tokens": params.max_tokens, "temperature": params.temperature}
        kwargs = self._engine.generation_kwargs | {name: value for name, value in given.items() if value}
        if not self._colocated:
            # A server takes the penalties from the model if a request leaves them out. It has generators of its own,
            # so each request carries the seed, which vLLM varies over a prompt's completions.
            kwargs = {"presence_penalty": 0.0, "frequency_penalty": 0.0, **kwargs, "seed": self._seed(params)}
        if params.is_solution:
            return {"generation_kwargs": kwargs}
        kwargs.pop("structured_outputs", None)
        return {"generation_kwargs": kwargs, "structured_outputs_regex": None}

    @contextmanager
    def random_state(self, params: SamplingParams) -> Iterator[None]:
        """Lend a colocated engine this process's generators, set from the round's seed.

        TRL sends all prompts with the same parameters, so a seed among them would make a group's completions equal.
        Without one, vLLM draws each request's seed from numpy's global state, and its older runner samples from
        torch's. The ranks of a tensor-parallel engine each sample for themselves, and must draw the same tokens.
        """
        accelerator, before = self._trainer.accelerator, np.random.get_state()
        seed = self._seed(params, engine=accelerator.process_index // self._trainer.vllm_tensor_parallel_size)
        with torch.random.fork_rng([] if accelerator.device.type == "cpu" else [accelerator.device]):
            torch.manual_seed(seed)
            np.random.seed(seed)
            try:
                yield
            finally:
                np.random.set_state(before)

    def _seed(self, params: SamplingParams, engine: int = 0) -> int:
        """It depends on nothing that was sampled before, so a resumed run draws what an unbroken one does."""
        key = self._trainer.args.seed, self._trainer.state.global_step, params.seed, engine
        return random.Random(repr(key)).getrandbits(31)
