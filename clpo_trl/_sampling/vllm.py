"""What CLPO needs of vLLM beyond TRL's single round: one wake for several rounds, seeds, and the length limit."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import set_seed

from clpo_trl._engine.patching import swapped
from clpo_trl._ranks import on_main


@contextmanager
def awake(trainer: Any) -> Iterator[None]:
    """Keep a sleeping engine awake for a block. TRL would sleep, wake and push all weights again for each round."""
    engine = trainer.vllm_generation if trainer.use_vllm else None
    if engine is None or engine.mode != "colocate" or not engine.enable_sleep_mode:
        yield
        return
    engine.sync_weights()  # which also wakes the weights
    trainer._last_loaded_step = trainer.state.global_step
    engine.llm.wake_up(tags=["kv_cache"])
    with swapped(engine, enable_sleep_mode=False):
        yield
    engine.llm.sleep(level=2)
    engine._llm_weights_sleeping = True


def seed_colocated(trainer: Any) -> None:
    """A colocated engine seeds this process's generators from its rank as it starts. Give them the run's seed again."""
    if trainer.use_vllm and trainer.vllm_mode == "colocate":
        set_seed(trainer.args.seed, device_specific=True)
        trainer._engine_seeds = random.Random(trainer.args.seed)  # for a call outside any round


@contextmanager
def seeded_requests(trainer: Any, *key: object) -> Iterator[None]:
    """Make a round's samples depend on the run's seed, the step and `key`, and on nothing that came before."""
    seed = _derived_seed(trainer.args.seed, trainer.state.global_step, *key)
    trainer._engine_seeds = random.Random(seed)
    if not trainer.use_vllm or trainer.vllm_mode != "server":
        yield
        return
    # A server has generators of its own, so each call carries the seed. vLLM varies it over a prompt's completions.
    engine = trainer.vllm_generation
    with swapped(engine, generation_kwargs={**engine.generation_kwargs, "seed": seed}):
        yield


@contextmanager
def engine_random_state(trainer: Any) -> Iterator[None]:
    """Lend a colocated engine this process's generators, set from the round's seed, for one call.

    TRL sends all prompts with the same parameters, so a seed among them would make a group's completions equal.
    Without one, vLLM draws each request's seed from numpy's global state, and its older runner samples from torch's.
    The ranks of a tensor-parallel engine each sample for themselves, and must draw the same tokens.
    """
    if trainer.vllm_mode != "colocate":
        yield
        return
    accelerator, before = trainer.accelerator, np.random.get_state()
    engine_index = accelerator.process_index // trainer.vllm_tensor_parallel_size
    seed = _derived_seed(trainer._engine_seeds.random(), engine_index)
    with torch.random.fork_rng([] if accelerator.device.type == "cpu" else [accelerator.device]):
        torch.manual_seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(before)


def engine_max_length(trainer: Any) -> int | None:
    return int(_model_setting(trainer, "max_model_len")) if trainer.use_vllm else None


def engine_dtype(trainer: Any) -> torch.dtype:
    return getattr(torch, str(_model_setting(trainer, "dtype")).removeprefix("torch."))


def _model_setting(trainer: Any, name: str) -> Any:
    engine = trainer.vllm_generation
    if engine.mode == "colocate":
        return getattr(engine.llm.llm_engine.model_config, name)
    return on_main(lambda: engine.vllm_client.get_server_info()["model_config"][name])


def _derived_seed(*key: object) -> int:
    return random.Random(repr(key)).getrandbits(31)
