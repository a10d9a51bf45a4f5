"""RAFT: cross-entropy on the policy's right samples. Its source collects them once, and we do in each rollout."""

from dataclasses import dataclass

from clpo_trl.methods import Context, Lot, Method, Needs, Problem, Round
from clpo_trl.methods._records import Settings


@dataclass
class RAFT(Method):
    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        return [ctx.imitated(await ctx.solve(problem))]

    def needs(self, args: Settings) -> Needs:
        return Needs(rounds={"solve": Round()}, imitates=True)
