"""Sample with transformers, one batch at a time."""

import random
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import torch
from transformers import GenerationConfig, TopKLogitsWarper, TopPLogitsWarper

from clpo_trl._errors import InputError
from clpo_trl._evaluation.loading import load_model
from clpo_trl._evaluation.options import CompletionSettings
from clpo_trl._evaluation.sampling.workers import EngineReply, EngineRequest, Job


def generate(job: Job, requests: list[EngineRequest]) -> Iterator[EngineReply]:
    model = load_model(job.model, job.engine, "cuda" if torch.cuda.is_available() else "cpu")
    try:
        # Rows of a batch share a length limit. They differ only where a long prompt meets the end of the context.
        for _, alike in groupby(requests, lambda request: request.max_tokens):
            while batch := list(islice(alike, job.engine.batch_size)):
                yield from _generate_batch(model, job, batch)
    except torch.OutOfMemoryError:
        raise InputError("The GPU ran out of memory. Lower --batch_size and run again; samples are kept.") from None


def _generate_batch(model: Any, job: Job, batch: list[EngineRequest]) -> Iterator[EngineReply]:
    width = max(len(request.prompt) for request in batch)
    padding = job.end_tokens[0] if job.end_tokens else 0
    prompts = [[padding] * (width - len(request.prompt)) + request.prompt for request in batch]
    masks = [[0] * (width - len(request.prompt)) + [1] * len(request.prompt) for request in batch]
    draw = SeededDraw(job.settings, [request.seed for request in batch])
    output = model.generate(
        input_ids=torch.tensor(prompts, device=model.device),
        attention_mask=torch.tensor(masks, device=model.device),
        generation_config=GenerationConfig(
            do_sample=False,
            max_new_tokens=batch[0].max_tokens,
            eos_token_id=job.end_tokens or None,
            pad_token_id=padding,
        ),
        logits_processor=[draw] if job.settings.temperature else [],
    )
    for request, tokens in zip(batch, output[:, width:].tolist(), strict=True):
        end = next((index for index, token in enumerate(tokens) if token in job.end_tokens), len(tokens))
        yield EngineReply(request.number, tokens[: end + 1])


class SeededDraw:
    """Draws each row's token from the row's own generator, and leaves it as the only one for greedy search to take.

    `generate` has one generator for the whole batch, which would tie a sample to its neighbours.
    """

    def __init__(self, settings: CompletionSettings, seeds: list[int]) -> None:
        self._temperature = settings.temperature
        self._generators = [random.Random(seed) for seed in seeds]
        self._filters = [TopKLogitsWarper(settings.top_k)] if settings.top_k else []
        self._filters += [TopPLogitsWarper(settings.top_p)] if settings.top_p < 1 else []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        logits = scores / self._temperature
        for keep_likeliest in self._filters:
            logits = keep_likeliest(input_ids, logits)
        cumulative = logits.double().softmax(-1).cumsum(-1)
        draws = cumulative.new_tensor([[generator.random()] for generator in self._generators])
        tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True).clamp(max=scores.shape[-1] - 1)
        return torch.full_like(scores, -torch.inf).scatter(1, tokens, 0.0)
