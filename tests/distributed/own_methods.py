"""Methods as a user would write them, with the public interface alone."""

import os
import random
from dataclasses import dataclass, field

from clpo_trl.methods import Method, question_of, with_question


@dataclass
class SecondLook(Method):
    """Draws one earlier problem again in each rollout, and solves each problem also with a hint."""

    hint: str = "Think."
    seen: list = field(default_factory=list, init=False)

    def begin(self, problems):
        drawn = [random.choice(self.seen)] if self.seen else []
        self.seen += problems
        return [*drawn, *problems]

    async def run(self, problem, ctx):
        first = await ctx.solve(problem)
        hinted = with_question(problem, f"{self.hint} {question_of(problem)}")["prompt"]
        second = await ctx.solve(problem, n=3, prompt=hinted, name="hinted")
        ctx.metric("second_look/seen", len(self.seen))
        ctx.record("looks", question=question_of(problem), hinted=[c.sample.text for c in second.completions])
        return [ctx.reinforced(first), ctx.reinforced(second)]

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


@dataclass
class OneNote(SecondLook):
    """Ends its rollout with a round of a single request, so that all processes but the first have none."""

    def begin(self, problems):
        problems = super().begin(problems)
        self.last = problems[-1]
        return problems

    async def run(self, problem, ctx):
        lots = await super().run(problem, ctx)
        if problem is self.last:
            ctx.record("notes", tokens=(await ctx.write("Sum up.", max_tokens=6, name="note")).tokens)
        return lots


@dataclass
class Faulty(Method):
    """In its third rollout, the second process goes its own way."""

    fault: str = "raises"

    async def run(self, problem, ctx):
        group = await ctx.solve(problem)
        if ctx.state.global_step >= 4 and os.environ["RANK"] == "1":
            if self.fault == "raises":
                raise ZeroDivisionError
            group = await ctx.solve(problem, name="again")
        return [ctx.reinforced(group)]
