"""Score samples with the run's reward functions, which TRL calls."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial, update_wrapper
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from trl import GRPOTrainer
from trl.chat_template_utils import parse_response
from trl.trainer.utils import is_async_callable, nanstd, redact_secrets

from clpo_trl._compat.members import Upstream
from clpo_trl._errors import InputError
from clpo_trl._grading.reward import Shown
from clpo_trl._processes.calls import call, call_async
from clpo_trl._processes.ranks import equal_share, raise_together, together
from clpo_trl._questions import Problem
from clpo_trl._sampling.verdicts import Silence, Verdicts
from clpo_trl.methods._advantages import batch_deviation, plain_lots
from clpo_trl.methods._records import Completion, Group, Sample, Term


class RewardScorer:
    """Each process scores an equal share, and all get every score."""

    def __init__(self, trainer: GRPOTrainer, upstream: Upstream, verifiers: Sequence[int]) -> None:
        self._trainer, self._upstream = trainer, upstream
        self.verdicts = Verdicts(trainer.reward_func_names, verifiers, trainer.args)
        self.silence = Silence()
        self._failures: list[Exception] = []
        guarded = partial(_guarded, failures=self._failures, limit=trainer.args._longest_call)
        trainer.reward_funcs = list(map(guarded, trainer.reward_funcs, trainer.reward_func_names))

    def score(self, problems: Sequence[Problem], samples: Sequence[Sequence[Sample]], logged: bool) -> list[Group]:
        trainer = self._trainer
        pairs = [(problem, sample) for problem, its in zip(problems, samples, strict=True) for sample in its]
        mine = equal_share(pairs)
        blank = dict.fromkeys(column for problem in problems for column in problem)  # a method may add problems
        rows = [  # copies, since a reward function may change what it is given
            blank
            | deepcopy(dict(problem))
            | {"completion_truncated": sample.truncated, "completion_reply": sample.reply}
            for problem, sample in mine
        ]
        replies = [self._reply(problem, sample) for problem, sample in mine]
        matrix = self._call(rows, replies, [_whole(sample) for _, sample in mine])[: len(pairs)]

        totals = (matrix * trainer.reward_weights).nansum(dim=1).masked_fill(matrix.isnan().all(dim=1), math.nan)
        by_problem = [list(map(_scored, part.T)) for part in matrix.split(list(map(len, samples)))]
        grades = [grade for its in self.verdicts.grades(by_problem) for grade in its]
        verdicts, weights = list(map(self.verdicts.is_right, grades)), trainer.reward_weights.tolist()
        with together():
            self.verdicts.require_clear()
            if logged and trainer.is_in_train and trainer.model.training:
                shares = [verdicts[start : start + len(mine)] for start in range(0, len(pairs), len(mine))]
                self.silence.note(shares, len(pairs) / len(samples))
        terms = [tuple(map(Term, _scored(line), weights)) for line in matrix]
        scores = zip(verdicts, _scored(totals), grades, terms, strict=True)
        groups = [
            Group(problem, tuple(Completion(sample, *next(scores)) for sample in its))
            for problem, its in zip(problems, samples, strict=True)
        ]
        if trainer.model.training:
            trainer.state.num_input_tokens_seen += sum(len(s.prompt_ids) + s.length for _, s in pairs)
        self._upstream.log_metrics({"num_tokens": trainer.state.num_input_tokens_seen}, averaged=False)
        columns, metrics = self._upstream.take_reward_notes()
        if logged:
            self._upstream.log_metrics(_length_metrics([sample for _, sample in pairs]) | _noted_means(metrics))
            by_group, deviation = totals.split(list(map(len, samples))), batch_deviation(groups, trainer.args)
            self._upstream.log_metrics(_reward_metrics(trainer.reward_func_names, matrix, by_group, deviation))
            if trainer.log_completions:
                self._fill_table(groups, matrix, [row["prompt"] for row in rows], replies, columns)
        return groups

    def _reply(self, problem: Problem, sample: Sample) -> Any:
        prompt_ids = sample.prompt_ids[: len(sample.prompt_ids) - len(sample.prefix_ids)]
        message = as_message(self._upstream.tokenizer, problem["prompt"], prompt_ids, _whole(sample))
        return as_completion(message, problem["prompt"], sample.text)

    def _call(self, rows: list[dict[str, Any]], replies: list[Any], token_ids: list[list[int]]) -> torch.Tensor:
        self._failures.clear()
        matrix = self._upstream.call_rewards(rows, replies, token_ids).cpu()
        raise_together(next(iter(self._failures), None))
        with together():
            for name, column in zip(self._trainer.reward_func_names, matrix.T, strict=True):
                if column.isinf().any():  # it would make all of its group's advantages NaN
                    raise InputError(
                        f"The reward function {name} returned {column[column.isinf()][0].item()}, from which no "
                        "advantage can be computed. Return a finite number, or None to leave a completion unscored."
                    )
        return matrix

    def _fill_table(
        self, groups: list[Group], matrix: torch.Tensor, prompts: list[Any], replies: list[Any], columns: dict[str, Any]
    ) -> None:
        trainer, table = self._trainer, self._upstream.completions_table

        def everyones(values: list[Any]) -> list[Any]:
            return list(gather_object(redact_secrets(values))[: len(matrix)])

        table["prompt"].extend(everyones(prompts))
        table["completion"].extend(everyones(replies))
        table["advantages"].extend(row.advantage for lot in plain_lots(groups, trainer.args) for row in lot.rows)
        for name, rewards in zip(trainer.reward_func_names, matrix.T.tolist(), strict=True):
            table["rewards"][name].extend(rewards)
        for name in sorted(set(gather_object(list(columns)))):
            table["extra"][name].extend(everyones(columns.get(name, [None] * len(prompts))))


def as_message(tokenizer: Any, prompt: Any, prompt_ids: Sequence[int], token_ids: list[int]) -> dict[str, Any]:
    """A completion as TRL decodes it."""
    can_parse = getattr(tokenizer, "response_template", None) or getattr(tokenizer, "response_schema", None)
    if can_parse and not isinstance(prompt, str):
        return dict(parse_response(tokenizer, token_ids, prefix=np.asarray(prompt_ids).tolist()))
    return {"role": "assistant", "content": tokenizer.decode(np.array(token_ids, np.int32), skip_special_tokens=True)}


def as_completion(message: dict[str, Any], prompt: Any, text: str) -> Any:
    """What TRL gives a reward function. Our verifier also finds the reader's `text` on it."""
    if isinstance(content := message.get("content"), str) and content != text:
        message["content"] = Shown(content)
        message["content"].read = text
    return message["content"] if isinstance(prompt, str) else [message]


