"""Solve each problem once, in whichever wording has been giving more right completions for its tokens. This is ours.

CLPO pays for a group of the original to learn that it is hard. Where most are, the run can know that beforehand.
"""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl.methods import Context, Difficulty, Group, Lot, Needs, Problem
from clpo_trl.methods._guests import moved
from clpo_trl.methods._records import Settings
from clpo_trl.methods._rewriting.rewriter import Rewriting

_MEMORY = 0.9
"""What is left of a count after each rollout, since the policy changes."""
_ONE_IN = 8
"""Of the problems goes the worse way, so that it is still measured."""


@dataclass
class Ledger:
    """The right completions that each way has given, and the policy's tokens that it took."""

    right: dict[str, float] = field(default_factory=lambda: {"original": 0.0, "rewrite": 0.0})
    tokens: dict[str, float] = field(default_factory=lambda: {"original": 0.0, "rewrite": 0.0})

    def to_rewrite(self, problems: int) -> int:
        """Never all of them, since the run's accuracy is measured on the rest."""
        if not all(self.tokens.values()):
            return problems // 2
        original, rewrite = ((1 + self.right[way]) / self.tokens[way] for way in ("original", "rewrite"))
        few = max(1, problems // _ONE_IN)
        return min(problems - few if rewrite > original else few, problems - 1)

    def note(self, way: str, right: int, tokens: int) -> None:
        self.right[way] = _MEMORY * self.right[way] + right
        self.tokens[way] = _MEMORY * self.tokens[way] + tokens


@dataclass(kw_only=True)
class RewriteFirst(Rewriting):
    ledger: Ledger = field(default_factory=Ledger, init=False)
    _seen: Counter[str] = field(default_factory=Counter, init=False)
    """In the rollout so far."""

    def begin(self, problems: list[Problem]) -> list[Problem]:
        self._chosen = {id(problem) for problem in problems[: self.ledger.to_rewrite(len(problems))]}
        return problems

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        if id(problem) in self._chosen:
            rewrite = await self.rewrite(problem, Difficulty.HARD, ctx)
            right = rewrite.fit_to_carry
            self.report(rewrite, None, ctx, carried=bool(right))
            self._seen.update(rewrite_right=len(right), rewrite_tokens=rewrite.tokens, rejected=not rewrite.group)
            if rewrite.group:
                carried = Group(rewrite.group.problem, moved(right, ctx.encode(problem["prompt"])))
                return [ctx.imitated(carried, difficulty=Difficulty.HARD)]
        original = await ctx.solve(problem)
        self._seen.update(originals=1, right=sum(bool(c.correct) for c in original.completions), tokens=original.tokens)
        return [ctx.imitated(original)]

    def finish(self, lots: list[Lot]) -> list[Lot]:
        seen, self._seen = self._seen, Counter()
        self.ledger.note("original", seen["right"], seen["tokens"])
        # A rejected rewrite counts as a group that gave nothing. It may cost so little that failing would look thrifty.
        usual = seen["tokens"] // max(seen["originals"], 1)
        self.ledger.note("rewrite", seen["rewrite_right"], seen["rewrite_tokens"] + usual * seen["rejected"])
        return lots

    def state_dict(self) -> dict[str, Any]:
        return {"ledger": asdict(self.ledger)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ledger, self._seen = Ledger(**state["ledger"]), Counter()

    def needs(self, args: Settings) -> Needs:
        if args.generation_batch_size < 2 * args.num_generations:
            raise InputError(
                "method=rewrite_first compares two ways, so a rollout needs 2 problems. Raise generation_batch_size."
            )
        return self.rewriting(1 / 2, Difficulty.HARD, imitates=True)
