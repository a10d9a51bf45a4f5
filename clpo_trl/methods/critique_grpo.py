"""Critique-GRPO (arXiv 2506.03106): an unsolved problem's group gets a solution written after a critique."""

from dataclasses import dataclass

from clpo_trl.methods import Context, Lot, Needs, Problem
from clpo_trl.methods._guests import in_place_of_one
from clpo_trl.methods._records import Settings
from clpo_trl.methods._refining import Refining


@dataclass
class CritiqueGRPO(Refining):
    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem)
        guests = [] if original.accuracy else await self.refinements(original, ctx)
        usable = [guest.completion for guest in guests if guest.completion]
        chosen = max(usable, key=lambda completion: bool(completion.correct), default=None)
        lot = ctx.reinforced(in_place_of_one(original, chosen) if chosen else original, shaped=True)
        for guest in guests:
            guest.report(problem, ctx, trained=lot is not None and guest.completion is chosen)
        return [lot]

    def needs(self, args: Settings) -> Needs:
        return self.refining(args, share=1 / 3, guests="method=critique_grpo")
