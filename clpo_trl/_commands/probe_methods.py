"""The methods of a probe, which train on nothing: rewrite, for as many tokens sample again, and force answers."""

import math
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from statistics import fmean

from clpo_trl._sampling.interruption import Interruption
from clpo_trl.methods import Completion, Context, Difficulty, Group, Lot, Method, Needs, Problem, Round, Sample
from clpo_trl.methods._records import Settings
from clpo_trl.methods._rewriting.records import Rewrite
from clpo_trl.methods._rewriting.rewriter import Rewriting


@dataclass(kw_only=True)
class Probe(Rewriting):
    unsolved: list[tuple[Group, Rewrite]] = field(default_factory=list, init=False)

    async def run(self, problem: Problem, ctx: Context) -> list[Lot]:
        original = await ctx.solve(problem)
        if (difficulty := ctx.difficulty(original)) and difficulty is not Difficulty.EASY:
            rewrite = await self.rewrite(problem, difficulty, ctx)
            self.report(rewrite, original.accuracy, ctx)
            if original.accuracy == 0:
                self.unsolved.append((original, rewrite))
        return []

    def needs(self, args: Settings) -> Needs:
        return self.rewriting(1, Difficulty.HARD, rounds={"solve_rewrites": Round()})


@dataclass
class Control(Method):
    """Further completions of these groups' problems, drawn in turn, whose tokens come as near the budget as they can.

    The budget is shared, so this is one story, whatever problem it is given.
    """

    groups: list[Group]
    budget: int

    async def run(self, problem: Problem, ctx: Context) -> list[Lot]:
        self.further: list[list[Completion]] = [[] for _ in self.groups]
        turns, left = cycle(range(len(self.groups))), self.budget
        while left > 0:
            usual = fmean(c.sample.length for group in self.groups for c in group.completions)
            drawn = list(islice(turns, min(ctx.args.generation_batch_size, math.ceil(left / max(usual, 1)))))
            groups = await ctx.gather(*(ctx.solve(self.groups[i].problem, n=1, name="resample") for i in drawn))
            for i, group in zip(drawn, groups, strict=True):
                if group.tokens > 2 * left:
                    return []
                self.further[i] += group.completions
                left -= max(group.tokens, 1)
        return []


@dataclass
class Forcing(Method):
    """What these groups' long completions would have answered, had they been interrupted. One story, like `Control`."""

    groups: list[Group]
    interruption: Interruption

    async def run(self, problem: Problem, ctx: Context) -> list[Lot]:
        self.answers = await ctx.gather(*(self._forced(group, ctx) for group in self.groups))
        return []

    async def _forced(self, group: Group, ctx: Context) -> list[Completion]:
        at = self.interruption.at or 0

        async def answer(sample: Sample) -> Completion:
            begun = sample.token_ids[:at]
            text = self.interruption.inserted_after(sample.prompt_ids, begun)
            (forced,) = (await ctx.solve(group.problem, n=1, prefix=[*begun, *text], name="force")).completions
            is_silent = self.interruption.reader.says_nothing(text, forced.sample.token_ids)
            return replace(forced, correct=False) if is_silent else forced  # which a run counts as cut off

        return await ctx.gather(*(answer(c.sample) for c in group.completions if c.sample.length > at))
