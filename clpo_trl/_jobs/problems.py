"""The problems of a run: loaded, checked against the verifier and the benchmarks, and split."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

from clpo_trl._data import load_problems
from clpo_trl._errors import InputError
from clpo_trl._grading import Outcome, grade
from clpo_trl._jobs.functions import VERIFIER_NAMES
from clpo_trl._jobs.options import Options
from clpo_trl._prompts import for_model, token_ids


@dataclass(frozen=True)
class Problems:
    train: list[dict[str, Any]]
    validation: list[dict[str, Any]]
    longest_prompt: int
    summary: str


def count_tokens(tokenizer: Any, prompts: list[Any], template_kwargs: dict[str, Any] | None) -> list[int]:
    return [len(ids) for ids in token_ids(tokenizer, prompts, template_kwargs)]


def prepare_problems(options: Options, tokenizer: Any, report_overlap: bool) -> Problems:
    run, config = options.run, options.config
    lengths: list[int] = []

    def measure(prompts: list[Any]) -> list[int]:
        prompts = [for_model(tokenizer, prompt) for prompt in prompts]
        lengths.extend(count_tokens(tokenizer, prompts, config.chat_template_kwargs))
        return lengths

    loaded = load_problems(options.data, measure)
    rows = [row | {"prompt": for_model(tokenizer, row["prompt"])} for row in loaded.rows]
    lines = [loaded.summary()]

    if any(name in VERIFIER_NAMES for name in run.reward_funcs):
        bad = [row for row in rows if grade(f"\\boxed{{{row['solution']}}}", row["solution"]).outcome != Outcome.RIGHT]
        if bad:
            lines.append(
                f"  {len(bad):,} then dropped, as math_reward cannot read their gold: {bad[0]['solution']!r:.60}"
            )
            dropped = {row["problem"] for row in bad}
            rows = [row for row in rows if row["problem"] not in dropped]

    if report_overlap or run.drop_benchmark_overlap:
        rows, line = _against_benchmarks(rows, options, strict=not report_overlap)
        lines.append(line)

    train, validation = _split(rows, run.validation_size)
    if validation:
        lines.append(f"  {len(validation):,} held out for validation, {len(train):,} to train on")
    if len(train) < config._problems_per_rollout:
        raise InputError(
            f"{len(train)} problems are left to train on, but one rollout takes {config._problems_per_rollout} "
            "(generation_batch_size / num_generations). Add problems, or lower generation_batch_size"
            f"{' or validation_size' if validation else ''}.\n" + "\n".join(lines)
        )
    longest = max(length for length in lengths if length <= options.data.max_prompt_length)
    return Problems(train, validation, longest, "\n".join(lines))


def _against_benchmarks(rows: list[dict[str, Any]], options: Options, strict: bool) -> tuple[list[dict[str, Any]], str]:
    from clpo_trl._evaluation.overlap import find_overlap

    overlap = find_overlap([row["problem"] for row in rows], options.run.benchmarks)
    if not options.run.drop_benchmark_overlap:
        return rows, overlap.summary() + ("\n  --drop_benchmark_overlap leaves them out." if overlap.indices else "")
    if overlap.unavailable and strict:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in overlap.unavailable.items())
        raise InputError(f"drop_benchmark_overlap cannot read {reasons}. List those that can be read in --benchmarks.")
    kept = [row for index, row in enumerate(rows) if index not in overlap.indices]
    return kept, f"{overlap.summary()}\n  {len(rows) - len(kept):,} dropped for that"


def _split(rows: list[dict[str, Any]], size: float) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Chosen by a hash of the text, so that runs with any seed or row order validate on the same problems."""
    count = math.ceil(size * len(rows)) if size < 1 else int(size)
    held_out = sorted(rows, key=lambda row: hashlib.sha256(row["problem"].encode()).digest())[:count]
    texts = {row["problem"] for row in held_out}
    return [row for row in rows if row["problem"] not in texts], held_out
