"""The base of the methods that rewrite: someone writes, and then our checks, the judge and the user's have a turn."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._options import option, require_one_of, require_positive
from clpo_trl._questions import Problem, question_of, with_question
from clpo_trl.methods._context import Context
from clpo_trl.methods._method import Needs, Round
from clpo_trl.methods._records import Difficulty, Settings
from clpo_trl.methods._rewriting.checks import REASONS, Checks
from clpo_trl.methods._rewriting.judges import REPLY_LENGTH, Pair, ask_judge, judge_request
from clpo_trl.methods._rewriting.own import OwnCheck, OwnRewriter
from clpo_trl.methods._rewriting.prompts import Prompting
from clpo_trl.methods._rewriting.records import ACCEPTED, Draft, Rewrite, RewriteRequest, is_outvoted

_OUTCOMES = ("asked", "accepted", "rejected", "kept", "rescued", "carried_back")
REWRITE_COUNTS = tuple(f"rewrites/{name}" for name in (*_OUTCOMES, *(f"rejected/{reason}" for reason in REASONS)))
_DRIFT = ("unrelated", "parts_changed", "numbers_changed", "roles_changed", "meaning_changed")


@dataclass(kw_only=True)
class Rewriting(Prompting):
    rewrite_new_numbers: bool = option(False, "Accept a rewrite that brings a number which its problem lacks.")
    rewrite_same_numbers: bool = option(
        False, "Reject a rewrite that loses, gains or swaps a number. Suits word problems."
    )
    rewrite_attempts: int = option(1, "How often a rewrite is asked for, until one is accepted.")
    rewrite_judge: str | None = option(
        None, "Who decides whether a rewrite is still the same problem: entailment, policy or teacher. Nobody if unset."
    )
    entailment_model: str = option("facebook/bart-large-mnli", "The entailment judge: a Hub id or a folder.")
    entailment_threshold: float = option(0.6, "The least probability with which each text must entail the other.")
    log_rewrite_completions: bool = option(False, "Store the completions of each accepted rewrite in the run log.")
    rewrite_func: Any = None
    rewrite_checks: Any = None
    """These two are arguments of the trainer, and no keys of its config."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of(self, rewrite_judge=(None, "entailment", "policy", "teacher"))
        require_positive(self, "rewrite_attempts")
        require_positive(self, "entailment_threshold", at_most=1)
        if self.rewrite_func is not None and not callable(self.rewrite_func):
            raise InputError(f"rewrite_func must be a function, not {self.rewrite_func!r}.")
        if self.rewrite_func is not None and self.rewriter == "teacher":
            raise InputError("rewrite_func and rewriter=teacher each name a rewriter. Remove one.")
        self._named_checks = _named(self.rewrite_checks)
        self._parts: _Parts | None = None

    @property
    def rewrites(self) -> bool:
        """Whether it does so under these options."""
        return True

    def rewriting(self, share: float, difficulty: Difficulty, **more: Any) -> Needs:
        """The needs of a method that rewrites about this share of its problems, before it solves the rewrites."""
        limit, rounds = self.rewrite_max_completion_length, {"solve": Round()}
        sized = partial(Round, usual=share, most=self.rewrite_attempts, n=1, limited_by="rewrite_max_completion_length")
        if self.rewriter == "policy" and not self.rewrite_func:
            rounds["rewrite"] = sized(
                max_tokens=limit,
                request=lambda row, chat: self.prompt_for(RewriteRequest(row, question_of(row), difficulty), chat),
            )
        if self.rewrite_judge == "policy":
            rounds["judge"] = sized(
                max_tokens=REPLY_LENGTH,
                quoted=limit,
                request=lambda row, chat: judge_request((question_of(row), "..."), chat),
            )
        return Needs(
            rounds=rounds | more.pop("rounds", {}),
            teacher=next((f"{n}=teacher" for n in ("rewriter", "rewrite_judge") if vars(self)[n] == "teacher"), None),
            models=(self.entailment_model,) if self.rewrite_judge == "entailment" else (),
            counts=[f"rewrites/rejected/{name}" for name in self._named_checks],
            **more,
        )

    def prepare(self, args: Settings, problem: Problem, dry_run: bool) -> None:
        if self.rewrites and "solution" not in problem and not dry_run:
            message = "train_dataset has no `solution` column, so a rewrite that gives the answer away may pass"
            warnings.warn(f"{message} the checks.", stacklevel=1)
        if self.rewrites and self.rewrite_judge == "entailment":
            from clpo_trl.methods._rewriting.entailment import Entailment, entailment_label  # it imports torch

            entailment_label(self.entailment_model)
            self._entailment = None if dry_run else Entailment(self.entailment_model, args.device, bool(args.bf16))

    async def rewrite(self, problem: Problem, difficulty: Difficulty, ctx: Context) -> Rewrite:
        return await self.solved(await self.written(problem, difficulty, ctx), ctx)

    async def written(self, problem: Problem, difficulty: Difficulty, ctx: Context) -> Rewrite:
        """Ask for a rewrite until one is accepted."""
        request, attempts = RewriteRequest(problem, question_of(problem), difficulty), list[Draft]()
        while len(attempts) < self.rewrite_attempts and (not attempts or attempts[-1].rejection):
            attempts.append(draft := await self._attempt(request, ctx))
            ctx.metric("rewrites/leak_rate", draft.rejection == "leak")
            ctx.metric("rewrites/drift_rate", draft.rejection in _DRIFT if draft.rejection else None)
        rejection = attempts[-1].rejection
        for name in ("asked", *(("rejected", f"rejected/{rejection}") if rejection else ("accepted",))):
            ctx.count(f"rewrites/{name}")
        return Rewrite(request, tuple(attempts), None)

    async def solved(self, rewrite: Rewrite, ctx: Context) -> Rewrite:
        if rewrite.verdict != ACCEPTED:
            return rewrite
        group = await ctx.solve(with_question(rewrite.request.problem, rewrite.text), name="solve_rewrites")
        ctx.metric("rewrites/drift_rate", is_outvoted(group))
        return replace(rewrite, group=group)

    def report(
        self, rewrite: Rewrite, accuracy: float | None, ctx: Context, trained: bool = False, carried: bool = False
    ) -> None:
        """Give the metrics and the log what became of a rewrite. `accuracy` is its original's."""
        request, group, verdict = rewrite.request, rewrite.group, rewrite.verdict
        ctx.count("rewrites/kept", trained)
        ctx.count("rewrites/rescued", bool(accuracy == 0 and group and group.mixed))
        ctx.count("rewrites/carried_back", carried)
        ctx.metric("rewrites/accuracy", group.accuracy if group else None)
        completions = [
            {"text": c.sample.text, "correct": c.correct, "reward": c.reward, "truncated": c.sample.truncated}
            for c in (group.completions if group and self.log_rewrite_completions else ())
        ]
        opening: Any = next(iter(request.problem["prompt"]), None)
        has_system = isinstance(opening, dict) and opening["role"] == "system"
        ctx.record(
            "rewrites",
            difficulty=request.difficulty.value,
            question=request.question,
            solution=None if request.solution is None else str(request.solution),
            rewrite=rewrite.text,
            verdict=verdict,
            accuracy=accuracy,
            rewrite_accuracy=group and group.accuracy,
            trained=trained,
            carried_back=carried,
            **({"system": opening["content"]} if has_system else {}),
            **({"completions": completions} if completions else {}),
        )

    async def _attempt(self, request: RewriteRequest, ctx: Context) -> Draft:
        if self._parts is None or self._parts.state is not ctx.state:  # a run has its own
            self._parts = _Parts(self, ctx)
        parts, batched = self._parts, partial(ctx.batched, name="rewrite")
        hidden = {} if self.shows_answer else {"solution": None}
        draft: Draft = await (batched(parts.own, (request, hidden)) if parts.own else self.drafted(request, ctx))
        draft = await batched(parts.checked, (request, draft))
        if self.rewrite_judge and not draft.rejection:
            if self.rewrite_judge == "entailment":
                same, tokens = await batched(self._entailed, request.wordings(draft.text)), 0
            else:
                same, tokens = await ask_judge(request.wordings(draft.text), self.rewrite_judge, ctx)
            rejection = None if same else "not_judged" if same is None else "meaning_changed"
            draft = replace(draft, rejection=rejection, tokens=draft.tokens + tokens)
        for check in parts.own_checks:
            if not draft.rejection:
                draft = replace(draft, rejection=await batched(check, (request, {"rewrite": draft.text})))
        return draft

    def _entailed(self, pairs: Sequence[Pair]) -> list[bool | None]:
        assert self._entailment is not None
        scores = self._entailment.both_ways(pairs, self.entailment_threshold)
        return [None if score is None else score >= self.entailment_threshold for score in scores]


