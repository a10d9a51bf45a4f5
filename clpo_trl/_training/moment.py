"""What sampling and scoring change, kept so that a rollout or a validation that fails can be taken back."""

import random
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from clpo_trl._training.course import Course


class Moment:
    def __init__(self, trainer: Any, course: Course) -> None:
        self._state, self._course, self._device = trainer.state, course, trainer.accelerator.device
        self._carried = deepcopy((course.ledger, course.verdicts.beside))
        self._counts = self._state.num_input_tokens_seen, len(self._state.log_history)
        self._generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._module = None if self._device.type == "cpu" else torch.get_device_module(self._device)
        self._on_device = self._module and self._module.get_rng_state(self._device)

    def restore(self) -> None:
        self._course.ledger, self._course.verdicts.beside = deepcopy(self._carried)
        self._state.num_input_tokens_seen, logged = self._counts
        del self._state.log_history[logged:]
        for restore, state in zip(
            (random.setstate, np.random.set_state, torch.set_rng_state), self._generators, strict=True
        ):
            restore(state)
        if self._module:
            self._module.set_rng_state(self._on_device, self._device)
