"""Save a trainer's model with its card, and push those files, and no others, to the Hub."""

import copy
import glob
import shlex
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers.trainer
from accelerate.utils import is_peft_model
from huggingface_hub.errors import HfHubHTTPError
from transformers.utils import PushInProgress
from trl import GRPOTrainer
from trl.trainer.utils import get_config_model_id

from clpo_trl._compat.members import save_without_pushing
from clpo_trl._files import writing
from clpo_trl._runs.log import FILE_NAME as RUN_LOG
from clpo_trl._runs.model_card import model_card
from clpo_trl._runs.model_files import write_model
from clpo_trl._runs.model_settings import ModelSettings

T = TypeVar("T")

WAITS = (2, 10, 30, 60, 120, 300)
"""Seconds before each further try. The Hub's rate limits have a window of five minutes."""
_LOGS = (RUN_LOG, "completions/completions_*.parquet", "runs/*/events.out.tfevents.*")


class Publisher:
    def __init__(self, trainer: GRPOTrainer, settings: ModelSettings) -> None:
        self._trainer = trainer
        self.settings = settings
        self._files: list[str] = []
        """What the last save wrote."""
        self._checkpoint_args: Any = None

    @property
    def patterns(self) -> list[str]:
        """Of the files that a push sends."""
        logs = _LOGS if self._trainer.args.hub_include_logs else ()
        return sorted({*map(glob.escape, self._files), "README.md", *logs})

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """A model that is saved in this block keeps its full precision."""
        self._checkpoint_args = self._storable_args()
        try:
            yield
        finally:
            self._checkpoint_args = None

    def save(self, folder: Path, write: Callable[[str], None]) -> None:
        """`write` is the Trainer's own save."""
        args = self._trainer.args
        if not args.should_save:  # the other processes may have shards to give
            return write(str(folder))

        def fill(draft: Path) -> None:
            write(str(draft))
            torch.save(self._checkpoint_args or self._storable_args(), draft / transformers.trainer.TRAINING_ARGS_NAME)
            self.settings.save(draft)

        with writing(folder):
            self._files = write_model(folder, fill, None if self._checkpoint_args else args.save_dtype)

    def save_final(self) -> None:
        """On every process. Apart from the upload, so that the model is safe and known to be before that can fail."""
        trainer = self._trainer
        if trainer.is_fsdp_enabled and not trainer.is_in_train:  # from shards, the Trainer would save nothing
            trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
        save_without_pushing(trainer)

    def upload(self, message: str | None, blocking: bool = True, **options: Any) -> Any:
        """On the first process. By default, the model in `output_dir`."""
        trainer, api = self._trainer, transformers.trainer.hf_api()
        defaults = {"token": trainer.args.hub_token, "revision": trainer.args.hub_revision}
        if "folder_path" not in options:
            defaults |= {"folder_path": trainer.args.output_dir, "allow_patterns": self.patterns}
        options = defaults | {name: value for name, value in options.items() if value is not None}
        options |= {"repo_id": trainer.hub_model_id, "commit_message": message}
        if blocking:
            return with_retries(api.upload_folder, **options)
        future = api.run_as_future(with_retries, api.upload_folder, **options)
        future.add_done_callback(_warn_of_failure)
        return future

    def push_checkpoint(self, checkpoint: Path) -> None:
        """In the background, as `hub_strategy` says."""
        trainer, args = self._trainer, self._trainer.args
        if not trainer.is_world_process_zero() or args.hub_strategy == "end":
            return
        busy = trainer.push_in_progress is not None and not trainer.push_in_progress.is_done()
        if busy and not args.hub_always_push:
            return

        def fill(draft: Path) -> None:
            for name in set(self._files) - {"README.md"}:  # PEFT writes a card of its own
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(checkpoint / name, draft / name)

        trainer.callback_handler.on_push_begin(args, trainer.state, trainer.control)
        with writing(folder := Path(args.output_dir)):
            write_model(folder, fill, args.save_dtype)
        message = f"Training in progress, step {trainer.state.global_step}"
        jobs = [*(trainer.push_in_progress.jobs if busy else []), self.upload(message, blocking=False)]
        if place := {"checkpoint": "last-checkpoint", "all_checkpoints": checkpoint.name}.get(args.hub_strategy.value):
            jobs.append(self.upload(f"{message}, checkpoint", False, folder_path=str(checkpoint), path_in_repo=place))
        trainer.push_in_progress = PushInProgress(jobs)

    def write_card(self, name: str | None, dataset_name: str | None, tags: list[str]) -> None:
        trainer, folder = self._trainer, Path(self._trainer.args.output_dir)
        name = name or (trainer.hub_model_id or folder.absolute().name).split("/")[-1]
        card = model_card(
            name=name,
            location=trainer.hub_model_id or name,
            base_model=get_config_model_id(trainer.model.config),
            is_adapter=is_peft_model(trainer.model),
            tags=[*tags, *(getattr(trainer.model, "model_tags", None) or [])],
            args=trainer.args,
            settings=replace(self.settings, dataset_name=dataset_name or self.settings.dataset_name),
            steps=trainer.state.global_step,
            validation=self._validation_of_weights(),
        )
        card.save(folder / "README.md")

    def _storable_args(self) -> Any:
        args = copy.copy(self._trainer.args)
        vars(args).update(args._without_tokens)
        return args

    def _validation_of_weights(self) -> dict[str, Any] | None:
        """The validation of the weights now in the model: the best checkpoint's, once that has been loaded."""
        args, state = self._trainer.args, self._trainer.state
        best_loaded = args.load_best_model_at_end and state.best_model_checkpoint and not self._trainer.is_in_train
        step = state.best_global_step if best_loaded else state.global_step
        scores = {
            key.removeprefix("eval_"): value
            for entry in state.log_history
            for key, value in entry.items()
            if entry.get("step") == step and "pass@" in key
        }
        return {"after rollout": step // args._steps_per_rollout, **scores} if scores else None


def _warn_of_failure(upload: Future[Any]) -> None:
    if not upload.cancelled() and (error := upload.exception()):
        warnings.warn(f"A push to the Hub failed: {error}", stacklevel=1)


def push_command(repository: str, folder: str, patterns: list[str]) -> str:
    included = [word for pattern in patterns for word in ("--include", pattern)]
    return shlex.join(["hf", "upload", repository, folder, ".", *included])


def with_retries(call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    for seconds in WAITS:
        try:
            return call(*args, **kwargs)
        except Exception as error:
            answer = error.__cause__ if isinstance(error.__cause__, HfHubHTTPError) else error  # as for a large file
            status = answer.response.status_code if isinstance(answer, HfHubHTTPError) else 0
            if status != 429 and status < 500:
                raise
            warnings.warn(f"The Hub answered {status}. Trying again in {seconds} s.", stacklevel=2)
            time.sleep(seconds)
    return call(*args, **kwargs)
