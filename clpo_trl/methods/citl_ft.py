"""CITL-FT: cross-entropy on the right samples, and on right refinements of the wrong ones."""

from dataclasses import dataclass

from clpo_trl.methods import Context, Lot, Needs, Problem
from clpo_trl.methods._guests import reported, with_guests
from clpo_trl.methods._records import Settings
from clpo_trl.methods._refining import Refining


@dataclass
class CITLFT(Refining):
    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem)
        return [ctx.imitated(with_guests(original, reported(await self.refinements(original, ctx), problem, ctx)))]

    def needs(self, args: Settings) -> Needs:
        return self.refining(args, share=1 / 2, imitates=True)
