"""CLPO that rewrites only while a rewrite gives more mixed groups for its tokens than a fresh problem does."""

from collections import Counter
from dataclasses import dataclass, field

from clpo_trl.methods import Context, Lot, Problem
from clpo_trl.methods.clpo import CLPO


@dataclass(kw_only=True)
class WhileItPays(CLPO):
    _seen: Counter[str] = field(default_factory=Counter, init=False)

    def begin(self, problems: list[Problem]) -> list[Problem]:
        """One problem in eight may be rewritten in any case, so that rewriting is still measured."""
        seen = self._seen
        pays = seen["rewrites"] * seen["solve"] >= seen["originals"] * (seen["rewrite"] + seen["solve_rewrites"])
        self._chosen = {id(problem) for problem in (problems if pays else problems[::8])}
        return problems

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        chosen = id(problem) in self._chosen
        lots = await super().run(problem, ctx) if chosen else [ctx.reinforced(await ctx.solve(problem))]
        self._seen.update(ctx._notes.tokens)
        self._seen.update("rewrites" if lot.is_rewrite else "originals" for lot in lots if lot)
        return lots
