"""The transformers engine: each request is sampled on its own terms, whatever shares its call."""

from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from peft import PrefixTuningConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

from clpo_trl._sampling.engine import Request
from clpo_trl._sampling.transformers_engine import TransformersEngine
from tests.families import WRAPPERS, adapted, family

PROMPTS = [[3, 4, 5, 6, 7, 8], [9, 8], [3, 4, 5, 6, 7, 8], [9, 8], [7, 7, 5], [9, 8]]
LIMITS = [3, 20, 7, 1, 19, 5]
UNLIKE = [Request(ids, limit, 1.0, seed) for seed, (ids, limit) in enumerate(zip(PROMPTS, LIMITS, strict=True))]
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8, "linear_value_head_dim": 8}
MODELS = {
    "MistralForCausalLM": {"sliding_window": 4},
    "GPT2LMHeadModel": {},
    "MixtralForCausalLM": {},
    "MambaForCausalLM": {},
    "Qwen3_5ForCausalLM": HYBRID,
    **{name: {} for name in WRAPPERS},
}


@pytest.fixture(scope="module")
def sample(tiny_model):
    tiny, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_model), AutoTokenizer.from_pretrained(tiny_model)

    def sample(requests, model=tiny, batch_size=10**6, **options):
        engine = TransformersEngine(lambda: nullcontext(model), model.device, tokenizer, options, batch_size)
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


def reads_of(model):
    shapes = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, out: shapes.append(tuple(ids[0].shape)))
    return shapes


@pytest.mark.parametrize("name", MODELS)
def test_each_prompt_is_read_once_and_no_row_after_its_end(sample, name):
    model = family(name, **MODELS[name])[0].eval()
    expected, shapes = sample(UNLIKE, model, batch_size=1, use_cache=False), reads_of(model)
    assert sample(UNLIKE, model) == expected
    assert shapes == [(3, 6), *((sum(limit > place for limit in LIMITS), 1) for place in range(1, 20))]


@pytest.mark.parametrize(
    ("name", "sizes", "options"),
    [
        ("Qwen3ForCausalLM", {}, {"cache_implementation": "static"}),
        ("MiniMaxForCausalLM", {}, {}),
        ("RecurrentGemmaForCausalLM", {"num_hidden_layers": 3, "lru_width": 32, "head_dim": 16}, {}),
    ],
)
def test_a_cache_that_cannot_drop_rows_keeps_them(sample, name, sizes, options):
    model, alike = family(name, **sizes)[0].eval(), [one for one in UNLIKE if one.prompt_ids == [9, 8]]
    assert sample(alike, model, **options) == sample(alike, model, batch_size=1, use_cache=False)


@pytest.mark.parametrize("name", ["Qwen3ForCausalLM", WRAPPERS[0]])
@pytest.mark.parametrize("kind", [PromptTuningConfig, PrefixTuningConfig])
def test_virtual_tokens_come_just_before_each_prompt(sample, name, kind):
    model = get_peft_model(family(name)[0], kind(task_type="CAUSAL_LM", num_virtual_tokens=3)).eval()
    assert sample(UNLIKE, model) == sample(UNLIKE, model, batch_size=1) != sample(UNLIKE, family(name)[0])


def test_a_filter_follows_its_row(sample):
    options = {"repetition_penalty": 5.0, "encoder_repetition_penalty": 3.0, "top_k": 4}
    alike = [one._replace(prompt_ids=one.prompt_ids[:2]) for one in UNLIKE]
    assert sample(alike, **options) == sample(alike, batch_size=1, **options) != sample(alike, top_k=4)
    del options["encoder_repetition_penalty"]  # which transformers lets count the padding
    assert sample(UNLIKE, **options) == sample(UNLIKE, batch_size=1, **options)


def test_a_batch_holds_equal_prompts_together(sample):
    shapes = reads_of(model := family("Qwen3ForCausalLM")[0])
    assert sample(UNLIKE, model, batch_size=3) == sample(UNLIKE, family("Qwen3ForCausalLM")[0])
    assert [shape for shape in shapes if shape[1] > 1] == [(2, 6), (1, 2)]


@pytest.mark.parametrize("frozen", [False, True])
def test_mixed_precision_casts_each_weight_once(sample, frozen):
    model = family("Qwen3ForCausalLM")[0]
    model, head = adapted(model) if frozen else model, list(model.lm_head.weight.shape)
    with torch.autocast("cpu"), torch.profiler.profile(record_shapes=True) as profile:
        sample([Request([5, 6], 4, 1.0, 0)], model)
    assert sum(its.name == "aten::_to_copy" and its.input_shapes[0] == head for its in profile.events()) == 1


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednn_gives_the_same_samples_and_leaves_the_model_as_it_was(sample, monkeypatch):
    model = family("Qwen2ForCausalLM")[0]
    model.model.layers[0].self_attn.v_proj.bias.data.fill_(0.5)
    expected = sample(UNLIKE, model)
    monkeypatch.setattr("clpo_trl._products._LEAST_WEIGHTS", 1)
    monkeypatch.setattr("clpo_trl._products._prefers_onednn", lambda: True)
    with torch.profiler.profile() as profile:
        assert sample(UNLIKE, model) == expected
    assert any(its.key == "aten::mkldnn_linear" for its in profile.key_averages())
    assert not any("forward" in vars(module) for module in model.modules())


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


def test_decoding_goes_without_cudnns_attention_and_the_passes_keep_it(sample):
    seen = []
    with sample.model.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled())):
        sample(UNLIKE)
    assert set(seen) == {False} and torch.backends.cuda.cudnn_sdp_enabled()
