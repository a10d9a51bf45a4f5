"""The trainer's part in validation: TRL's evaluation loop, with pass@k."""

from collections.abc import Sized
from contextlib import nullcontext
from statistics import fmean
from typing import Any

from trl import GRPOTrainer

from clpo_trl._engine.rounds import generate_and_score
from clpo_trl._sampling.vllm import awake, seeded_requests
from clpo_trl._statistics import ks_up_to, pass_at_k


class Validation(GRPOTrainer):
    _validated: list[bool | None]

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # eval_on_start means before the first rollout, but the Trainer also applies it to each resume.
        if self.state.global_step and self.state.global_step == self._initial_global_step:
            return None
        return super()._evaluate(*args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        self._validated = []
        with nullcontext() if self._needs_eval_loss else awake(self):
            output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)

        size = self.num_generations_eval
        # With several processes the last batch is filled up with repeats.
        rows = len(dataloader.dataset) * size if isinstance(dataloader.dataset, Sized) else len(self._validated)
        groups = [self._validated[start : start + size] for start in range(0, rows, size)]
        right = [group.count(True) for group in groups if any(verdict is not None for verdict in group)]
        scores = {f"pass@{k}": fmean([pass_at_k(size, n, k) for n in right] or [0.0]) for k in ks_up_to(size)}
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in scores.items()})
        self._recorder.validated(metric_key_prefix, len(right), scores)
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = None, None, None
        with seeded_requests(self, "validate", len(self._validated)):
            if self._needs_eval_loss:
                result = super().prediction_step(model, inputs, *args, **kwargs)
            else:
                generate_and_score(self, inputs)
        self._validated += self._scores.correct
        return result

    @property
    def _needs_eval_loss(self) -> bool:
        """The loss costs two forward passes over each completion, so a run that is judged by pass@k goes without."""
        return "pass@" not in (self.args.metric_for_best_model or "")
