"""The trainer's part in the final model, its card and the Hub."""

import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import transformers.trainer
from accelerate.utils import is_peft_model
from trl import GRPOTrainer
from trl.trainer.utils import get_config_model_id

from clpo_trl._engine.patching import swapped
from clpo_trl._files import writing
from clpo_trl._runs.hub import pushed_patterns, with_retries
from clpo_trl._runs.model_card import PAPER, model_card
from clpo_trl._runs.model_files import write_model
from clpo_trl._runs.model_settings import ModelSettings


class Pushing(GRPOTrainer):
    _name = "CLPO"
    _tag_names = ["trl", "grpo", "clpo"]  # noqa: RUF012
    _paper = PAPER
    _model_settings: ModelSettings
    _model_files: tuple[str, ...] = ()
    """What the last save wrote."""
    _in_checkpoint = False

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        def write(folder: Path) -> None:
            with swapped(self.args, **self.args._without_tokens):  # the arguments are saved too
                super(Pushing, self)._save(str(folder), state_dict)
            if self.args.should_save:
                self._model_settings.save(folder)

        folder = Path(output_dir or self.args.output_dir)
        if not self.args.should_save:  # the others may have shards to give
            return write(folder)
        with writing(folder):
            self._model_files = tuple(write_model(folder, write, None if self._in_checkpoint else self.args.save_dtype))

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        with_retries(super().init_hf_repo, *args, **kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        def copy(draft: Path) -> None:
            for name in set(self._model_files) - {"README.md"}:  # PEFT writes a card of its own
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(checkpoint_folder, name), draft / name)

        def refresh() -> None:  # the Trainer has copied some of the files, in full precision
            with writing(folder := Path(self.args.output_dir)):
                write_model(folder, copy, self.args.save_dtype)

        with self._filtered_uploads(refresh), swapped(self.args, **self.args._without_tokens):
            super()._push_from_checkpoint(checkpoint_folder)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        with self._filtered_uploads():
            return super().push_to_hub(*args, **kwargs)

    @contextmanager
    def _filtered_uploads(self, prepare: Any = lambda: None) -> Iterator[None]:
        """The Trainer uploads all of `output_dir`, with a fixed list of exceptions and no hook to change it."""
        api, own_token = transformers.trainer.hf_api(), self.args.hub_token

        def upload(run_as_future: bool = False, token: str | None = None, **kwargs: Any) -> Any:
            kwargs["token"] = token or own_token
            if kwargs.pop("ignore_patterns", None):  # the model, rather than a checkpoint
                prepare()
                kwargs["allow_patterns"] = self._pushed_patterns
            if not run_as_future:
                return with_retries(api.upload_folder, **kwargs)
            future = api.run_as_future(with_retries, api.upload_folder, **kwargs)
            future.add_done_callback(_warn_of_failure)
            return future

        filtered = SimpleNamespace(upload_folder=upload, create_repo=api.create_repo)
        with swapped(transformers.trainer, hf_api=lambda: filtered):
            yield

    @property
    def _pushed_patterns(self) -> list[str]:
        return pushed_patterns(self._model_files, self.args.hub_include_logs)

    def _save_final_model(self) -> None:
        """On every rank. Apart from the upload, so that the model is safe and known to be before that can fail."""
        if self.is_fsdp_enabled:  # with a sharded state dict, the Trainer would save nothing
            self.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
        self._finish_current_push()  # which is reading the files
        self.save_model(_internal_call=True)
        self.create_model_card()

    def _upload_final_model(self) -> None:
        """On the first rank."""
        with_retries(
            transformers.trainer.hf_api().upload_folder,
            repo_id=self.hub_model_id,
            folder_path=self.args.output_dir,
            commit_message="End of training",
            token=self.args.hub_token,
            revision=self.args.hub_revision,
            allow_patterns=self._pushed_patterns,
        )

    def create_model_card(
        self, model_name: str | None = None, dataset_name: str | None = None, tags: str | list[str] | None = None
    ) -> None:
        """Write `README.md` into `output_dir`."""
        if not self.is_world_process_zero():
            return
        folder = Path(self.args.output_dir)
        name = model_name or (self.hub_model_id or folder.absolute().name).split("/")[-1]
        card = model_card(
            name=name,
            location=self.hub_model_id or name,
            base_model=get_config_model_id(self.model.config),
            is_adapter=is_peft_model(self.model),
            tags=[*self._tag_names, *([tags] if isinstance(tags, str) else tags or [])],
            args=self.args,
            settings=replace(self._model_settings, dataset_name=dataset_name or self._model_settings.dataset_name),
            steps=self.state.global_step,
            validation=self._validation_of_weights(),
        )
        card.save(folder / "README.md")

    def _validation_of_weights(self) -> dict[str, Any] | None:
        """The validation of the weights now in the model: the best checkpoint's, once that has been loaded."""
        best_loaded = self.args.load_best_model_at_end and self.state.best_model_checkpoint and not self.is_in_train
        step = self.state.best_global_step if best_loaded else self.state.global_step
        scores = {
            key.removeprefix("eval_"): value
            for entry in self.state.log_history
            for key, value in entry.items()
            if entry.get("step") == step and "pass@" in key
        }
        return {"after rollout": step // self.args._steps_per_rollout, **scores} if scores else None


def _warn_of_failure(upload: Future[Any]) -> None:
    if not upload.cancelled() and (error := upload.exception()):
        warnings.warn(f"A push to the Hub failed: {error}", stacklevel=1)