def _whole(sample: Sample) -> list[int]:
    return [*sample.prefix_ids, *np.asarray(sample.token_ids).tolist()]


def _scored(rewards: torch.Tensor) -> list[float | None]:
    return [None if math.isnan(reward) else reward for reward in rewards.tolist()]


def _guarded(function: Any, name: str, failures: list[Exception], limit: float | None) -> Callable[..., Any]:
    """The function, noting a failure and going on, so that its process still reaches TRL's gather."""
    is_async, what = is_async_callable(function), f"the reward function {name}"

    def plain(*args: Any, **kwargs: Any) -> list[float | None]:
        count, work = len(kwargs["prompts"]), partial(function, *args, **kwargs)
        try:
            if not failures:
                return as_rewards((call_async if is_async else call)(what, work, limit), count, name)
        except Exception as error:
            failures.append(error)
        return [0.0] * count  # never used

    async def awaited(*args: Any, **kwargs: Any) -> list[float | None]:
        return await asyncio.to_thread(plain, *args, **kwargs)

    if isinstance(function, torch.nn.Module):
        return function
    return update_wrapper(awaited if is_async else plain, function)


def as_rewards(returned: Any, count: int, name: str) -> list[float | None]:
    """TRL would find these faults on one process, while the others wait for it."""
    with suppress(TypeError, ValueError):
        rewards = [None if reward is None else float(reward + 0) for reward in returned]
        if len(rewards) == count:
            return rewards
    raise InputError(
        f"The reward function '{name}' returned {returned!r:.200}, but {count} rewards were expected: a number or "
        "None for each completion."
    )


def _length_metrics(samples: list[Sample]) -> dict[str, float]:
    kinds = {"": [s.length for s in samples], "terminated_": [s.length for s in samples if not s.truncated] or [0]}
    metrics = {"completions/clipped_ratio": fmean(sample.truncated for sample in samples)}
    for kind, lengths in kinds.items():
        summary = {"mean": fmean(lengths), "min": min(lengths), "max": max(lengths)}
        metrics |= {f"completions/{name}_{kind}length": value for name, value in summary.items()}
    return metrics


def _reward_metrics(
    names: list[str], matrix: torch.Tensor, groups: Sequence[torch.Tensor], deviation: float | None
) -> dict[str, float]:
    """`groups` holds each one's total rewards. Where the batch has one `deviation`, TRL reports on that."""
    if deviation is not None:
        uniform = torch.tensor(deviation < 1e-8)
    else:
        uniform = torch.tensor([len(its) == 1 or bool(nanstd(its).abs() < 1e-8) for its in groups])
    totals = torch.cat(list(groups))
    metrics = {"reward": totals.nanmean(), "reward_std": nanstd(totals)}
    metrics["frac_reward_zero_std"] = uniform.float().mean()
    for name, column in zip(names, matrix.T, strict=True):
        metrics |= {f"rewards/{name}/mean": column.nanmean(), f"rewards/{name}/std": nanstd(column)}
    return {name: value.item() for name, value in metrics.items()}


def _noted_means(noted: dict[str, list[float]]) -> dict[str, float]:
    pairs = gather_object([(name, float(value)) for name, values in noted.items() for value in values])
    return {name: fmean(value for its, value in pairs if its == name) for name in dict(pairs)}
