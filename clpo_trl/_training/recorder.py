"""Send what each rollout did to TRL's logging, the run log and the user."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOTrainer
from trl.trainer.utils import get_callable_name, get_config_model_id

from clpo_trl._compat.members import Upstream
from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._processes.ranks import on_main, warn_on_main
from clpo_trl._runs.log import HOLDOUT, RunLog
from clpo_trl._runs.settings import as_json, changes_between, logged_settings, of_model, of_validation, settings_at
from clpo_trl._sampling.driver import Rollout
from clpo_trl._training import best
from clpo_trl._training.held_errors import HeldErrors
from clpo_trl._training.metrics import Watchdog
from clpo_trl._training.recipe import Recipe
from clpo_trl._training.tally import Parts, combined
from clpo_trl._training.trackers import Trackers

MOST_READ = 100_000
"""All processes wait while the prompts are read."""
_MOST_SKIPPED, _MOST_SKIPPED_IN_FP16 = 8, 32
"""fp16's scaler starts at 2**16, and halves that with each update that it skips."""
_OF_AN_ADAPTER = ("peft_type", "r", "lora_alpha", "target_modules", "modules_to_save", "use_dora", "use_rslora")


@dataclass
class _OpenRollout:
    number: int
    metrics: dict[str, float]
    records: dict[str, list[dict[str, Any]]]
    updates: Counter[str] = field(default_factory=Counter)
    statistics: Parts = field(default_factory=lambda: defaultdict(list))


