"""What a run carries from one rollout to the next and through a checkpoint, and when it is over."""

import math
import random
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback, TrainerState

from clpo_trl._config import CLPOConfig
from clpo_trl._processes.ranks import on_main, warn_on_main
from clpo_trl._runs import method_state
from clpo_trl._runs.replay import Replay, load_replay, save_replay
from clpo_trl._runs.waiting_file import load_waiting, save_waiting
from clpo_trl._sampling.verdicts import Verdicts
from clpo_trl.methods import Method


class RunState(TrainerCallback):
    generated = 0
    """Tokens, in all rounds and on all processes, since the run's first rollout. Validation is not counted."""
    replay: Replay
    waiting: list[Any]
    """What the last rollout has deferred."""
    taken_up: list[Any]
    """What it began with, and would begin with again after a checkpoint inside it."""
    order: Any = None
    """TRL's sampler of problems."""

    def __init__(self, method: Method, verdicts: Verdicts) -> None:
        self.method, self.verdicts = method, verdicts

    def reset(self) -> None:
        method_state.rewind(self.method)
        self.generated, self.replay, self.waiting, self.taken_up = 0, Replay(), [], []

    def save(self, args: CLPOConfig, state: Any, checkpoint: Path) -> dict[str, Any]:
        """Returns what the manifest is to hold."""
        if args.replay:
            save_replay(self.replay, checkpoint)
        entries = method_state.save(self.method, checkpoint) | {"scored_beside": self.verdicts.beside}
        if waiting := self.taken_up if state.global_step % args._steps_per_rollout else self.waiting:
            save_waiting(waiting, self.method, checkpoint)
            entries["waiting"] = len(waiting)
        return entries

    def load(self, args: CLPOConfig, checkpoint: Path, manifest: dict[str, Any], is_same_task: bool) -> None:
        self.generated = int(manifest.get("generated_tokens", 0))
        method_state.load(self.method, checkpoint, manifest)
        if is_same_task:
            self.replay = on_main(lambda: load_replay(checkpoint, args.max_completion_length or math.inf))
            self.waiting = on_main(lambda: load_waiting(self.method, checkpoint))
            self.verdicts.beside = Counter(manifest.get("scored_beside", {}))
        if (lost := manifest.get("waiting")) and not self.waiting:
            warn_on_main(
                f"{lost} waiting rewrites are dropped: {checkpoint} lacks them, or the run's task has changed."
            )

    def ends_with(self, args: CLPOConfig, state: Any, tokens: int) -> bool:
        """Whether the rollout in hand, which has generated these, is the last."""
        spent = self.generated + tokens >= (args.max_generated_tokens or math.inf)
        return bool(spent or state.global_step + args._steps_per_rollout >= state.max_steps)

    def is_over(self, args: CLPOConfig, state: Any) -> bool:
        return bool(state.global_step >= state.max_steps or self._is_spent(args, state))

    def on_train_begin(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        # The sampler does not know its epoch, so after a resume it would replay the order of the first.
        for _ in range(int(state.epoch or 0) if self.order is not None else 0):
            next(iter(self.order))  # draws that epoch's permutation

    def on_step_end(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        if self._is_spent(args, state):  # end as at max_steps, and log the last rollout
            control.should_training_stop = True
            control.should_log |= args.logging_strategy == "steps"
            control.should_evaluate |= args.eval_strategy == "steps"
            control.should_save |= args.save_strategy == "steps"

    def _is_spent(self, args: CLPOConfig, state: Any) -> bool:
        """Never inside a rollout, whose updates are paid for."""
        limit = args.max_generated_tokens
        return limit is not None and self.generated >= limit and state.global_step % args._steps_per_rollout == 0


class Moment:
    """What sampling and scoring change, kept so that a rollout or a validation that fails can be taken back."""

    def __init__(self, state: TrainerState, device: torch.device, run: RunState) -> None:
        self._state, self._run, self._device = state, run, device
        self._method, self._beside = method_state.frozen(run.method), run.verdicts.beside.copy()
        self._tokens, self._logged = state.num_input_tokens_seen, len(state.log_history)
        self._python, self._numpy, self._torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._module = None if device.type == "cpu" else torch.get_device_module(device)
        self._on_device = self._module and self._module.get_rng_state(device)

    def restore(self) -> None:
        method_state.restore(self._run.method, self._method)
        self._run.verdicts.beside = self._beside.copy()
        self._state.num_input_tokens_seen = self._tokens
        del self._state.log_history[self._logged :]
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        if self._module:
            self._module.set_rng_state(self._on_device, self._device)
