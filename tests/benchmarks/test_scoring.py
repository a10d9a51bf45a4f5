"""The entropies that the benchmarks read off the engine's passes."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks.scoring import sample
from tests.families import family


def test_each_drawn_token_counts_once_at_its_place():
    model = family("Qwen3ForCausalLM", vocab_size=8, eos_token_id=None)[0]
    tokenizer = SimpleNamespace(pad_token_id=0, eos_token_id=2)
    prompts = [[3, 4, 5], [6], [7, 3]]
    replies, entropies = sample(model, tokenizer, prompts, 4, 6, 0.8, batch=2)
    assert len(replies) == 12 and len(set(map(len, replies))) > 2
    expected = torch.zeros(6)
    for number, reply in enumerate(replies):
        logits = model(torch.tensor([prompts[number // 4] + reply[:-1]])).logits[0, -len(reply) :].detach()
        expected[: len(reply)] += torch.special.entr((logits / 0.8).softmax(-1)).sum(-1)
    assert entropies == pytest.approx(expected.tolist(), abs=1e-4)
