"""LUFFY (arXiv 2504.14945): one place in each group goes to an expert's trace."""

from dataclasses import dataclass

from clpo_trl._options import option
from clpo_trl.methods import Context, Lot, Method, Needs, Problem, Round
from clpo_trl.methods._guests import GUEST_COUNTS, Guest, with_guests
from clpo_trl.methods._records import Settings


@dataclass
class LUFFY(Method):
    trace_source: str = option("column", "Where traces come from: column or teacher.")

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem, n=ctx.args.num_generations - 1)
        trace = await ctx.trace(problem, self.trace_source)
        guest = Guest(rejection=trace) if isinstance(trace, str) else Guest(trace.sample.text, trace)
        lot = ctx.reinforced(with_guests(original, [guest.completion] if guest.completion else []), shaped=True)
        guest.report(problem, ctx, trained=lot is not None)
        return [lot]

    def needs(self, args: Settings) -> Needs:
        rounds = {"solve": Round(n=args.num_generations - 1)}
        return Needs.of_traces(self.trace_source, rounds=rounds, guests="method=luffy", counts=GUEST_COUNTS)
