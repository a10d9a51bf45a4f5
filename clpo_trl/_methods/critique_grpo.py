"""Critique-GRPO (arXiv 2506.03106): an unsolved problem's group gets a solution written after a critique."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clpo_trl._methods.batches import reinforced, rollout_of
from clpo_trl._methods.guests import in_place_of_one
from clpo_trl._methods.records import Problem, Rollout
from clpo_trl._methods.refinements import refinements
from clpo_trl._methods.rounds import Rounds

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig


def critique_grpo(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    originals = rounds.solve(problems)
    batch, guests = [], []
    for original, its in zip(originals, refinements(originals, rounds, only_unsolved=True), strict=True):
        usable = [guest.completion for guest in its if guest.completion]
        chosen = max(usable, key=lambda completion: bool(completion.correct), default=None)
        group = in_place_of_one(original, chosen) if chosen else original
        batch.append(entry := reinforced(group, original, settings, shaped=True))
        guests += [replace(guest, trained=bool(entry and chosen) and guest.completion is chosen) for guest in its]
    return rollout_of(originals, batch, settings, guests)
