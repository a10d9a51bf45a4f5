"""What a method builds on: rounds of generation, which give every process the same results."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from clpo_trl._methods.records import Draft, Group, Problem, Prompt, RewriteRequest, Sample, SamplingParams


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

    def solve(self, problems: Sequence[Problem], name: str = "solve", size: int | None = None) -> list[Group]:
        # TRL's metrics describe the first round alone, so that they compare with a GRPO run's.
        first = not self._counts
        with self._round(name) as seed:
            if not problems:
                return []
            prompts = [problem["prompt"] for problem in problems]
            samples = self._sampler.sample(prompts, SamplingParams(size or self._group_size, seed))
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
