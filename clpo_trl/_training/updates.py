"""Take the policy through a rollout's updates, one for each step of the Trainer's loop."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from transformers import Trainer
from trl import GRPOTrainer
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import use_adapter

from clpo_trl._compat.members import log_metrics, set_last_entropy, set_step_skipped
from clpo_trl._methods.records import BatchGroup, Row
from clpo_trl._methods.replay import Replay
from clpo_trl._processes.ranks import unsharded
from clpo_trl._processes.sharding import without_gradient
from clpo_trl._training.kernels import share_kernels
from clpo_trl._training.loss import pass_loss
from clpo_trl._training.passes import Pass, Update, build_update, deal_updates
from clpo_trl._training.tally import Parts, Tally, combined


class Updater:
    def __init__(self, trainer: GRPOTrainer, on_update: Callable[[str, Parts], None]) -> None:
        self._trainer, self._on_update = trainer, on_update
        self._tally = Tally()
        self.waiting: deque[Update] = deque()
        self.has_gradient = False

    def schedule(
        self, batch: Sequence[BatchGroup], rewrites: Sequence[Row] = (), replay: Replay | None = None
    ) -> list[Update]:
        """Deal a rollout's rows to its updates, and run the passes that need the weights that sampled them.

        The rows of `rewrites` get passes of their own, and a mean of their own in each update.
        """
        trainer, args = self._trainer, self._trainer.args
        rollouts_done, steps_done = divmod(trainer.state.global_step, args._steps_per_rollout)
        lots, size = [group.rows for group in batch], args.num_generations
        if args._updates_per_rollout > args._problems_per_rollout:  # an update is smaller than a group
            lots, size = [(row,) for rows in lots for row in rows], 1
        count, seed = args._updates_per_rollout, f"{args.seed}/{rollouts_done}"
        shares = [[row for rows in share for row in rows] for share in deal_updates(lots, count, size, seed)]
        if replay:
            shares = replay.filled(shares, args.generation_batch_size // count, seed)
            replay.remember(batch)
        updates = [
            build_update(trainer, share) + build_update(trainer, its, rewriting=True)
            for share, its in zip(shares, deal_updates(rewrites, count, 1, seed), strict=True)
        ]
        remaining = (updates * args.num_iterations)[steps_done:]  # a resume may enter a rollout part-way
        distinct = remaining[: len(updates)]
        # The first update starts from the sampling policy, so its training pass gives those log-probabilities.
        self._add_log_probs(distinct, stale=distinct if args.num_iterations > 1 else distinct[1:])
        self.waiting.extend(remaining)
        return updates

    def backpropagate(self, model: Any) -> torch.Tensor:
        """Accumulate the next update's gradient, and return its loss."""
        trainer, accelerator, passes = self._trainer, self._trainer.accelerator, self.waiting.popleft().passes
        self.has_gradient = bool(passes)
        set_step_skipped(trainer, not passes)
        # Without the reduction, FSDP would hold unsharded gradients. DeepSpeed reads `sync_gradients` for itself.
        can_defer = not trainer.is_deepspeed_enabled and not trainer.is_fsdp_enabled
        total = torch.zeros((), device=accelerator.device)
        for batch in passes:
            accelerator.sync_gradients = last = batch is passes[-1]
            with accelerator.no_sync(model) if can_defer and not last else nullcontext():
                total += Trainer.training_step(trainer, model, batch)  # GRPOTrainer's only counts its own buffer
        return total

    def settle(self, grad_norm: Any) -> None:
        """Just before the optimizer steps: call the step off if the gradient is not finite, and report the update."""
        trainer = self._trainer
        if not self.has_gradient:
            return self._on_update("empty", {})
        if trainer.is_deepspeed_enabled:  # which has already stepped, or skipped, inside the last backward pass
            finite = not trainer.accelerator.optimizer_step_was_skipped
        else:
            finite = math.isfinite(unsharded(grad_norm))
            if trainer.accelerator.scaler is None:  # fp16's scaler skips by itself, and must see the overflow
                set_step_skipped(trainer, not finite)
        self._on_update("applied" if finite else "non_finite", self._log_statistics())

    def loss(self, model: Any, batch: Pass) -> torch.Tensor:
        routed = {"output_router_logits": True} if self._trainer.aux_loss_enabled else {}
        return pass_loss(batch, batch.through(model, self._trainer.accelerator, **routed), self._trainer, self._tally)

    def validation_loss(self, model: Any, rows: Sequence[Row]) -> torch.Tensor:
        trainer, update = self._trainer, build_update(self._trainer, rows)
        self._add_log_probs([update], stale=[])
        with without_gradient(model), trainer.compute_loss_context_manager():
            losses = [trainer.compute_loss(model, batch) for batch in update.passes]
        self._log_statistics()
        return sum(losses, torch.zeros((), device=trainer.accelerator.device))

    def _add_log_probs(self, updates: Sequence[Update], stale: Sequence[Update]) -> None:
        trainer, accelerator = self._trainer, self._trainer.accelerator
        share_kernels(trainer.model, trainer.ref_model)
        with (
            without_gradient(trainer.model, trainer.ref_model),
            disable_gradient_checkpointing(trainer.model, trainer.args.gradient_checkpointing_kwargs),
        ):
            for batch in (batch for update in stale for batch in update.passes):
                if batch.rewriting or trainer.args._has_ratio:
                    batch.old_log_probs = batch.through(trainer.model, accelerator).log_probs
            if not trainer.beta:
                return
            reference, context = trainer.ref_model, nullcontext()
            if reference is None:  # it is the policy without its adapter, or with the one that it started from
                peft_model = accelerator.unwrap_model(reference := trainer.model)
                context = use_adapter(peft_model, "ref" if "ref" in peft_model.peft_config else None)
            trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
            with context:
                # PEFT freezes an adapter that it turns off, and FSDP2 learns what is trained from its first pass.
                for weight in trained:
                    weight.requires_grad_(True)
                for batch in (batch for update in updates for batch in update.passes if not batch.rewriting):
                    batch.reference_log_probs = batch.through(reference, accelerator).log_probs

    def _log_statistics(self) -> Parts:
        trainer, parts, self._tally = self._trainer, self._tally.gather(), Tally()
        metrics = {name: value for name, value in combined(parts).items() if not name.startswith("kl/")}
        if (entropy := metrics.pop("selected_entropy", None)) is not None and trainer.model.training:
            if trainer.args.use_adaptive_entropy:
                self._adapt_entropy_bonus(entropy)
            metrics["entropy_coef"] = trainer.entropy_coef
        log_metrics(trainer, metrics)
        return parts

    def _adapt_entropy_bonus(self, entropy: float) -> None:
        trainer, args = self._trainer, self._trainer.args
        if entropy <= args.entropy_target:
            trainer.entropy_coef = min(trainer.entropy_coef + args.entropy_coef_delta, args.entropy_coef_max)
        else:
            trainer.entropy_coef = max(trainer.entropy_coef - args.entropy_coef_delta, args.entropy_coef_min)
        set_last_entropy(trainer, entropy)
