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


class Upstream:
    """The private members of one trainer."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    @property
    def tokenizer(self) -> Any:
        return self._trainer._tokenizer

    @contextmanager
    def generating(self) -> Iterator[Any]:
        """The policy, whole and ready for `generate`."""
        from trl.models.utils import unwrap_model_for_generation

        trainer, args = self._trainer, self._trainer.args
        with (
            # Autocast keeps its 16-bit copies of the weights until the outermost block ends. Without this one, it
            # would cast the whole model again for each token.
            trainer.accelerator.autocast(),
            unwrap_model_for_generation(
                trainer.model_wrapped,
                trainer.accelerator,
                gather_deepspeed3_params=args.ds3_gather_for_generation,
                gradient_checkpointing_kwargs=args.gradient_checkpointing_kwargs,
            ) as model,
            trainer._dist.summon_full_params(trainer.model_wrapped, recurse=False),
        ):
            yield model

    def call_rewards(self, rows: Any, replies: Any, ids: Any) -> Any:
        """A (completions, functions) tensor for all processes, with NaN for None. Each must bring as many rows."""
        return self._trainer._calculate_rewards(rows, [row["prompt"] for row in rows], replies, ids)

    def take_reward_notes(self) -> tuple[dict[str, list[Any]], dict[str, list[float]]]:
        """What this process's reward functions have given to `log_extra` and to `log_metric` since the last call."""
        notes = dict(self._trainer._pending_extra_logs), dict(self._trainer._pending_metrics)
        self._trainer._pending_extra_logs.clear()
        self._trainer._pending_metrics.clear()
        return notes

    def log_metrics(self, values: Mapping[str, float], averaged: bool = True) -> None:
        """TRL logs the mean of a metric's values since it last logged. Of a counter it must see only the last."""
        pending = self._trainer._metrics["train" if self._trainer.model.training else "eval"]
        for name, value in values.items():
            pending[name] = [*pending[name], value] if averaged else [value]

    @property
    def completions_table(self) -> Any:
        return self._trainer._logs

    @property
    def last_entropy(self) -> float:
        """What the adaptive entropy bonus has measured. TRL stores it in its checkpoints."""
        return float(self._trainer._last_world_entropy)

    @last_entropy.setter
    def last_entropy(self, entropy: float) -> None:
        self._trainer._last_world_entropy = entropy

    def set_step_skipped(self, skipped: bool) -> None:
        """Tell accelerate whether this step is skipped. A zero gradient would not do, since momentum and decay act.

        The optimizer does not step without `sync_gradients`, and the schedule does not step after `step_was_skipped`.
        That property has no setter, and is stored under the name of its usual cause.
        """
        self._trainer.accelerator.sync_gradients = not skipped
        if self._trainer.is_deepspeed_enabled:
            self._trainer.optimizer.optimizer.overflow = skipped
        else:
            self._trainer.optimizer._is_overflow = skipped

    @property
    def first_step(self) -> int:
        """The step at which this call of `train()` began."""
        return int(self._trainer._initial_global_step)

    def save_checkpoint(self) -> None:
        self._trainer._save_checkpoint(self._trainer.model_wrapped, None)

    def validate_at(self, checkpoint: Path) -> None:
        """Make up for the validation that would have come before this checkpoint, which has just been loaded."""
        trainer = self._trainer
        trainer._load_rng_state(str(checkpoint))
        if trainer._determine_best_metric(trainer.evaluate(), None):
            trainer.state.best_model_checkpoint, trainer.control.should_save = str(checkpoint), False

    def finish_pushing(self) -> None:
        self._trainer._finish_current_push()

    def save_without_pushing(self) -> None:
        self.finish_pushing()
        self._trainer.save_model(_internal_call=True)


def refresh_last_rates(schedule: Any) -> None:
    """Make `get_last_lr` report the optimizer's rates, after they were set from outside."""
    schedule._last_lr = [group["lr"] for group in schedule.optimizer.param_groups]


def attention_of(model: Any) -> str:
    """The name of the implementation that reads its text."""
    return str(model.config.get_text_config()._attn_implementation)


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
