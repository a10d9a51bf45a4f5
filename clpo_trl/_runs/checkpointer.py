"""The trainer's part in checkpoints: saving them, stopping at one when asked, and resuming."""

import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers.trainer import SCHEDULER_NAME
from transformers.trainer_utils import rotate_checkpoints

from clpo_trl import _files as _disk
from clpo_trl._engine.budget import TokenBudget
from clpo_trl._engine.patching import swapped
from clpo_trl._ranks import held_on_main, on_main
from clpo_trl._runs.checkpoints import (
    MANIFEST,
    REFERENCE,
    checkpoint_to_resume,
    read_manifest,
    write_manifest,
)
from clpo_trl._runs.publisher import Pushing
from clpo_trl._runs.recorder import Recorder
from clpo_trl._runs.signals import StopRequest, exit_for


class Saving(Pushing):
    _budget: TokenBudget
    _recorder: Recorder
    _stop_request: StopRequest
    _last_checkpoint: Path | None = None
    _saved_step: int | None = None

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        folder = self.args.output_dir
        if self.args.sync_ref_model and not self._saves_reference and self.is_world_process_zero():
            warnings.warn(
                "Under FSDP or DeepSpeed a checkpoint does not hold the reference model, so with sync_ref_model this "
                "run cannot be resumed.",
                stacklevel=2,
            )
        with self._stop_request.listening(), held_on_main(lambda: _disk.locked(folder)):
            self._budget.generated, self._last_checkpoint, self._saved_step = 0, None, None
            if resume_from_checkpoint:
                self._take_up(on_main(lambda: checkpoint_to_resume(resume_from_checkpoint, folder, self.args)))
            return super().train(self._last_checkpoint and str(self._last_checkpoint), *args, **kwargs)

    def _take_up(self, checkpoint: Path) -> None:
        """Load what the Trainer does not know of."""
        self._last_checkpoint = checkpoint
        self._budget.generated = on_main(lambda: int(read_manifest(checkpoint).get("generated_tokens", 0)))
        if self._saves_reference and (checkpoint / REFERENCE).exists():
            self.ref_model.load_state_dict(torch.load(checkpoint / REFERENCE, map_location="cpu"))
        if self.is_world_process_zero() and not (checkpoint / SCHEDULER_NAME).exists():
            warnings.warn(
                f"{checkpoint} holds only the model, as with save_only_model, so the optimizer and the learning-rate "
                "schedule start afresh.",
                stacklevel=3,
            )

    @property
    def _saves_reference(self) -> bool:
        return bool(self.args.sync_ref_model and not self.is_fsdp_enabled and not self.is_deepspeed_enabled)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from its last checkpoint, the Trainer would take one step more before it stops.
        if self.state.global_step >= self.state.max_steps or self._budget.is_spent(self.args, self.state):
            self.control.should_training_stop = True
            return
        self._stop_if_asked()
        super()._run_epoch(*args, **kwargs)

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        # An epoch that has ended may still be due a validation. The next one stops as it begins.
        if not self.control.should_training_stop and not float(self.state.epoch).is_integer():
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        step = self.state.global_step
        if step % self.args._steps_per_rollout or not (number := max(gather_object([self._stop_request.signal]))):
            return
        if step not in (self._saved_step, self._initial_global_step):
            self._save_checkpoint(self.model_wrapped, None)
            self.callback_handler.on_save(self.args, self.state, self.control)
        if self.is_world_process_zero():
            saved = f"The run can resume from {self._last_checkpoint}." if self._last_checkpoint else ""
            print(
                f"\nStopped after rollout {step // self.args._steps_per_rollout}. {saved}", file=sys.stderr, flush=True
            )
        self.accelerator.wait_for_everyone()  # the launcher ends all processes once one exits
        exit_for(number)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        folder = Path(self._get_output_dir(trial=trial))
        checkpoint = folder / f"checkpoint-{self.state.global_step}"
        try:
            with _disk.writing(checkpoint):
                self._write_checkpoint(checkpoint, model, trial)
        except Exception:
            if self.args.should_save:  # what it wrote is of no use, and has taken the last of the room
                shutil.rmtree(checkpoint, ignore_errors=True)
            raise
        self._last_checkpoint, self._saved_step = checkpoint, self.state.global_step
        if self.args.should_save:
            rotate_checkpoints(
                output_dir=str(folder),
                save_total_limit=self.args.save_total_limit,
                best_model_checkpoint=self.state.best_model_checkpoint,
                use_mtime=True,
            )
        if self.args.push_to_hub:
            self._push_from_checkpoint(str(checkpoint))

    def _write_checkpoint(self, checkpoint: Path, model: Any, trial: Any) -> None:
        if self.args.should_save:
            (checkpoint / MANIFEST).unlink(missing_ok=True)
        self._in_checkpoint = True
        try:  # older checkpoints go, and this one is pushed, only once every rank has finished its part
            with swapped(self.args, save_total_limit=None, push_to_hub=False):
                super()._save_checkpoint(model, trial)
        finally:
            self._in_checkpoint = False
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            if self._saves_reference:
                torch.save(self.ref_model.state_dict(), checkpoint / REFERENCE)
            write_manifest(checkpoint, self._budget.generated, self._recorder.command_settings)
