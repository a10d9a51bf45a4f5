"""The rewrite round: someone writes, and then our checks, the judge and the user's checks each have their turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from trl import GRPOTrainer

from clpo_trl._errors import InputError
from clpo_trl._methods.records import Difficulty, Draft, RewriteRequest
from clpo_trl._processes.ranks import map_shares
from clpo_trl._prompts import count_tokens, request_kwargs
from clpo_trl._questions import with_question
from clpo_trl._sampling.authors import Answer, Author, PolicyAuthor, TeacherAuthor
from clpo_trl._sampling.sampler import PolicySampler
from clpo_trl._sampling.teacher import Teacher
from clpo_trl.methods._rewriting.checks import REASONS, Checks, request_parts
from clpo_trl.methods._rewriting.entailment import Entailment
from clpo_trl.methods._rewriting.judges import AskedJudge, EntailmentJudge, Judge
from clpo_trl.methods._rewriting.own import OwnFunctions
from clpo_trl.methods._rewriting.parts import parts_of
from clpo_trl.methods._rewriting.prompts import RewritePrompts

RewriteFunc = Callable[..., Any]


def rewrite_prompts(args: Any, tokenizer: Any) -> RewritePrompts:
    return RewritePrompts(
        args.simplify_template,
        args.diversify_template,
        args.rewrite_show_answer and not args.train_rewriter,
        args.rewrite_max_completion_length,
        chat=args.rewriter == "teacher" or tokenizer.chat_template is not None,
        keep_question=args.rewrite_keep_question,
        begin_reply=args.rewriter == "policy",
    )


def room_for_rewriting(args: Any, tokenizer: Any, max_length: float) -> int:
    """The tokens that the policy needs for a request and its reply, without the question."""
    blanks = [RewriteRequest({"solution": 0}, "", level) for level in (Difficulty.HARD, Difficulty.MEDIUM)]
    requests = map(rewrite_prompts(args, tokenizer).ask, blanks)
    request = max(count_tokens(tokenizer, [one], request_kwargs(one, args.chat_template_kwargs))[0] for one in requests)
    if request + args.rewrite_max_completion_length >= max_length:
        raise InputError(
            f"No rewrite would fit: a request takes {request} tokens without its question, "
            f"rewrite_max_completion_length is {args.rewrite_max_completion_length}, and the model takes {max_length} "
            "in all. Lower rewrite_max_completion_length, shorten the templates, or raise vllm_max_model_length."
        )
    return int(request + args.rewrite_max_completion_length)


class CheckedRewriter:
    def __init__(
        self,
        trainer: GRPOTrainer,
        sampler: PolicySampler,
        teacher: Teacher,
        function: RewriteFunc | None,
        checks: Mapping[str, Callable[..., Any]],
    ) -> None:
        args = self._args = trainer.args
        self._sampler, self._function, self._own_checks, self._own = sampler, function, checks, OwnFunctions(trainer)
        self.reasons = (*REASONS, *checks)
        reserved = tuple(str(token) for token in sampler.tokenizer.added_tokens_decoder.values() if token.special)
        self._checks = Checks(self._fits, reserved, args.rewrite_same_numbers, args.rewrite_new_numbers)
        authors: dict[str, Author] = {"policy": PolicyAuthor(sampler), "teacher": TeacherAuthor(teacher)}
        self._author, self._prompts = authors[args.rewriter], rewrite_prompts(args, sampler.tokenizer)
        self._judge: Judge | None = None
        if not args._rewrites:
            return
        if function is None and args.rewriter == "policy":
            room_for_rewriting(args, sampler.tokenizer, sampler.max_length)
        if args.rewrite_judge == "entailment":
            model = Entailment(args.entailment_model, trainer.accelerator.device, bool(args.bf16))
            self._judge = EntailmentJudge(model, args.entailment_threshold)
        elif args.rewrite_judge:
            self._judge = AskedJudge(authors[args.rewrite_judge])

    def rewrite(self, requests: Sequence[RewriteRequest], seed: str) -> list[Draft]:
        """A rewrite's last attempt gives its text and verdict."""
        drafts = self._attempt(requests, seed)
        for attempt in range(1, self._args.rewrite_attempts):
            if not (rejected := [i for i, draft in enumerate(drafts) if draft.rejection]):
                break
            retried = self._attempt([requests[i] for i in rejected], f"{seed}/{attempt}")
            for i, new in zip(rejected, retried, strict=True):
                drafts[i] = replace(new, earlier=(*drafts[i].earlier, replace(drafts[i], earlier=())))
        return drafts

    def _attempt(self, requests: Sequence[RewriteRequest], seed: str) -> list[Draft]:
        if self._function:
            drafts = map_shares(partial(self._own.rewrite, self._function), requests)
        else:
            drafts = self._ask(requests, seed)
        written = list(zip(requests, drafts, strict=True))
        drafts = map_shares(lambda share: [self._checks.checked(*pair) for pair in share], written)

        if self._judge and (alive := _alive(drafts)):
            pairs = [wordings(requests[i], drafts[i]) for i in alive]
            for i, ruling in zip(alive, self._judge.rule(pairs, seed), strict=True):
                drafts[i] = replace(drafts[i], rejection=ruling.rejection, judge_tokens=ruling.tokens)
        for name, check in self._own_checks.items():
            # Asked once and shared, since a user's check need not give every rank the same answer.
            alive = _alive(drafts)
            candidates = [(requests[i], drafts[i].text) for i in alive]
            for i, rejection in zip(alive, map_shares(partial(self._own.check, name, check), candidates), strict=True):
                drafts[i] = replace(drafts[i], rejection=rejection)
        return drafts

    def _ask(self, requests: Sequence[RewriteRequest], seed: str) -> list[Draft]:
        args, prompts = self._args, list(map(self._prompts.ask, requests))
        answers = self._author.answer(prompts, seed, args.rewrite_temperature, args.rewrite_max_completion_length)
        return [self._read(request, answer) for request, answer in zip(requests, answers, strict=True)]

    def _read(self, request: RewriteRequest, answer: Answer) -> Draft:
        if answer.fault:
            return Draft("", answer.fault)
        draft = self._prompts.read(request, answer.text, truncated=answer.truncated)
        return replace(draft, generated_tokens=answer.tokens, sample=answer.sample)

    def _fits(self, request: RewriteRequest, text: str) -> bool:
        rewritten = with_question(request.problem, text)
        before, after = self._sampler.encode([request.problem["prompt"], rewritten["prompt"]])
        room = self._sampler.max_length - (self._args.max_completion_length or 1)
        return len(after) <= max(room, len(before))


def _alive(drafts: Sequence[Draft]) -> list[int]:
    return [i for i, draft in enumerate(drafts) if not draft.rejection]


def wordings(request: RewriteRequest, draft: Draft) -> tuple[str, str]:
    """Options and code are the same in both, and would only make a judge's work longer."""
    parts = request_parts(request)
    return parts.wording, parts_of(draft.text, parts.gold).wording
