"""Critique FT: cross-entropy on the teacher's critique of each sample, right or wrong, under the request for it."""

from dataclasses import dataclass

from clpo_trl._options import require_one_of
from clpo_trl._prompts import as_request
from clpo_trl.methods import Completion, Context, Group, Lot, Needs, Problem, Round, Sample
from clpo_trl.methods._guests import GUEST_COUNTS, Guest, reported
from clpo_trl.methods._records import Settings
from clpo_trl.methods._refining import SHOWN, Criticising

_REVIEW = (
    SHOWN + "Check this attempt step by step, and point out any error. End by saying whether it is right or wrong. "
    "Reply in under {limit} tokens."
)


@dataclass(kw_only=True)
class CritiqueFT(Criticising):
    critic: str = "teacher"

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        original = await ctx.solve(problem)
        guests = await ctx.gather(*(self._review(problem, c.sample, ctx) for c in original.completions))
        return [ctx.imitated(Group(problem, reported(guests, problem, ctx)))]

    async def _review(self, problem: Problem, sample: Sample, ctx: Context) -> Guest:
        """Nothing can grade a critique, so the teacher's word is taken as right."""
        request = _REVIEW.format(**self.shown(problem, sample, ctx))
        reply = await ctx.write(request, by="teacher", name="critique")
        if reply.fault or reply.truncated:
            return Guest(rejection=reply.fault or "cut_off")
        prompt_ids = ctx.encode(as_request(request, ctx.chats("policy")), is_solution=False)
        review = ctx.as_sample(prompt_ids, reply.text, self.critique_max_completion_length)
        if isinstance(review, str):
            return Guest(rejection=review)
        return Guest(review.text, Completion(review, correct=True, reward=None))

    def needs(self, args: Settings) -> Needs:
        require_one_of(self, critic=("teacher",))
        limit = self.critique_max_completion_length
        read = self.round_of(_REVIEW, usual=0, most=0, max_tokens=limit, quoted=limit)  # but never written
        return Needs(
            rounds={"solve": Round(), "critique": read},
            kept=1,
            longest_row=2 * limit,
            teacher="method=critique_ft",
            imitates=True,
            counts=GUEST_COUNTS,
        )
