"""`CLPOTrainer`: where the methods and the engine meet TRL's training loop. See `docs/architecture.md`."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from trl.data_utils import is_conversational
from trl.trainer.utils import get_config_model_id

from clpo_trl._compat.hooks import TAGS, Hooks, check_upstream, refuse_idle_overrides
from clpo_trl._compat.members import Upstream
from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._hub import is_in_reach, offline_if_unreachable
from clpo_trl._processes.ranks import on_each, on_main, slowly_on_main, together
from clpo_trl._runs import repository
from clpo_trl._runs.log import HOLDOUT
from clpo_trl._runs.method_state import frozen
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.reward_names import of_script
from clpo_trl._runs.settings import of_config, of_model
from clpo_trl._runs.source import Source
from clpo_trl._runs.waiting_file import require_storable
from clpo_trl._sampling.adapters import starting_engine
from clpo_trl._sampling.backends import backend_for
from clpo_trl._sampling.driver import Driver, Rollout, further_problems
from clpo_trl._sampling.reader import Reader
from clpo_trl._sampling.room import room_for
from clpo_trl._sampling.sampler import Sampler
from clpo_trl._sampling.scorer import RewardScorer
from clpo_trl._sampling.teacher import Teacher
from clpo_trl._sampling.verdicts import verifiers
from clpo_trl._training import arguments
from clpo_trl._training.checkpointer import Checkpointer
from clpo_trl._training.loading import before_reference_loads, expect_unused_parts, loading_models
from clpo_trl._training.metrics import rollout_metrics
from clpo_trl._training.model_files import processor_files
from clpo_trl._training.passes import Pass
from clpo_trl._training.publisher import Publisher
from clpo_trl._training.recipe import Recipe
from clpo_trl._training.recorder import Recorder
from clpo_trl._training.run_state import RunState
from clpo_trl._training.updates import Updater
from clpo_trl._training.validation import Validation
from clpo_trl.methods import Method, Needs, Problem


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
        recipe: What `clpo train` knows of the run. A script leaves it out.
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
        rewrite_func: Callable[..., Any] | None = None,
        rewrite_checks: Sequence[Callable[..., Any]] | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        check_upstream()
        refuse_idle_overrides(type(self))
        source = model if isinstance(model, str) else get_config_model_id(model.config)
        if args is None:
            args = CLPOConfig(output_dir=f"{source.split('/')[-1]}-CLPO")
        if not isinstance(args, CLPOConfig):
            raise InputError(f"args must be a CLPOConfig, not a {type(args).__name__}. It takes the same arguments.")
        functions = reward_funcs if isinstance(reward_funcs, list) else [] if reward_funcs is None else [reward_funcs]
        arguments.refuse_unsupported(tools=tools, rollout_func=rollout_func, environment_factory=environment_factory)
        judges = verifiers(functions, args.accuracy_reward_func)
        self.method = args._new_method(rewrite_func=rewrite_func, rewrite_checks=rewrite_checks)
        self._needs = needs = self.method.needs(args)
        arguments.check_dataset(train_dataset, args, needs, functions)
        if any(its.deferred for its in needs.rounds.values()):
            require_storable(next(iter(train_dataset)))
        arguments.check_validation(eval_dataset, args, functions)
        origin = Source(source, (args.model_init_kwargs or {}).get("revision"), args.trust_remote_code)
        with _from_disk(source):
            adapter = origin.adapter or peft_config
        if origin.adapter and peft_config:
            warnings.warn(f"{source} is an adapter, and keeps its settings. The LoRA options are unused.", stacklevel=2)
        arguments.check_reference(model, args, adapter)
        if recipe is None:
            train_dataset = arguments.without_validation_copies(train_dataset, eval_dataset, args)
        self._teacher, given = Teacher(args), of_config(args)
        if needs.teacher:
            slowly_on_main(self._teacher.require_answer)
        if args.log_completions and (name := args.log_completions_hub_repo):  # TRL would write to a public one
            on_main(lambda: repository.create(args, name=name, kind="dataset"))

        with _from_disk(*needs.models):
            self.method.prepare(args, next(iter(train_dataset)), dry_run=False)
        with (
            _from_disk(source, origin.base.name, *functions),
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
            processor = processor_files(origin.base, self.model.config)
        self._upstream = upstream = Upstream(self)
        backend = backend_for(upstream, vars(self).get("vllm_generation"), self.model, args)
        configs = self.model.generation_config, self.model.config, self.model.config.get_text_config()
        self._sampler = Sampler(backend, Reader(upstream.tokenizer, configs, args._stops), args)
        room_for(needs, args, upstream.tokenizer, backend.max_length)
        self._scorer = RewardScorer(self, upstream, judges)
        self._driver, self._trials = Driver(self._sampler, self._scorer, self._teacher, args), 0
        if functions[1:] and not args.accuracy_reward_func and self.is_world_process_zero():
            print(f"{self.reward_func_names[judges[0]]} decides what is solved. accuracy_reward_func names another.")
        self._run = RunState(self.method, self._scorer.verdicts)
        checks = [rewrite_checks] if callable(rewrite_checks) else rewrite_checks or []
        self._recorder = Recorder(self, upstream, [rewrite_func, *checks], given, recipe)
        if origin.adapter:  # the model itself names only its base
            self._recorder.compared |= of_model(source)
        self._updater: Updater = Updater(self, upstream, needs.writing, self._recorder.updated)
        settings = ModelSettings(
            chat=is_conversational(next(iter(train_dataset))),
            chat_template_kwargs=dict(self.chat_template_kwargs),
            max_completion_length=self.max_completion_length,
            interrupt_at=args.interrupt_at,
            interrupt_text=args.interrupt_text,
            stops=args._stops,
            judges=judges,
            accuracy_threshold=args.accuracy_threshold,
            **(recipe.for_evaluation if recipe else {"dataset_as_is": True, **of_script(functions)}),
        )
        self.publisher: Publisher = Publisher(self, upstream, settings, self._scorer.verdicts, processor)
        self._checkpointer: Checkpointer = Checkpointer(self, upstream, self._run, self._recorder, self.publisher)
        for callback in (self._run, self._recorder, self._checkpointer):
            self.add_callback(callback)

    def create_accelerator_and_postprocess(self) -> None:
        expect_unused_parts(self.model, self.args)
        super().create_accelerator_and_postprocess()
        before_reference_loads(self.model, self.args, self.accelerator)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        self._updater.waiting.clear()
        self.publisher.with_room = {}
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
        self._upstream.log_metrics({"step_time": time.perf_counter() - start})
        return loss

    def roll_out(self, problems: Sequence[Problem], method: Method | None = None) -> tuple[Rollout, dict[str, float]]:
        """Try the trainer's method, or another, on these problems, and train on nothing. Returns its metrics too."""
        method, self._trials = method or self.method, self._trials + 1
        self.model.eval()
        with self._sampler.backend.awake():
            rollout = self._driver.roll_out(method, problems, self.state, f"trial/{self._trials}")
        return rollout, self._metrics_of(rollout, method.needs(self.args))

    def _metrics_of(self, rollout: Rollout, needs: Needs) -> dict[str, float]:
        of_teacher = self._teacher.take_metrics()
        return rollout_metrics(rollout, needs, self.args) | (
            of_teacher if needs.teacher or any(of_teacher.values()) else {}
        )

    def _roll_out(self, problems: Sequence[Problem]) -> None:
        done = self.state.global_step // self.args._steps_per_rollout
        further = further_problems(self.train_dataset, problems, seed=f"refill/{self.args.seed}/{done}")
        is_last, seed = partial(self._run.ends_with, self.args, self.state), f"rollout/{done}"
        with self._checkpointer.saving_on_failure(), self._sampler.backend.awake():
            rollout = self._driver.roll_out(
                self.method, problems, self.state, seed, further, self._run.waiting, is_last
            )
            metrics = self._metrics_of(rollout, self._needs)
            self._updater.require_trainable(rollout.lots)
            with together():
                frozen(self.method)
                for deferred in rollout.waiting:
                    require_storable(*deferred)
                if is_last(rollout.tokens.total()):
                    self._scorer.silence.require_some()
                    self._scorer.verdicts.require_clear(at_the_end=True)

        start, replay = time.perf_counter(), self._run.replay if self.args.replay else None
        updates = self._updater.schedule(rollout.lots, replay)
        self._run.generated += rollout.tokens.total()
        self._run.taken_up, self._run.waiting = self._run.waiting, rollout.waiting
        metrics |= {"seconds/train": time.perf_counter() - start, "generated_tokens": self._run.generated}
        metrics["batch/tokens"] = sum(update.tokens for update in updates)
        if replay:
            metrics["batch/replayed"] = sum(u.rows for u in updates) - sum(len(lot.rows) for lot in rollout.lots)
        if slots := sum(update.slots for update in updates):
            metrics["batch/padding"] = 1 - sum(update.read for update in updates) / slots
        self._recorder.rolled_out(done + 1, rollout, metrics)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Pass):
            return self._updater.loss(model, inputs)
        return super().compute_loss(model, inputs, *args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        seed = f"{metric_key_prefix}/{self.state.global_step}"
        self._validation = Validation(self.args, self._sampler, self._scorer, self._updater, seed)
        self._validation.read(dataloader)
        output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        problems, scores = self._validation.result(dataloader.dataset)
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in scores.items()})
        self._recorder.validated(metric_key_prefix, problems, scores)
        return output

    def score_with_room(self) -> dict[str, float]:
        """Validate with twice `max_completion_length` and no interruption. The model card then shows these scores."""
        found: dict[str, float] = {}
        self.model.eval()
        for name, rows in self._recorder.validation_sets.items():
            validation = Validation(self.args, self._sampler, self._scorer, self._updater, f"room/{name}", room=True)
            for _ in range(validation.read(self.get_eval_dataloader(rows))):
                validation.step(self.model)
            problems, scores = validation.result(rows)
            self._recorder.scored_with_room(name, problems, scores)
            found |= {f"{name}_{key}".removeprefix(f"{HOLDOUT}_"): value for key, value in scores.items()}
        self.publisher.with_room = found
        return found

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return self._validation.step(model), None, None

    def create_model_card(
        self, model_name: str | None = None, dataset_name: str | None = None, tags: str | list[str] | None = None
    ) -> None:
        """Write `README.md` into `output_dir`."""
        if self.is_world_process_zero():
            given = [tags] if isinstance(tags, str) else tags or []
            self.publisher.write_card(model_name, dataset_name, [*TAGS, *given])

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
        self.publisher.save_final()  # first, so that a refusal loses nothing
        if self.hub_model_id is None:
            self.init_hf_repo(token, private)
        self.create_model_card(**kwargs)
        if self.is_world_process_zero():
            packed = self.publisher.pack()
            return self.publisher.send(
                commit_message, blocking, packed, token=token, revision=revision, private=private
            )


def _from_disk(*sources: Any) -> AbstractContextManager[Any]:
    """A block in which the models among these load from the cache, if the Hub is out of reach."""
    by_id = any(isinstance(source, str) and source and not os.path.isdir(source) for source in sources)
    return offline_if_unreachable() if by_id else nullcontext()
