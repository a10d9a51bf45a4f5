"""The transformers engine: each request is sampled on its own terms, whatever shares its call."""

from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

from clpo_trl._sampling.engine import Request
from clpo_trl._sampling.transformers_engine import TransformersEngine


@pytest.fixture(scope="module")
def sample(tiny_model):
    tiny, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_model), AutoTokenizer.from_pretrained(tiny_model)

    def sample(requests, model=tiny, **options):
        engine = TransformersEngine(lambda: nullcontext(model), model.device, tokenizer, options)
        return [output.token_ids for _, output in sorted(engine.generate(requests))]

    sample.model, sample.tokenizer = tiny, tokenizer
    return sample


def test_unlike_requests_share_a_call_and_get_what_they_get_alone(sample):
    plain = Request([5, 6, 7], 12, 1.0, 1)
    (free,) = sample([plain])
    letter = next(place for place, token in enumerate(free) if sample.tokenizer.decode([token]).isascii() and place)
    requests = [
        plain,
        plain._replace(max_tokens=3),
        plain._replace(stop_ids=[free[4]]),
        plain._replace(stop_strings=[sample.tokenizer.decode([free[letter]])]),
        plain._replace(seed=2),
        plain._replace(temperature=0.3),
        Request([9] * 20, 30, 0.0, 1),
    ]
    together = sample(requests)
    assert together == [sample([request])[0] for request in requests]
    assert together[:4] == [free, free[:3], free[:5], free[: letter + 1]] and len(free) == 12
    assert free not in together[4:]


def test_a_sample_can_be_continued(sample):
    (whole,) = sample([Request([5, 6, 7], 10, 0.0, 1)])
    assert sample([Request([5, 6, 7, *whole[:4]], 6, 0.0, 2)]) == [whole[4:]]
    assert whole == sample.model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=10)[0, 3:].tolist()


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(0.3, 0, 1), (0.3, 3, 1), (2.0, 3, 1), (0.1, 0, 0.7)])
def test_the_draw_follows_the_distribution(sample, temperature, top_k, top_p):
    logits = sample.model(torch.tensor([[5]])).logits[0, -1].detach() / temperature
    kept = logits.topk(
        top_k or min(len(logits), 1 + int((logits.softmax(0).sort(descending=True)[0].cumsum(0) < top_p).sum()))
    )
    drawn = sample([Request([5], 1, temperature, n) for n in range(3000)], top_k=top_k, top_p=top_p)
    counts = Counter(ids[0] for ids in drawn)
    assert [counts[token] / 3000 for token in kept.indices.tolist()] == pytest.approx(
        kept.values.softmax(0).tolist(), abs=0.025
    )


def test_a_row_that_has_ended_does_not_run_past_the_models_last_position(sample):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=300, n_positions=16, n_embd=8, n_layer=1, n_head=1)).eval()
    assert list(map(len, sample([Request([5] * 14, 2, 1.0, 0), Request([5], 15, 1.0, 0)], model))) == [2, 15]


def test_sampling_leaves_the_global_generator_alone(sample):
    before = torch.get_rng_state()
    sample([Request([5], 4, 1.0, 0)])
    assert torch.equal(before, torch.get_rng_state())
