"""The four methods that train by cross-entropy. Their sources collect the data once, and we do in each rollout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clpo_trl._methods.batches import imitated, rollout_of
from clpo_trl._methods.guests import with_guests
from clpo_trl._methods.records import Attempt, Group, Problem, Rollout
from clpo_trl._methods.refinements import refinements
from clpo_trl._methods.rounds import Rounds

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig


def raft(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    """The policy's right samples."""
    originals = rounds.solve(problems)
    return rollout_of(originals, [imitated(group, group, settings) for group in originals], settings)


def refinement_ft(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig, own: bool = False) -> Rollout:
    """Right refinements of wrong samples, under the bare question. With `own`, the right samples too."""
    originals = rounds.solve(problems)
    batch, guests = [], []
    for original, its in zip(originals, refinements(originals, rounds), strict=True):
        group = with_guests(original, [guest.completion for guest in its if guest.completion])
        taught = Group(group.problem, tuple(c for c in group.completions if own or c.is_guest))
        batch.append(imitated(taught, original, settings))
        guests += [replace(guest, trained=bool(guest.completion and guest.completion.correct)) for guest in its]
    return rollout_of(originals, batch, settings, guests)


def citl_ft(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    return refinement_ft(problems, rounds, settings, own=True)


def critique_ft(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    """The teacher's critique of each sample, right or wrong, under the request for it."""
    originals = rounds.solve(problems)
    reviews = iter(rounds.reviews([Attempt(group.problem, c.sample) for group in originals for c in group.completions]))
    batch, guests = [], []
    for original in originals:
        its = [next(reviews) for _ in original.completions]
        taught = Group(original.problem, tuple(guest.completion for guest in its if guest.completion))
        batch.append(imitated(taught, original, settings))
        guests += [replace(guest, trained=guest.completion is not None) for guest in its]
    return rollout_of(originals, batch, settings, guests)
