"""The problems of a run: loaded, checked against the verifier and the benchmarks, and split."""

from __future__ import annotations

import hashlib
import logging
import math
import os
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from clpo_trl import _data
from clpo_trl._data import DataOptions, Needs, as_dataset
from clpo_trl._data.problems import ProblemSet
from clpo_trl._data.rows import NoGold
from clpo_trl._errors import InputError
from clpo_trl._grading import grade, math_reward
from clpo_trl._jobs.run_options import RunOptions
from clpo_trl._methods.questions import question_of
from clpo_trl._prompts import count_tokens, for_model
from clpo_trl._text import excerpt

if TYPE_CHECKING:  # they import torch
    from datasets import Dataset

    from clpo_trl._jobs.options import Options

logger = logging.getLogger(__name__)

_AT_ONCE = 256
_SHUFFLED_AHEAD = 1000
"""A stream is read this much further than the run needs, as far as TRL's shuffle reaches."""
_RUN_OPTIONS = ("reward_funcs", "reward_model_name_or_path", "validation_size", "benchmarks", "drop_benchmark_overlap")


@dataclass(frozen=True)
class Problems:
    train: list[dict[str, Any]]
    validation: list[dict[str, Any]]
    longest_prompt: int
    summary: str
    as_is: bool
    prompt_limit: int


def load_problems(name: str | os.PathLike[str] | None = None, **options: Any) -> Dataset:
    """The data set that `clpo train --dataset_name NAME` would train on, with `prompt`, `problem` and `solution`.

    Args:
        name: A Hub id, a folder or a file.
        **options: The command's data options, such as `problem_column` or `dataset_as_is`, and the others that decide
            which rows it trains on: `reward_funcs`, `reward_model_name_or_path`, `validation_size`, `benchmarks`,
            `drop_benchmark_overlap`, `model_name_or_path` and `chat_template_kwargs`. Lengths are counted in a model's
            tokens, so without a model no prompt is dropped for its length.

    Rows that are dropped are reported in a warning. Bad input raises `InputError`.
    """
    data_names = [field.name for field in fields(DataOptions)]
    known = [*data_names, *_RUN_OPTIONS, "model_name_or_path", "chat_template_kwargs"]
    if unknown := [key for key in options if key not in known]:
        raise InputError(f"load_problems has no option {unknown[0]!r}. It takes {', '.join(known[1:])}.")
    given = {key: value for key, value in options.items() if value is not None}
    for key in ("reward_funcs", "benchmarks", "datasets"):
        if key in given and not isinstance(given[key], list | tuple):
            given[key] = [given[key]]
    rewards = given.get("reward_funcs", [] if "reward_model_name_or_path" in given else ["math_reward"])
    given |= {"reward_funcs": [_name_of(reward) for reward in rewards]} | (
        {"dataset_name": os.fspath(name)} if name else {}
    )
    data = DataOptions(**{key: given[key] for key in data_names if key in given})
    run = RunOptions(**{key: given[key] for key in _RUN_OPTIONS if key in given})

    tokenizer = _tokenizer(given["model_name_or_path"]) if "model_name_or_path" in given else None
    if "max_prompt_length" in given and tokenizer is None:
        logger.warning("max_prompt_length counts a model's tokens, so it has no effect without model_name_or_path.")
    loader = _Loader(data, run, tokenizer, given.get("chat_template_kwargs"))
    loaded = loader.load()
    train, _, lines = _select(loaded, run, report_overlap=False)
    if len(train) + loaded.counts.repeats < loaded.counts.read:
        logger.warning("\n".join(lines))
    return as_dataset(train)


def _name_of(reward: Any) -> str:
    function = getattr(reward, "func", reward)
    if isinstance(function, str):
        return function
    return "math_reward" if function is math_reward else f"{function.__module__}.{getattr(function, '__name__', '')}"


def _tokenizer(model: str | os.PathLike[str]) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(model)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the tokenizer of {model}: {error}") from None


