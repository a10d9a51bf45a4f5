"""What a method builds on: rounds of generation, which give every process the same results, and advantages."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from clpo_trl._methods.records import (
    Difficulty,
    Draft,
    Group,
    Problem,
    Prompt,
    RewriteRequest,
    Row,
    Sample,
    SamplingParams,
)


class Sampler(Protocol):
    def sample(self, prompts: Sequence[Prompt], params: SamplingParams) -> list[list[Sample]]:
        """`params.n` samples for each prompt."""


class Scorer(Protocol):
    def score(self, problems: Sequence[Problem], samples: Sequence[Sequence[Sample]], logged: bool) -> list[Group]:
        """Only what is `logged` enters TRL's own metrics and its table of completions."""


class Rewriter(Protocol):
    def rewrite(self, requests: Sequence[RewriteRequest], seed: str) -> list[Draft]:
        """A checked draft for each request."""


class Rounds:
    """The rounds of generation in one rollout, each seeded and timed under its name. A round may be empty."""

    def __init__(self, sampler: Sampler, scorer: Scorer, rewriter: Rewriter, group_size: int) -> None:
        self._sampler, self._scorer, self._rewriter, self._group_size = sampler, scorer, rewriter, group_size
        self._counts: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)

    def solve(self, problems: Sequence[Problem], name: str = "solve") -> list[Group]:
        # TRL's metrics describe the first round alone, so that they compare with a GRPO run's.
        first = not self._counts
        with self._round(name) as seed:
            if not problems:
                return []
            prompts = [problem["prompt"] for problem in problems]
            samples = self._sampler.sample(prompts, SamplingParams(self._group_size, seed))
            return self._scorer.score(problems, samples, logged=first)

    def rewrite(self, requests: Sequence[RewriteRequest]) -> list[Draft]:
        with self._round("rewrite") as seed:
            return self._rewriter.rewrite(requests, seed) if requests else []

    @contextmanager
    def _round(self, name: str) -> Iterator[str]:
        start = time.perf_counter()
        self._counts[name] += 1
        yield f"{name}/{self._counts[name]}"
        self.seconds[name] += time.perf_counter() - start


def advantages(group: Group, scale_rewards: str) -> list[float]:
    """GRPO's: the reward less the group's mean, over its standard deviation. An unscored completion gets 0."""
    rewards = [c.reward for c in group.completions if c.reward is not None]
    if len(rewards) < 2:
        return [0.0] * len(group.completions)
    mean = math.fsum(rewards) / len(rewards)
    deviation = math.sqrt(math.fsum((reward - mean) ** 2 for reward in rewards) / (len(rewards) - 1))
    scale = 1.0 if scale_rewards == "none" else deviation + 1e-4
    return [0.0 if c.reward is None else (c.reward - mean) / scale for c in group.completions]


def rows_of(
    group: Group, scale_rewards: str, kl_scale: float = 1.0, difficulty: Difficulty | None = None
) -> tuple[Row, ...]:
    pairs = zip(group.completions, advantages(group, scale_rewards), strict=True)
    return tuple(Row(c.sample, advantage, kl_scale, difficulty=difficulty) for c, advantage in pairs)
