"""Sample with vLLM, in this process or on a server. Their `options` are those of its `SamplingParams`."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from clpo_trl._sampling.engine import Output, Request

_QUEUED = 2048
"""More than vLLM runs at once, so it never idles. MMLU-Pro's 100,000 requests need not all wait inside it."""
_CONNECTIONS = 512


def _parameters(request: Request, options: Mapping[str, Any], takes_zero: bool) -> dict[str, Any]:
    """vLLM takes no temperature of 0 for a group, nor if it returns candidates. A top k of 1 is as greedy."""
    return {
        **{name: value for name, value in options.items() if request.is_solution or name != "structured_outputs"},
        "max_tokens": request.max_tokens,
        **({"temperature": request.temperature} if request.temperature or takes_zero else {"top_k": 1}),
        "seed": request.seed,
        "stop_token_ids": list(request.stop_ids),
        "stop": list(request.stop_strings),
        "skip_special_tokens": False,  # a stop string may be one
    }


class ColocatedEngine:
    def __init__(self, llm: Any, options: Mapping[str, Any], adapter: Any = None) -> None:
        """`adapter` is a `LoRARequest`."""
        self._engine, self._options, self._adapter = llm.llm_engine, options, adapter
        self._names = map(str, count())

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output]]:
        """Step by step, since `LLM.generate` would return nothing until the last sample ends. The list may grow."""
        sent, running = 0, dict[str, int]()
        try:
            while True:
                for request in requests[sent : sent + _QUEUED - len(running)]:
                    prompt, name = {"prompt_token_ids": list(request.prompt_ids)}, next(self._names)
                    self._engine.add_request(name, prompt, self._sampling(request), lora_request=self._adapter)
                    running[name], sent = sent, sent + 1
                if not running:
                    return
                for result in self._engine.step():
                    if result.finished:
                        yield running.pop(result.request_id), _output(result.outputs[0])
        finally:
            self._engine.abort_request(list(running))

    def _sampling(self, request: Request) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        parameters = _parameters(request, self._options, takes_zero=not self._engine.model_config.return_sampling_mask)
        if isinstance(grammar := parameters.get("structured_outputs"), dict):
            parameters["structured_outputs"] = StructuredOutputsParams(**grammar)
        parameters |= {"detokenize": bool(request.stop_strings), "output_kind": RequestOutputKind.FINAL_ONLY}
        return SamplingParams(**parameters)


def _output(sample: Any) -> Output:
    tokens = list(sample.token_ids)
    log_probs = sample.logprobs and [its[token].logprob for token, its in zip(tokens, sample.logprobs, strict=True)]
    return Output(tokens, log_probs, sample.sampling_mask and sample.sampling_mask.token_ids)


class ServerEngine:
    def __init__(self, client: Any, options: Mapping[str, Any], with_candidates: bool) -> None:
        """`client` is TRL's."""
        self._client, self._with_candidates = client, with_candidates
        # A server takes the penalties from the model if a request leaves them out.
        self._options = {"presence_penalty": 0.0, "frequency_penalty": 0.0, **options}
        client.session.get_adapter(client.base_url).init_poolmanager(1, _CONNECTIONS)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Output]]:
        """A group is sent as one request, whose samples vLLM gives the seeds that follow its own."""
        groups: list[list[Request]] = []
        for request in requests:
            if not groups or request != groups[-1][-1]._replace(seed=groups[-1][-1].seed + 1):
                groups.append([])
            groups[-1].append(request)
        pool = ThreadPoolExecutor(_CONNECTIONS)
        try:
            yield from enumerate(output for outputs in pool.map(self._send, groups) for output in outputs)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _send(self, group: Sequence[Request]) -> list[Output]:
        reply = self._client.generate(
            [list(group[0].prompt_ids)],
            n=len(group),
            generation_kwargs=_parameters(group[0], self._options, takes_zero=False),
            return_sampling_mask=self._with_candidates,
        )
        log_probs = [[likeliest[0] for likeliest in its] for its in reply["logprobs"]]
        return list(map(Output, reply["completion_ids"], log_probs, reply.get("sampling_mask") or [None] * len(group)))
