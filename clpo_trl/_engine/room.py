"""Warn at the start of a run whose checkpoints will not fit on the disk."""

import math
import warnings
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from clpo_trl._files import GB, free_bytes
from clpo_trl._runs.checkpoints import all_checkpoints


class RoomCheck(TrainerCallback):
    def __init__(self, sharded: bool) -> None:
        self._sharded = sharded

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        if not args.should_save:
            return
        folder = Path(args.output_dir)
        held = sum(file.stat().st_size for path in all_checkpoints(folder) for file in path.rglob("*"))
        needed, free = self._needed(args, state, model) - held, free_bytes(folder)
        if needed > free:
            warnings.warn(
                f"The checkpoints and the model need about {needed / GB:.1f} GB, but the disk of {folder} has "
                f"{free / GB:.1f} GB free. Make room, or lower save_total_limit.",
                stacklevel=2,
            )

    def _needed(self, args: Any, state: Any, model: Any) -> int:
        """Bytes at the fullest moment, for fp32 weights and AdamW's two moments."""
        weights = 4 * sum(getattr(p, "ds_numel", p.numel()) for p in model.parameters() if p.requires_grad)
        # FSDP and DeepSpeed also save the weights in a format of their own.
        copies = 1 if args.save_only_model else 3 + self._sharded
        due = {"steps": math.ceil(state.max_steps / (state.save_steps or 1)), "epoch": state.num_train_epochs}
        kept = due.get(args.save_strategy.value, 1)  # a signal saves one in any case
        if args.save_total_limit:  # the best is kept too, and an old one goes only once the next is whole
            kept = min(kept, max(args.save_total_limit, 1 + args.load_best_model_at_end) + 1)
        return int(weights * (kept * copies + 1.5))  # the final model, and its 16-bit copy while that is made