def prepare_problems(options: Options, tokenizer: Any, report_overlap: bool) -> Problems:
    run, config = options.run, options.config
    data = replace(options.data, trace_column=(options.data.trace_column or "trace") if config._reads_traces else None)
    loader = _Loader(data, run, tokenizer, config.chat_template_kwargs)
    loaded = loader.load(most_rows=_rows_of_a_stream(options) if data.streamed else None)
    train, validation, lines = _select(loaded, run, report_overlap)
    if not run.validation_size and (config.eval_strategy != "no" or config.eval_on_start):
        held_out = loader.load_test_split(loaded)
        validation = held_out.rows
        lines.append(held_out.summary("Validation"))
    if len(train) < config._problems_per_rollout:
        raise InputError(
            f"{len(train)} problems are left to train on, but one rollout takes {config._problems_per_rollout} "
            "(generation_batch_size / num_generations). Add problems, or lower generation_batch_size"
            f"{' or validation_size' if run.validation_size else ''}.\n" + "\n".join(lines)
        )
    limit = data.prompt_limit(loaded.as_is) or max(loader.lengths)
    longest = max(length for length in loader.lengths if length <= limit)
    return Problems(train, validation, longest, "\n".join(lines), loaded.as_is, limit)


class _Loader:
    """Loads a split for one run's functions and model."""

    def __init__(self, data: DataOptions, run: RunOptions, tokenizer: Any, template_kwargs: Any) -> None:
        self._data, self._run, self._tokenizer, self._template_kwargs = data, run, tokenizer, template_kwargs
        for_trl = any(map(_is_of_trl, run.reward_funcs))
        self._needs = Needs(_gold_check() if run.uses_verifier else None, run.has_own_functions, for_trl)
        self.lengths: set[int] = set()

    def load(self, most_rows: int | None = None, **changes: Any) -> ProblemSet:
        measure = None if self._tokenizer is None else self._measure
        loaded = _data.load_problems(replace(self._data, **changes), measure, self._needs, most_rows)
        for row in loaded.rows:
            row["prompt"] = self._for_model(row["prompt"])
        if self._needs.in_dollars and not any("solution" in row for row in loaded.rows):
            raise InputError(f"TRL's accuracy rewards read a `solution` column, and {loaded.source} has no golds.")
        return loaded

    def load_test_split(self, train: ProblemSet) -> ProblemSet:
        split = self._data.dataset_test_split
        fix = "Set validation_size to hold some problems out, or name a split with --dataset_test_split."
        try:
            test = self.load(dataset_train_split=split, dataset_as_is=train.as_is, trace_column=None)
        except InputError as error:
            cause = str(error).replace("--dataset_train_split", "--dataset_test_split")
            raise InputError(f"Validation needs the split '{split}': {cause}\n{fix}") from None
        if split != self._data.dataset_train_split and test.start == train.start and test.rows[0] == train.rows[0]:
            raise InputError(f"Validation needs the split '{split}', and {train.source} has no splits. {fix}")
        return test

    def _for_model(self, prompt: Any) -> Any:
        return prompt if self._tokenizer is None or isinstance(prompt, str) else for_model(self._tokenizer, prompt)

    def _measure(self, prompts: list[Any]) -> list[int]:
        """Tokens, or a bound on them for a prompt that can be neither overlong nor the longest."""
        distinct = list({id(prompt): prompt for prompt in prompts}.values())
        lengths: dict[int, int] = {}
        longest = 0
        # In batches, since a tokenizer's output takes a hundred bytes for each token.
        for batch in (distinct[start : start + _AT_ONCE] for start in range(0, len(distinct), _AT_ONCE)):
            shown = [self._for_model(prompt) for prompt in batch]
            texts = self._rendered(shown)
            # A token covers at least one byte, but for the few that a tokenizer adds.
            lengths |= {id(prompt): len(text.encode()) + 8 for prompt, text in zip(batch, texts, strict=True)}
            if doubtful := [i for i, prompt in enumerate(batch) if lengths[id(prompt)] > longest]:
                counted = count_tokens(self._tokenizer, [shown[i] for i in doubtful], self._template_kwargs)
                lengths |= {id(batch[i]): count for i, count in zip(doubtful, counted, strict=True)}
                self.lengths.update(counted)
                longest = max([longest, *(count for count in counted if count <= self._data.max_prompt_length)])
        return [lengths[id(prompt)] for prompt in prompts]

    def _rendered(self, prompts: list[Any]) -> list[str]:
        from jinja2 import TemplateError

        if isinstance(prompts[0], str):
            return prompts
        options = {"add_generation_prompt": True, "tokenize": False} | (self._template_kwargs or {})
        try:
            return list(self._tokenizer.apply_chat_template(prompts, **options))
        except (TemplateError, TypeError, KeyError) as error:
            raise InputError(f"The model's chat template refuses a prompt: {error}. Correct its messages.") from None


