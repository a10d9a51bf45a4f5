"""Draw the samples that an evaluation still lacks."""

import logging
import shutil
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from clpo_trl._evaluation.models import ModelFiles
from clpo_trl._evaluation.options import EngineOptions, Settings
from clpo_trl._evaluation.problems import Problem
from clpo_trl._evaluation.samples import Sample
from clpo_trl._evaluation.sampling import vllm_engine
from clpo_trl._evaluation.sampling.codec import Codec
from clpo_trl._evaluation.sampling.requests import Job, Reply, Request, sample_seed
from clpo_trl._evaluation.sampling.workers import generate_in_workers

logger = logging.getLogger(__name__)


class Wanted(NamedTuple):
    benchmark: str
    problem: Problem
    sample: int


def draw(
    wanted: list[Wanted],
    model: ModelFiles,
    settings: Settings,
    engine: EngineOptions,
    devices: list[str | None],
    scratch: Path,
) -> Generator[Sample, None, None]:
    """In the order in which they end. `scratch` is a folder that may be made, and is then removed."""
    codec = Codec(model, settings, engine.trust_remote_code)
    prompts = {text: codec.encode(text) for text in {item.problem.text for item in wanted}}
    requests = []
    for number, item in enumerate(wanted):
        tokens = prompts[item.problem.text].tokens
        room = settings.max_completion_length if codec.context is None else codec.context - len(tokens)
        seed = sample_seed(settings.seed, item.problem.id, item.sample)
        requests.append(Request(number, tokens, min(settings.max_completion_length, room), seed))
    if cramped := sum(request.max_tokens < settings.max_completion_length for request in requests):
        logger.warning("The model's context of %s tokens shortens the limit of %d samples.", codec.context, cramped)

    for reply in _generate(Job(model, settings, engine, codec.end_tokens), requests, devices, scratch):
        benchmark, problem, index = wanted[reply.number]
        text, truncated = codec.decode(prompts[problem.text], reply.tokens)
        yield Sample(
            benchmark, problem.id, index, problem.text, problem.gold, problem.rule, text, truncated, len(reply.tokens)
        )


def _generate(job: Job, requests: list[Request], devices: list[str | None], scratch: Path) -> Iterator[Reply]:
    # A prompt that fills the context counts as cut off. Dropping it would change the benchmark from model to model.
    yield from (Reply(request.number, []) for request in requests if request.max_tokens < 1)
    requests = [request for request in requests if request.max_tokens > 0]
    if not requests:
        return
    if job.engine.backend == "transformers" or job.engine.merge_adapter:
        # Its imports take seconds, which vLLM has no need to wait for.
        from clpo_trl._evaluation.sampling import transformers_engine

    if job.engine.backend == "transformers":
        if len(devices) == 1:
            yield from transformers_engine.generate(job, requests)
        else:
            yield from generate_in_workers(transformers_engine.generate, job, requests, devices)
        return
    try:
        if job.engine.merge_adapter:
            transformers_engine.save_merged(job, scratch)
            job = replace(job, model=ModelFiles(scratch))
        yield from generate_in_workers(vllm_engine.generate, job, requests, devices)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
