"""The private methods of `GRPOTrainer` and `Trainer` that we override. Each hands over to a part of `CLPOTrainer`."""

from functools import partial
from pathlib import Path
from typing import Any

from trl import GRPOTrainer

from clpo_trl._compat import check_trl_version
from clpo_trl._compat.members import Upstream, swapped
from clpo_trl._errors import InputError

TAGS = ["trl", "grpo", "clpo"]
NEVER_CALLED = (
    *("_generate_and_score_completions", "_generate", "_generate_single_turn", "_tokenize_prompts"),
    *("_tool_call_loop", "_get_tool_suffix_ids", "_get_per_token_logps_and_entropies", "_compute_loss"),
    *("get_off_policy_mask", "get_gamma_weights"),
)
"""Of `GRPOTrainer`'s methods, on a trainer of ours."""


class Hooks(GRPOTrainer):
    _name = "CLPO"
    _tag_names = TAGS
    _upstream: Upstream
    _needs: Any
    _updater: Any
    _run: Any
    _recorder: Any
    _checkpointer: Any
    publisher: Any

    def _prepare_inputs(self, inputs: Any) -> Any:
        """`Trainer.training_step` calls this, and TRL would sample here. A pass is on its device already."""
        return super()._prepare_inputs(inputs) if isinstance(inputs, list | dict) else inputs

    def _set_signature_columns_if_needed(self) -> None:
        """What `remove_unused_columns` keeps. The methods read more than TRL does."""
        super()._set_signature_columns_if_needed()
        ours = ("problem", "solution", *self._needs.columns)
        self._signature_columns: list[str] = list(dict.fromkeys([*self._signature_columns, *ours]))

    def _get_train_sampler(self, dataset: Any = None) -> Any:
        self._run.order = super()._get_train_sampler(dataset)
        return self._run.order

    def _calculate_rewards(self, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.trackers.timing(self.reward_func_names, self.is_in_train):
            return super()._calculate_rewards(*args, **kwargs)

    def _clip_grad_norm(self, model: Any) -> Any:
        return super()._clip_grad_norm(model) if self._updater.has_gradient else 0.0

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """The Trainer's last call before it steps the optimizer."""
        norm = super()._get_grad_norm(model, grad_norm) if self._updater.has_gradient else 0.0
        self._updater.settle(norm)
        return norm

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from its last checkpoint, the Trainer would take one step more before it stops.
        if self._run.is_over(self.args, self.state):
            self.control.should_training_stop = True
            return
        self._checkpointer.stop_if_asked()
        super()._run_epoch(*args, **kwargs)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        self._checkpointer.stop_if_failed()
        return super()._finalize_training(*args, **kwargs)

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        self._checkpointer.mark()
        # An epoch that has ended may still be due a validation. The next one stops as it begins.
        if not self.control.should_training_stop and not float(self.state.epoch).is_integer():
            self._checkpointer.stop_if_asked()

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # eval_on_start means before the first rollout, but the Trainer also applies it to each resume.
        resumed = self.state.global_step and self.state.global_step == self._upstream.first_step
        if resumed:
            return None
        self._checkpointer.mark()
        with self._checkpointer.saving_on_failure(validating=True):
            return super()._evaluate(*args, **kwargs)

    def _determine_best_metric(self, metrics: Any, trial: Any) -> bool:
        return self._checkpointer.note_score(metrics, partial(super()._determine_best_metric, metrics, trial))

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if self._checkpointer.moment:  # the validation that the checkpoint was due has drawn from its state
            self._checkpointer.moment.restore()
        else:
            super()._load_rng_state(checkpoint)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        self.publisher.save(Path(output_dir or self.args.output_dir), partial(super()._save, state_dict=state_dict))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        def write() -> None:
            # The Trainer would delete older checkpoints while other processes are still writing this one.
            with swapped(self.args, save_total_limit=None):
                super(Hooks, self)._save_checkpoint(model, trial)

        self._checkpointer.save(Path(self._get_output_dir(trial=trial)), write)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """The Trainer would push all of `output_dir`, before the checkpoint is whole. `Checkpointer.save` pushes."""


def check_upstream() -> None:
    """An override that upstream no longer calls would take a guard with it, without a word."""
    check_trl_version()
    for name, member in vars(Hooks).items():
        if callable(member) and not hasattr(GRPOTrainer, name):
            raise InputError(
                f"This release of TRL or transformers has no `{name}`, on which clpo-trl relies. Install the versions "
                "that `pip install clpo-trl` chooses, or upgrade clpo-trl."
            )


def refuse_idle_overrides(kind: type) -> None:
    for name in NEVER_CALLED:
        if getattr(kind, name, None) is not getattr(GRPOTrainer, name, None):
            raise InputError(
                f"{kind.__name__} overrides `{name}`, which CLPOTrainer never calls, so it would do nothing. To change "
                "what is sampled or trained on, extend clpo_trl.methods.Method: docs/own-method.md shows how."
            )
