"""What a run carries from one rollout to the next, and when it is over."""

import math
from typing import Any

from transformers import TrainerCallback

from clpo_trl._config import CLPOConfig
from clpo_trl._runs import method_state
from clpo_trl._runs.replay import Replay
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
