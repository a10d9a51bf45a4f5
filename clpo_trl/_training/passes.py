"""Turn a rollout's batch into ready inputs for TRL's loss: collate, weight, and add the log-probabilities."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import pad, use_adapter

from clpo_trl._methods.records import BatchGroup, Difficulty
from clpo_trl._training.planning import deal_passes, deal_updates, token_slots


@dataclass(frozen=True)
class _Row:
    tokens: Mapping[str, Any]
    advantage: float
    kl_scale: float
    difficulty: Difficulty | None

    def length(self) -> int:
        return len(self.tokens["prompt_ids"]) + len(self.tokens["completion_ids"])


@dataclass(frozen=True)
class Pass:
    """This rank's part of one forward and backward pass."""

    inputs: dict[str, Any]
    """As TRL's `_compute_loss` takes them."""
    kl_scales: torch.Tensor
    difficulties: tuple[Difficulty | None, ...]
    divisor: float
    """How many passes of this size the update's rows would fill. It stands in for TRL's accumulation steps."""
    busy_share: float
    """The share of the ranks that have a real row."""


@dataclass(frozen=True)
class Plan:
    updates: list[list[Pass]]
    tokens: int
    slots: int


def plan_updates(trainer: Any, batch: Sequence[BatchGroup], rollout: int) -> Plan:
    args, accelerator = trainer.args, trainer.accelerator
    ranks = accelerator.num_processes
    updates, tokens, slots = [], 0, 0
    for groups in deal_updates(batch, args._updates_per_rollout, args.num_generations, f"{args.seed}/{rollout}"):
        rows = [
            _Row(completion.tokens, completion.advantage, entry.kl_scale, entry.difficulty)
            for entry in groups
            for completion in entry.group.completions
        ]
        live = [row for row in rows if len(row.tokens["completion_ids"])]
        completion_tokens = sum(len(row.tokens["completion_ids"]) for row in live)
        dealt = deal_passes(live, _Row.length, ranks, args.per_device_train_batch_size)
        passes = []
        for shares in dealt:
            mine = shares[accelerator.process_index]
            divisor = len(rows) / (ranks * len(mine))
            inputs = _collate(trainer, mine, like=live[0])
            # TRL multiplies this by divisor / steps_per_generation, which leaves the update's own token count.
            items = completion_tokens * args.steps_per_generation / divisor
            inputs["num_items_in_batch"] = torch.tensor(items, device=accelerator.device)
            passes.append(
                Pass(
                    inputs,
                    kl_scales=torch.tensor([[row.kl_scale if row else 0.0] for row in mine], device=accelerator.device),
                    difficulties=tuple(row.difficulty if row else None for row in mine),
                    divisor=divisor,
                    busy_share=sum(any(share) for share in shares) / ranks,
                )
            )
        updates.append(passes)
        tokens += sum(map(_Row.length, live))
        slots += token_slots(dealt, _Row.length)
    return Plan(updates, tokens, slots)


def add_log_probs(trainer: Any, updates: Sequence[Sequence[Pass]]) -> None:
    """Add the sampling policy's and the reference's log-probabilities. Must run before the first of the updates."""
    checkpointing = disable_gradient_checkpointing(trainer.model, trainer.args.gradient_checkpointing_kwargs)
    with torch.no_grad(), checkpointing:
        # The first update starts from the sampling policy, so TRL takes these from its training pass.
        stale = updates if trainer.num_iterations > 1 else updates[1:]
        for update in stale:
            for one in update:
                one.inputs["old_per_token_logps"] = _score(trainer, trainer.model, one.inputs)
        if trainer.beta and any(updates):
            reference, context = _reference(trainer)
            with context:
                for update in updates:
                    for one in update:
                        one.inputs["ref_per_token_logps"] = _score(trainer, reference, one.inputs)


def _reference(trainer: Any) -> tuple[Any, AbstractContextManager[None]]:
    if trainer.ref_model is not None:
        return trainer.ref_model, nullcontext()
    peft_model = trainer.accelerator.unwrap_model(trainer.model)
    return trainer.model, use_adapter(peft_model, "ref" if "ref" in peft_model.peft_config else None)


def _score(trainer: Any, model: Any, inputs: Mapping[str, Any]) -> torch.Tensor:
    return trainer._get_per_token_logps_and_entropies(
        model,
        torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], dim=1),
        torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], dim=1),
        inputs["completion_ids"].size(1),
        sampling_mask=inputs.get("sampling_mask"),
    )[0]


def _collate(trainer: Any, rows: Sequence[_Row | None], like: _Row) -> dict[str, Any]:
    # A filler is a few real tokens that `tool_mask` keeps out of the loss. Masking them in `completion_mask` would
    # hand the GPU's fused head no rows at all.
    filler = {key: values[:2] for key, values in like.tokens.items()}
    columns = {key: [torch.as_tensor((row.tokens if row else filler)[key]) for row in rows] for key in filler}
    columns["prompt_mask"] = [torch.ones_like(ids) for ids in columns["prompt_ids"]]
    columns["completion_mask"] = [torch.ones_like(ids) for ids in columns["completion_ids"]]
    columns["tool_mask"] = [
        mask * (row is not None) for mask, row in zip(columns["completion_mask"], rows, strict=True)
    ]

    pad_id = trainer._tokenizer.pad_token_id
    fill = {"prompt_ids": pad_id, "completion_ids": pad_id, "sampling_mask": -1}
    inputs = {
        key: pad(tensors, fill.get(key, 0), "left" if key.startswith("prompt") else "right", trainer.pad_to_multiple_of)
        for key, tensors in columns.items()
    }
    inputs["advantages"] = torch.tensor([row.advantage if row else 0.0 for row in rows])
    # Not `Trainer._prepare_input`: under DeepSpeed it would round the advantages and log-probabilities to bf16.
    return {key: tensor.to(trainer.accelerator.device) for key, tensor in inputs.items()}
