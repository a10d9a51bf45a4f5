"""Begin or resume a trainer's run, save its checkpoints, and end it at one after a signal or a failure."""

import math
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from transformers import TrainerCallback
from transformers.trainer import SCHEDULER_NAME
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from trl import GRPOTrainer

from clpo_trl._compat.members import Upstream, shared_store
from clpo_trl._config import CLPOConfig
from clpo_trl._data.copies import marks_of
from clpo_trl._files import GB, free_bytes, locked, writing
from clpo_trl._processes.calls import GivenUp, exit_despite_stragglers
from clpo_trl._processes.ranks import is_on_every_process, on_main, raise_together, warn_on_main
from clpo_trl._processes.signals import StopRequest, exit_for
from clpo_trl._runs import folder
from clpo_trl._runs.checkpoints import MANIFEST, REFERENCE, all_checkpoints, read_manifest, write_manifest
from clpo_trl._runs.settings import On, changes_between
from clpo_trl._training import best
from clpo_trl._training.held_errors import HoldingHandler, say
from clpo_trl._training.metrics import Watchdog
from clpo_trl._training.publisher import Publisher
from clpo_trl._training.recorder import MOST_READ, Recorder
from clpo_trl._training.run_state import Moment, RunState


class Checkpointer(TrainerCallback):
    def __init__(
        self, trainer: GRPOTrainer, upstream: Upstream, run: RunState, recorder: Recorder, publisher: Publisher
    ) -> None:
        self._upstream, self._recipe = upstream, recorder.recipe
        self._trainer, self._run, self._recorder, self._publisher = trainer, run, recorder, publisher
        self._sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        self._saves_reference = trainer.args.sync_ref_model and not self._sharded
        self._last: Path | None = None
        self._saved_step: int | None = None
        self._validation_due = False
        self._trained_before: set[str] = set()
        self.moment: Moment | None = None
        """The last at which a checkpoint could have been saved."""
        self.stop_request, self._errors = self._recipe.stop_request if self._recipe else StopRequest(), recorder.errors
        self._handler = HoldingHandler(trainer.callback_handler, self._errors, vital=(run, recorder, self))
        trainer.callback_handler = self._handler
        if jit := trainer.pop_callback(JITCheckpointCallback):  # it would save inside a rollout, and end as if finished
            jit.on_train_end(trainer.args, trainer.state, trainer.control)  # gives SIGTERM back

    @contextmanager
    def running(self, resume: str | bool | None) -> Iterator[str | None]:
        """Hold the folder and listen for signals. Gives the checkpoint to start from, once it is found whole."""
        args, by_command = self._trainer.args, self._recipe is not None
        if args.sync_ref_model and self._sharded:
            warn_on_main(
                "Under FSDP or DeepSpeed a checkpoint does not hold the reference model, so with sync_ref_model this "
                "run cannot be resumed."
            )

        def begin() -> Path | None:
            validation = folder.HeldOut(self._recorder.validation_sets if args.drop_validation_copies else {})
            if by_command:  # which has found its starting point before the model loaded
                checkpoint = Path(str(resume)) if resume else None
            elif checkpoint := folder.starting_point(
                args, resume, self._recorder.compared, validation, by_command=False
            ):
                print(f"Resuming from {checkpoint}", flush=True)
            self._publisher.claim(checkpoint)
            folder.begin(args, checkpoint)
            return checkpoint

        with ExitStack() as held:
            held.enter_context(self.stop_request.listening())
            on_main(lambda: held.enter_context(locked(args.output_dir)))
            board = shared_store(on_main(lambda: uuid.uuid4().hex)) if args.world_size > 1 else None
            held.enter_context(self.stop_request.shared_on(torch.distributed.HashStore() if board is None else board))
            held.enter_context(self._handler.during_run(board))
            self._last, self._saved_step, self.moment = None, None, None
            self._recorder.watchdog = Watchdog()
            self._run.reset()
            self._recorder.resumed_from, self._recorder.validates_again, self._validation_due = None, False, False
            if checkpoint := on_main(begin):
                self._take_up(checkpoint)
            yield str(checkpoint) if checkpoint else None
            try:
                raise_together(self._errors.first)
            except Exception:  # too late for a checkpoint, since the best weights may have replaced the last
                self._publisher.save_final()
                raise
            if not by_command:  # which has yet to save the model
                on_main(lambda: folder.finish(args))

    def mark(self) -> None:
        self.moment = Moment(self._trainer.state, self._trainer.accelerator.device, self._run)

    def note_score(self, metrics: Mapping[str, float], is_better: Callable[[], bool]) -> bool:
        return best.note_score(self._trainer.args, self._trainer.state, self._trainer.control, metrics, is_better)

    @contextmanager
    def saving_on_failure(self, validating: bool = False) -> Iterator[None]:
        """A block that leaves the weights alone. If it fails, the run ends at a checkpoint of the last `mark`."""
        try:
            yield
        except Exception as failure:
            if not is_on_every_process(failure):
                raise
            if self.moment:
                self.moment.restore()
            self._validation_due = validating
            with redirect_stderr(StringIO() if isinstance(failure, BrokenPipeError) else sys.stderr):
                self._stop()  # whose progress bar would fail on a closed pipe
            signals, hung = zip(*gather_object([(self.stop_request.signal, isinstance(failure, GivenUp))]), strict=True)
            number = max(signals) * any(hung)
            exit_despite_stragglers(128 + number if number else 1)
            if not number:
                self._upstream.finish_pushing()
                raise
            warn_on_main(str(failure))
            exit_for(number)

    def stop_if_failed(self) -> None:
        """Between rollouts: an error is held on some process, or the run cannot learn."""
        with self.saving_on_failure():
            raise_together(self._recorder.stalled() if self._errors.first is None else self._errors.first)

    def stop_if_asked(self) -> None:
        if self._trainer.state.global_step % self._trainer.args._steps_per_rollout:
            return
        if number := max(gather_object([self.stop_request.signal])):
            self._stop()
            exit_for(number)

    def _stop(self) -> None:
        trainer = self._trainer
        if trainer.state.global_step not in (self._saved_step, self._upstream.first_step):
            self._upstream.save_checkpoint()
            trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        if trainer.is_world_process_zero():
            rollouts = trainer.state.global_step // trainer.args._steps_per_rollout
            saved = f"The run can resume from {self._last}." if self._last else ""
            say(f"\nStopped after rollout {rollouts}. {saved}")
        trainer.accelerator.wait_for_everyone()  # the launcher ends all processes once one exits

    def save(self, place: Path, write: Callable[[], None]) -> None:
        """`write` is the Trainer's own save. Older checkpoints go, and this one is pushed, only once it is whole."""
        args, state = self._trainer.args, self._trainer.state
        checkpoint = place / f"checkpoint-{state.global_step}"
        try:
            with writing(checkpoint):
                self._write(checkpoint, write)
        except Exception:
            if args.should_save:  # what it wrote is of no use, and has taken the last of the room
                shutil.rmtree(checkpoint, ignore_errors=True)
            raise
        self._last, self._saved_step = checkpoint, state.global_step
        if args.should_save and (args.save_total_limit or 0) > 0:
            kept = Path(state.best_model_checkpoint or checkpoint)
            _thin_out(place, args.save_total_limit, keep={checkpoint.name, kept.name})
        if args.push_to_hub:
            self._publisher.push_checkpoint(checkpoint)

    def on_train_begin(self, args: CLPOConfig, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        if self._recorder.resumed_from:
            checkpoint, before = self._recorder.resumed_from
            if doubt := best.take_up(state, checkpoint, before, self._recorder.compared):
                warn_on_main(doubt)
            if self._recorder.validates_again and self._trainer.eval_dataset is not None:
                with self.saving_on_failure():
                    self._upstream.validate_at(checkpoint)
                self.mark()
        if not args.should_save:
            return
        place = Path(args.output_dir)
        held = sum(file.stat().st_size for path in all_checkpoints(place) for file in path.rglob("*"))
        needed, free = _room_needed(args, state, model, self._sharded) - held, free_bytes(place)
        if needed > free:
            warn_on_main(
                f"The checkpoints and the model need about {needed / GB:.1f} GB, but the disk of {place} has "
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
            more = self._run.save(trainer.args, trainer.state, checkpoint) | {
                "screening": self._recipe.screening if self._recipe else {},
                "trained": " ".join(sorted(self._trained_before | self._trained)),
                "in_vain": self._recorder.watchdog.in_vain,
                "trackers": self._recorder.trackers.runs,
                **({"validation_due": True} if self._validation_due else {}),
            }
            write_manifest(checkpoint, self._run.generated, self._recorder.compared, **more)

    @cached_property
    def _trained(self) -> set[str]:
        """The marks of the training problems, unless they are a stream or so many that all processes would wait."""
        rows = self._trainer.train_dataset
        if not isinstance(rows, Dataset) or len(rows) > MOST_READ:
            return set()
        return marks_of(rows)

    def _take_up(self, checkpoint: Path) -> None:
        """Load what the Trainer does not know of."""
        self._last = checkpoint
        manifest, before = on_main(lambda: (read_manifest(checkpoint), folder.settings_of(checkpoint)))
        is_same_task = not changes_between(before, self._recorder.compared, On.VERDICTS)
        self._run.load(self._trainer.args, checkpoint, manifest, is_same_task)
        self._trained_before = set(manifest.get("trained", "").split())
        self._recorder.resumed_from = checkpoint, before
        self._recorder.watchdog = Watchdog(manifest.get("in_vain"))
        self._recorder.trackers.go_on_in(manifest.get("trackers", {}))
        self._recorder.validates_again = manifest.get("validation_due", False)
        if self._saves_reference and (checkpoint / REFERENCE).exists():
            self._trainer.ref_model.load_state_dict(torch.load(checkpoint / REFERENCE, map_location="cpu"))
        if not (checkpoint / SCHEDULER_NAME).exists():
            warn_on_main(
                f"{checkpoint} holds only the model, as with save_only_model, so the optimizer and the learning-rate "
                "schedule start afresh."
            )


def _thin_out(place: Path, limit: int, keep: set[str]) -> None:
    """Saves that were cut short go first. The Trainer's own rotation would also delete a user's `checkpoint-8-copy`."""
    others = [path for path in all_checkpoints(place) if path.name not in keep]
    others.sort(key=lambda path: ((path / MANIFEST).exists(), path.stat().st_mtime))
    for path in others[::-1][max(limit - len(keep), 0) :]:
        shutil.rmtree(path, ignore_errors=True)


def _room_needed(args: CLPOConfig, state: Any, model: Any, sharded: bool) -> int:
    """Bytes at the fullest moment, for fp32 weights and AdamW's two moments."""
    weights = 4 * sum(getattr(p, "ds_numel", p.numel()) for p in model.parameters() if p.requires_grad)
    # FSDP and DeepSpeed also save the weights in a format of their own.
    copies = 1 if args.save_only_model else 3 + sharded
    due = {"steps": math.ceil(state.max_steps / (state.save_steps or 1)), "epoch": state.num_train_epochs}
    kept = due.get(args.save_strategy.value, 1)  # a signal saves one in any case
    if args.save_total_limit:  # the best is kept too, and an old one goes only once the next is whole
        kept = min(kept, max(args.save_total_limit, 1 + args.load_best_model_at_end) + 1)
    return int(weights * (kept * copies + 1.5))  # the final model, and its 16-bit copy while that is made
