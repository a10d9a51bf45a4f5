"""A small classifier that tells whether two texts each follow from the other."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate.utils import patch_environment
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from clpo_trl._compat.members import outside_zero3
from clpo_trl._errors import InputError

_BATCH_TOKENS = 2048


def entailment_label(name: str) -> int:
    """Which of the model's outputs means entailment. This loads no weights."""
    try:
        labels = AutoConfig.from_pretrained(name).id2label or {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read entailment_model {name!r}: {str(error).strip().splitlines()[0]}") from None
    for index, label in labels.items():
        if label.lower().startswith("entail"):
            return int(index)
    raise InputError(f"entailment_model {name!r} has no label for entailment, but {list(labels.values())[:5]}.")


class Entailment:
    """Each process holds the whole model, however the policy is sharded."""

    def __init__(self, name: str, device: torch.device, bf16: bool = False) -> None:
        self._label = entailment_label(name)
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        dtype = torch.float16 if device.type != "cpu" else torch.bfloat16 if bf16 else torch.float32
        with outside_zero3(), patch_environment(FSDP_CPU_RAM_EFFICIENT_LOADING="false"):
            model = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype, use_kernels=False)
        self._model = model.to(device).eval()
        self._room = min(self._tokenizer.model_max_length, self._model.config.max_position_embeddings)

    def both_ways(self, pairs: Sequence[tuple[str, str]], least: float = 0.0) -> list[float | None]:
        """The lesser of the two probabilities, or the first if that is under `least`. None for a pair too long."""
        scores = self._one_way(pairs)
        open_ = [i for i, score in enumerate(scores) if score is not None and score >= least]
        for i, back in zip(open_, self._one_way([pairs[i][::-1] for i in open_]), strict=True):
            scores[i] = None if back is None else min(scores[i] or 0.0, back)
        return scores

    def _one_way(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        # Cutting a long pair short would hide a change in what was cut.
        encoded = [self._tokenizer(*pair, split_special_tokens=True, verbose=False) for pair in pairs]
        lengths = [len(one["input_ids"]) for one in encoded]
        waiting = sorted((i for i, length in enumerate(lengths) if length <= self._room), key=lambda i: -lengths[i])
        scores: list[float | None] = [None] * len(pairs)
        while waiting:
            size = max(1, _BATCH_TOKENS // lengths[waiting[0]])
            batch, waiting = waiting[:size], waiting[size:]
            for i, score in zip(batch, self._score([encoded[i] for i in batch]), strict=True):
                scores[i] = score
        return scores

    @torch.no_grad()
    def _score(self, encoded: list[Any]) -> list[float]:
        inputs = self._tokenizer.pad(encoded, return_tensors="pt").to(self._model.device)
        return list(self._model(**inputs).logits.float().softmax(dim=1)[:, self._label].tolist())
