"""Refinement FT: cross-entropy on right refinements of wrong samples, under the bare question."""

from dataclasses import dataclass

from clpo_trl.methods import Context, Group, Lot, Needs, Problem
from clpo_trl.methods._guests import moved, reported
from clpo_trl.methods._records import Settings
from clpo_trl.methods._refining import Refining


@dataclass
class RefinementFT(Refining):
    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem)
        refined = reported(await self.refinements(original, ctx), problem, ctx)
        return [ctx.imitated(Group(problem, moved(refined, ctx.encode(problem["prompt"]))))]

    def needs(self, args: Settings) -> Needs:
        return self.refining(args, share=1 / 2, imitates=True)
