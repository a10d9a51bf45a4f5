"""After PrefixRL (arXiv 2601.18795): an unsolved problem is tried again, from the beginning of a right solution."""

from dataclasses import dataclass, field
from typing import Any

from clpo_trl import InputError
from clpo_trl.methods import Context, Lot, Method, Needs, Problem, Round


@dataclass
class Prefix(Method):
    trace_source: str = field(default="column", metadata={"help": "Where traces come from: column or teacher."})
    prefix_share: float = field(default=0.5, metadata={"help": "The share of a trace's tokens that is given."})

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem)
        if original.accuracy != 0:
            return [ctx.reinforced(original)]
        trace = await ctx.trace(problem, self.trace_source)
        ctx.count("prefixes/asked")
        if isinstance(trace, str) or not trace.correct:
            return [ctx.reinforced(original)]
        given = trace.sample.token_ids[: int(self.prefix_share * trace.sample.length)]
        helped = await ctx.solve(problem, prefix=given, name="solve_prefixes")
        ctx.count("prefixes/given")
        ctx.count("prefixes/rescued", helped.mixed)
        ctx.metric("prefixes/accuracy", helped.accuracy)
        return [ctx.reinforced(original), ctx.reinforced(helped)]

    def needs(self, args: Any) -> Needs:
        if not 0 < self.prefix_share < 1:
            raise InputError(f"prefix_share must lie between 0 and 1, not {self.prefix_share}.")
        return Needs.of_traces(
            self.trace_source,
            rounds={"solve": Round(), "solve_prefixes": Round(usual=0.5)},
            groups=1.5,
            counts=("prefixes/asked", "prefixes/given", "prefixes/rescued"),
        )
