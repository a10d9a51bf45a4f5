"""Algorithm 1 of the paper, up to the rows that are trained on. GRPO and DAPO are this with features switched off."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from clpo_trl._methods.advantages import rows_of
from clpo_trl._methods.carry_back import carried_back
from clpo_trl._methods.questions import question_of, with_question
from clpo_trl._methods.records import BatchGroup, Difficulty, Group, Problem, Rewrite, RewriteRequest, Rollout
from clpo_trl._methods.rounds import Rounds

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig


def run_rollout(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig) -> Rollout:
    originals = rounds.solve(problems)
    difficulties = [classify(group.accuracy, settings) for group in originals]

    requests = {
        i: RewriteRequest(group.problem, question_of(group.problem), difficulty)
        for i, (group, difficulty) in enumerate(zip(originals, difficulties, strict=True))
        if difficulty is not None and _wants_rewrite(group, difficulty, settings)
    }
    drafts = dict(zip(requests, rounds.rewrite(list(requests.values())), strict=True))  # Eq. 6
    accepted = {i: with_question(problems[i], draft.text) for i, draft in drafts.items() if not draft.rejection}
    solved = dict(zip(accepted, rounds.solve(list(accepted.values()), "solve_rewrites"), strict=True))
    carried = {i: group for i in solved if settings.carry_back and (group := carried_back(originals[i], solved[i]))}

    def kept(group: Group) -> bool:  # Eq. 7 and 8
        return group.mixed or not settings.filter_groups

    batch = []
    for i, (original, difficulty) in enumerate(zip(originals, difficulties, strict=True)):
        if i in carried or (kept(original) and (settings.keep_originals or i not in solved)):
            batch.append(_trained(carried.get(i, original), difficulty, settings, is_rewrite=False))
        if i in solved and kept(solved[i]):
            batch.append(_trained(solved[i], difficulty, settings, is_rewrite=True))

    rewrites = tuple(
        Rewrite(request, drafts[i], originals[i], solved.get(i), i in solved and kept(solved[i]), i in carried)
        for i, request in requests.items()
    )
    return Rollout(tuple(originals), tuple(difficulties), rewrites, tuple(batch))


def classify(accuracy: float | None, settings: CLPOConfig) -> Difficulty | None:
    """Eq. 4 and 5."""
    if accuracy is None:
        return None
    if accuracy <= settings.hard_threshold:
        return Difficulty.HARD
    return Difficulty.MEDIUM if accuracy <= settings.medium_threshold else Difficulty.EASY


def _wants_rewrite(group: Group, difficulty: Difficulty, settings: CLPOConfig) -> bool:
    if difficulty is Difficulty.EASY or (group.accuracy == 0 and not settings.restructure_unsolved):
        return False
    return settings.restructure in ("both", difficulty)


def _trained(group: Group, difficulty: Difficulty | None, settings: CLPOConfig, is_rewrite: bool) -> BatchGroup:
    kl_scale = settings.hard_kl_scale if difficulty is Difficulty.HARD else settings.non_hard_kl_scale
    return BatchGroup(group, rows_of(group, settings, kl_scale, difficulty), difficulty, is_rewrite)
