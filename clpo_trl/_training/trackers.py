"""transformers' callbacks for the trackers, made to go on in one run after a resume and to refuse no metric."""

import json
import os
import re
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from copy import copy
from numbers import Real
from typing import Any, ClassVar
from urllib.parse import urlsplit

import pandas as pd
import torch
from accelerate.utils import parse_flag_from_env, patch_environment
from transformers import TrainerCallback
from transformers.integrations import integration_utils as stock
from transformers.utils import flatten_dict

from clpo_trl._compat.members import swapped
from clpo_trl._config import CLPOConfig

# TRL has imported those that are installed, and transformers refuses the callback of one that is not.
if stock.is_mlflow_available():
    import mlflow
if stock.is_trackio_available():
    import trackio
if stock.is_wandb_available():
    import wandb

_REFUSED_BY_MLFLOW = re.compile(r"[^\w.\- :]|^\.\.|^\.?$")
"""In one part of a name, which its file store takes for a path."""
_LONGEST_NAME = 200
"""MLflow takes 250 characters, and TRL puts some of its own in front of a reward's."""


class Trackers:
    def __init__(self, callbacks: list[Any], args: CLPOConfig) -> None:
        """Puts ours in the place of the `callbacks` that `report_to` has added, which come before a user's own."""
        self._args, self._ours = args, dict[str, _Tracker]()
        for name in _KINDS.keys() & args.report_to:
            place = [type(callback) for callback in callbacks].index(stock.INTEGRATION_TO_CALLBACK[name])
            callbacks[place] = self._ours[name] = _KINDS[name]()

    @property
    def runs(self) -> dict[str, Any]:
        """What a checkpoint holds to find them again."""
        return {"run_name": self._args.run_name} | {name: tracker.run for name, tracker in self._ours.items()}

    def go_on_in(self, runs: Mapping[str, Any]) -> None:
        """Another `run_name` asks for other runs."""
        for name, tracker in self._ours.items():
            tracker.earlier = runs.get(name) if runs.get("run_name") == self._args.run_name else None

    def timing(self, rewards: list[str], in_training: bool) -> AbstractContextManager[None]:
        """The block in which TRL calls the rewards, and sends their times to the trackers by itself.

        MLflow would raise at a reward named `<lambda>`, and Trackio outside of training, where it has no run.
        """
        is_refused = any(_parts(name) != [name] for name in rewards)
        able = [name for name in self._args.report_to if in_training and not (name == "mlflow" and is_refused)]
        return swapped(self._args, report_to=able)


