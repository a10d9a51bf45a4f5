"""Private members of TRL, transformers, accelerate, torch and Python, each behind a name of ours."""

import argparse
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def swapped(target: Any, **values: Any) -> Iterator[None]:
    """Set attributes for the length of a block. One that upstream has renamed raises, rather than being ignored."""
    before = {name: getattr(target, name) for name in values}
    try:
        for name, value in values.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(target, name, value)


def tokenizer_of(trainer: Any) -> Any:
    return trainer._tokenizer


def generate(trainer: Any, prompt_ids: list[list[int]], copies: int) -> tuple[Any, Any, Any]:
    """Each prompt's token ids, their log-probabilities and their candidates. Only vLLM gives the last two.

    Over all processes, each prompt must come `copies` times in a row, since a server is sent only the first.
    """
    token_ids, log_probs, candidates = trainer._generate_single_turn(prompt_ids, None, {}, copies)
    return token_ids, log_probs, candidates


def send_weights(trainer: Any) -> None:
    """Give vLLM the policy's weights, which also wakes them. TRL then sends none until the next step."""
    trainer.vllm_generation.sync_weights()
    trainer._last_loaded_step = trainer.state.global_step


def put_to_sleep(engine: Any) -> None:
    engine.llm.sleep(level=2)
    engine._llm_weights_sleeping = True


def call_rewards(trainer: Any, rows: Any, replies: Any, ids: Any) -> Any:
    """A (completions, functions) tensor for all processes, with NaN for None. Each process must bring as many rows."""
    return trainer._calculate_rewards(rows, [row["prompt"] for row in rows], replies, ids)


def take_reward_notes(trainer: Any) -> tuple[dict[str, list[Any]], dict[str, list[float]]]:
    """What this process's reward functions have given to `log_extra` and to `log_metric` since the last call."""
    notes = dict(trainer._pending_extra_logs), dict(trainer._pending_metrics)
    trainer._pending_extra_logs.clear()
    trainer._pending_metrics.clear()
    return notes


def log_metrics(trainer: Any, values: Mapping[str, float], averaged: bool = True) -> None:
    """TRL logs the mean of a metric's values since it last logged. Of a counter it must see only the last."""
    pending = trainer._metrics["train" if trainer.model.training else "eval"]
    for name, value in values.items():
        pending[name] = [*pending[name], value] if averaged else [value]


def completions_table(trainer: Any) -> Any:
    return trainer._logs


def last_entropy(trainer: Any) -> float:
    """What the adaptive entropy bonus has measured. TRL stores it in its checkpoints."""
    return float(trainer._last_world_entropy)


def set_last_entropy(trainer: Any, entropy: float) -> None:
    trainer._last_world_entropy = entropy


def set_step_skipped(trainer: Any, skipped: bool) -> None:
    """Tell accelerate whether this step is skipped. A zero gradient would not do, since momentum and decay act.

    The optimizer does not step without `sync_gradients`, and the schedule does not step after `step_was_skipped`.
    That property has no setter, and is stored under the name of its usual cause.
    """
    trainer.accelerator.sync_gradients = not skipped
    if trainer.is_deepspeed_enabled:
        trainer.optimizer.optimizer.overflow = skipped
    else:
        trainer.optimizer._is_overflow = skipped


def first_step(trainer: Any) -> int:
    """The step at which this call of `train()` began."""
    return int(trainer._initial_global_step)


def save_checkpoint(trainer: Any) -> None:
    trainer._save_checkpoint(trainer.model_wrapped, None)


def validate_at(trainer: Any, checkpoint: Path) -> None:
    """Make up for the validation that would have come before this checkpoint, which has just been loaded."""
    trainer._load_rng_state(str(checkpoint))
    if trainer._determine_best_metric(trainer.evaluate(), None):
        trainer.state.best_model_checkpoint, trainer.control.should_save = str(checkpoint), False


def finish_pushing(trainer: Any) -> None:
    trainer._finish_current_push()


def save_without_pushing(trainer: Any) -> None:
    finish_pushing(trainer)
    trainer.save_model(_internal_call=True)


def refresh_last_rates(schedule: Any) -> None:
    """Make `get_last_lr` report the optimizer's rates, after they were set from outside."""
    schedule._last_lr = [group["lr"] for group in schedule.optimizer.param_groups]


def outside_zero3() -> AbstractContextManager[None]:
    """Within this block, a model is built whole. Under ZeRO-3, building one is otherwise a collective."""
    from transformers.integrations import deepspeed

    return swapped(deepspeed, _hf_deepspeed_config_weak_ref=None)


def shared_store(prefix: str) -> Any:
    """A corner of the store through which the processes found each other."""
    from torch import distributed

    return distributed.PrefixStore(prefix, distributed.distributed_c10d._get_default_store())


def before_threads_are_joined(function: Callable[[], None]) -> None:
    """At the interpreter's exit. `atexit` comes only after that wait."""
    threading._register_atexit(function)  # type: ignore[attr-defined]


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return parser._actions


def add_mapping(config: type[Any], option: str) -> None:
    """Have the config read this option from JSON too, as a flag gives it."""
    config._VALID_DICT_FIELDS = [*config._VALID_DICT_FIELDS, option]
