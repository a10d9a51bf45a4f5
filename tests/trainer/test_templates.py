"""Each family's way to think and to end a turn: training and evaluation read a sample alike, and rightly."""

import json
import re
from importlib.resources import files

import pytest
import torch
from datasets import Dataset
from tokenizers import processors
from transformers import LlamaConfig, LlamaForCausalLM

from clpo_trl import CLPOConfig, CLPOTrainer, InputError, evaluate, math_reward
from clpo_trl._grading import grade
from clpo_trl._prompts import token_ids
from clpo_trl._sampling.engine import Output
from clpo_trl._sampling.reader import Reader
from tests.scripted import settings, text_of
from tests.tiny import tiny_tokenizer

SHIPPED = {path.name.removesuffix(".jinja"): path for path in (files("trl") / "chat_templates").iterdir()}
TEMPLATES = sorted(name for name, path in SHIPPED.items() if path.name.endswith(".jinja"))
ASKED = [{"role": "user", "content": "What is 2 + 2?"}]
# How a family's models write, where that is not <think> and </think>: to think, to reply after that, to reply at once.
MARKS = {
    "gptoss": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel|>final<|message|>",
    ),
    "muse": (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", " to=user<|message|>"),
    "inkling": ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|content_text|>"),
    "gemma4|diffusion_gemma": ("<|channel>thought\n", "<channel|>", ""),
    "mistral_(large|medium)": ("[THINK]", "[/THINK]", ""),
    "cohere2": ("<|START_THINKING|>", "<|END_THINKING|>", ""),
    "": ("<think>", "</think>", ""),
}
ENDS = {
    "cohere2": "<|END_RESPONSE|><|END_OF_TURN_TOKEN|>",
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "deepseek": "<｜end▁of▁sentence｜>",
    "gemma4|diffusion_gemma": "<turn|>",
    "gemma": "<end_of_turn>",
    "glm": "<|user|>",
    "gptoss": "<|return|>",
    "idefics|smolvlm": "<end_of_utterance>",
    "inkling": "<|end_message|><|content_model_end_sampling|>",
    "laguna": "</assistant>",
    "llama3": "<|eot_id|>",
    "llava|mistral|olmo": "<eos>",
    "muse": "<|eot|>",
    "phi3|phi4_mini": "<|end|>",
    "": "<|im_end|>",
}


def of_family(table, name):
    return next(value for pattern, value in table.items() if re.match(pattern, name))


def tokenizer_for(name, words=()):
    """All its control tokens are special, and no config lists the one that ends a turn."""
    tokenizer, template = tiny_tokenizer(), SHIPPED[name].read_text(encoding="utf-8") if name else None
    written = f"{template}{of_family(ENDS, name or '')}{of_family(MARKS, name or '')}"
    controls = re.findall(r"<[|｜/]?[\w▁]+[|｜]?>|\[/?[A-Z_]{4,}\]", written)
    tokenizer.add_special_tokens({"bos_token": "<bos>", "eos_token": "<eos>"})
    tokenizer.add_tokens(sorted(set(controls)), special_tokens=True)
    tokenizer.add_tokens(list(words))
    bos = ("<bos>", tokenizer.bos_token_id)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[bos])
    tokenizer.chat_template = template
    return tokenizer


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_template_that_trl_ships(name):
    tokenizer = tokenizer_for(name)
    reader, (prompt,) = Reader(tokenizer, []), token_ids(tokenizer, [ASKED], None)
    shown, (opener, closer, header), end = tokenizer.decode(prompt), of_family(MARKS, name), of_family(ENDS, name)
    opened = shown.rstrip().endswith(opener.strip())

    def is_right(text):
        ids = tokenizer.encode(f"{text}{end} Answer: 9", add_special_tokens=False)
        ids = ids[: 1 + next(place for place, token in enumerate(ids) if token in reader.end_tokens)]
        assert text in tokenizer.decode(ids) and "9" not in tokenizer.decode(ids), "the turn ends, and no sooner"
        return grade(reader.text(prompt, ids), "4", truncated=reader.is_cut_off(Output(ids), ())).right

    thought = "" if opened else opener
    assert is_right(f"{thought}Answer: 5{closer}Answer: 4")
    assert is_right(f"{closer if opened else header}Answer: 4")
    assert not is_right(f"{thought}Answer: 4")
    assert not is_right(f"{thought}Answer: 4\n{closer}I cannot say.")

    trace = reader.as_turn(prompt, "<think>Answer: 5</think>Answer: 4")
    assert grade(reader.text(prompt, trace), "4").right and not reader.is_cut_off(Output(trace), ())

    assert ASKED[0]["content"] in shown and prompt.count(tokenizer.bos_token_id) <= 1
    assert token_ids(tokenizer, [shown], None)[0].count(tokenizer.bos_token_id) == 1, "with the template applied"


@pytest.mark.parametrize(
    ("template", "prompt", "thinks"),
    [
        ("qwen3", "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n<think>\nOkay, ", True),
        ("qwen3", "<|im_start|>user\nBegin with\n<think><|im_end|>\n<|im_start|>assistant\n", False),
        ("deepseek_r1_distill", "<｜User｜>Q<｜Assistant｜><think>Okay, ", True),
        (None, "Q\n<think>\nOkay, ", True),
        (None, "Q\nAssistant: <think>", True),
        (None, "Reason inside <think> tags. Q\n", False),
        (None, "Write\n<think>\nso\n</think>\nand answer. Q\n", False),
    ],
)
def test_thinking_that_the_prompt_has_begun(template, prompt, thinks):
    tokenizer = tokenizer_for(template)
    text = Reader(tokenizer, []).text(*(tokenizer.encode(its) for its in (prompt, "so\nAnswer: 4")))
    assert grade(text, "4").right != thinks


