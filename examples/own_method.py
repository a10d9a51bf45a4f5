"""Two published curricula, each as a method of one's own. `docs/own-method.md` explains the interface.

From this folder:

    clpo train --config demo/clpo --method own_method.HintFromSolution --output_dir runs/hint
    clpo train --config demo/clpo --method own_method.SkipSolved --output_dir runs/skip
"""

import random
from dataclasses import dataclass

from clpo_trl.methods import Method, Needs, Round, question_of, with_question


@dataclass
class HintFromSolution(Method):
    """As in QuestA: an unsolved problem is asked again, with the start of a reference solution as a hint."""

    share: float = 0.5
    """How much of the solution, in words."""

    async def run(self, problem, ctx):
        original = await ctx.solve(problem)
        words = (problem["trace"] or "").split()
        if original.accuracy != 0 or not words:
            return [ctx.reinforced(original)]
        hint = " ".join(words[: int(self.share * len(words))])
        hinted = await ctx.solve(with_question(problem, f"{question_of(problem)}\n\nHint: {hint}"), name="hinted")
        ctx.metric("hinted_accuracy", hinted.accuracy)
        return [ctx.reinforced(hinted)]

    def needs(self, args):
        # Optional. With it, `clpo check` asks for the column, makes room for the hint and counts the second round.
        hinted = Round(usual=1 / 3, quoted=args.max_completion_length)
        return Needs(columns=["trace"], rounds={"solve": Round(), "hinted": hinted})


@dataclass
class SkipSolved(Method):
    """As in GRESO: a problem that was all right last time is likely to teach nothing, so it may sit out one turn."""

    chance: float = 1.0

    def __post_init__(self):
        self.solved = set()

    async def run(self, problem, ctx):
        question = question_of(problem)
        skipped = question in self.solved and random.random() < self.chance
        self.solved.discard(question)
        ctx.metric("skipped", skipped)
        if skipped:
            return []
        group = await ctx.solve(problem)
        if group.accuracy == 1:
            self.solved.add(question)
        return [ctx.reinforced(group)]

    def state_dict(self):
        return {"solved": self.solved}

    def load_state_dict(self, state):
        self.solved = state["solved"]
