"""CLPO: Algorithm 1 of the paper, for one problem. GRPO and DAPO are this with features switched off."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._options import option, require_one_of
from clpo_trl._questions import question_of
from clpo_trl.methods import Context, Difficulty, Group, Lot, Needs, Problem, Round, Row
from clpo_trl.methods._guests import in_place_of_one
from clpo_trl.methods._records import Settings
from clpo_trl.methods._rewriting.records import ACCEPTED, Draft, Rewrite, RewriteRequest
from clpo_trl.methods._rewriting.rewriter import Rewriting

_CHOSEN = {"both": 0.66, "hard": 0.58, "medium": 0.08, "none": 0.0}
"""The share of problems that each value of `restructure` chooses, in a record of Qwen3-8B on DAPO-Math-17k."""
_NEED_BOTH = ("carry_back", "train_rewriter", "resample")
"""The options that join a problem's first round and its second in one update."""
_LEAST_CREDIT = -1.0
"""No accepted rewrite earns less. Leaking the answer would gain the most, so to be caught must cost the most."""


@dataclass(kw_only=True)
class CLPO(Rewriting):
    restructure: str = option("both", "Which problems are rewritten: both, hard, medium or none.")
    restructure_unsolved: bool = option(True, "Also rewrite problems with no right completion.")
    restructure_cut_off: bool = option(True, "Also rewrite problems whose only failures were cut off or interrupted.")
    keep_originals: bool = option(True, "Train on a problem even when its rewrite was accepted.")
    carry_back: bool = option(False, "Train an unsolved problem on a right completion of its rewrite. Not the paper's.")
    right_only: bool = option(False, "Train by cross-entropy on the right completions, and on no wrong one.")
    resample: bool = option(False, "The control for rewriting: sample each chosen problem again, unchanged.")
    train_rewriter: bool = option(False, "Also train on the text of each rewrite, for the accuracy that it gains.")
    defer_rewrites: bool = option(False, "Solve a rollout's rewrites beside the next one's problems, in one round.")

    async def run(self, problem: Problem, ctx: Context) -> list[Lot | None]:
        train = ctx.imitated if self.right_only else ctx.reinforced  # Eq. 7 and 8
        original = await ctx.solve(problem)  # Eq. 3
        difficulty = ctx.difficulty(original)  # Eq. 4 and 5
        if difficulty is None or not self._restructures(difficulty, original):
            return [train(original)]
        if self.resample:
            return [train(await _sampled_again(original, ctx))]

        rewrite = await self.written(problem, difficulty, ctx)  # Eq. 6
        kept = original if self.keep_originals or rewrite.verdict != ACCEPTED else None
        if self.defer_rewrites and rewrite.verdict == ACCEPTED:
            ctx.defer({"rewrite": rewrite.text, "difficulty": difficulty.value, "accuracy": original.accuracy})
            return [train(kept)]
        rewrite = await self.solved(rewrite, ctx)
        right = rewrite.fit_to_carry if self.carry_back and original.accuracy == 0 else []
        carried = in_place_of_one(original, right[0]) if right else None
        lots = [train(carried or kept), train(rewrite.group)]
        self.report(rewrite, original.accuracy, ctx, trained=lots[1] is not None, carried=carried is not None)
        return [*lots, _credited(original, rewrite) if self.train_rewriter else None]

    async def resume(self, problem: Problem, note: Any, ctx: Context) -> list[Lot | None]:
        request = RewriteRequest(problem, question_of(problem), Difficulty(note["difficulty"]))
        rewrite = await self.solved(Rewrite(request, (Draft(note["rewrite"]),), None), ctx)
        lot = (ctx.imitated if self.right_only else ctx.reinforced)(rewrite.group, difficulty=request.difficulty)
        self.report(rewrite, note["accuracy"], ctx, trained=lot is not None)
        return [lot]

    def finish(self, lots: list[Lot]) -> list[Lot]:
        """Credits are centred within a difficulty, since a problem picked for a low score gains by chance alone."""
        centred = [lot for lot in lots if lot.group]
        for difficulty in Difficulty:
            rows = [row for lot in lots if not lot.group and lot.difficulty is difficulty for row in lot.rows]
            if len({row.advantage for row in rows}) > 1:
                mean = fmean(row.advantage for row in rows)
                centred.append(Lot(None, tuple(replace(row, advantage=row.advantage - mean) for row in rows)))
        return centred

    def _restructures(self, difficulty: Difficulty, original: Group) -> bool:
        chosen = difficulty is not Difficulty.EASY and self.restructure in ("both", difficulty)
        wrong, cut_off = original.failures
        spared_as_unsolved = original.accuracy == 0 and not self.restructure_unsolved
        spared_as_long = cut_off and not wrong and not self.restructure_cut_off
        return chosen and not (spared_as_unsolved or spared_as_long)

    @property
    def rewrites(self) -> bool:
        return self.restructure != "none" and not self.resample

    @property
    def shows_answer(self) -> bool:
        """A trained rewriter would learn to leak it."""
        return self.rewrite_show_answer and not self.train_rewriter

    def needs(self, args: Settings) -> Needs:
        share = _CHOSEN[self.restructure]
        if not self.rewrites:
            rounds = {"solve": Round()} | ({"resample": Round(usual=share)} if self.resample else {})
            counts = ("resampled/asked", "resampled/rescued") * self.resample
            return Needs(rounds=rounds, groups=1 + share, imitates=self.right_only, counts=counts)
        return self.rewriting(
            share,
            Difficulty.MEDIUM if self.restructure == "medium" else Difficulty.HARD,
            rounds={"solve_rewrites": Round(usual=share, deferred=self.defer_rewrites)},
            groups=1 + share,
            imitates=self.right_only,
            guests="carry_back" if self.carry_back and not self.right_only else None,
            writing=(self.rewrite_temperature, self.rewrite_max_completion_length) if self.train_rewriter else None,
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of(self, restructure=tuple(_CHOSEN))
        if self.resample and self.restructure == "none":
            raise InputError("resample acts on the problems that restructure chooses, and restructure is none.")
        if self.carry_back and not (self.rewrites and self.restructure != "medium" and self.restructure_unsolved):
            raise InputError(
                "carry_back needs rewrites of unsolved problems: restructure both or hard, restructure_unsolved, and "
                "no resample."
            )
        if self.train_rewriter and not (self.rewrites and self.rewriter == "policy" and not self.rewrite_func):
            raise InputError(
                "train_rewriter needs rewrites by the policy: rewriter=policy, no rewrite_func, and some rewriting."
            )
        if self.defer_rewrites and (stale := [name for name in _NEED_BOTH if getattr(self, name)]):
            raise InputError(
                f"With defer_rewrites, {stale[0]} would train on what the last rollout's weights wrote. Turn one off."
            )
        if self.train_rewriter and self.template_holds_answer:
            raise InputError("A template contains {answer}, which a trained rewriter would learn to leak. Remove it.")


async def _sampled_again(original: Group, ctx: Context) -> Group:
    """The control: in place of a rewrite, the problem gets a second group, which is pooled with its first."""
    again = await ctx.solve(original.problem, name="resample")
    ctx.count("resampled/asked")
    ctx.count("resampled/rescued", original.accuracy == 0 and bool(again.accuracy))
    return Group(original.problem, original.completions + again.completions)


def _credited(original: Group, rewrite: Rewrite) -> Lot | None:
    """The text of each attempt, with the accuracy that it gained. The design is ours."""
    rows: list[Row] = []
    for attempt in rewrite.attempts:
        if attempt.sample is None or attempt.rejection == "not_judged":  # no fault of the rewriter's
            continue
        if attempt.rejection:
            rows.append(Row(attempt.sample, _LEAST_CREDIT))
        elif rewrite.group and rewrite.group.accuracy is not None:
            rows.append(Row(attempt.sample, rewrite.group.accuracy - (original.accuracy or 0.0)))
    return Lot(None, tuple(rows), rewrite.request.difficulty) if rows else None
