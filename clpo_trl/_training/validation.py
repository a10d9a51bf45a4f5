"""Validation inside the Trainer's evaluation loop: pass@k, with no rewriting and no filtering."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers.trainer_utils import has_length

from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._evaluation.validation_rows import BENCHMARK_RULE, is_right
from clpo_trl._processes.ranks import map_shares, together
from clpo_trl._sampling.sampler import Sampler
from clpo_trl._sampling.scorer import RewardScorer
from clpo_trl._statistics import ks_up_to, pass_at_k
from clpo_trl._training.passes import weighed
from clpo_trl._training.updates import Updater
from clpo_trl.methods import Problem, Sample
from clpo_trl.methods._advantages import plain_lots
from clpo_trl.methods._context import Order


class Validation:
    """One run over a data set."""

    def __init__(
        self, args: CLPOConfig, sampler: Sampler, scorer: RewardScorer, updater: Updater, seed: str, room: bool = False
    ) -> None:
        """With `room`, a completion is not interrupted, and may be twice as long."""
        self._args, self._sampler, self._scorer, self._updater, self._room = args, sampler, scorer, updater, room
        self._size, self._seed = args.num_generations_eval or args.num_generations, seed
        if self._args.eval_batch_size * self._args.world_size % self._size:
            raise InputError(
                f"A batch of the validation must hold whole groups of {self._size} completions. Set "
                "per_device_eval_batch_size so that its product with the number of processes is a multiple of that."
            )
        self._right: list[int | None] = []
        """For each problem. None if the verifier judged none of its completions."""
        self._needs_loss = not room and "pass@" not in (self._args.metric_for_best_model or "")
        """The loss costs two forward passes over each completion, so a run that is judged by pass@k goes without."""

    def read(self, batches: Iterable[list[dict[str, Any]]]) -> int:
        """Ahead of the loop, whose own batches are not used: the loader shuffles anew at each pass. Counts them."""
        self._batches = deque(gather_object(rows)[:: self._size] for rows in batches)
        return len(self._batches)

    @cached_property
    def _samples(self) -> Iterator[list[Sample]]:
        """All in one call, since each call waits for its longest completion. The loop has readied the model by now."""
        orders = [
            Order(self._sampler.encode(problem["prompt"]), self._size, f"{self._seed}/{place}")
            for place, problem in enumerate(chain.from_iterable(self._batches))
        ]
        if self._room and (limit := self._args._completion_limit):
            orders = [order._replace(max_tokens=2 * limit) for order in orders]
        with self._sampler.backend.awake():
            return iter(self._sampler.sample(orders, interrupted=not self._room))

    def step(self, model: Any) -> torch.Tensor | None:
        samples, problems = list(islice(self._samples, len(self._batches[0]))), self._batches.popleft()
        if BENCHMARK_RULE in problems[0]:
            self._right += map_shares(_count_right, list(zip(problems, samples, strict=True)))
            return None
        groups = self._scorer.score(problems, samples, logged=not self._room)
        self._right += [None if g.accuracy is None else sum(bool(c.correct) for c in g.completions) for g in groups]
        if not self._needs_loss:
            return None
        lots = plain_lots(groups, self._args)
        return self._updater.validation_loss(model, [row for lot in lots for row in weighed(lot.rows, self._args)])

    def result(self, dataset: Any) -> tuple[int, dict[str, float]]:
        """How many problems were scored, and their pass@k."""
        # With several processes the last batch is filled up with repeats.
        right = [n for n in self._right[: len(dataset) if has_length(dataset) else None] if n is not None]
        if self._right and not right:
            with together():
                raise InputError(
                    "The verifier scored no validation problem: it returned only None or NaN. Check the columns that "
                    "it reads there."
                )
        size = self._size
        return len(right), {f"pass@{k}": fmean([pass_at_k(size, n, k) for n in right] or [0.0]) for k in ks_up_to(size)}


def _count_right(groups: Sequence[tuple[Problem, Sequence[Sample]]]) -> list[int]:
    """A benchmark is graded by its own conventions, which the run's reward functions do not know."""
    return [sum(is_right(problem, sample.text, sample.truncated) for sample in samples) for problem, samples in groups]
