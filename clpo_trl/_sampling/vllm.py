"""What CLPO needs of vLLM beyond TRL's single round: one wake for several rounds, settings and seeds for each."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import set_seed
from trl import GRPOTrainer

from clpo_trl._compat.members import put_to_sleep, send_weights, swapped
from clpo_trl._methods.records import SamplingParams
from clpo_trl._ranks import on_main


class Vllm:
    """A colocated engine, or a server."""

    def __init__(self, trainer: GRPOTrainer) -> None:
        self._trainer, self._engine = trainer, trainer.vllm_generation
        self._colocated = self._engine.mode == "colocate"
        if self._colocated:  # as it started, it seeded this process's generators from its rank
            set_seed(trainer.args.seed, device_specific=True)

    @property
    def max_length(self) -> int:
        return int(self._model_setting("max_model_len"))

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, str(self._model_setting("dtype")).removeprefix("torch."))

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Keep a sleeping engine awake for a block. TRL would sleep, wake and send all weights again for each round."""
        engine = self._engine
        sleeps = self._colocated and engine.enable_sleep_mode
        # After training, the best checkpoint may have been loaded. TRL goes by the step, and would not notice.
        if sleeps or not self._trainer.is_in_train:
            send_weights(self._trainer)
        if not sleeps:
            yield
            return
        engine.llm.wake_up(tags=["kv_cache"])
        with swapped(engine, enable_sleep_mode=False):
            yield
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

    def _model_setting(self, name: str) -> Any:
        if self._colocated:
            return getattr(self._engine.llm.llm_engine.model_config, name)
        return on_main(lambda: self._engine.vllm_client.get_server_info()["model_config"][name])