class Recorder(TrainerCallback):
    """A rollout is reported once, after its last update and before that step is logged or saved.

    A callback with an `on_record` method also gets each record of the log.
    """

    def __init__(
        self,
        trainer: GRPOTrainer,
        upstream: Upstream,
        rewriting: Sequence[Any],
        given: dict[str, Any],
        recipe: Recipe | None,
    ) -> None:
        """`rewriting` are the user's rewriter and checks, and `given` the options before the trainer completed them."""
        self._trainer, self._rewriting, self._given = trainer, rewriting, given
        self._upstream, self.recipe = upstream, recipe
        self._open: _OpenRollout | None = None
        self._log: RunLog | None = None
        self.watchdog, self.errors = Watchdog(), HeldErrors()
        self.trackers = Trackers(trainer.callback_handler.callbacks, trainer.args)
        self._in_fp16 = trainer.accelerator.mixed_precision == "fp16"
        self._skipped = 0
        """Updates whose gradient was not finite, since the last that was applied."""
        self._gap = 0.0
        """Between the sampler and the trainer, in the last rollout."""
        self.resumed_from: tuple[Path, dict[str, Any]] | None = None
        """The checkpoint, and the settings that it holds."""
        self.validates_again = False
        """Whether that checkpoint's validation had failed."""

    @cached_property
    def compared(self) -> dict[str, Any]:
        """What a checkpoint holds of the settings, and a resume compares."""
        if self.recipe:
            return self.recipe.settings | of_model(self.recipe.settings["model_name_or_path"])
        trainer, rows = self._trainer, self._trainer.train_dataset
        inputs = self._described()
        del inputs["adapter_parameters"]  # ZeRO-3 hides them
        if inputs["checksum"] and "solution" in rows.column_names:
            inputs["golds"] = sum(zlib.crc32(ascii(gold).encode()) for gold in rows.with_format(None)["solution"][:])
        model = of_model(get_config_model_id(trainer.model.config))
        if adapter := getattr(trainer.model, "active_peft_config", None):
            values = {name: getattr(adapter, name, None) for name in _OF_AN_ADAPTER}
            model |= {f"lora_config.{k}": sorted(v) if isinstance(v, set) else v for k, v in values.items()}
        inputs = {f"inputs.{key}": value for key, value in inputs.items()}
        return as_json(self._given | inputs | model | of_validation(self.validation_sets))

    @property
    def validation_sets(self) -> dict[str, Any]:
        sets = self._trainer.eval_dataset
        return sets if isinstance(sets, dict) else {} if sets is None else {HOLDOUT: sets}

    def rolled_out(self, number: int, rollout: Rollout, metrics: dict[str, float]) -> None:
        self._open = _OpenRollout(number, metrics, {"rewrites": [], **rollout.records})
        for message in self.watchdog.warnings(rollout, metrics):
            warn_on_main(f"Rollout {number}: {message}")

    def spent(self, seconds: float) -> None:
        assert self._open is not None
        self._open.metrics["seconds/train"] += seconds

    def updated(self, outcome: str, statistics: Parts) -> None:
        assert self._open is not None
        self._open.updates[outcome] += 1
        self._skipped = 0 if outcome == "applied" else self._skipped + (outcome == "non_finite")
        for name, parts in statistics.items():
            if name.partition("/")[0] in ("entropy", "kl", "sampler_gap"):
                self._open.statistics[name] += parts
        if outcome == "non_finite" and not self._in_fp16:  # fp16 overflows until it has found its scale
            warn_on_main(
                f"Rollout {self._open.number}: a gradient was not finite, so that update was skipped. If this "
                "repeats, lower learning_rate and check that the rewards are finite."
            )

    def stalled(self) -> InputError | None:
        """The reason to stop a run that cannot learn."""
        if self._skipped >= (_MOST_SKIPPED_IN_FP16 if self._in_fp16 else _MOST_SKIPPED):
            return InputError(
                f"The last {self._skipped} gradients were not finite, so the model no longer learns. Lower "
                "learning_rate, and check that the rewards and the weights are finite."
            )
        args = self._trainer.args
        if args.max_sampler_gap and self._gap > args.max_sampler_gap and args._samples_as_it_trains:
            return InputError(
                f"vLLM's log-probabilities differ from the trainer's by {self._gap:.3g}, over max_sampler_gap "
                f"({args.max_sampler_gap:g}), so the samples are no longer the policy's. Take quantisation out of "
                "vllm_engine_kwargs, or check that the engine gets the new weights. To go on, raise the limit."
            )
        if why := self.watchdog.stalled():
            return InputError(f"{why} To go on all the same, resume the run.")
        return None

    def validated(self, name: str, problems: int, scores: dict[str, float]) -> None:
        self._write("validation", name=name, problems=problems, metrics=scores)

    def scored_with_room(self, name: str, problems: int, scores: dict[str, float]) -> None:
        """After the run has ended."""
        args, state = self._trainer.args, self._trainer.state
        if state.is_world_process_zero and (log := RunLog(args.output_dir)).header():
            step = best.final_step(args, state)
            place = {"rollout": step // args._steps_per_rollout, "step": step}
            log.append("with_room", **place, name=name, problems=problems, metrics=scores)

    def on_train_begin(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        self._open, self._log, self._skipped, self._gap = None, RunLog(args.output_dir), 0, 0.0
        on_main(partial(self._start, self._log, args, state))

    def _start(self, log: RunLog, args: CLPOConfig, state: Any) -> None:
        trainer, step, rollouts_done = self._trainer, state.global_step, state.global_step // args._steps_per_rollout
        settings = logged_settings(args, self.recipe.settings if self.recipe else {})
        header = {
            "clpo_trl": version("clpo-trl"),
            "model": get_config_model_id(trainer.model.config),
            "processes": args.world_size,
            "rollouts": -(-state.max_steps // args._steps_per_rollout),
            "settings": settings,
        }
        if not self.recipe:  # whose settings name these
            header["inputs"] = self._described()
        if self.resumed_from:
            checkpoint, saved = self.resumed_from
            before = settings_at(step, RunLog(checkpoint.parent).header()) or saved
            changes = changes_between(before, settings)
            resume = {"step": step, "rollout": rollouts_done, "checkpoint": checkpoint.absolute(), "changes": changes}
            header["resumes"] = [*(one for one in log.header().get("resumes", ()) if one["step"] < step), resume]
        log.start(header, step, rollouts_done, self.validates_again)

    def on_step_end(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % args._steps_per_rollout == 0 or control.should_training_stop:
            self._close_rollout()

    def on_train_end(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        self._close_rollout()
        self._write("end", final_step=best.final_step(args, state))
        if state.is_world_process_zero:
            print(best.ending(args, state), flush=True)
        self._log = None  # a later evaluate() is no part of the run

    def _close_rollout(self) -> None:
        rollout, self._open = self._open, None
        if rollout is None:
            return
        metrics = rollout.metrics | combined(rollout.statistics)
        self._gap = metrics.get("sampler_gap", 0.0)
        metrics |= {f"updates/{outcome}": rollout.updates[outcome] for outcome in ("applied", "empty", "non_finite")}
        self._upstream.log_metrics({f"clpo/{name}": value for name, value in metrics.items()})
        counters = {"clpo/rollout": rollout.number, "clpo/generated_tokens": metrics["generated_tokens"]}
        self._upstream.log_metrics(counters, averaged=False)
        self._write("rollout", rollout=rollout.number, metrics=metrics, **rollout.records)

    def _write(self, kind: str, **values: Any) -> None:
        trainer = self._trainer
        if self._log is None or not trainer.accelerator.is_main_process:
            return
        step = trainer.state.global_step
        record = {"rollout": step // trainer.args._steps_per_rollout, "step": step, **values}
        self._log.append(kind, **record)
        for callback in trainer.callback_handler.callbacks:
            if hasattr(callback, "on_record"):
                with self.errors.holding(type(callback).__name__):
                    callback.on_record({"type": kind, **record})

    def _described(self) -> dict[str, Any]:
        """What a script gave the trainer beside its config, so that a report can tell its seeds from its variants."""
        trainer = self._trainer
        rows, adapters = trainer.train_dataset, getattr(trainer.model, "peft_config", {})
        size = len(rows) if isinstance(rows, Dataset) else None
        summed = size and size <= MOST_READ and "prompt" in rows.column_names
        prompts = rows.with_format(None)["prompt"][:] if summed else ()
        return {
            "problems": size,
            # A sum, since each seed may have shuffled them.
            "checksum": sum(zlib.crc32(ascii(prompt).encode()) for prompt in prompts),
            "reward_funcs": trainer.reward_func_names,
            "rewrite_funcs": [get_callable_name(function) for function in self._rewriting if function],
            "adapter_parameters": sum(p.numel() for p in trainer.model.parameters() if adapters and p.requires_grad),
        }
