"""How much work a run is."""

import math
from dataclasses import dataclass
from typing import Any

from clpo_trl._jobs.problems import Problems


@dataclass(frozen=True)
class Plan:
    config: Any
    problems: Problems

    @property
    def steps(self) -> int:
        config = self.config
        per_epoch = len(self.problems.train) // config._problems_per_rollout * config._steps_per_rollout
        return int(config.max_steps if config.max_steps > 0 else math.ceil(config.num_train_epochs * per_epoch))

    @property
    def rollouts(self) -> int:
        return math.ceil(self.steps / self.config._steps_per_rollout)

    @property
    def validations(self) -> int:
        return int(self._times(self.config.eval_strategy, self.config.eval_steps) + self.config.eval_on_start)

    @property
    def checkpoints(self) -> int:
        return self._times(self.config.save_strategy, self.config.save_steps)

    def _times(self, strategy: str, interval: float) -> int:
        if strategy == "steps" and interval:
            return math.ceil(self.steps / (interval if interval >= 1 else math.ceil(self.steps * interval)))
        epochs = self.rollouts / (len(self.problems.train) // self.config._problems_per_rollout)
        return math.ceil(epochs) if strategy == "epoch" else 0

    def summary(self) -> str:
        config, budget = self.config, self.config.max_generated_tokens
        return (
            f"Plan: {self.rollouts:,} rollouts of {config._problems_per_rollout} problems x {config.num_generations} "
            f"completions; {config._steps_per_rollout} update(s) a rollout, {self.steps:,} in all; "
            f"{config.world_size} process(es)"
            + (f"; up to {config.max_refills} refill(s) a rollout" if config.max_refills else "")
            + (f"; or until {budget:,} tokens are generated" if budget else "")
        )

    def details(self, completion_length: int) -> str:
        config = self.config
        problems, size = config._problems_per_rollout, config.num_generations
        rewriting = config.restructure != "none"
        groups = problems * (2 if rewriting else 1)
        kept = groups + (problems - 1 if config.max_refills else 0)  # a refill may add to a batch that is nearly full
        rows = math.ceil(kept / config._updates_per_rollout) * size
        passes = math.ceil(rows / (config.world_size * config.per_device_train_batch_size))
        per_draw = groups * size * completion_length + rewriting * problems * config.rewrite_max_completion_length
        per_rollout = per_draw * (1 + config.max_refills)
        total = per_rollout * self.rollouts
        if config.max_generated_tokens:
            total = min(total, config.max_generated_tokens + per_rollout)
        lines = [
            f"  An update has at most {rows} completions, in at most {passes} passes of "
            f"{config.per_device_train_batch_size} per process.",
            f"  Generated tokens: at most {per_rollout:,} a rollout, {total:,} in all.",
        ]
        if self.validations:
            each = len(self.problems.validation) * (config.num_generations_eval or size) * completion_length
            lines.append(f"  {self.validations} validations generate at most {each * self.validations:,} more.")
        return "\n".join(lines)
