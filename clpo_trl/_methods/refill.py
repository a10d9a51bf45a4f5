"""DAPO's dynamic sampling: draw further problems until the batch holds its full number of mixed groups."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clpo_trl._methods.records import Problem, Rollout


def with_refills(
    roll: Callable[[Sequence[Problem]], Rollout],
    problems: Sequence[Problem],
    draw: Callable[[int], Sequence[Problem]],
    max_refills: int,
) -> Rollout:
    """Rewritten groups count towards the batch. Groups beyond its full number stay, since they are paid for."""
    rollout = roll(problems)
    while len(rollout.batch) < len(problems) and rollout.refills < max_refills:
        further = draw(_enough(rollout, wanted=len(problems)))
        if not further:
            break
        more = roll(further)
        rollout = Rollout(
            rollout.originals + more.originals,
            rollout.difficulties + more.difficulties,
            rollout.rewrites + more.rewrites,
            rollout.batch + more.batch,
            rollout.refills + 1,
            rollout.guests + more.guests,
            rollout.resampled + more.resampled,
        )
    return rollout


def _enough(rollout: Rollout, wanted: int) -> int:
    """How many problems should fill the batch at the yield so far, and never more than the first draw.

    It aims a standard deviation high, because each further round waits for its longest completion.
    """
    if not rollout.batch:
        return wanted
    missing = wanted - len(rollout.batch)
    return min(wanted, math.ceil((missing + math.sqrt(missing)) * len(rollout.originals) / len(rollout.batch)))


def further_problems(dataset: Any, first: Sequence[Problem], seed: str) -> Iterator[Problem]:
    """Problems at random, none twice in a rollout. The seed alone decides, so a resume has nothing to restore."""
    taken, generator, seen = {repr(problem["prompt"]) for problem in first}, random.Random(seed), set[int]()
    while len(seen) < len(dataset):
        index = generator.randrange(len(dataset))
        if index not in seen:
            seen.add(index)
            if repr((problem := dataset[index])["prompt"]) not in taken:
                yield problem