class _Tracker(TrainerCallback):
    """Comes before one of transformers' callbacks among the bases."""

    run: Any = None
    """What finds the run again. None until one is open."""
    earlier: Any = None
    """The same, from the checkpoint of a resume."""
    _logs_tables = _has_trained = False

    def on_train_begin(self, args: CLPOConfig, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        if state.global_step or self._has_trained:  # otherwise, an evaluate() may have opened this run
            self.run = self.earlier if state.global_step else None
        self._has_trained = True
        self.setup(args, state, model)

    def setup(self, args: CLPOConfig, state: Any, model: Any, **kwargs: Any) -> None:
        self._logs_tables = args.log_completions
        if not state.is_world_process_zero:
            return
        args = _storable(args)
        try:
            self.run = self._open(args, state, model)
        except Exception as error:  # such as for a run that was deleted, which must not block the resume
            if self.run is None:
                raise
            warnings.warn(f"The tracker's run {self.run} cannot go on, so a new one begins: {error}", stacklevel=1)
            self.run = None
            self.run = self._open(args, state, model)

    def on_log(self, args: CLPOConfig, state: Any, control: Any, logs: Any, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        if self.run is None:
            self.setup(args, state, kwargs["model"])
        # TRL gives None for a mean of nothing, which no chart can show.
        self._send(args, state, {name: value for name, value in logs.items() if value is not None}, kwargs["model"])

    def on_record(self, record: Mapping[str, Any]) -> None:
        if self._logs_tables and (rewrites := record.get("rewrites")):
            table = pd.DataFrame([{"rollout": record["rollout"], **rewrite} for rewrite in rewrites], dtype=object)
            if "completions" in table:
                table["completions"] = [json.dumps(one.get("completions", []), ensure_ascii=False) for one in rewrites]
            self._send_table(table, record["rollout"])

    @abstractmethod
    def _open(self, args: CLPOConfig, state: Any, model: Any) -> Any:
        """The user's own run if there is one, or else `run`, or else a new one. Returns what finds it again."""

    def _send(self, args: CLPOConfig, state: Any, logs: dict[str, Any], model: Any) -> None:
        super().on_log(args, state, None, logs=logs, model=model)

    def _send_table(self, table: pd.DataFrame, rollout: int) -> None:
        """If the tracker shows tables."""


class _TensorBoard(_Tracker, stock.TensorBoardCallback):
    def _open(self, args: CLPOConfig, state: Any, model: Any) -> str:
        folder = self.run or stock.default_logdir()
        self.on_train_end(args, state, None)  # closes the writer of an earlier run
        given = os.environ.get("TENSORBOARD_LOGGING_DIR")
        self.logging_dir = os.path.expanduser(given) if given else os.path.join(args.output_dir, folder)
        stock.TensorBoardCallback.on_train_begin(self, args, state, None, model=model)
        return str(folder)


class _Wandb(_Tracker, stock.WandbCallback):
    _opened: ClassVar[Any] = None
    """The last run that we opened in this process. It stays open after training, for what a script logs next."""

    def _open(self, args: CLPOConfig, state: Any, model: Any) -> str:
        mode = os.environ.get("WANDB_RESUME")
        decided = mode == "never" or os.environ.keys() & {"WANDB_RESUME_FROM", "WANDB_FORK_FROM"}
        wanted = os.environ.get("WANDB_RUN_ID") or (None if decided else self.run)
        if wandb.run and wandb.run is _Wandb._opened and wandb.run.id != wanted:
            wandb.finish()
        if wandb.run is None:
            options = {"id": wanted, "resume": mode or "allow"} if wanted and not decided else {}
            project = os.environ.get("WANDB_PROJECT", "huggingface")
            _Wandb._opened = wandb.init(project=project, name=args.run_name, **options)
        stock.WandbCallback.setup(self, args, state, model)
        return str(wandb.run.id)

    def on_train_end(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        """For WANDB_LOG_MODEL, a plain Trainer saves the model with its options. It would push all of `output_dir`."""
        stock.WandbCallback.on_train_end(self, _storable(args, push_to_hub=False), state, control, **kwargs)

    def _send_table(self, table: pd.DataFrame, rollout: int) -> None:
        wandb.log({"rewrites": wandb.Table(dataframe=table, allow_mixed_types=True)})


class _Trackio(_Tracker, stock.TrackioCallback):
    _opened: ClassVar[Any] = None

    def _open(self, args: CLPOConfig, state: Any, model: Any) -> dict[str, str]:
        is_users = trackio.context_vars.current_run.get() not in (None, _Trackio._opened)
        if args.run_name and not (self.run or state.global_step or is_users):
            # transformers goes on in the latest run that has this name, so that must be a new one.
            place = {"space_id": args.trackio_space_id, "bucket_id": args.trackio_bucket_id}
            new = trackio.init(args.project, args.run_name, private=args.hub_private_repo, **place)
            new.log({"train/global_step": 0})
        args.run_name = self.run["name"] if self.run else args.run_name
        stock.TrackioCallback.setup(self, args, state, model)
        run = _Trackio._opened = trackio.context_vars.current_run.get()
        if self.run:  # of several runs with that name, Trackio has taken the latest
            run.id = self.run["id"]
        return {"name": run.name, "id": getattr(run, "id", run.name)}

    def _send_table(self, table: pd.DataFrame, rollout: int) -> None:
        trackio.log({"rewrites": trackio.Table(dataframe=table)})


class _MLflow(_Tracker, stock.MLflowCallback):
    _opened: ClassVar[str | None] = None
    """The last run that we opened in this process, which is still active if its training was cut short."""
    _given: str | None = None

    def _open(self, args: CLPOConfig, state: Any, model: Any) -> str:
        self._given = os.environ.pop("MLFLOW_RUN_ID", self._given)  # as MLflow does, so that it opens only one run
        self._end()
        is_users = mlflow.active_run() and not parse_flag_from_env("MLFLOW_NESTED_RUN")
        wanted = None if is_users else self._given or self.run
        with patch_environment(MLFLOW_RUN_ID=wanted or "", MLFLOW_MAX_LOG_PARAMS=0):
            stock.MLflowCallback.setup(self, args, state, model)
        run = mlflow.get_run(mlflow.active_run().info.run_id)
        if not is_users:
            _MLflow._opened = run.info.run_id
        # A server may keep its runs in files too. Every database that MLflow takes has `sql` in its name.
        in_files = "sql" not in urlsplit(mlflow.get_tracking_uri()).scheme
        self._names, stored = MLflowNames(run.data.metrics, in_files), run.data.params
        params = MLflowNames(stored, in_files).applied(_params(args, model))
        mlflow.log_params({name: value for name, value in params.items() if name not in stored})
        for name, value in params.items():  # a parameter cannot change, but a resume may have other settings
            if run.data.tags.get(tag := f"resumed.{name}", stored.get(name, value)) != value:
                mlflow.set_tag(tag, value)
        return str(run.info.run_id)

    def _send(self, args: CLPOConfig, state: Any, logs: dict[str, Any], model: Any) -> None:
        numbers = self._names.applied({name: float(its) for name, its in logs.items() if _is_number(its)})
        run = None if mlflow.active_run() else self.run  # for an evaluate() after training
        mlflow.log_metrics(numbers, step=state.global_step, synchronous=False, run_id=run)

    def on_train_end(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()

    def __del__(self) -> None:
        """transformers would end the active run, which by now may be another trainer's."""

    def _end(self) -> None:
        if (active := mlflow.active_run()) and active.info.run_id == _MLflow._opened:
            mlflow.flush_async_logging()
            mlflow.end_run()

    def _send_table(self, table: pd.DataFrame, rollout: int) -> None:
        mlflow.log_table(table, f"rewrites/{rollout}.json")


def _storable(args: CLPOConfig, **changes: Any) -> CLPOConfig:
    """A tracker stores all the options."""
    args = copy(args)
    args.__dict__.update(args._without_tokens | changes)
    return args


def _params(args: CLPOConfig, model: Any) -> dict[str, str]:
    """Those that transformers would log."""
    params = model.config.to_dict() | args.to_dict()
    params = flatten_dict(params) if parse_flag_from_env("MLFLOW_FLATTEN_PARAMS") else params
    most = int(os.environ.get("MLFLOW_MAX_LOG_PARAMS") or len(params))
    return {name: str(params[name])[: mlflow.utils.validation.MAX_PARAM_VAL_LENGTH] for name in list(params)[:most]}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (torch.is_tensor(value) and value.numel() == 1)


class MLflowNames:
    """One name that MLflow refuses costs all that is logged with it. So what it cannot hold becomes an underscore.

    A name also takes one where it would be another's, or `in_files` both a file and a folder: `kl_` beside `kl/hard`.
    """

    def __init__(self, stored: Iterable[str], in_files: bool) -> None:
        self._files, self._in_files, self._given = set(stored), in_files, dict[str, str]()

    def applied(self, values: Mapping[str, Any]) -> dict[str, Any]:
        # Of two that clash, the deeper keeps its name, or else the one that has nothing to replace.
        for name in sorted(values.keys() - self._given, key=lambda n: (-n.count("/"), _parts(n) != n.split("/"), n)):
            self._given[name] = self._free(name)
            self._files.add(self._given[name])
        return {self._given[name]: value for name, value in values.items()}

    def _free(self, name: str) -> str:
        *folders, last = _parts(name)
        path = ""
        for folder in folders:
            path += folder
            while self._in_files and path in self._files:
                path += "_"
            path += "/"
        path += last
        while path in self._given.values() or (self._in_files and any(f.startswith(f"{path}/") for f in self._files)):
            path += "_"
        return path


def _parts(name: str) -> list[str]:
    return [_REFUSED_BY_MLFLOW.sub("_", part) for part in name[:_LONGEST_NAME].split("/")]


_KINDS = {"tensorboard": _TensorBoard, "wandb": _Wandb, "trackio": _Trackio, "mlflow": _MLflow}
