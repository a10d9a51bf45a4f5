"""The benchmarks' quick sampling and shared prefixes give what transformers gives."""

from contextlib import nullcontext
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from trl.trainer.utils import add_fused_lm_head

from benchmarks import engine
from benchmarks.real_model.prefixes import share_prefixes
from clpo_trl._config import _cpu_has_bf16
from clpo_trl._sampling.engine import Request
from clpo_trl._sampling.transformers_engine import TransformersEngine

PAD = END = 0
PROMPTS = [[3, 4, 5], [3, 4, PAD, 6, 7], [8], [3, 4, 5]]


@pytest.fixture(params=[("qwen3", 6), ("qwen3", 2), ("llama", 2)], ids=str)
def model(request):
    torch.manual_seed(0)
    (kind, shared), sizes = request.param, {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": shared, "head_dim": 8, "vocab_size": 12}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, pad_token_id=PAD, eos_token_id=END, **sizes))
    for parameter in model.parameters():  # the norms' gains start at 1, where a forgotten one would not show
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize(("packed", "rounding"), [(None, 1e-4), (torch.float32, 1e-4), (torch.bfloat16, 0.03)], ids=str)
def test_the_engine_gives_the_models_own_probabilities(model, packed, rounding):
    if packed is torch.bfloat16 and not _cpu_has_bf16():
        pytest.skip("this CPU has no bfloat16")
    if packed and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    ids = torch.tensor([[PAD] * (5 - len(prompt)) + prompt for prompt in PROMPTS * 4])
    mask = torch.tensor([[0] * (5 - len(prompt)) + [1] * len(prompt) for prompt in PROMPTS * 4])
    replies, entropies = engine.sample(model, ids, mask, 12, temperature=0.8, packed=packed)
    assert 0 < (replies[:, -2] == END).sum() < len(ids), "some rows end early, and others go on"
    for prompt, reply, its in zip(PROMPTS * 4, replies.tolist(), entropies, strict=True):
        length = reply.index(END) + 1 if END in reply else len(reply)
        logits = model(torch.tensor([prompt + reply[: length - 1]])).logits[0, -length:]
        assert torch.allclose(torch.special.entr((logits / 0.8).softmax(-1)).sum(-1), its[:length], atol=rounding)

    drawn = engine.sample(model, ids[:1].expand(4000, -1), mask[:1].expand(4000, -1), 1, packed=packed)[0]
    expected = model(torch.tensor(PROMPTS[:1])).logits[0, -1].softmax(-1)
    assert (drawn.flatten().bincount(minlength=12) / 4000 - expected).abs().max() < 0.02


def test_each_request_gets_from_it_what_it_gets_from_transformers(model):
    ways = product(PROMPTS, (2, 9), (0.0, 0.2, 1.0), ((), (END,), (END, 5)))
    requests = [Request(ids, limit, heat, seed, stops) for seed, (ids, limit, heat, stops) in enumerate(ways)]
    usual = TransformersEngine(lambda: nullcontext(model), model.device, SimpleNamespace(pad_token_id=PAD), {})
    expected = dict(usual.generate(requests))
    assert dict(engine.Engine(model).generate(requests)) == expected
    assert len({len(output.token_ids) for output in expected.values()}) > 4


def test_shared_prefixes_change_no_log_probability_and_no_gradient(model):
    ids = torch.tensor([prompt + [PAD] * (6 - len(prompt)) for prompt in PROMPTS])
    labels, weights = torch.full_like(ids, -100), torch.randn(ids.shape)
    for its, prompt in zip(labels, PROMPTS, strict=True):
        its[: len(prompt)][-2:].random_(12)
    add_fused_lm_head(model, 0.8, outputs=("log_probs", "entropy"))

    def outcome():
        output = model(input_ids=ids, shift_labels=labels, fused_lm_head=True)
        gradient = torch.autograd.grad((output.log_probs * weights).sum(), model.parameters())
        return output.log_probs, output.entropy, *gradient

    expected, read = outcome(), []
    share_prefixes(model)
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, output: read.append(inputs[0].numel()))
    torch.testing.assert_close(outcome(), expected, atol=1e-4, rtol=1e-4)
    assert read == [7]
