"""Solve each problem once, in whichever wording has been giving more right completions for its tokens. This is ours.

CLPO pays for a group of the original to learn that it is hard. Where most are, the run can know that beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from clpo_trl._methods.batches import imitated, imitated_as, rollout_of
from clpo_trl._methods.carry_back import fit_to_carry
from clpo_trl._methods.guests import moved
from clpo_trl._methods.records import Difficulty, Group, Problem, Rewrite, RewriteRequest, Rollout
from clpo_trl._methods.rounds import Rounds
from clpo_trl._questions import question_of, with_question

if TYPE_CHECKING:  # it imports torch
    from clpo_trl._config import CLPOConfig

_MEMORY = 0.9
"""What is left of a count after each rollout, since the policy changes."""
_ONE_IN = 8
"""Of the problems goes the worse way, so that it is still measured."""


@dataclass
class Ledger:
    """The right completions that each way has given, and the policy's tokens that it took."""

    right: dict[str, float] = field(default_factory=lambda: {"original": 0.0, "rewrite": 0.0})
    tokens: dict[str, float] = field(default_factory=lambda: {"original": 0.0, "rewrite": 0.0})

    def to_rewrite(self, problems: int) -> int:
        """Never all of them, since the run's accuracy is measured on the rest."""
        if not all(self.tokens.values()):
            return problems // 2
        original, rewrite = ((1 + self.right[way]) / self.tokens[way] for way in ("original", "rewrite"))
        few = max(1, problems // _ONE_IN)
        return min(problems - few if rewrite > original else few, problems - 1)

    def note(self, way: str, right: int, tokens: int) -> None:
        self.right[way] = _MEMORY * self.right[way] + right
        self.tokens[way] = _MEMORY * self.tokens[way] + tokens


def rewrite_first(problems: Sequence[Problem], rounds: Rounds, settings: CLPOConfig, ledger: Ledger) -> Rollout:
    chosen = problems[: ledger.to_rewrite(len(problems))]
    requests = [RewriteRequest(problem, question_of(problem), Difficulty.HARD) for problem in chosen]
    drafts = rounds.rewrite(requests)
    accepted = {i: with_question(problems[i], draft.text) for i, draft in enumerate(drafts) if not draft.rejection}
    unchanged = [problem for i, problem in enumerate(problems) if i not in accepted]
    originals, groups = rounds.solve_together(unchanged, list(accepted.values()))
    solved = dict(zip(accepted, groups, strict=True))
    carried = {
        i: Group(problems[i], moved(right, rounds.prompt_ids(problems[i])))
        for i, group in solved.items()
        if (right := fit_to_carry(group))
    }
    rewrites = tuple(
        Rewrite(request, draft, Group(request.problem, ()), solved.get(i), trained=False, carried_back=i in carried)
        for i, (request, draft) in enumerate(zip(requests, drafts, strict=True))
    )
    ledger.note("original", _right(originals), sum(group.tokens for group in originals))
    # A rejected rewrite counts as a group that gave nothing. It may cost so little that failing would look thrifty.
    usual = sum(group.tokens for group in originals) // len(originals)
    spent = sum(rewrite.tokens for rewrite in rewrites) + usual * (len(rewrites) - len(solved))
    ledger.note("rewrite", _right(list(carried.values())), spent)
    batch = [imitated_as(Difficulty.HARD, group, settings, is_rewrite=True) for group in carried.values()]
    batch += [imitated(group, group, settings) for group in originals]
    return replace(rollout_of(originals, batch, settings), rewrites=rewrites)


def _right(groups: Sequence[Group]) -> int:
    return sum(bool(completion.correct) for group in groups for completion in group.completions)
