"""`CLPOTrainer`: where the curriculum and the engine meet TRL's training loop."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from trl.data_utils import is_conversational
from trl.trainer.utils import get_config_model_id

from clpo_trl import _arguments as arguments
from clpo_trl._config import CLPOConfig
from clpo_trl._engine.budget import TokenBudget
from clpo_trl._engine.drawing import FurtherProblems
from clpo_trl._engine.patching import swapped
from clpo_trl._engine.room import RoomCheck
from clpo_trl._engine.rounds import TrlRounds
from clpo_trl._engine.sampling_settings import ignore_model_defaults
from clpo_trl._errors import InputError
from clpo_trl._methods.clpo import run_rollout
from clpo_trl._methods.metrics import curriculum_metrics
from clpo_trl._methods.refill import with_refills
from clpo_trl._ranks import raise_together
from clpo_trl._rewriting.rewriter import RewriteFunc, Rewriter
from clpo_trl._runs.checkpointer import Saving
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.recorder import Recorder
from clpo_trl._runs.signals import StopRequest
from clpo_trl._sampling import scorer as rewards
from clpo_trl._sampling import vllm
from clpo_trl._sampling.adapter_rounding import AdapterRounding
from clpo_trl._training import loading, loss
from clpo_trl._training import updates as stepping
from clpo_trl._training.passes import Pass, add_log_probs, plan_updates
from clpo_trl._training.validation import Validation


class CLPOTrainer(Saving, Validation):
    """A `trl.GRPOTrainer` that rewrites the problems it finds hard, and trains on those it sometimes gets right.

    Takes `GRPOTrainer`'s arguments, with a `CLPOConfig` as `args`, and two more. Both are called by keyword and
    should accept `**kwargs`.

    Args:
        rewrite_func: Replaces the policy as rewriter. `rewrite_func(questions, solutions, difficulties, **kwargs)`
            returns a string for each question, or None to leave it alone.
        rewrite_checks: Further checks of each rewrite. `check(question, rewrite, solution, difficulty, **kwargs)`
            returns True to accept. Rejections are counted under the function's name.
    """

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        args: CLPOConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        reward_processing_classes: Any = None,
        callbacks: list[Any] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        quantization_config: Any = None,
        peft_config: Any = None,
        tools: Any = None,
        rollout_func: Any = None,
        environment_factory: Any = None,
        *,
        rewrite_func: RewriteFunc | None = None,
        rewrite_checks: Sequence[Callable[..., bool]] | None = None,
    ) -> None:
        if args is None:
            source = model if isinstance(model, str) else get_config_model_id(model.config)
            args = CLPOConfig(output_dir=f"{source.split('/')[-1]}-CLPO")
        if not isinstance(args, CLPOConfig):
            raise InputError(f"args must be a CLPOConfig, not a {type(args).__name__}. It takes the same arguments.")
        functions = reward_funcs if isinstance(reward_funcs, list) else [] if reward_funcs is None else [reward_funcs]
        arguments.refuse_unsupported(tools=tools, rollout_func=rollout_func, environment_factory=environment_factory)
        self._verifier = arguments.verifier_index(functions, args.accuracy_reward_func)
        if rewrite_func is not None and not callable(rewrite_func):
            raise InputError(f"rewrite_func must be a function, not {rewrite_func!r}.")
        checks = arguments.named_checks(rewrite_checks)
        arguments.check_dataset(train_dataset, args, functions)
        arguments.check_validation(eval_dataset, args, functions)
        arguments.check_reference(model, args, peft_config)
        if isinstance(model, str) or args.model_init_kwargs:  # or TRL would warn that it ignores them
            loading.leave_placement_to_backend(args)

        super().__init__(
            model=model,
            reward_funcs=functions,
            args=args,
            train_dataset=train_dataset,
            eval_dataset=eval_dataset,
            processing_class=processing_class,
            reward_processing_classes=reward_processing_classes,
            callbacks=callbacks,
            optimizers=optimizers,
            quantization_config=quantization_config,
            peft_config=peft_config,
        )
        vllm.seed_colocated(self)
        ignore_model_defaults(self)
        self.add_callback(AdapterRounding(self))
        self._model_settings = ModelSettings(
            chat=is_conversational(next(iter(train_dataset))),
            chat_template_kwargs=dict(self.chat_template_kwargs),
            max_completion_length=self.max_completion_length,
        )
        self._rewriter = Rewriter(self, rewrite_func, checks)
        self._budget, self._recorder, self._resume_order = TokenBudget(), Recorder(self), stepping.ResumeOrder()
        room = RoomCheck(sharded=self.is_fsdp_enabled or self.is_deepspeed_enabled)
        for callback in (self._budget, self._recorder, self._resume_order, room):
            self.add_callback(callback)
        self._stop_request = StopRequest()
        if jit := self.pop_callback(JITCheckpointCallback):  # it would save inside a rollout, and end as if finished
            jit.on_train_end(args, self.state, self.control)  # gives SIGTERM back
        self._updates: deque[list[Pass]] = deque()
        self._update_is_empty = False
        self._current_pass: Pass | None = None

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        loading.leave_placement_to_backend(self.args)  # the reference loads next, also for a model passed as an object

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._updates.clear()
        return super().train(*args, **kwargs)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        total = torch.zeros((), device=self.args.device)
        # An update has as many passes as its groups need, so all of them run in its last accumulation slot.
        if not self.accelerator.sync_gradients:
            return total
        start = time.perf_counter()
        model.train()  # TRL reads its mode from the model
        if not self._updates:
            self._roll_out(inputs)
        passes, training_start = self._updates.popleft(), time.perf_counter()
        self._update_is_empty = not passes
        stepping.set_skipped(self, self._update_is_empty)
        total = sum(stepping.run_passes(self, model, passes), total)
        self._recorder.spent(time.perf_counter() - training_start)
        self._metrics["train"]["step_time"].append(time.perf_counter() - start)
        return total

    def _roll_out(self, local_rows: list[dict[str, Any]]) -> None:
        done, steps_done = divmod(self.state.global_step, self.args._steps_per_rollout)
        problems = gather_object(local_rows)[:: self.num_generations]
        rounds = TrlRounds(self, self._rewriter)
        roll = partial(run_rollout, rounds=rounds, settings=self.args)
        further = FurtherProblems(self.train_dataset, problems, seed=f"refill/{self.args.seed}/{done}")
        with vllm.awake(self):
            rollout = with_refills(roll, problems, further.draw, self.args.max_refills)

        start = time.perf_counter()
        plan = plan_updates(self, rollout.batch, done)
        remaining = (plan.updates * self.num_iterations)[steps_done:]  # a resume may enter a rollout part-way
        add_log_probs(self, remaining[: len(plan.updates)])
        self._updates.extend(remaining)

        metrics = curriculum_metrics(rollout, self._rewriter.checks.reasons)
        metrics |= {f"seconds/{name}": seconds for name, seconds in rounds.seconds.items()}
        metrics |= {"seconds/train": time.perf_counter() - start, "batch/tokens": plan.tokens}
        self._budget.generated += int(sum(count for name, count in metrics.items() if name.startswith("tokens/")))
        metrics["generated_tokens"] = self._budget.generated
        if plan.slots:
            metrics["batch/padding"] = 1 - plan.tokens / plan.slots
        self._recorder.rolled_out(done + 1, rollout, metrics)

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> Any:
        # Autocast keeps its 16-bit copies of the weights until the outermost block ends. Without this one, it would
        # cast the whole model again for each token.
        with vllm.engine_random_state(self) if self.use_vllm else self.accelerator.autocast():
            return super()._generate_single_turn(*args, **kwargs)

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any) -> Any:
        truncated = [rewards.is_truncated(self, ids, self.max_completion_length) for ids in completion_ids_list]
        # Thinking that the prompt opened and the limit cut off has no tag at all, so the text alone cannot tell.
        rows = [{**row, "completion_truncated": cut} for row, cut in zip(inputs, truncated, strict=True)]
        failures: list[Exception] = []
        with swapped(self, reward_funcs=rewards.guarded(self.reward_funcs, self.reward_func_names, failures)):
            matrix = super()._calculate_rewards(rows, prompts, completions, completion_ids_list)
        raise_together(next(iter(failures), None))
        rewards.require_finite(matrix, self.reward_func_names)
        lengths = [len(ids) for ids in completion_ids_list]
        totals = rewards.weighted_totals(matrix, self.reward_weights)
        self._scores = rewards.Scores(matrix[:, self._verifier].tolist(), totals, lengths, truncated)
        return matrix

    def _prepare_inputs(self, inputs: Any) -> Any:
        return inputs if isinstance(inputs, Pass) else super()._prepare_inputs(inputs)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(inputs, Pass):
            return super().compute_loss(model, inputs, *args, **kwargs)
        with loss.weighted(self, inputs) as tensors:
            return super().compute_loss(model, tensors, *args, **kwargs)

    def _get_per_token_logps_and_entropies(self, *args: Any, **kwargs: Any) -> Any:
        if not self.model.training:  # a validation batch is sized for generation
            kwargs["batch_size"] = self.args.per_device_train_batch_size
        log_probs, entropies, aux_loss = super()._get_per_token_logps_and_entropies(*args, **kwargs)
        if self._current_pass is not None:
            loss.bound_kl_gap(self._current_pass.inputs, log_probs)
            self._recorder.token_means.add(self._current_pass, log_probs, entropies)
        return log_probs, entropies, aux_loss

    def _clip_grad_norm(self, model: Any) -> Any:
        return 0.0 if self._update_is_empty else super()._clip_grad_norm(model)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """The Trainer's last call before it steps the optimizer."""
        if self._update_is_empty:
            self._recorder.updated("empty")
            return 0.0
        grad_norm = super()._get_grad_norm(model, grad_norm)
        if self.is_deepspeed_enabled:  # which has already stepped, or skipped, inside the last backward pass
            finite = not self.accelerator.optimizer_step_was_skipped
        else:
            finite = math.isfinite(grad_norm.full_tensor() if hasattr(grad_norm, "full_tensor") else grad_norm)
            if self.accelerator.scaler is None:  # fp16's scaler skips by itself, and must see the overflow
                stepping.set_skipped(self, not finite)
        self._recorder.updated("applied" if finite else "non_finite")
        return grad_norm

    def _get_train_sampler(self, dataset: Any = None) -> Any:
        self._resume_order.sampler = super()._get_train_sampler(dataset)
        return self._resume_order.sampler
