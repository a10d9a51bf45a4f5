"""Which checkpoint a run ends on: the latest with the best score, among scores that compare."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from clpo_trl._config import CLPOConfig
from clpo_trl._runs.checkpoints import best_before
from clpo_trl._runs.settings import judge_alike


def note_score(
    args: CLPOConfig, state: Any, control: Any, metrics: Mapping[str, float], is_better: Callable[[], bool]
) -> bool:
    """Whether these weights are now the best. `is_better` is the Trainer's own test, which also notes them."""
    if not args._keeps_best:
        return is_better()
    if state.global_step % args._steps_per_rollout and not (control.should_save or control.should_training_stop):
        return False  # no checkpoint can hold them
    if not is_better() and metrics[f"eval_{args.metric_for_best_model.removeprefix('eval_')}"] != state.best_metric:
        return False
    state.best_global_step, control.should_save = state.global_step, True
    return True


def take_up(state: Any, checkpoint: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Find the best checkpoint again at a resume. Returns why it no longer counts, if so."""
    if state.best_metric is None:
        return None
    best, alike = best_before(checkpoint), not before or judge_alike(before, now)
    if best and alike:
        state.best_model_checkpoint = str(best)
        return None
    why = f"The best checkpoint, of step {state.best_global_step}, is gone" if alike else "Validation has changed"
    state.best_metric = state.best_global_step = state.best_model_checkpoint = None
    return f"{why}, so the best checkpoint will be chosen among those from here on."


def final_step(args: CLPOConfig, state: Any) -> int:
    """Of the weights that are in the model once training is over."""
    return int(
        state.best_global_step if args.load_best_model_at_end and state.best_model_checkpoint else state.global_step
    )


def ending(args: CLPOConfig, state: Any) -> str:
    step = final_step(args, state)
    rollout = -(-step // args._steps_per_rollout)
    if not (args.load_best_model_at_end and state.best_model_checkpoint):
        return f"The run ends on its last weights, from step {step} (rollout {rollout})."
    score = f"{args.metric_for_best_model.removeprefix('eval_')} of {state.best_metric:.4g}"
    return f"The run ends on {state.best_model_checkpoint} (rollout {rollout}), whose {score} is the best."
