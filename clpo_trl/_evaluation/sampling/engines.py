"""Start the engine of an evaluation. Each imports its library only then, which takes seconds."""

import os
from collections.abc import Iterator
from contextlib import nullcontext

from clpo_trl._errors import InputError
from clpo_trl._evaluation.sampling.placement import lora_options
from clpo_trl._evaluation.sampling.workers import Job
from clpo_trl._sampling.engine import Numbered, Request
from clpo_trl._sampling.vllm_engines import ColocatedEngine

_IN_FLIGHT = 256
"""With interruptions. An answer waits behind these, and a sample is saved only once it has its answer."""


def with_transformers(job: Job, requests: list[Request]) -> Iterator[Numbered]:
    import torch

    from clpo_trl._evaluation.loading import load_model
    from clpo_trl._sampling.transformers_engine import TransformersEngine

    model = load_model(job.model, job.engine, "cuda" if torch.cuda.is_available() else "cpu")
    filters = {"top_p": job.settings.top_p, "top_k": job.settings.top_k}
    engine = TransformersEngine(lambda: nullcontext(model), model.device, job.tokenizer, filters, job.engine.batch_size)
    try:
        yield from job.interruption.generate(engine.generate, requests, 4 * job.engine.batch_size)
    except torch.OutOfMemoryError:
        raise InputError("The GPU ran out of memory. Lower --batch_size and run again; samples are kept.") from None


def with_vllm(job: Job, requests: list[Request]) -> Iterator[Numbered]:
    # The engine stays in this process, which is already one of its own.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    # Seeded requests never use that sampler, but the engine's warm-up may compile it.
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    adapter = job.model.adapter
    llm = LLM(
        model=str(job.model.weights),
        tokenizer=job.tokenizer.name_or_path,
        language_model_only=True,  # of a model that also reads images
        dtype=job.engine.dtype,
        max_model_len=max(len(request.prompt_ids) + request.max_tokens for request in requests),
        tensor_parallel_size=job.engine.tensor_parallel_size,
        gpu_memory_utilization=job.engine.gpu_memory_utilization,
        trust_remote_code=job.engine.trust_remote_code,
        generation_config="vllm",  # Not the model's own defaults, which nobody asked for or recorded.
        **({"enable_lora": True, **lora_options(adapter)} if adapter else {}),
        **job.engine.vllm_engine_kwargs or {},
    )
    filters = {"top_p": job.settings.top_p, "top_k": job.settings.top_k}
    engine = ColocatedEngine(llm, filters, adapter and LoRARequest("adapter", 1, str(adapter)))
    yield from job.interruption.generate(engine.generate, requests, _IN_FLIGHT)