def _is_of_trl(name: str) -> bool:
    names = ("accuracy_reward", "reasoning_accuracy_reward")
    return name in names or (name.startswith("trl.") and name.endswith(names))


def _gold_check() -> Any:
    @cache
    def readable(gold: str) -> bool:
        return grade(f"\\boxed{{{gold}}}", gold).right

    def check(gold: str) -> None:
        if not readable(gold):
            raise NoGold(f"math_reward cannot read the answer {excerpt(gold)}. Write it as a number or a formula.")

    return check


def _rows_of_a_stream(options: Options) -> int:
    config, size = options.config, options.run.validation_size
    if config.max_steps <= 0:
        raise InputError("A stream has no length, so streaming needs max_steps. Set it.")
    rollouts = math.ceil(config.max_steps / config._steps_per_rollout)
    rows = rollouts * config._problems_per_rollout * (1 + config.max_refills) + _SHUFFLED_AHEAD
    return math.ceil(rows / (1 - size) if size < 1 else rows + size)


def _select(
    loaded: ProblemSet, run: RunOptions, report_overlap: bool
) -> tuple[list[dict[str, Any]], list[dict[str, Any]], list[str]]:
    """The rows to train on, those to validate on, and the lines that account for them."""
    rows, lines = loaded.rows, [loaded.summary()]
    if report_overlap or run.drop_benchmark_overlap:
        rows, line = _against_benchmarks(rows, run, strict=not report_overlap)
        lines.append(line)
    train, validation = _split(rows, run.validation_size) if run.validation_size else (rows, [])
    if validation:
        lines.append(f"  {len(validation):,} held out for validation, {len(train):,} to train on")
    return train, validation, lines


def _against_benchmarks(rows: list[dict[str, Any]], run: RunOptions, strict: bool) -> tuple[list[dict[str, Any]], str]:
    from clpo_trl._evaluation.overlap import find_overlap

    overlap = find_overlap([question_of(row) for row in rows], run.benchmarks)
    found = overlap.indices
    if not run.drop_benchmark_overlap:
        return rows, overlap.summary() + ("\n  --drop_benchmark_overlap leaves them out." if found else "")
    if overlap.unavailable and strict:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in overlap.unavailable.items())
        raise InputError(f"drop_benchmark_overlap cannot read {reasons}. List those that can be read in --benchmarks.")
    kept = [row for index, row in enumerate(rows) if index not in found]
    return kept, f"{overlap.summary()}\n  {len(rows) - len(kept):,} dropped for that"


def _split(rows: list[dict[str, Any]], size: float) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Chosen by a hash of the text, so that runs with any seed or row order validate on the same problems."""
    questions = [question_of(row) for row in rows]
    firsts = dict(zip(questions[::-1], rows[::-1], strict=True))
    count = math.ceil(size * len(firsts)) if size < 1 else int(size)
    chosen = sorted(firsts, key=lambda text: hashlib.sha256(text.encode()).digest())[:count]
    held_out = {text: firsts[text] for text in chosen}
    return [row for text, row in zip(questions, rows, strict=True) if text not in held_out], list(held_out.values())
