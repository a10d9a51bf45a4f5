"""The problems of a run: loaded, checked against the verifier and the benchmarks, and split."""

from __future__ import annotations

import logging
import math
import os
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from clpo_trl._commands.loader import Loader
from clpo_trl._commands.run_options import RunOptions
from clpo_trl._commands.selection import hold_out, without_benchmarks, without_copies
from clpo_trl._commands.validation_sets import load_sets, load_test_split
from clpo_trl._data import DataOptions, as_dataset
from clpo_trl._errors import InputError
from clpo_trl._options import as_word, built, kinds_of, typed_options
from clpo_trl._runs.log import HOLDOUT
from clpo_trl.methods._choice import built_in

if TYPE_CHECKING:  # they import torch
    from datasets import Dataset

    from clpo_trl._commands.options import Options

logger = logging.getLogger(__name__)

_SHUFFLED_AHEAD = 1000
"""A stream is read this much further than the run needs, as far as TRL's shuffle reaches."""
_RUN_OPTIONS = ("reward_funcs", "reward_model_name_or_path", "validation_size", "benchmarks", "drop_benchmark_overlap")


@dataclass(frozen=True)
class Problems:
    train: list[dict[str, Any]]
    validation: dict[str, list[dict[str, Any]]]
    """By the name of each set."""
    longest_prompt: int
    summary: str
    as_is: bool
    prompt_limit: int
    screening: dict[str, Any]
    """What the benchmarks took out. A checkpoint keeps it."""
    from_training: list[str]
    """The validation sets that share problems with the training data as it was read."""


def load_problems(name: str | os.PathLike[str] | None = None, **options: Any) -> Dataset:
    """The data set that `clpo train --dataset_name NAME` would train on, with `prompt`, `problem` and `solution`.

    Args:
        name: A Hub id, a folder or a file.
        **options: The command's data options, such as `problem_column` or `dataset_as_is`, and the others that decide
            which rows it trains on: `reward_funcs`, `reward_model_name_or_path`, `validation_size`, `benchmarks`,
            `drop_benchmark_overlap`, `drop_validation_copies`, `model_name_or_path` and `chat_template_kwargs`. Lengths
            are counted in a model's tokens, so without a model no prompt is dropped for its length.

    It prints which column became what, as a warning if rows were dropped. Bad input raises `InputError`.
    """
    kinds = kinds_of(DataOptions) | {key: kind for key, kind in kinds_of(RunOptions).items() if key in _RUN_OPTIONS}
    kinds |= {"drop_validation_copies": bool, "model_name_or_path": str, "chat_template_kwargs": dict}
    if rewards := options.get("reward_funcs"):
        rewards = rewards if isinstance(rewards, list | tuple) else [rewards]
        # They are not called here, so any object will do, and a partial counts as its function.
        options["reward_funcs"] = [str(as_word(getattr(reward, "func", reward))) for reward in rewards]
    options |= {"dataset_name": name} if name else {}
    given = typed_options(options, kinds, f"It takes {', '.join(kinds)}.", "load_problems: ")
    data, run = built(DataOptions, given), RunOptions.of(given)

    tokenizer = _tokenizer(given["model_name_or_path"]) if "model_name_or_path" in given else None
    if "max_prompt_length" in given and tokenizer is None:
        logger.warning("max_prompt_length counts a model's tokens, so it has no effect without model_name_or_path.")
    loader = Loader(data, run, tokenizer, given.get("chat_template_kwargs"))
    loaded = loader.load()
    rows, _, overlap = without_benchmarks(loaded.rows, run)
    train, held_out = hold_out(rows, run.validation_size)
    train, _, split = without_copies(train, {HOLDOUT: held_out}, given.get("drop_validation_copies", True))
    summary = "\n".join([loaded.summary(), *overlap, *split])
    if len(train) + loaded.counts["repeats"] < loaded.counts["read"]:
        logger.warning(summary)
    else:
        print(summary, file=sys.stderr)
    return as_dataset(train)


def _tokenizer(model: str | os.PathLike[str]) -> Any:
    from clpo_trl._runs.source import Source

    try:
        return Source(str(model)).tokenizer()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the tokenizer of {model}: {error}") from None


def prepare_problems(options: Options, tokenizer: Any, report_overlap: bool) -> Problems:
    run, config = options.run, options.config
    is_own = config.to_dict()["method"] not in built_in()  # such a method may read any column
    traces = options.data.trace_column or ("trace" if "trace" in options.needs.columns else None)
    data = replace(options.data, trace_column=traces if is_own or "trace" in options.needs.columns else None)
    loader = Loader(data, run, tokenizer, config.chat_template_kwargs, config.accuracy_reward_func, is_own)
    loaded = loader.load(most_rows=_rows_of_a_stream(options) if data.streamed else None)
    rows, screening, overlap = without_benchmarks(loaded.rows, run, report_overlap, options.earlier.screening)
    train, held_out = hold_out(rows, run.validation_size)
    validation, lines = {HOLDOUT: held_out} if held_out else {}, [loaded.summary(), *overlap]
    if run.validation_sets:
        sets, summaries = load_sets(loader, loaded.as_is)
        validation |= sets
        lines += summaries
    elif not held_out and (config.eval_strategy != "no" or config.eval_on_start):
        test = load_test_split(loader, loaded)
        validation[HOLDOUT] = test.rows
        lines.append(test.summary("Validation"))
    train, copied, split = without_copies(train, validation, config.drop_validation_copies, config._keeps_best)
    lines += split
    if run.validation_sets and config.load_best_model_at_end:
        lines.append(f"The run ends on the checkpoint with the best {config.metric_for_best_model}.")
    if len(train) < config._problems_per_rollout:
        raise InputError(
            f"{len(train)} problems are left to train on, but one rollout takes {config._problems_per_rollout} "
            "(generation_batch_size / num_generations). Add problems, or lower generation_batch_size"
            f"{' or validation_size' if run.validation_size else ''}.\n" + "\n".join(lines)
        )
    limit = data.prompt_limit(loaded.as_is) or max(loader.lengths)
    longest = max(length for length in loader.lengths if length <= limit)
    return Problems(train, validation, longest, "\n".join(lines), loaded.as_is, limit, screening, copied)


def _rows_of_a_stream(options: Options) -> int:
    config, size = options.config, options.run.validation_size
    if config.max_steps <= 0:
        raise InputError("A stream has no length, so streaming needs max_steps. Set it.")
    rollouts = math.ceil(config.max_steps / config._steps_per_rollout)
    rows = rollouts * config._problems_per_rollout * (1 + config.max_refills) + _SHUFFLED_AHEAD
    return math.ceil(rows / (1 - size) if size < 1 else rows + size)
