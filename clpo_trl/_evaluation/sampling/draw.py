"""Draw the samples that an evaluation still lacks: from a problem to tokens, and from tokens to a completion."""

import json
import logging
import shutil
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

from jinja2 import TemplateError
from transformers import AutoConfig

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import CompletionSettings
from clpo_trl._evaluation.samples import SavedSample
from clpo_trl._evaluation.sampling import vllm_engine
from clpo_trl._evaluation.sampling.workers import EngineReply, EngineRequest, Job, generate_in_workers, sample_seed
from clpo_trl._prompts import for_model, make_prompt, render, token_ids
from clpo_trl._runs.models import ModelFiles
from clpo_trl._runs.source import Source

logger = logging.getLogger(__name__)

_THINKING_TAGS = ("<think>", "</think>")


class Codec:
    def __init__(self, model: ModelFiles, settings: CompletionSettings, trust_remote_code: bool) -> None:
        folder = model.holding("tokenizer_config.json") or model.holding("tokenizer.json")
        if folder is None:
            raise InputError(f"{model.folders[0]} has no tokenizer. Save the model's tokenizer into it.")
        try:
            self._tokenizer = Source(str(folder), trust_remote_code=trust_remote_code).tokenizer()
            config = AutoConfig.from_pretrained(model.weights, trust_remote_code=trust_remote_code).get_text_config()
        except (OSError, ValueError) as error:
            raise InputError(f"The tokenizer or configuration in {folder} cannot be loaded: {error}") from None
        if settings.chat and not self._tokenizer.chat_template:
            raise InputError(f"{folder} has no chat template. Add --no-chat to give it the problems as plain text.")
        self._settings = settings
        self.is_base_model = not self._tokenizer.chat_template
        self.context: int | None = getattr(config, "max_position_embeddings", None)

        # A model may have several end tokens, and each of these three places may name a different one.
        named = [self._tokenizer.eos_token_id, getattr(config, "eos_token_id", None)]
        if holder := model.holding("generation_config.json"):
            named.append(json.loads((holder / "generation_config.json").read_bytes()).get("eos_token_id"))
        groups = [ids if isinstance(ids, list) else [ids] for ids in named if ids is not None]
        self.end_tokens = sorted({token for group in groups for token in group})

        # The grader needs the thinking tags even where they are special tokens.
        added = self._tokenizer.added_tokens_decoder
        special = {index for index, token in added.items() if token.special and token.content not in _THINKING_TAGS}
        self._hidden = special | set(self.end_tokens)

    def encode(self, problem: str) -> tuple[list[int], str]:
        """The prompt's tokens, and the thinking tag with which it opens the completion, if it does."""
        settings, tokenizer = self._settings, self._tokenizer
        prompt = for_model(tokenizer, make_prompt(problem, settings), settings.chat)
        try:
            text = render(tokenizer, prompt, settings.chat_template_kwargs)
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"The chat template refuses the prompt: {error}. Check --system_prompt and --chat_template_kwargs."
            ) from None
        (tokens,) = token_ids(tokenizer, [prompt], settings.chat_template_kwargs)
        # Without the tag that the template wrote, thinking that never closes would be graded as the reply.
        return tokens, f"{_THINKING_TAGS[0]}\n" if settings.chat and text.rstrip().endswith(_THINKING_TAGS[0]) else ""

    def decode(self, tokens: list[int]) -> tuple[str, bool]:
        """The completion, and whether it was cut off. One that ends on its last allowed token was not."""
        text = self._tokenizer.decode([token for token in tokens if token not in self._hidden])
        return text, not tokens or tokens[-1] not in self.end_tokens


def draw(
    wanted: list[SavedSample], codec: Codec, job: Job, devices: list[str | None], scratch: Path
) -> Generator[SavedSample, None, None]:
    """Each with its completion, in the order in which they end. `scratch` is a folder that may be made and removed."""
    limit = job.settings.max_completion_length
    prompts = {text: codec.encode(text) for text in {sample.problem for sample in wanted}}
    requests = []
    for number, sample in enumerate(wanted):
        tokens, _ = prompts[sample.problem]
        room = limit if codec.context is None else codec.context - len(tokens)
        seed = sample_seed(job.settings.seed, sample.problem_id, sample.sample)
        requests.append(EngineRequest(number, tokens, min(limit, room), seed))
    if cramped := sum(request.max_tokens < limit for request in requests):
        logger.warning("The model's context of %s tokens shortens the limit of %d samples.", codec.context, cramped)

    for reply in _generate(job, requests, devices, scratch):
        sample = wanted[reply.number]
        _, opening = prompts[sample.problem]
        text, truncated = codec.decode(reply.tokens)
        yield replace(sample, completion=opening + text, truncated=truncated, tokens=len(reply.tokens))


def _generate(
    job: Job, requests: list[EngineRequest], devices: list[str | None], scratch: Path
) -> Iterator[EngineReply]:
    # A prompt that fills the context counts as cut off. Dropping it would change the benchmark from model to model.
    yield from (EngineReply(request.number, []) for request in requests if request.max_tokens < 1)
    requests = [request for request in requests if request.max_tokens > 0]
    if not requests:
        return
    if job.engine.backend == "transformers":
        yield from _with_transformers(job, requests, devices)
    else:
        yield from _with_vllm(job, requests, devices, scratch)


def _with_transformers(job: Job, requests: list[EngineRequest], devices: list[str | None]) -> Iterator[EngineReply]:
    # Its imports take seconds, which vLLM has no need to wait for.
    from clpo_trl._evaluation.sampling.transformers_engine import generate

    return generate(job, requests) if len(devices) == 1 else generate_in_workers(generate, job, requests, devices)


def _with_vllm(
    job: Job, requests: list[EngineRequest], devices: list[str | None], scratch: Path
) -> Iterator[EngineReply]:
    try:
        if job.engine.merge_adapter:
            from clpo_trl._evaluation.loading import load_model

            load_model(job.model, job.engine, "cpu").merge_and_unload().save_pretrained(scratch)
            job = replace(job, model=ModelFiles(scratch))
        yield from generate_in_workers(vllm_engine.generate, job, requests, devices)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
