"""What sampling and scoring change, kept so that a rollout or a validation that fails can be taken back."""

import random

import numpy as np
import torch
from transformers import TrainerState

from clpo_trl._runs import method_state
from clpo_trl._training.run_state import RunState


class Moment:
    def __init__(self, state: TrainerState, device: torch.device, run: RunState) -> None:
        self._state, self._run, self._device = state, run, device
        self._carried = method_state.frozen(run.method), run.verdicts.beside.copy()
        self._counts = self._state.num_input_tokens_seen, len(self._state.log_history)
        self._generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._module = None if self._device.type == "cpu" else torch.get_device_module(self._device)
        self._on_device = self._module and self._module.get_rng_state(self._device)

    def restore(self) -> None:
        method_state.restore(self._run.method, self._carried[0])
        self._run.verdicts.beside = self._carried[1].copy()
        self._state.num_input_tokens_seen, logged = self._counts
        del self._state.log_history[logged:]
        for restore, state in zip(
            (random.setstate, np.random.set_state, torch.set_rng_state), self._generators, strict=True
        ):
            restore(state)
        if self._module:
            self._module.set_rng_state(self._on_device, self._device)
