"""The rewrite round: the policy or the user's function writes, and the checks judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trl import GRPOTrainer

from clpo_trl._errors import InputError
from clpo_trl._methods.questions import with_question
from clpo_trl._methods.records import Difficulty, Draft, RewriteRequest, SamplingParams
from clpo_trl._ranks import map_shares, waiting_for
from clpo_trl._rewriting.checks import Checks
from clpo_trl._rewriting.prompts import RewritePrompts
from clpo_trl._sampling.sampler import PolicySampler

RewriteFunc = Callable[..., Sequence[str | None]]

BLANK_REQUESTS = tuple(RewriteRequest({"solution": 0}, "", level) for level in (Difficulty.HARD, Difficulty.MEDIUM))


def rewrite_prompts(args: Any, tokenizer: Any) -> RewritePrompts:
    chat = tokenizer.chat_template is not None
    return RewritePrompts(args.simplify_template, args.diversify_template, args.rewrite_show_answer, chat)


def require_room(template_length: int, reply_length: int, max_length: float) -> None:
    if template_length + reply_length >= max_length:
        raise InputError(
            f"No rewrite would fit: a request takes {template_length} tokens without its question, "
            f"rewrite_max_completion_length is {reply_length}, and the model takes {max_length} in all. Lower "
            "rewrite_max_completion_length, shorten the templates, or raise vllm_max_model_length."
        )


class CheckedRewriter:
    def __init__(
        self,
        trainer: GRPOTrainer,
        sampler: PolicySampler,
        function: RewriteFunc | None,
        checks: Mapping[str, Callable[..., bool]],
    ) -> None:
        self._trainer, self._args, self._sampler, self._function = trainer, trainer.args, sampler, function
        self._prompts = rewrite_prompts(self._args, sampler.tokenizer)
        reserved = tuple(str(token) for token in sampler.tokenizer.added_tokens_decoder.values() if token.special)
        watched = {name: waiting_for(f"the rewrite check {name}")(check) for name, check in checks.items()}
        self.checks = Checks(self._fits, reserved, self._args.rewrite_same_numbers, watched)
        if function is None and self._args.restructure != "none":
            longest = max(self._lengths(BLANK_REQUESTS))
            require_room(longest, self._args.rewrite_max_completion_length, sampler.max_length)

    def rewrite(self, requests: Sequence[RewriteRequest], seed: str) -> list[Draft]:
        drafts = map_shares(self._ask_function, requests) if self._function else self._ask_policy(requests, seed)
        # Judged once and shared, since a user's check need not give every rank the same answer.
        pairs = list(zip(requests, drafts, strict=True))
        return map_shares(lambda share: [self.checks.judge(*pair) for pair in share], pairs)

    def _ask_function(self, requests: Sequence[RewriteRequest]) -> list[Draft]:
        assert self._function is not None
        with waiting_for("rewrite_func"):
            texts = self._function(
                questions=[request.question for request in requests],
                solutions=[request.solution if self._args.rewrite_show_answer else None for request in requests],
                difficulties=[request.difficulty.value for request in requests],
                trainer_state=self._trainer.state,
            )
        well_formed = isinstance(texts, list | tuple) and all(isinstance(text, str | None) for text in texts)
        if not well_formed or len(texts) != len(requests):
            raise TypeError(
                f"rewrite_func must return a list with a string or None for each of its {len(requests)} questions, "
                f"but returned {texts!r:.200}."
            )
        return [Draft((text or "").strip()) for text in texts]

    def _ask_policy(self, requests: Sequence[RewriteRequest], seed: str) -> list[Draft]:
        limit = self._args.rewrite_max_completion_length
        drafts = [Draft("", "too_long")] * len(requests)
        asked = [i for i, length in enumerate(self._lengths(requests)) if length + limit <= self._sampler.max_length]
        if not asked:
            return drafts
        params = SamplingParams(1, seed, self._args.rewrite_temperature, limit, is_solution=False)
        replies = self._sampler.sample([self._prompts.ask(requests[i]) for i in asked], params)
        for i, (reply,) in zip(asked, replies, strict=True):
            draft = self._prompts.read(requests[i], reply.text, truncated=reply.truncated)
            drafts[i] = replace(draft, generated_tokens=reply.length)
        return drafts

    def _lengths(self, requests: Sequence[RewriteRequest]) -> list[int]:
        return [len(ids) for ids in self._sampler.encode([self._prompts.ask(r) for r in requests], is_solution=False)]

    def _fits(self, request: RewriteRequest, text: str) -> bool:
        rewritten = with_question(request.problem, text)
        before, after = self._sampler.encode([request.problem["prompt"], rewritten["prompt"]])
        room = self._sampler.max_length - (self._args.max_completion_length or 1)
        return len(after) <= max(room, len(before))
