"""Hold a callback's error until the rollout is whole and all processes can save it together."""

import sys
from contextlib import AbstractContextManager
from copy import copy
from typing import Any

from transformers.trainer_callback import CallbackHandler

from clpo_trl._compat.members import swapped

_VETO = "on_pre_optimizer_step"
"""A callback that raises here means to prevent the update, so the run must not go on to make it."""


class CallbackErrors:
    first: Exception | None = None

    def held(self, handler: CallbackHandler) -> AbstractContextManager[None]:
        """A block in which a callback that raises, such as a tracker's, keeps no other from being called."""

        def call_event(event: str, args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
            alone = copy(handler)
            for callback in handler.callbacks:
                alone.callbacks = [callback]
                try:
                    control = type(handler).call_event(alone, event, args, state, control, **kwargs)
                except Exception as error:
                    if event == _VETO:
                        raise
                    if self.first is None:
                        self.first, where = error, f"{type(callback).__name__}.{event}"
                        print(f"{where} raised {error!r}. Stopping once the work in hand is saved.", file=sys.stderr)
            return control

        return swapped(handler, call_event=call_event)
