"""LUFFY (arXiv 2504.14945): one place in each group goes to an expert's trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clpo_trl._methods.batches import reinforced, rollout_of
from clpo_trl._methods.guests import with_guests
from clpo_trl._methods.records import Problem, Rollout
from clpo_trl._methods.rounds import Rounds

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig


def luffy(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    originals = rounds.solve(problems, size=settings.num_generations - 1)
    batch, guests = [], []
    for original, trace in zip(originals, rounds.traces(problems), strict=True):
        group = with_guests(original, [trace.completion] if trace.completion else [])
        batch.append(entry := reinforced(group, original, settings, shaped=True))
        guests.append(replace(trace, trained=bool(entry and trace.completion)))
    return rollout_of(originals, batch, settings, guests)
