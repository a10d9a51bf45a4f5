"""Save a trainer's model with its card, and push those files, and no others, to the Hub."""

import copy
import shutil
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers.trainer
from accelerate.utils import is_peft_model
from transformers.utils import PushInProgress
from trl import GRPOTrainer
from trl.trainer.utils import get_config_model_id

from clpo_trl._compat.members import Upstream, swapped
from clpo_trl._files import writing
from clpo_trl._runs import repository
from clpo_trl._runs.log import FILE_NAME as RUN_LOG
from clpo_trl._runs.model_card import model_card
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.public_files import pack, public_name
from clpo_trl._runs.repository import OUTBOX, with_retries
from clpo_trl._runs.reward_names import note_as_own
from clpo_trl._runs.waiting_file import FILE_NAME as WAITING
from clpo_trl._sampling.verdicts import Verdicts
from clpo_trl._training.best import final_step
from clpo_trl._training.model_files import write_model

_CARD = "README.md"
_LOGS = (RUN_LOG, "completions/completions_*.parquet")


class Publisher:
    def __init__(
        self,
        trainer: GRPOTrainer,
        upstream: Upstream,
        settings: ModelSettings,
        verdicts: Verdicts,
        processor: dict[str, bytes],
    ) -> None:
        """The `processor`'s files go with each model that is saved."""
        self._processor = processor
        self._trainer, self._upstream, self._verdicts = trainer, upstream, verdicts
        self.settings = settings
        self.with_room: dict[str, float] = {}
        """The scores of the final weights, if `score_with_room` has run."""
        self._files: list[str] = []
        """What the last save wrote."""
        self._checkpoint_args: Any = None
        self._pushed_to: set[tuple[str, str | None]] = set()

    @property
    def repository(self) -> str | None:
        return self._trainer.hub_model_id

    def claim(self, checkpoint: Path | None) -> None:
        """On the first process, before a run trains."""
        args, name = self._trainer.args, self._trainer.hub_model_id
        ids = repository.run_ids(args, checkpoint) if args.push_to_hub or repository.ids_of(checkpoint) else []
        if args.push_to_hub and name:
            repository.require_ours(args, name, ids)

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
            for name, content in self._processor.items():
                (draft / name).write_bytes(content)
            with swapped(args, **args._named_method):  # the Trainer pickles its arguments
                write(str(draft))
            torch.save(self._checkpoint_args or self._storable_args(), draft / transformers.trainer.TRAINING_ARGS_NAME)
            names, bonuses = self._trainer.reward_func_names, self._verdicts.bonuses
            replace(self.settings, judges=[n for n in self.settings.judges if names[n] not in bonuses]).save(draft)
            note_as_own(folder, self.settings.reward_funcs)

        with writing(folder):
            self._files = write_model(folder, fill, None if self._checkpoint_args else args.save_dtype)

    def save_final(self) -> None:
        """On every process. Apart from the upload, so that the model is safe and known to be before that can fail."""
        trainer = self._trainer
        if trainer.is_fsdp_enabled and not trainer.is_in_train:  # from shards, the Trainer would save nothing
            trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
        self._upstream.save_without_pushing()

    def pack(self, name: str = OUTBOX) -> Path:
        """Put together what a push of the model in `output_dir` sends."""
        args, folder = self._trainer.args, Path(self._trainer.args.output_dir)
        logs = [str(path.relative_to(folder)) for its in _LOGS * args.hub_include_logs for path in folder.glob(its)]
        with writing(folder / name):
            return pack(folder, [*self._files, _CARD, *logs], folder / name, repository.run_ids(args)[0])

    def send(self, message: str | None, blocking: bool = True, packed: Path | None = None, **options: Any) -> Any:
        """On the first process. What was packed stays until it has arrived."""
        trainer, args, api = self._trainer, self._trainer.args, transformers.trainer.hf_api()
        packed, private = packed or Path(args.output_dir, OUTBOX), options.pop("private", None)
        given = {name: value for name, value in options.items() if value is not None}
        options = {"token": args.hub_token, "revision": args.hub_revision} | given

        def upload() -> Any:
            # Again, since the repository may have changed hands, or been made public, while the run trained.
            name = trainer.hub_model_id = repository.create(args, options["token"], private, trainer.hub_model_id)
            if (place := (name, options["revision"])) not in self._pushed_to:
                repository.require_ours(args, name, repository.run_ids(args), options["token"], options["revision"])
            commit = with_retries(
                api.upload_folder, repo_id=name, folder_path=packed, commit_message=message, **options
            )
            self._pushed_to.add(place)
            shutil.rmtree(packed)
            return commit

        if blocking:
            return upload()
        future = api.run_as_future(upload)
        future.add_done_callback(_warn_of_failure)
        return future

    def push_checkpoint(self, checkpoint: Path) -> None:
        """In the background, as `hub_strategy` says."""
        trainer, args = self._trainer, self._trainer.args
        if not trainer.is_world_process_zero() or args.hub_strategy == "end" or not trainer.hub_model_id:
            return
        busy = trainer.push_in_progress is not None and not trainer.push_in_progress.is_done()
        if busy and not args.hub_always_push:
            return

        def fill(draft: Path) -> None:
            for name in set(self._files) - {_CARD}:  # PEFT writes a card of its own
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(checkpoint / name, draft / name)

        trainer.callback_handler.on_push_begin(args, trainer.state, trainer.control)
        with writing(folder := Path(args.output_dir)):
            write_model(folder, fill, args.save_dtype)
        message = f"Training in progress, step {trainer.state.global_step}"
        packs: dict[str | None, Path] = {None: self.pack(f"{OUTBOX}.{trainer.state.global_step}")}
        if place := {"checkpoint": "last-checkpoint", "all_checkpoints": checkpoint.name}.get(args.hub_strategy.value):
            names = [path.relative_to(checkpoint).as_posix() for path in checkpoint.rglob("*") if path.is_file()]
            with writing(folder):
                packs[place] = pack(
                    checkpoint,
                    set(names) - {_CARD, *([] if args.hub_include_logs else [WAITING])},  # which holds problems
                    folder / f"{OUTBOX}.{checkpoint.name}",
                    repository.run_ids(args)[0],
                )
        jobs = list(trainer.push_in_progress.jobs) if busy else []
        for place, packed in packs.items():
            jobs.append(self.send(f"{message}, checkpoint" if place else message, False, packed, path_in_repo=place))
            jobs[-1].add_done_callback(lambda _, packed=packed: shutil.rmtree(packed, ignore_errors=True))
        trainer.push_in_progress = PushInProgress(jobs)

    def write_card(self, name: str | None, dataset_name: str | None, tags: list[str]) -> None:
        trainer, folder = self._trainer, Path(self._trainer.args.output_dir)
        name = name or (trainer.hub_model_id or folder.absolute().name).split("/")[-1]
        card = model_card(
            name=name,
            location=trainer.hub_model_id or name,
            base_model=public_name(get_config_model_id(trainer.model.config)),
            is_adapter=is_peft_model(trainer.model),
            tags=[*tags, *(getattr(trainer.model, "model_tags", None) or [])],
            args=trainer.args,
            settings=replace(self.settings, dataset_name=public_name(dataset_name or "") or self.settings.dataset_name),
            steps=trainer.state.global_step,
            validation=self._validation_of_weights(),
        )
        card.save(folder / _CARD)

    def _storable_args(self) -> Any:
        args = copy.copy(self._trainer.args)
        vars(args).update(args._without_tokens | args._named_method)
        return args

    def _validation_of_weights(self) -> dict[str, Any] | None:
        """The validation of the weights now in the model: the best checkpoint's, once that has been loaded."""
        args, state = self._trainer.args, self._trainer.state
        if self._verdicts.graded:  # and without a threshold, so pass@k means nothing
            return None
        step = state.global_step if self._trainer.is_in_train else final_step(args, state)
        scores = {
            key.removeprefix("eval_"): value
            for entry in state.log_history
            for key, value in entry.items()
            if entry.get("step") == step and "pass@" in key
        }
        scores |= {f"{key} with room to finish": value for key, value in self.with_room.items()}
        return {"after rollout": step // args._steps_per_rollout, **scores} if scores else None


def _warn_of_failure(upload: Future[Any]) -> None:
    if not upload.cancelled() and (error := upload.exception()):
        warnings.warn(f"A push to the Hub failed: {error}", stacklevel=1)
