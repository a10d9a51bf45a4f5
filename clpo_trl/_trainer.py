"""`CLPOTrainer`: where the methods and the engine meet TRL's training loop. See `docs/architecture.md`."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from accelerate.utils import gather_object
from trl.data_utils import is_conversational
from trl.trainer.utils import get_config_model_id

from clpo_trl._compat.hooks import TAGS, Hooks, check_upstream
from clpo_trl._compat.members import log_metrics
from clpo_trl._config import CLPOConfig
from clpo_trl._data.hub import is_in_reach, offline_if_unreachable
from clpo_trl._errors import InputError
from clpo_trl._guests.critic import Critic
from clpo_trl._guests.traces import Tracer
from clpo_trl._methods.advantages import scaled_together
from clpo_trl._methods.metrics import curriculum_metrics, guest_metrics, resampling_metrics
from clpo_trl._methods.records import Problem
from clpo_trl._methods.refill import further_problems, with_refills
from clpo_trl._methods.rewriter_rows import rewriter_rows
from clpo_trl._methods.rounds import Rounds, Sources
from clpo_trl._methods.table import METHODS
from clpo_trl._processes.ranks import on_each, on_main, slowly_on_main, together
from clpo_trl._runs import repository
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.settings import of_config, of_model
from clpo_trl._runs.source import Source
from clpo_trl._sampling.adapters import starting_engine
from clpo_trl._sampling.sampler import PolicySampler
from clpo_trl._sampling.scorer import RewardScorer
from clpo_trl._sampling.teacher import Teacher
from clpo_trl._sampling.verdicts import verifiers
from clpo_trl._training import arguments
from clpo_trl._training.checkpointer import Checkpointer
from clpo_trl._training.course import Course
from clpo_trl._training.loading import before_reference_loads, expect_unused_parts, loading_models
from clpo_trl._training.model_files import processor_files
from clpo_trl._training.passes import Pass
from clpo_trl._training.publisher import Publisher
from clpo_trl._training.recorder import Recorder
from clpo_trl._training.rewriter_head import add_rewriter_head
from clpo_trl._training.updates import Updater
from clpo_trl._training.validation import Validation
from clpo_trl.methods._rewriting.rewriter import CheckedRewriter, RewriteFunc


class CLPOTrainer(Hooks):
    """A `trl.GRPOTrainer` that rewrites the problems it finds hard, and trains on those it sometimes gets right.

    Takes `GRPOTrainer`'s arguments, with a `CLPOConfig` as `args`, and two more. Both may be async. They are
    called by keyword, and also get the row's other columns.

    Args:
        rewrite_func: Replaces the policy as rewriter. `rewrite_func(questions, solutions, difficulties, **kwargs)`
            returns a string for each question, or None to leave it alone.
        rewrite_checks: Further checks of each rewrite. `check(question, rewrite, solution, difficulty, **kwargs)`
            returns True to accept. With a parameter `rewrites`, a check gets lists, and returns one. Rejections are
            counted under the function's name.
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
        rewrite_checks: Sequence[Callable[..., Any]] | None = None,
    ) -> None:
        check_upstream()
        source = model if isinstance(model, str) else get_config_model_id(model.config)
        if args is None:
            args = CLPOConfig(output_dir=f"{source.split('/')[-1]}-CLPO")
        if not isinstance(args, CLPOConfig):
            raise InputError(f"args must be a CLPOConfig, not a {type(args).__name__}. It takes the same arguments.")
        functions = reward_funcs if isinstance(reward_funcs, list) else [] if reward_funcs is None else [reward_funcs]
        arguments.refuse_unsupported(tools=tools, rollout_func=rollout_func, environment_factory=environment_factory)
        judges = verifiers(functions, args.accuracy_reward_func)
        origin = Source(source, (args.model_init_kwargs or {}).get("revision"), args.trust_remote_code)
        with _from_disk(source):
            adapter = origin.adapter or peft_config
        if origin.adapter and peft_config:
            warnings.warn(f"{source} is an adapter, and keeps its settings. The LoRA options are unused.", stacklevel=2)
        from_disk = partial(
            _from_disk,
            source,
            origin.base.name,
            *functions,
            args.rewrite_judge == "entailment" and args.entailment_model,
        )
        with from_disk():
            arguments.check_rewriting(args, rewrite_func)
        checks = arguments.named_checks(rewrite_checks)
        arguments.check_dataset(train_dataset, args, functions)
        arguments.check_validation(eval_dataset, args, functions)
        arguments.check_reference(model, args, adapter)
        train_dataset = arguments.without_validation_copies(train_dataset, eval_dataset, args)
        self._teacher, given = Teacher(args), of_config(args)
        if args._teacher_roles:
            slowly_on_main(self._teacher.require_answer)
        if args.log_completions and (name := args.log_completions_hub_repo):  # TRL would write to a public one
            on_main(lambda: repository.create(args, name=name, kind="dataset"))

        with (
            from_disk(),
            loading_models(self, model, origin, args, adapter),
            starting_engine(model, args, adapter),
        ):
            super().__init__(
                model=model,
                reward_funcs=functions,
                args=args,
                train_dataset=train_dataset,
                eval_dataset=eval_dataset,
                processing_class=processing_class or origin.tokenizer(padding_side="left", truncation_side="left"),
                reward_processing_classes=reward_processing_classes,
                callbacks=callbacks,
                optimizers=optimizers,
                quantization_config=quantization_config,
                peft_config=None if origin.adapter else peft_config,
            )
        self._sampler = PolicySampler(self)
        self._scorer = RewardScorer(self, judges)
        if functions[1:] and not args.accuracy_reward_func and self.is_world_process_zero():
            print(f"{self.reward_func_names[judges[0]]} decides what is solved. accuracy_reward_func names another.")
        with from_disk():
            self._rewriter = CheckedRewriter(self, self._sampler, self._teacher, rewrite_func, checks)
            processor = processor_files(origin.base, self.model.config)
        critic, tracer = Critic(args, self._sampler, self._teacher), Tracer(args, self._sampler, self._teacher)
        self._sources = Sources(self._sampler, self._scorer, self._rewriter, critic, tracer)
        if args.train_rewriter:
            add_rewriter_head(self.model, args)
        self._course = Course(self._scorer.verdicts)
        self._recorder = Recorder(self, [rewrite_func, *checks.values()], given)
        if origin.adapter:  # the model itself names only its base
            self._recorder.compared |= of_model(source)
        self._updater: Updater = Updater(self, self._recorder.updated)
        settings = ModelSettings(
            chat=is_conversational(next(iter(train_dataset))),
            chat_template_kwargs=dict(self.chat_template_kwargs),
            max_completion_length=self.max_completion_length,
        )
        self._publisher: Publisher = Publisher(self, settings, self._scorer.verdicts, processor)
        self._checkpointer: Checkpointer = Checkpointer(self, self._course, self._recorder, self._publisher)
        for callback in (self._course, self._recorder, self._checkpointer):
            self.add_callback(callback)

    def create_accelerator_and_postprocess(self) -> None:
        expect_unused_parts(self.model, self.args)
        super().create_accelerator_and_postprocess()
        before_reference_loads(self.model, self.args, self.accelerator)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        self._updater.waiting.clear()
        with self._checkpointer.running(resume_from_checkpoint) as checkpoint:
            return super().train(checkpoint, *args, **kwargs)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        """Reading a stream, or a data set with a transform, runs the user's code."""
        read = partial(super().get_batch_samples, *args, **kwargs)
        if not self._updater.waiting:
            self._checkpointer.stop_if_failed()
            with self._checkpointer.saving_on_failure():
                self._batches = on_each(read)
        else:  # the loader reads ahead. All steps of a rollout get the same problems, so this one can be finished.
            with self._recorder.errors.holding("Reading the problems"):
                self._batches = batches if (batches := read())[0] else self._batches
        return self._batches

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        # An update has as many passes as its rows need, so all of them run in its last accumulation slot.
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)
        start = time.perf_counter()
        model.train()  # TRL reads its mode from the model
        if not self._updater.waiting:
            self._checkpointer.stop_if_failed()
            self._roll_out(gather_object(inputs)[:: self.num_generations])
        training_start = time.perf_counter()
        loss = self._updater.backpropagate(model)
        self._recorder.spent(time.perf_counter() - training_start)
        log_metrics(self, {"step_time": time.perf_counter() - start})
        return loss

    def _roll_out(self, problems: Sequence[Problem]) -> None:
        done = self.state.global_step // self.args._steps_per_rollout
        rounds = Rounds(self._sources, self.num_generations)
        method = partial(METHODS[self.args.method], rounds=rounds, settings=self.args)
        if self.args.method == "rewrite_first":
            method = partial(method, ledger=self._course.ledger)
        further = further_problems(self.train_dataset, problems, seed=f"refill/{self.args.seed}/{done}")
        with self._checkpointer.saving_on_failure(), self._sampler.awake():
            rollout = with_refills(method, problems, lambda n: list(islice(further, n)), self.args.max_refills)
            if self._course.ends_with(self.args, self.state, rounds.tokens.total()):
                with together():
                    self._scorer.silence.require_some()
                    self._scorer.verdicts.require_clear(at_the_end=True)

        start = time.perf_counter()
        rewrites = rewriter_rows(rollout.rewrites) if self.args.train_rewriter else []
        replay = self._course.replay if self.args.replay else None
        updates = self._updater.schedule(scaled_together(rollout.batch, self.args), rewrites, replay)
        seconds = rounds.seconds | {"train": time.perf_counter() - start}

        metrics = curriculum_metrics(rollout, self._rewriter.reasons)
        metrics |= resampling_metrics(rollout) if self.args.resample else {}
        metrics |= guest_metrics(rollout.guests) if self.args._has_guests else {}
        metrics |= {"rewrites/credited": len(rewrites)} if self.args.train_rewriter else {}
        metrics |= self._teacher.take_metrics() if self.args._teacher_roles else {}
        metrics |= {f"tokens/{name}": count for name, count in rounds.tokens.items()}
        self._course.generated += rounds.tokens.total()
        metrics |= {f"seconds/{name}": value for name, value in seconds.items()}
        metrics |= {"generated_tokens": self._course.generated, "batch/tokens": sum(u.tokens for u in updates)}
        if replay:
            fresh = len(rewrites) + sum(len(entry.rows) for entry in rollout.batch)
            metrics["batch/replayed"] = sum(update.rows for update in updates) - fresh
        if slots := sum(update.slots for update in updates):
            metrics["batch/padding"] = 1 - metrics["batch/tokens"] / slots
        self._recorder.rolled_out(done + 1, rollout, metrics)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Pass):
            return self._updater.loss(model, inputs)
        return super().compute_loss(model, inputs, *args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        self._validation = Validation(self, self._sampler, self._scorer, self._updater)
        # The loss needs the memory that a sleeping engine gives back, so the engine then sleeps after each batch.
        with self._sampler.awake(stay=not self._validation.needs_loss):
            output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        problems, scores = self._validation.result(dataloader.dataset)
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in scores.items()})
        self._recorder.validated(metric_key_prefix, problems, scores)
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return self._validation.step(model, inputs), None, None

    def create_model_card(
        self, model_name: str | None = None, dataset_name: str | None = None, tags: str | list[str] | None = None
    ) -> None:
        """Write `README.md` into `output_dir`."""
        if self.is_world_process_zero():
            given = [tags] if isinstance(tags, str) else tags or []
            self._publisher.write_card(model_name, dataset_name, [*TAGS, *given])

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """On every process. Where the Hub is out of reach, this is left to the push."""
        self.hub_model_id = on_main(lambda: repository.create(self.args, token, private) if is_in_reach() else None)
        self.push_in_progress = None

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Save the model and push its files, but nothing else in `output_dir`. `kwargs` go to `create_model_card`."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self._publisher.save_final()  # first, so that a refusal loses nothing
        if self.hub_model_id is None:
            self.init_hf_repo(token, private)
        self.create_model_card(**kwargs)
        if self.is_world_process_zero():
            packed = self._publisher.pack()
            return self._publisher.send(
                commit_message, blocking, packed, token=token, revision=revision, private=private
            )


def _from_disk(*sources: Any) -> AbstractContextManager[Any]:
    """A block in which the models among these load from the cache, if the Hub is out of reach."""
    by_id = any(isinstance(source, str) and source and not os.path.isdir(source) for source in sources)
    return offline_if_unreachable() if by_id else nullcontext()
