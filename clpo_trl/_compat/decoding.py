"""The steps of `generate`, for a loop whose rows come and go. Its own reads every row's prompt, and drops no row."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from accelerate import PartialState
from torch import Tensor
from transformers import DynamicCache
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module


class Decoding:
    """The rows that a model is writing, with all that `generate` has prepared for them."""

    def __init__(self, model: Any, ids: Tensor, generation_config: Any, stopping_criteria: Any, **inputs: Any) -> None:
        self.model, self.config, self.criteria = model, generation_config, stopping_criteria
        self.ids, self.width, self.inputs = ids, ids.size(1), inputs
        self.filters: Any = None
        compiled = model._valid_auto_compile_criteria(inputs, generation_config)
        self.forward = model.get_compiled_call(generation_config.compile_config) if compiled else model
        # Any other cache has a fixed size. RecurrentGemma keeps its states in its layers, and a repository's code may.
        whole = not model.is_remote_code() and model.config.model_type != "recurrent_gemma"
        self.cache = inputs["cache"] if whole and type(inputs.get("cache")) is DynamicCache else None

    def select(self, rows: list[int]) -> None:
        """Go on with these rows, of which any may be repeated. It needs `cache`."""
        index = torch.tensor(rows, device=self.ids.device)
        self.ids, self.filters = self.ids[index], None
        self.inputs["cache"].reorder_cache(index)
        for name, its in self.inputs.items():
            if isinstance(its, Tensor):  # the positions of a model that reads images have a further axis in front
                self.inputs[name] = its.index_select(-2, index)
        if (offsets := getattr(self.model.base_model, "rope_deltas", None)) is not None:  # Qwen-VL's, under PEFT
            self.model.base_model.rope_deltas = offsets[index]

    def read(self) -> Tensor:
        """The logits of each row's next token."""
        model, ids, inputs = self.model, self.ids, self.inputs
        if ids.size(1) == self.width:
            output = model._prefill(ids, self.config, inputs)
        else:
            new = 1 if inputs["use_cache"] else None
            output = self.forward(**model.prepare_inputs_for_generation(ids, next_sequence_length=new, **inputs))
        self.inputs = model._update_model_kwargs_for_generation(output, inputs)
        return output.logits[:, -1].to(ids.device, torch.float32, copy=True)

    def filtered(self, logits: Tensor, temper: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`temper` runs where a temperature would. Some filters hold a value for each row, so they follow the rows."""
        if self.filters is None:
            self.filters = self.model._get_logits_processor(
                self.config,
                input_ids_seq_length=self.width,
                encoder_input_ids=self.ids[:, : self.width],
                logits_processor=[temper],
                device=logits.device,
                model_kwargs=self.inputs,
            )
        return self.filters(self.ids, logits)

    def write(self, tokens: Tensor) -> list[bool]:
        """Whether each row has now met a criterion of the config, such as `max_time`."""
        self.ids = torch.cat([self.ids, tokens.to(self.ids.device)], dim=1)
        return list(self.criteria(self.ids, None).tolist())


def decoding_by(loop: Callable[[Decoding], Iterator[None]]) -> Callable[..., None]:
    """For `custom_generate`. `loop` yields before each `read` but the first."""

    def decode(model: Any, input_ids: Tensor, logits_processor: Any, **prepared: Any) -> None:
        sharded = (is_deepspeed_zero3_enabled() or is_fsdp_managed_module(model)) and PartialState().num_processes > 1
        with ExitStack() as stack:
            for step, _ in enumerate(loop(Decoding(model, input_ids, **prepared))):
                if not step:  # transformers 5.25 has another way for a GPU to run experts on few tokens
                    stack.enter_context(getattr(model, "_optimize_model_for_decode", nullcontext)())
                model._has_unfinished_sequences(False, sharded, input_ids.device)
        while model._has_unfinished_sequences(True, sharded, input_ids.device):  # the others need this one's shards
            model(input_ids=input_ids[:1, -1:], use_cache=False)

    return decode