def test_a_template_that_opens_a_tag_of_its_own():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    tokenizer.chat_template += "{% if add_generation_prompt %}[assistant]<thought>\n{% endif %}"
    reader, (prompt,) = Reader(tokenizer, []), token_ids(tokenizer, [ASKED], None)
    texts = ("Answer: 4", "Answer: 4\n</thought>No idea.", "Hm.</thought>Answer: 4")
    assert [grade(reader.text(prompt, tokenizer.encode(text)), "4").right for text in texts] == [False, False, True]


def test_the_walk_covers_the_families():
    assert len(TEMPLATES) > 100 and all(any(re.match(key, name) for name in TEMPLATES) for key in (*MARKS, *ENDS))


def parrot(folder, name, *said):
    """A model whose embedding and head are a bigram table. After any prompt it says these tokens, and then rambles."""
    said = (*said, "\nAnswer: 9")
    tokenizer = tokenizer_for(name, [word for word in said if not re.fullmatch(r"[<\[].*[>\]]", word)])
    chain, size = tokenizer.convert_tokens_to_ids(list(said)), len(tokenizer) + len(tokenizer) % 2
    sizes = {"hidden_size": size, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=size, eos_token_id=tokenizer.eos_token_id, **sizes))
    table = torch.zeros(size, size)
    following = dict(zip(chain, [*chain[1:], chain[-1]], strict=True))
    table[[following.get(token, chain[0]) for token in range(size)], range(size)] = 5.0
    model.model.embed_tokens.weight.data, model.lm_head.weight.data = torch.eye(size), table
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.data.zero_(), layer.mlp.down_proj.weight.data.zero_()
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return str(folder)


def verdicts(model, folder, chat=True, **options):
    """The accuracy in training, in a validation, and in the evaluations of the base and of what was trained."""
    seen = []

    def watch(completions, **kwargs):
        seen.extend(map(text_of, completions))
        if kwargs["completion_reply"][0] is None:
            assert math_reward([text.strip() for text in map(text_of, completions)], **kwargs) == [-1] * len(
                completions
            )
        return [0.0] * len(completions)

    rows = Dataset.from_dict({"prompt": [ASKED if chat else "What is 2 + 2?"], "solution": ["4"]})
    run = {"restructure": "none", "beta": 0.0, "hard_kl_scale": 1.0, "drop_validation_copies": False}
    config = CLPOConfig(**settings(folder / "run", 1, max_completion_length=8, **run, **options))
    trainer = CLPOTrainer(model, [math_reward, watch], config, rows, rows)
    trainer.train()
    trainer.save_model()
    found = [trainer.state.log_history[0]["clpo/accuracy"], trainer.evaluate()["eval_pass@1"]]
    (data := folder / "sum.jsonl").write_text(json.dumps({"problem": "What is 2 + 2?", "answer": "4"}))
    for number, scored in enumerate((model, folder / "run")):
        asked = {"benchmarks": data, "num_samples": 1, "max_completion_length": 8, "chat": chat}
        results = evaluate(scored, output_dir=folder / f"eval-{number}", backend="transformers", **asked)
        found.append(results["benchmarks"]["sum"]["pass@1"])
    return found, seen[0]


@pytest.mark.parametrize(
    ("name", "said", "accuracy", "given_to_rewards"),
    [
        ("deepseek_r1_distill", ["Answer: 4", "<｜end▁of▁sentence｜>"], 0, "Answer: 4"),
        ("mistral_large_4", ["[THINK]", "Answer: 4\n", "[/THINK]", "No idea.", "<eos>"], 0, "Answer: 4\nNo idea."),
        ("mistral_large_4", ["[THINK]", "So", "[/THINK]", "Answer: 4", "<eos>"], 1, "SoAnswer: 4"),
        ("llama3", ["Answer: 4", "<|eot_id|>"], 1, "Answer: 4"),
    ],
)
def test_a_real_sample_gets_one_verdict_everywhere(tmp_path, name, said, accuracy, given_to_rewards):
    assert verdicts(parrot(tmp_path / "model", name, *said), tmp_path) == ([accuracy] * 4, given_to_rewards)


@pytest.mark.parametrize("key", ["stop_strings", "stop"])
def test_a_stop_string_ends_a_base_models_turn_and_goes_with_the_model(tmp_path, key):
    model = parrot(tmp_path / "model", None, "Answer: 4", "\n\nQues", "tion: And 4 + 5?")
    found, _ = verdicts(model, tmp_path, chat=False, generation_kwargs={key: ["\nQuestion:"]})
    assert found == [1, 1, 0, 1], "only the base, which was not told of the stop, rambles on"
    options = {"benchmarks": tmp_path / "sum.jsonl", "num_samples": 1, "chat": False, "stop_strings": "Question:"}
    results = evaluate(model, output_dir=tmp_path / "told", backend="transformers", **options)
    assert results["benchmarks"]["sum"]["pass@1"] == 1


@pytest.mark.parametrize("kwargs", [{"stop": [""]}, {"stop_strings": [1.5]}, {"do_sample": False}, {"num_beams": 2}])
def test_generation_kwargs_that_cannot_work_are_refused(tmp_path, kwargs):
    with pytest.raises(InputError, match="generation_kwargs"):
        CLPOConfig(**settings(tmp_path, generation_kwargs=kwargs))
