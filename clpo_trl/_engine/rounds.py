"""The three generation rounds of a rollout, on top of TRL's generation, rewards and advantages."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from accelerate.utils import gather_object

from clpo_trl._engine.patching import swapped
from clpo_trl._grading import extract_answer
from clpo_trl._methods.records import Completion, Draft, Group, Problem, Request
from clpo_trl._ranks import equal_share
from clpo_trl._rewriting.rewriter import Rewriter
from clpo_trl._sampling.vllm import seeded_requests

PER_TOKEN_KEYS = ("completion_ids", "sampling_per_token_logps", "sampling_mask")
ENDING_TOKENS = 256
"""How much of a completion is read for its answer. Every rank reads all the candidates."""


class TrlRounds:
    """The rounds of one rollout. Every rank calls them with the same lists and gets the same results."""

    def __init__(self, trainer: Any, rewriter: Rewriter) -> None:
        self._trainer = trainer
        self._rewriter = rewriter
        self._draws = 0
        self.seconds: dict[str, float] = defaultdict(float)

    def solve(self, problems: Sequence[Problem]) -> list[Group]:
        self._draws += 1
        with self._round("solve"), self._unlogged() if self._draws > 1 else nullcontext():
            return self._solve(problems)

    def rewrite(self, requests: Sequence[Request]) -> list[Draft]:
        with self._round("rewrite"):
            return self._rewriter.rewrite(requests)

    def solve_rewrites(self, problems: Sequence[Problem]) -> list[Group]:
        with self._round("solve_rewrites"), self._unlogged():
            return self._solve(problems) if problems else []

    def answers(self, group: Group) -> list[str | None]:
        endings = [c.tokens["completion_ids"][-ENDING_TOKENS:].tolist() for c in group.completions]
        texts = (self._trainer._tokenizer.decode(ids, skip_special_tokens=True) for ids in endings)
        pairs = zip(group.completions, texts, strict=True)
        return [None if completion.truncated else extract_answer(text, lenient=True) for completion, text in pairs]

    def move(self, completion: Completion, group: Group) -> Completion:
        tokens = {**completion.tokens, "prompt_ids": group.completions[0].tokens["prompt_ids"]}
        if "sampling_per_token_logps" in tokens:
            # They belong to the other prompt, so TRL's correction would mute the very tokens that the two prompts
            # disagree on, which are those to be learnt. It leaves a token with NaN uncorrected.
            tokens["sampling_per_token_logps"] = np.full_like(tokens["sampling_per_token_logps"], np.nan)
        return replace(completion, tokens=tokens)

    @contextmanager
    def _round(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with seeded_requests(self._trainer, name, self._draws):
            yield
        self.seconds[name] += time.perf_counter() - start

    @contextmanager
    def _unlogged(self) -> Iterator[None]:
        """TRL's own metrics and completions table describe the first draw alone, so they compare with a GRPO run's."""
        trainer = self._trainer
        table: dict[str, Any] = {k: defaultdict(list) if isinstance(v, dict) else [] for k, v in trainer._logs.items()}
        with swapped(trainer, _metrics={"train": defaultdict(list)}, _logs=table):
            yield
        trainer._metrics["train"]["num_tokens"] = [trainer.state.num_input_tokens_seen]

    def _solve(self, problems: Sequence[Problem]) -> list[Group]:
        trainer, size = self._trainer, self._trainer.num_generations
        # Copies, since a reward function may change the rows that it is given.
        rows = [deepcopy(dict(problem)) for problem in equal_share(problems, copies=size)]
        output = generate_and_score(trainer, rows)
        scores = trainer._scores
        first = trainer.accelerator.process_index * len(rows)
        correct, totals = scores.correct[first:], scores.totals[first:]
        tokens, advantages = _unpadded(output), output["advantages"].tolist()
        completions = gather_object(
            [
                Completion(correct[i], advantages[i], scores.lengths[i], scores.truncated[i], tokens[i], totals[i])
                for i in range(len(rows))
            ]
        )
        return [Group(problem, tuple(completions[i * size : (i + 1) * size])) for i, problem in enumerate(problems)]


def generate_and_score(trainer: Any, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """TRL's rollout without its reference and old-policy passes, which would also run on groups that get dropped."""
    with swapped(trainer, beta=0.0, num_iterations=1), swapped(trainer.args, steps_per_generation=1):
        return dict(trainer._generate_and_score_completions(rows))


def _unpadded(output: dict[str, Any]) -> list[dict[str, Any]]:
    """Each row's own tokens. A completion that TRL has masked, as truncated, keeps none."""
    masks = {key: output[f"{key}_mask"].bool().cpu().numpy() for key in ("prompt", "completion")}
    columns = {"prompt_ids": masks["prompt"]} | {key: masks["completion"] for key in PER_TOKEN_KEYS if key in output}
    arrays = {key: output[key].cpu().numpy() for key in columns}
    return [{key: arrays[key][i][mask[i]] for key, mask in columns.items()} for i in range(len(masks["prompt"]))]
