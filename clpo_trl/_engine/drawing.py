"""Where a refill's problems come from."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

from clpo_trl._methods.records import Problem


class FurtherProblems:
    """Problems at random, none twice in a rollout. The seed alone decides, so a resume has nothing to restore."""

    def __init__(self, dataset: Any, first: Sequence[Problem], seed: str) -> None:
        self._problems = self._shuffled(dataset, {repr(problem["prompt"]) for problem in first}, random.Random(seed))

    def draw(self, count: int) -> list[Problem]:
        """Fewer, once the data set runs out."""
        return list(itertools.islice(self._problems, count))

    @staticmethod
    def _shuffled(dataset: Any, taken: set[str], generator: random.Random) -> Iterator[Problem]:
        seen: set[int] = set()
        while len(seen) < len(dataset):
            index = generator.randrange(len(dataset))
            if index not in seen:
                seen.add(index)
                if repr((problem := dataset[index])["prompt"]) not in taken:
                    yield problem
