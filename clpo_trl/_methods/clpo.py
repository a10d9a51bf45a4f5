"""Algorithm 1 of the paper, up to the rows that are trained on. GRPO and DAPO are this with features switched off."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from clpo_trl._methods.batches import classify, imitated, reinforced, rollout_of
from clpo_trl._methods.carry_back import carried_back
from clpo_trl._methods.records import BatchGroup, Difficulty, Group, Problem, Rewrite, RewriteRequest, Rollout
from clpo_trl._methods.rounds import Rounds
from clpo_trl._questions import question_of, with_question

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig


def run_rollout(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    originals = rounds.solve(problems)
    chosen = {i: level for i, group in enumerate(originals) if (level := _to_restructure(group, settings))}
    if settings.resample:
        return _with_resampling(originals, chosen, rounds, settings)

    requests = {i: RewriteRequest(problems[i], question_of(problems[i]), level) for i, level in chosen.items()}
    drafts = dict(zip(requests, rounds.rewrite(list(requests.values())), strict=True))  # Eq. 6
    accepted = {i: with_question(problems[i], draft.text) for i, draft in drafts.items() if not draft.rejection}
    solved = dict(zip(accepted, rounds.solve(list(accepted.values()), "solve_rewrites"), strict=True))
    carried = {i: group for i in solved if settings.carry_back and (group := carried_back(originals[i], solved[i]))}

    train = imitated if settings.right_only else reinforced
    kept = {i: train(group, originals[i], settings, is_rewrite=True) for i, group in solved.items()}
    batch: list[BatchGroup | None] = []
    for i, original in enumerate(originals):
        if i in carried or settings.keep_originals or i not in solved:
            batch.append(train(carried.get(i, original), original, settings))
        batch.append(kept.get(i))

    rewrites = tuple(
        Rewrite(request, drafts[i], originals[i], solved.get(i), kept.get(i) is not None, i in carried)
        for i, request in requests.items()
    )
    return replace(rollout_of(originals, batch, settings), rewrites=rewrites)


def _with_resampling(
    originals: Sequence[Group], chosen: Collection[int], rounds: Rounds, settings: CLPOConfig
) -> Rollout:
    """The control: in place of a rewrite, a chosen problem gets a second group, which is pooled with its first."""
    again = dict(zip(chosen, rounds.solve([originals[i].problem for i in chosen], "resample"), strict=True))
    pooled = {i: Group(originals[i].problem, originals[i].completions + again[i].completions) for i in chosen}
    train = imitated if settings.right_only else reinforced
    batch = [train(pooled.get(i, original), original, settings) for i, original in enumerate(originals)]
    return replace(rollout_of(originals, batch, settings), resampled=tuple((originals[i], again[i]) for i in chosen))


def _to_restructure(group: Group, settings: CLPOConfig) -> Difficulty | None:
    """The problem's difficulty, if the settings choose it."""
    difficulty = classify(group.accuracy, settings)
    if difficulty is Difficulty.EASY or (group.accuracy == 0 and not settings.restructure_unsolved):
        return None
    return difficulty if settings.restructure in ("both", difficulty) else None
