"""Give an engine the weights that are being trained. TRL starts vLLM, and sends it the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import gather_object, is_peft_model, set_seed

from clpo_trl._compat.generation import has_weights, put_to_sleep
from clpo_trl._compat.members import Upstream
from clpo_trl._config import CLPOConfig
from clpo_trl._processes.ranks import on_main, slowly_on_main
from clpo_trl._processes.sharding import reshard
from clpo_trl._sampling.engine import Engine, Output, Request, model_max_length
from clpo_trl._sampling.transformers_engine import TransformersEngine
from clpo_trl._sampling.vllm_engines import ColocatedEngine, ServerEngine

_FILTERS = ("top_p", "top_k", "min_p", "repetition_penalty")


class Backend:
    """With transformers, which samples from the trained model itself."""

    engine: Engine
    width = 1
    """How many processes share an engine. They all give it the same requests."""

    def __init__(self, upstream: Upstream, model: Any, args: CLPOConfig) -> None:
        self.max_length = model_max_length(model.config)
        options = _options(args) | {"cache_implementation": args.cache_implementation}
        self.engine = TransformersEngine(
            upstream.generating,
            args.device,
            upstream.tokenizer,
            options | args._sampling_kwargs,
            batch_size=args._rows_at_once,
            agreed=lambda batches: max(gather_object([batches])),
        )

    @contextmanager
    def awake(self) -> Iterator[None]:
        """A block around the rounds that sample from the same weights."""
        yield

    def generate(self, requests: Sequence[Request]) -> list[Output]:
        """Every process must call, also with none."""
        outputs = dict(self.engine.generate(requests))
        return [outputs[place] for place in range(len(requests))]


class _Vllm(Backend):
    def __init__(self, vllm: Any, model: Any, args: CLPOConfig) -> None:
        """`vllm` is TRL's `VLLMGeneration`."""
        self._vllm, self._model, self._args = vllm, model, args
        self._sleeps, self._has_weights = args.vllm_mode == "colocate" and args.vllm_enable_sleep_mode, False
        self._options = _options(args) | {"logprobs": 0} | args._sampling_kwargs
        if args.vllm_structured_outputs_regex is not None:
            self._options["structured_outputs"] = {"regex": args.vllm_structured_outputs_regex}

    @contextmanager
    def awake(self) -> Iterator[None]:
        self._has_weights = False
        try:
            yield
        finally:
            if self._sleeps and has_weights(self._vllm):
                put_to_sleep(self._vllm)
                self._has_weights = False

    def generate(self, requests: Sequence[Request]) -> list[Output]:
        if not self._has_weights:
            reshard(self._model)  # a user's callback may have run it
            self._vllm.sync_weights()  # which also wakes them
            self._has_weights = True
            if self._sleeps:
                self._vllm.llm.wake_up(tags=["kv_cache"])
        return self._outputs(requests)

    def _outputs(self, requests: Sequence[Request]) -> list[Output]:
        return super().generate(requests)


class Colocated(_Vllm):
    def __init__(self, vllm: Any, model: Any, args: CLPOConfig) -> None:
        super().__init__(vllm, model, args)
        set_seed(args.seed, device_specific=True)  # as it started, it seeded this process's generators from its rank
        self.width, self.max_length = args.vllm_tensor_parallel_size, vllm.llm.llm_engine.model_config.max_model_len
        self.engine = ColocatedEngine(vllm.llm, self._options, getattr(vllm, "request", None))

    def _outputs(self, requests: Sequence[Request]) -> list[Output]:
        if is_peft_model(self._model) and self.width > 1:  # or vLLM's collectives may race DDP's last (TRL's #3671)
            torch.distributed.barrier(device_ids=[self._args.local_process_index])
        return super()._outputs(requests)


class Server(_Vllm):
    """Only the first process speaks to it."""

    def __init__(self, vllm: Any, model: Any, args: CLPOConfig) -> None:
        super().__init__(vllm, model, args)
        self.width = args.world_size
        self.max_length = on_main(lambda: vllm.vllm_client.get_server_info()["model_config"]["max_model_len"])
        if not args.process_index:
            self.engine = ServerEngine(vllm.vllm_client, self._options, vllm.return_sampling_mask)

    def _outputs(self, requests: Sequence[Request]) -> list[Output]:
        outputs: list[Output] = []
        slowly_on_main(lambda: outputs.extend(Backend.generate(self, requests)))
        return outputs


def _options(args: CLPOConfig) -> dict[str, Any]:
    return {name: value for name in _FILTERS if (value := getattr(args, name)) is not None}


def backend_for(upstream: Upstream, vllm: Any, model: Any, args: CLPOConfig) -> Backend:
    if not args.use_vllm:
        return Backend(upstream, model, args)
    return (Colocated if args.vllm_mode == "colocate" else Server)(vllm, model, args)
