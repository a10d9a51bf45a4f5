"""Take the policy through a rollout's updates, one for each step of the Trainer's loop."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import torch
from transformers import Trainer
from trl import GRPOTrainer
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import use_adapter

from clpo_trl._compat.members import Upstream
from clpo_trl._config import NO_CANDIDATES
from clpo_trl._errors import InputError
from clpo_trl._processes.ranks import together, unsharded
from clpo_trl._processes.sharding import without_gradient
from clpo_trl._runs.replay import Replay
from clpo_trl._training.kernels import share_kernels
from clpo_trl._training.loading import add_rewriter_head
from clpo_trl._training.loss import LossOptions, pass_loss
from clpo_trl._training.passes import Layout, Pass, Update, build_update, deal_updates, weighed
from clpo_trl._training.tally import Parts, Tally, combined
from clpo_trl._training.tree import sharing_span
from clpo_trl.methods._advantages import scaled_together
from clpo_trl.methods._records import Lot, Objective, Row


class Updater:
    def __init__(
        self,
        trainer: GRPOTrainer,
        upstream: Upstream,
        writing: tuple[float, int] | None,
        on_update: Callable[[str, Parts], None],
    ) -> None:
        """`writing` is as in the method's `Needs`."""
        self._trainer, self._upstream, self._writing, self._on_update = trainer, upstream, writing, on_update
        if writing:
            add_rewriter_head(trainer.model, writing[0], trainer.args.cast_lm_head_to_fp32)
        self._tally = Tally()
        self.waiting: deque[Update] = deque()
        self.has_gradient = self._is_fresh = False

    def require_trainable(self, lots: Sequence[Lot]) -> None:
        with together():
            if not self._writing and not all(lot.group for lot in lots):
                raise InputError("A lot without a group needs `writing` in the method's Needs.")
            if len({row.sample.candidates is None for lot in lots if lot.group for row in lot.rows}) > 1:
                raise InputError(f"This method's mix of rows {NO_CANDIDATES}")

    def schedule(self, all_lots: Sequence[Lot], replay: Replay | None = None) -> list[Update]:
        """Deal a rollout's rows to its updates, and run the passes that need the weights that sampled them.

        Rows that are no solutions get passes of their own, and a mean of their own in each update.
        """
        trainer, args = self._trainer, self._trainer.args
        rollouts_done, steps_done = divmod(trainer.state.global_step, args._steps_per_rollout)
        batch = scaled_together([lot for lot in all_lots if lot.group], args)
        written = [row for lot in all_lots if not lot.group for row in lot.rows]
        lots, size = [weighed(lot.rows, args) for lot in batch], args.num_generations
        if args._updates_per_rollout > args._problems_per_rollout:  # an update is smaller than a group
            lots, size = [(row,) for rows in lots for row in rows], 1
        count, seed = args._updates_per_rollout, f"{args.seed}/{rollouts_done}"
        shares = [[row for rows in share for row in rows] for share in deal_updates(lots, count, size, seed)]
        if replay:
            shares = replay.filled(shares, args.generation_batch_size // count, seed)
            replay.remember(batch)
        layout = self._layout()
        of_written = replace(layout, rewriting=True, limit=self._writing[1] if self._writing else 0)
        updates = [
            build_update(share, args, layout) + build_update(its, args, of_written)
            for share, its in zip(shares, deal_updates(written, count, 1, seed), strict=True)
        ]
        remaining = (updates * args.num_iterations)[steps_done:]  # a resume may enter a rollout part-way
        distinct = remaining[: len(updates)]
        # The first update starts from the sampling policy, so its training pass gives those log-probabilities.
        stale = distinct if args.num_iterations > 1 else distinct[1:]
        has_ratio = any(
            (row.objective is not Objective.CROSS_ENTROPY or (args.beta and args.use_bias_correction_kl))
            and (args.old_log_probs == "trainer" or row.sample.log_probs is None)
            for row in chain(*shares)
        )
        self._add_log_probs(distinct, stale, has_ratio)
        self._is_fresh = not steps_done
        self.waiting.extend(remaining)
        return updates

    def backpropagate(self, model: Any) -> torch.Tensor:
        """Accumulate the next update's gradient, and return its loss."""
        trainer, accelerator, passes = self._trainer, self._trainer.accelerator, self.waiting.popleft().passes
        self.has_gradient = bool(passes)
        self._upstream.set_step_skipped(not passes)
        # Without the reduction, FSDP would hold unsharded gradients. DeepSpeed reads `sync_gradients` for itself.
        can_defer = not trainer.is_deepspeed_enabled and not trainer.is_fsdp_enabled
        total = torch.zeros((), device=accelerator.device)
        for batch in passes:
            accelerator.sync_gradients = last = batch is passes[-1]
            with accelerator.no_sync(model) if can_defer and not last else nullcontext():
                total += Trainer.training_step(trainer, model, batch)  # GRPOTrainer's only counts its own buffer
        self._is_fresh = False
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
                self._upstream.set_step_skipped(not finite)
        self._on_update("applied" if finite else "non_finite", self._log_statistics())

    def loss(self, model: Any, batch: Pass) -> torch.Tensor:
        routed = {"output_router_logits": True} if self._trainer.aux_loss_enabled else {}
        output = batch.through(model, self._trainer.accelerator, **routed)
        if self._is_fresh and (sampled := batch.sampler_log_probs) is not None and not batch.rewriting:
            # The weights are still those that sampled, so all of the gap is between the two programs.
            self._tally.add("sampler_gap", (output.log_probs - sampled).abs(), batch.mask & ~sampled.isnan())
        options = LossOptions(**{its.name: getattr(self._trainer, its.name) for its in fields(LossOptions)})
        return pass_loss(batch, output, options, self._upstream.last_entropy, self._tally)

    def validation_loss(self, model: Any, rows: Sequence[Row]) -> torch.Tensor:
        trainer, update = self._trainer, build_update(rows, self._trainer.args, self._layout())
        self._add_log_probs([update], stale=[])
        with without_gradient(model), trainer.compute_loss_context_manager():
            losses = [trainer.compute_loss(model, batch) for batch in update.passes]
        self._log_statistics()
        return sum(losses, torch.zeros((), device=trainer.accelerator.device))

    def _layout(self) -> Layout:
        trainer, args = self._trainer, self._trainer.args
        virtual_tokens = getattr(getattr(trainer.model, "active_peft_config", None), "is_prompt_learning", False)
        has_bonus = trainer.entropy_coef or trainer.use_adaptive_entropy
        return Layout(
            pad_token_id=self._upstream.tokenizer.pad_token_id,
            limit=trainer.max_completion_length,
            peers=args.per_device_train_batch_size if trainer.model.training else args.per_device_eval_batch_size,
            # TRL counts the last token in the load of experts, and PEFT makes room for virtual tokens only in labels
            # that are not yet shifted.
            whole=trainer.aux_loss_enabled or virtual_tokens,
            as_in_trl=bool(trainer.aux_loss_enabled or trainer.top_entropy_quantile < 1 or has_bonus),
            span=sharing_span(trainer.model, trainer.ref_model),
        )

    def _add_log_probs(self, updates: Sequence[Update], stale: Sequence[Update], has_ratio: bool = True) -> None:
        trainer, accelerator = self._trainer, self._trainer.accelerator
        share_kernels(trainer.model, trainer.ref_model)
        with (
            without_gradient(trainer.model, trainer.ref_model),
            disable_gradient_checkpointing(trainer.model, trainer.args.gradient_checkpointing_kwargs),
        ):
            for batch in (batch for update in stale for batch in update.passes):
                if batch.rewriting or has_ratio:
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
        metrics = {name: value for name, value in combined(parts).items() if not name.startswith(("kl/", "sampler_"))}
        if (entropy := metrics.pop("selected_entropy", None)) is not None and trainer.model.training:
            if trainer.args.use_adaptive_entropy:
                self._adapt_entropy_bonus(entropy)
            metrics["entropy_coef"] = trainer.entropy_coef
        self._upstream.log_metrics(metrics)
        return parts

    def _adapt_entropy_bonus(self, entropy: float) -> None:
        trainer, args = self._trainer, self._trainer.args
        if entropy <= args.entropy_target:
            trainer.entropy_coef = min(trainer.entropy_coef + args.entropy_coef_delta, args.entropy_coef_max)
        else:
            trainer.entropy_coef = max(trainer.entropy_coef - args.entropy_coef_delta, args.entropy_coef_min)
        self._upstream.last_entropy = entropy
