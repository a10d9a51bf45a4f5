"""The control for a rewrite: spend its tokens on further samples of the unchanged problem."""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

from clpo_trl._methods.records import Completion, Group
from clpo_trl._methods.rounds import Rounds


def resampled(groups: Sequence[Group], budget: int, rounds: Rounds, at_once: int) -> list[list[Completion]]:
    """Further completions for each group's problem, drawn in turn, whose tokens come as near the budget as they can."""
    if not groups:
        return []
    usual = fmean(c.sample.length for group in groups for c in group.completions)
    further: list[list[Completion]] = [[] for _ in groups]
    turns, left = cycle(range(len(groups))), budget
    while left > 0:
        drawn = list(islice(turns, min(at_once, math.ceil(left / max(usual, 1)))))
        for i, group in zip(drawn, rounds.solve([groups[i].problem for i in drawn], "resample", size=1), strict=True):
            (completion,) = group.completions
            if completion.sample.length > 2 * left:
                return further
            further[i].append(completion)
            left -= max(completion.sample.length, 1)
    return further
