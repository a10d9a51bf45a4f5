"""LUFFY (arXiv 2504.14945): one place in each group goes to an expert's trace."""

from dataclasses import dataclass

from clpo_trl._options import option, require_one_of
from clpo_trl.methods import Context, Lot, Method, Needs, Problem, Reply, Round
from clpo_trl.methods._guests import GUEST_COUNTS, Guest, with_guests
from clpo_trl.methods._records import Settings


@dataclass
class LUFFY(Method):
    trace_source: str = option("column", "Where LUFFY's traces come from: the `trace` column, or the teacher.")

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem, n=ctx.args.num_generations - 1)
        trace = await self._trace(problem, ctx)
        lot = ctx.reinforced(with_guests(original, [trace.completion] if trace.completion else []), shaped=True)
        trace.report(problem, ctx, trained=lot is not None)
        return [lot]

    async def _trace(self, problem: Problem, ctx: Context) -> Guest:
        """Graded like any completion."""
        reply = Reply(problem.get("trace") or "")
        if self.trace_source == "teacher":
            reply = await ctx.write(problem["prompt"], by="teacher", name="traces")
        if reply.fault or reply.truncated:
            return Guest(rejection=reply.fault or "cut_off")
        text = f"<think>\n{reply.thinking}\n</think>\n\n{reply.text.strip()}" if reply.thinking else reply.text
        sample = ctx.as_sample(ctx.encode(problem["prompt"]), text, ctx.args.max_completion_length)
        if isinstance(sample, str):
            return Guest(rejection=sample)
        return Guest(sample.text, (await ctx.score(problem, [sample], name="traces")).completions[0])

    def needs(self, args: Settings) -> Needs:
        require_one_of(self, trace_source=("column", "teacher"))
        asks = self.trace_source == "teacher"
        return Needs(
            rounds={"solve": Round(n=args.num_generations - 1)},
            teacher="trace_source=teacher" if asks else None,
            columns=() if asks else ("trace",),
            guests="method=luffy",
            counts=GUEST_COUNTS,
        )
