"""Sample for a score, with the product's engine."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from clpo_trl._sampling.engine import Request
from clpo_trl._sampling.transformers_engine import TransformersEngine


def sample(
    model: Any, tokenizer: Any, prompts: Sequence[list[int]], samples: int, limit: int, temperature: float, batch: int
) -> tuple[list[list[int]], list[float]]:
    """Each prompt's completions in turn, and for each place the sum of the entropies of the tokens drawn there.

    The prompts must be distinct. The engine then reads one row for each at first, and later one for each live sample.
    """
    engine = TransformersEngine(lambda: nullcontext(model), model.device, tokenizer, {})
    asked = [prompt for prompt in prompts for _ in range(samples)]
    requests = [Request(ids, limit, temperature, seed, [tokenizer.eos_token_id]) for seed, ids in enumerate(asked)]
    replies, entropies, place = [], [0.0] * limit, 0

    def note(module: Any, inputs: Any, output: Any) -> None:
        nonlocal place
        chances = (output.logits[:, -1].float() / temperature).softmax(-1)
        entropies[place] += float(torch.special.entr(chances).sum()) * (1 if place else samples)
        place += 1

    with model.register_forward_hook(note):
        for start in range(0, len(requests), batch * samples):
            place = 0
            replies += [output.token_ids for _, output in sorted(engine.generate(requests[start:][: batch * samples]))]
    return replies, entropies
