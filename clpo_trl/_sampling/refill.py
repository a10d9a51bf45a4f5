"""DAPO's dynamic sampling: draw further problems until the batch holds its full number of mixed groups."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from clpo_trl._questions import Problem


def enough(drawn: int, kept: int, wanted: int) -> int:
    """How many problems should fill the batch at the yield so far, and never more than the first draw.

    It aims a standard deviation high, because each further round waits for its longest completion.
    """
    if not kept:
        return wanted
    missing = max(wanted - kept, 0)
    return min(wanted, math.ceil((missing + math.sqrt(missing)) * drawn / kept))


def further_problems(dataset: Any, first: Sequence[Problem], seed: str) -> Iterator[Problem]:
    """Problems at random, none twice in a rollout. The seed alone decides, so a resume has nothing to restore."""
    taken, generator, seen = {repr(problem["prompt"]) for problem in first}, random.Random(seed), set[int]()
    while len(seen) < len(dataset):
        index = generator.randrange(len(dataset))
        if index not in seen:
            seen.add(index)
            if repr((problem := dataset[index])["prompt"]) not in taken:
                yield problem
