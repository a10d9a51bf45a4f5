"""Algorithm 1 of the paper, up to the training batch."""

from collections.abc import Sequence
from typing import Protocol

from clpo_trl._methods.carry_back import Carrier, carried_back
from clpo_trl._methods.records import (
    ACCEPTED,
    BatchGroup,
    Difficulty,
    Draft,
    Group,
    Problem,
    Request,
    Rewrite,
    Rollout,
)
from clpo_trl._rewriting.questions import question_of, with_question


class Settings(Protocol):
    hard_threshold: float
    medium_threshold: float
    hard_kl_scale: float
    non_hard_kl_scale: float
    restructure: str
    restructure_unsolved: bool
    keep_originals: bool
    filter_groups: bool
    carry_back: bool
    scale_rewards: str


class Rounds(Carrier, Protocol):
    """The three generation rounds. Each answers in the order it was asked, and may be asked for nothing."""

    def solve(self, problems: Sequence[Problem]) -> list[Group]: ...

    def rewrite(self, requests: Sequence[Request]) -> list[Draft]: ...

    def solve_rewrites(self, problems: Sequence[Problem]) -> list[Group]: ...


def run_rollout(problems: Sequence[Problem], rounds: Rounds, settings: Settings) -> Rollout:
    originals = rounds.solve(problems)
    difficulties = [classify(group.accuracy, settings) for group in originals]

    requests = {
        i: Request(group.problem, question_of(group.problem), difficulty)
        for i, (group, difficulty) in enumerate(zip(originals, difficulties, strict=True))
        if difficulty is not None and _wants_rewrite(group, difficulty, settings)
    }
    drafts = dict(zip(requests, rounds.rewrite(list(requests.values())), strict=True))  # Eq. 6
    accepted = {i: with_question(problems[i], draft.text) for i, draft in drafts.items() if draft.verdict == ACCEPTED}
    solved = dict(zip(accepted, rounds.solve_rewrites(list(accepted.values())), strict=True))
    carried = {
        i: group
        for i in (solved if settings.carry_back else ())
        if (group := carried_back(originals[i], solved[i], rounds, settings.scale_rewards != "none"))
    }

    def kept(group: Group) -> bool:  # Eq. 7 and 8
        return group.mixed or not settings.filter_groups

    batch = []
    for i, (original, difficulty) in enumerate(zip(originals, difficulties, strict=True)):
        kl_scale = settings.hard_kl_scale if difficulty is Difficulty.HARD else settings.non_hard_kl_scale
        if i in carried:
            batch.append(BatchGroup(carried[i], difficulty, kl_scale, is_rewrite=False))
        elif kept(original) and (settings.keep_originals or i not in solved):
            batch.append(BatchGroup(original, difficulty, kl_scale, is_rewrite=False))
        if i in solved and kept(solved[i]):
            batch.append(BatchGroup(solved[i], difficulty, kl_scale, is_rewrite=True))

    rewrites = tuple(
        Rewrite(request, drafts[i], originals[i], solved.get(i), i in solved and kept(solved[i]), i in carried)
        for i, request in requests.items()
    )
    return Rollout(tuple(originals), tuple(difficulties), rewrites, tuple(batch))


def classify(accuracy: float | None, settings: Settings) -> Difficulty | None:
    """Eq. 4 and 5."""
    if accuracy is None:
        return None
    if accuracy <= settings.hard_threshold:
        return Difficulty.HARD
    return Difficulty.MEDIUM if accuracy <= settings.medium_threshold else Difficulty.EASY


def _wants_rewrite(group: Group, difficulty: Difficulty, settings: Settings) -> bool:
    if difficulty is Difficulty.EASY or (group.accuracy == 0 and not settings.restructure_unsolved):
        return False
    return settings.restructure in ("both", difficulty)