class _Parts:
    """The functions that take a process's whole share of the rewrites. All problems must name the same ones."""

    def __init__(self, method: Rewriting, ctx: Context) -> None:
        self.state, self._ctx = ctx.state, ctx
        self.own = method.rewrite_func and OwnRewriter(method.rewrite_func, ctx.state)
        self.own_checks = [OwnCheck(name, check, ctx.state) for name, check in method._named_checks.items()]
        reserved = tuple(str(token) for token in ctx.tokenizer.added_tokens_decoder.values() if token.special)
        self._checks = Checks(self._fits, reserved, method.rewrite_same_numbers, method.rewrite_new_numbers)

    def checked(self, written: Sequence[tuple[RewriteRequest, Draft]]) -> list[Draft]:
        return [self._checks.checked(request, draft) for request, draft in written]

    def _fits(self, request: RewriteRequest, text: str) -> bool:
        ctx, problems = self._ctx, (request.problem, with_question(request.problem, text))
        before, after = (len(ctx.encode(problem["prompt"])) for problem in problems)
        return after <= max(ctx.max_length - (ctx.args.max_completion_length or 1), before)


def _named(checks: Any) -> dict[str, Callable[..., Any]]:
    """Rejections are counted under these names."""
    named: dict[str, Callable[..., Any]] = {}
    for number, check in enumerate([checks] if callable(checks) else checks or [], start=1):
        if not callable(check):
            raise InputError(f"rewrite_checks must hold functions, not {check!r}.")
        name = getattr(getattr(check, "func", check), "__name__", type(check).__name__)
        taken = name in (*named, *REASONS, ACCEPTED) or not name.isidentifier()
        named[f"check_{number}" if taken else name] = check
    return named
