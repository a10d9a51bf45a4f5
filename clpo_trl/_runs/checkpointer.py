"""Save a trainer's checkpoints, stop at one when a signal asks, and resume from one."""

import math
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback
from transformers.trainer import SCHEDULER_NAME
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from transformers.trainer_utils import rotate_checkpoints
from trl import GRPOTrainer

from clpo_trl._compat.members import first_step, save_checkpoint
from clpo_trl._files import GB, free_bytes, locked, writing
from clpo_trl._ranks import held_on_main, on_main
from clpo_trl._runs.checkpoints import (
    MANIFEST,
    REFERENCE,
    all_checkpoints,
    checkpoint_to_resume,
    read_manifest,
    write_manifest,
)
from clpo_trl._runs.publisher import Publisher
from clpo_trl._runs.recorder import Recorder
from clpo_trl._runs.signals import StopRequest, exit_for
from clpo_trl._training.course import Course


class Checkpointer(TrainerCallback):
    def __init__(self, trainer: GRPOTrainer, course: Course, recorder: Recorder, publisher: Publisher) -> None:
        self._trainer, self._course, self._recorder, self._publisher = trainer, course, recorder, publisher
        self._sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        self._saves_reference = trainer.args.sync_ref_model and not self._sharded
        self._last: Path | None = None
        self._saved_step: int | None = None
        self.stop_request = StopRequest()
        if jit := trainer.pop_callback(JITCheckpointCallback):  # it would save inside a rollout, and end as if finished
            jit.on_train_end(trainer.args, trainer.state, trainer.control)  # gives SIGTERM back

    @contextmanager
    def running(self, resume: str | bool | None) -> Iterator[str | None]:
        """Hold the folder and listen for signals. Gives the checkpoint that `resume` means, once it is found whole."""
        args = self._trainer.args
        if args.sync_ref_model and self._sharded:
            self._warn(
                "Under FSDP or DeepSpeed a checkpoint does not hold the reference model, so with sync_ref_model this "
                "run cannot be resumed."
            )
        with self.stop_request.listening(), held_on_main(lambda: locked(args.output_dir)):
            self._course.generated, self._last, self._saved_step = 0, None, None
            if resume:
                self._take_up(on_main(lambda: checkpoint_to_resume(resume, args.output_dir, args)))
            yield str(self._last) if self._last else None

    def stop_if_asked(self) -> None:
        trainer = self._trainer
        rollouts, steps_into_one = divmod(trainer.state.global_step, trainer.args._steps_per_rollout)
        if steps_into_one or not (number := max(gather_object([self.stop_request.signal]))):
            return
        if trainer.state.global_step not in (self._saved_step, first_step(trainer)):
            save_checkpoint(trainer)
            trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        if trainer.is_world_process_zero():
            saved = f"The run can resume from {self._last}." if self._last else ""
            print(f"\nStopped after rollout {rollouts}. {saved}", file=sys.stderr, flush=True)
        trainer.accelerator.wait_for_everyone()  # the launcher ends all processes once one exits
        exit_for(number)

    def save(self, folder: Path, write: Callable[[], None]) -> None:
        """`write` is the Trainer's own save. Older checkpoints go, and this one is pushed, only once it is whole."""
        args, state = self._trainer.args, self._trainer.state
        checkpoint = folder / f"checkpoint-{state.global_step}"
        try:
            with writing(checkpoint):
                self._write(checkpoint, write)
        except Exception:
            if args.should_save:  # what it wrote is of no use, and has taken the last of the room
                shutil.rmtree(checkpoint, ignore_errors=True)
            raise
        self._last, self._saved_step = checkpoint, state.global_step
        if args.should_save:
            rotate_checkpoints(str(folder), args.save_total_limit, state.best_model_checkpoint, use_mtime=True)
        if args.push_to_hub:
            self._publisher.push_checkpoint(checkpoint)

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        if not args.should_save:
            return
        folder = Path(args.output_dir)
        held = sum(file.stat().st_size for path in all_checkpoints(folder) for file in path.rglob("*"))
        needed, free = _room_needed(args, state, model, self._sharded) - held, free_bytes(folder)
        if needed > free:
            self._warn(
                f"The checkpoints and the model need about {needed / GB:.1f} GB, but the disk of {folder} has "
                f"{free / GB:.1f} GB free. Make room, or lower save_total_limit."
            )

    def _write(self, checkpoint: Path, write: Callable[[], None]) -> None:
        trainer = self._trainer
        if trainer.args.should_save:
            (checkpoint / MANIFEST).unlink(missing_ok=True)
        with self._publisher.checkpointing():
            write()
        trainer.accelerator.wait_for_everyone()
        if trainer.args.should_save:
            if self._saves_reference:
                torch.save(trainer.ref_model.state_dict(), checkpoint / REFERENCE)
            write_manifest(checkpoint, self._course.generated, self._recorder.recipe)

    def _take_up(self, checkpoint: Path) -> None:
        """Load what the Trainer does not know of."""
        self._last = checkpoint
        self._course.generated = on_main(lambda: int(read_manifest(checkpoint).get("generated_tokens", 0)))
        if self._saves_reference and (checkpoint / REFERENCE).exists():
            self._trainer.ref_model.load_state_dict(torch.load(checkpoint / REFERENCE, map_location="cpu"))
        if not (checkpoint / SCHEDULER_NAME).exists():
            self._warn(
                f"{checkpoint} holds only the model, as with save_only_model, so the optimizer and the learning-rate "
                "schedule start afresh."
            )

    def _warn(self, message: str) -> None:
        if self._trainer.is_world_process_zero():
            warnings.warn(message, stacklevel=2)


def _room_needed(args: Any, state: Any, model: Any, sharded: bool) -> int:
    """Bytes at the fullest moment, for fp32 weights and AdamW's two moments."""
    weights = 4 * sum(getattr(p, "ds_numel", p.numel()) for p in model.parameters() if p.requires_grad)
    # FSDP and DeepSpeed also save the weights in a format of their own.
    copies = 1 if args.save_only_model else 3 + sharded
    due = {"steps": math.ceil(state.max_steps / (state.save_steps or 1)), "epoch": state.num_train_epochs}
    kept = due.get(args.save_strategy.value, 1)  # a signal saves one in any case
    if args.save_total_limit:  # the best is kept too, and an old one goes only once the next is whole
        kept = min(kept, max(args.save_total_limit, 1 + args.load_best_model_at_end) + 1)
    return int(weights * (kept * copies + 1.5))  # the final model, and its 16-bit copy while that is made
