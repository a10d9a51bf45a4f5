"""The rewrite round: the policy or the user's function writes, and the checks judge."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from accelerate.utils import gather_object

from clpo_trl._engine.patching import swapped
from clpo_trl._errors import InputError
from clpo_trl._methods.records import Difficulty, Draft, Request
from clpo_trl._ranks import equal_share, map_shares
from clpo_trl._rewriting.checks import Checks
from clpo_trl._rewriting.prompts import Prompt, RewritePrompts
from clpo_trl._rewriting.questions import with_question
from clpo_trl._sampling.scorer import is_truncated
from clpo_trl._sampling.vllm import engine_max_length
from clpo_trl._waiting import waiting_for

RewriteFunc = Callable[..., Sequence[str | None]]

NO_THINKING = {"enable_thinking": False}
BLANK_REQUESTS = tuple(Request({"solution": 0}, "", level) for level in (Difficulty.HARD, Difficulty.MEDIUM))


def rewrite_prompts(args: Any, tokenizer: Any) -> RewritePrompts:
    chat = tokenizer.chat_template is not None
    return RewritePrompts(args.simplify_template, args.diversify_template, args.rewrite_show_answer, chat)


def model_max_length(model_config: Any) -> int | None:
    return getattr(model_config.get_text_config(), "max_position_embeddings", None)


def require_room(template_length: int, reply_length: int, max_length: float) -> None:
    if template_length + reply_length >= max_length:
        raise InputError(
            f"No rewrite would fit: a request takes {template_length} tokens without its question, "
            f"rewrite_max_completion_length is {reply_length}, and the model takes {max_length} in all. Lower "
            "rewrite_max_completion_length, shorten the templates, or raise vllm_max_model_length."
        )


class Rewriter:
    def __init__(self, trainer: Any, function: RewriteFunc | None, checks: Mapping[str, Callable[..., bool]]) -> None:
        self._trainer = trainer
        self._function = function
        self._prompts = rewrite_prompts(trainer.args, trainer._tokenizer)
        self._max_length = engine_max_length(trainer) or model_max_length(trainer.model.config) or float("inf")
        reserved = tuple(str(token) for token in trainer._tokenizer.added_tokens_decoder.values() if token.special)
        self.checks = Checks(self._fits, reserved, trainer.args.rewrite_same_numbers, checks)
        if function is None and trainer.args.restructure != "none":
            longest = max(map(len, self._encode_requests(BLANK_REQUESTS)))
            require_room(longest, trainer.args.rewrite_max_completion_length, self._max_length)

    def rewrite(self, requests: Sequence[Request]) -> list[Draft]:
        if not requests:
            return []
        drafts = self._ask_policy(requests) if self._function is None else map_shares(self._ask_function, requests)
        # Judged once and shared, since a user's check need not give every rank the same answer.
        pairs = list(zip(requests, drafts, strict=True))
        return map_shares(lambda share: [self.checks.judge(*pair) for pair in share], pairs)

    def _ask_function(self, requests: Sequence[Request]) -> list[Draft]:
        assert self._function is not None
        show = self._trainer.args.rewrite_show_answer
        with waiting_for("rewrite_func"):
            texts = self._function(
                questions=[request.question for request in requests],
                solutions=[request.solution if show else None for request in requests],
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

    def _ask_policy(self, requests: Sequence[Request]) -> list[Draft]:
        trainer = self._trainer
        prompts = self._encode_requests(requests)
        drafts = [Draft("", "too_long")] * len(requests)
        asked = [i for i, ids in enumerate(prompts) if self._leaves_room(ids)]
        if not asked:
            return drafts
        with self._sampling_settings():
            # One generation each: with more, a server would take every G-th prompt for its neighbours too.
            replies = trainer._generate_single_turn(equal_share([prompts[i] for i in asked]), None, {}, 1)[0]
        for i, ids in zip(asked, gather_object([list(ids) for ids in replies]), strict=False):
            reply = trainer._tokenizer.decode(ids, skip_special_tokens=True)
            truncated = is_truncated(trainer, ids, trainer.args.rewrite_max_completion_length)
            draft = self._prompts.read(requests[i], reply, truncated=truncated)
            drafts[i] = replace(draft, generated_tokens=len(ids))
        return drafts

    @contextmanager
    def _sampling_settings(self) -> Iterator[None]:
        trainer = self._trainer
        length, temperature = trainer.args.rewrite_max_completion_length, trainer.args.rewrite_temperature
        if trainer.use_vllm:
            engine = trainer.vllm_generation
            # A grammar for answers does not fit a question.
            kwargs = {key: value for key, value in engine.generation_kwargs.items() if key != "structured_outputs"}
            kwargs |= {"max_tokens": length, "temperature": temperature}
            settings = swapped(engine, generation_kwargs=kwargs, structured_outputs_regex=None)
        else:
            settings = swapped(trainer.generation_config, max_new_tokens=length, temperature=temperature)
        with settings:
            yield

    def _encode_requests(self, requests: Sequence[Request]) -> list[list[int]]:
        trainer = self._trainer
        with swapped(trainer, chat_template_kwargs=trainer.chat_template_kwargs | NO_THINKING):
            return self._encode([self._prompts.ask(request) for request in requests])

    def _encode(self, prompts: list[Prompt]) -> list[list[int]]:
        return list(self._trainer._tokenize_prompts(prompts)[0])

    def _leaves_room(self, request_ids: list[int]) -> bool:
        return bool(len(request_ids) + self._trainer.args.rewrite_max_completion_length <= self._max_length)

    def _fits(self, request: Request, text: str) -> bool:
        before, after = self._encode([request.problem["prompt"], with_question(request.problem, text)["prompt"]])
        room = self._max_length - (self._trainer.max_completion_length or 1)
        return len(after) <= max(room, len(before))
