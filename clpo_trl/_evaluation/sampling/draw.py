"""Draw the samples that an evaluation still lacks: from a problem to tokens, and from tokens to a completion."""

import json
import logging
import shutil
from collections.abc import Container, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from jinja2 import TemplateError
from transformers import AutoConfig

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import CompletionSettings
from clpo_trl._evaluation.samples import SavedSample
from clpo_trl._evaluation.sampling.engines import with_transformers, with_vllm
from clpo_trl._evaluation.sampling.workers import Job, generate_in_workers, sample_seed
from clpo_trl._prompts import Prompt, for_model, make_prompt, token_ids
from clpo_trl._runs.models import ModelFiles
from clpo_trl._runs.source import Source
from clpo_trl._sampling.engine import Numbered, Output, Request, model_max_length
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.reader import Reader

logger = logging.getLogger(__name__)


class Codec:
    def __init__(self, model: ModelFiles, settings: CompletionSettings, trust_remote_code: bool) -> None:
        folder = model.holding("tokenizer_config.json") or model.holding("tokenizer.json")
        if folder is None:
            raise InputError(f"{model.folders[0]} has no tokenizer. Save the model's tokenizer into it.")
        try:
            self.tokenizer = Source(str(folder), trust_remote_code=trust_remote_code).tokenizer()
            config = AutoConfig.from_pretrained(model.weights, trust_remote_code=trust_remote_code)
        except (OSError, ValueError) as error:
            raise InputError(f"The tokenizer or configuration in {folder} cannot be loaded: {error}") from None
        if settings.chat and not self.tokenizer.chat_template:
            raise InputError(f"{folder} has no chat template. Add --no-chat to give it the problems as plain text.")
        self._settings = settings
        self.is_base_model = not self.tokenizer.chat_template
        self.context = model_max_length(config)
        configs = [config, config.get_text_config()]
        if holder := model.holding("generation_config.json"):
            configs.insert(0, SimpleNamespace(**json.loads((holder / "generation_config.json").read_bytes())))
        self.reader = Reader(self.tokenizer, configs, settings.stops or ())
        self.interruption = Interruption(
            self.reader, settings.interrupt_at, settings.interrupt_text, settings.max_completion_length
        )

    def prompt(self, sample: SavedSample) -> Prompt:
        prompt = sample.prompt or make_prompt(sample.problem, self._settings)
        return prompt if isinstance(prompt, str) else for_model(self.tokenizer, prompt, self._settings.chat)

    def encode(self, prompt: Prompt) -> list[int]:
        try:
            return token_ids(self.tokenizer, [prompt], self._settings.chat_template_kwargs)[0]
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"The chat template refuses the prompt: {error}. Check --system_prompt and --chat_template_kwargs."
            ) from None


def draw(
    wanted: list[SavedSample], codec: Codec, job: Job, devices: list[str | None], scratch: Path, shown: Container[str]
) -> Generator[SavedSample, None, None]:
    """Each with its completion, in the order in which they end. `scratch` is a folder that may be made and removed.

    The samples of the benchmarks in `shown` also keep what a reward function is shown.
    """
    settings, reader, limit = job.settings, codec.reader, job.settings.max_completion_length
    problems = {(sample.benchmark, sample.problem_id): sample for sample in wanted}
    prompts = {key: codec.encode(codec.prompt(sample)) for key, sample in problems.items()}
    asked = []
    for sample in wanted:
        tokens = prompts[sample.benchmark, sample.problem_id]
        seed = sample_seed(settings.seed, sample.problem_id, sample.sample)
        room = int(min(limit, codec.context - len(tokens)))
        asked.append(
            (sample, Request(tokens, room, settings.temperature, seed, reader.end_tokens, reader.stop_strings))
        )
    if cramped := sum(request.max_tokens < limit for _, request in asked):
        logger.warning("The model's context of %s tokens shortens the limit of %d samples.", codec.context, cramped)

    def read(sample: SavedSample, request: Request, output: Output) -> SavedSample:
        if sample.benchmark in shown:
            from clpo_trl._sampling.scorer import as_message  # which imports TRL's trainer, and vLLM with it

            prompt, ids = codec.prompt(sample), list(map(int, output.token_ids))
            message = as_message(codec.tokenizer, prompt, request.prompt_ids, ids)
            sample = replace(sample, shown={"prompt": prompt, "message": message, "token_ids": ids})
        text = reader.text(request.prompt_ids, output.token_ids)
        cut_off = reader.is_cut_off(output, request.stop_strings)
        tokens = len(output.token_ids) - len(output.inserted)
        return replace(sample, completion=text, truncated=cut_off, tokens=tokens, forced=bool(output.inserted))

    # A prompt that fills the context counts as cut off. Dropping it would change the benchmark from model to model.
    yield from (read(sample, request, Output([])) for sample, request in asked if request.max_tokens < 1)
    if asked := [(sample, request) for sample, request in asked if request.max_tokens > 0]:
        for place, output in _generate(job, [request for _, request in asked], devices, scratch):
            yield read(*asked[place], output)


def _generate(job: Job, requests: list[Request], devices: list[str | None], scratch: Path) -> Iterator[Numbered]:
    start = with_vllm if job.engine.backend == "vllm" else with_transformers
    is_alone = start is with_transformers and len(devices) == 1
    try:
        if job.engine.merge_adapter:
            from clpo_trl._evaluation.loading import load_model

            load_model(job.model, job.engine, "cpu").merge_and_unload().save_pretrained(scratch)
            job = replace(job, model=ModelFiles(scratch))
        yield from start(job, requests) if is_alone else generate_in_workers(start, job, requests, devices)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
