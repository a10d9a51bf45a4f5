"""Sample with one vLLM engine, and hand over each completion as it ends."""

import os
from collections.abc import Iterator
from itertools import islice

from clpo_trl._evaluation.sampling.placement import lora_options
from clpo_trl._evaluation.sampling.workers import EngineReply, EngineRequest, Job

# More than vLLM runs at once, so it never idles. MMLU-Pro's 100,000 requests need not all wait inside it.
_QUEUED = 2048


def generate(job: Job, requests: list[EngineRequest]) -> Iterator[EngineReply]:
    # The engine stays in this process, which is already one of its own.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    # Seeded requests never use that sampler, but the engine's warm-up may compile it.
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import RequestOutputKind

    adapter = job.model.adapter
    lora = LoRARequest("adapter", 1, str(adapter)) if adapter else None
    engine = LLM(
        model=str(job.model.weights),
        skip_tokenizer_init=True,
        dtype=job.engine.dtype,
        max_model_len=max(len(request.prompt) + request.max_tokens for request in requests),
        tensor_parallel_size=job.engine.tensor_parallel_size,
        gpu_memory_utilization=job.engine.gpu_memory_utilization,
        trust_remote_code=job.engine.trust_remote_code,
        generation_config="vllm",  # Not the model's own defaults, which nobody asked for or recorded.
        **({"enable_lora": True, **lora_options(adapter)} if adapter else {}),
    ).llm_engine

    waiting, running = iter(requests), 0
    while True:
        for request in islice(waiting, _QUEUED - running):
            parameters = SamplingParams(
                temperature=job.settings.temperature,
                top_p=job.settings.top_p,
                top_k=job.settings.top_k,
                seed=request.seed,
                max_tokens=request.max_tokens,
                stop_token_ids=job.end_tokens,
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
            )
            engine.add_request(str(request.number), {"prompt_token_ids": request.prompt}, parameters, lora_request=lora)
            running += 1
        if not running:
            return
        # `LLM.generate` would return nothing until the last completion ends.
        for output in engine.step():
            if output.finished:
                running -= 1
                yield EngineReply(int(output.request_id), list(output.outputs[0].token_ids))
