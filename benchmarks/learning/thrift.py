"""Two ways to spend fewer tokens on rewrites, each laid over the `carry-back` recipe. Neither is an option."""

from collections.abc import Sequence

from clpo_trl._compat.members import swapped
from clpo_trl._engine.rounds import TrlRounds
from clpo_trl._methods.records import Draft, Group, Problem, RewriteRequest

RECIPE = "clpo_carry_back_unsolved"
CAP, GROUP_SIZE = 6, 2


class _Capped(TrlRounds):
    def rewrite(self, requests: Sequence[Request]) -> list[Draft]:
        return [*super().rewrite(requests[:CAP]), *(Draft("", "empty") for _ in requests[CAP:])]


class _ShortGroups(TrlRounds):
    def solve_rewrites(self, problems: Sequence[Problem]) -> list[Group]:
        with swapped(self._trainer, num_generations=GROUP_SIZE):
            return super().solve_rewrites(problems)


TRIALS: dict[str, type[TrlRounds]] = {"clpo_capped": _Capped, "clpo_short_groups": _ShortGroups}
