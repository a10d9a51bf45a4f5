"""A random two-layer Qwen3 with Qwen3's real chat template, built with no download."""

import json
from importlib.resources import files
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    PreTrainedTokenizerFast,
    Qwen3Config,
    Qwen3ForCausalLM,
)


def tiny_tokenizer():
    """One token for each byte, so any text survives a round trip."""
    vocabulary = {piece: index for index, piece in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    backend.add_tokens(["<think>", "</think>"])  # as in Qwen3, these are not special, and so survive decoding
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    tokenizer.chat_template = (files("trl") / "chat_templates" / "qwen3.jinja").read_text(encoding="utf-8")
    return tokenizer


def save_tiny_model(folder, *, chat=True, max_length=16384, seed=0, terse=False, kv_heads=1, hidden_size=32):
    """A `terse` model ends its turn after a few tokens, so that its rewrites are not all cut off."""
    tokenizer = tiny_tokenizer()
    if not chat:
        tokenizer.chat_template = None
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=kv_heads,
        head_dim=64,  # the smallest that vLLM takes
        max_position_embeddings=max_length,
        initializer_range=0.1,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=False,
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = Qwen3ForCausalLM(config)
    if terse:
        model.model.embed_tokens.weight.data[:, 0] = 4.0
        model.lm_head.weight.data[:, 0] = 0.0
        model.lm_head.weight.data[tokenizer.eos_token_id, 0] = 1.0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def add_sampling_defaults(folder):
    """Settings in the model's `generation_config.json`, each of which would show in its samples. Returns the file's."""
    path = Path(folder) / "generation_config.json"
    defaults = json.loads(path.read_text()) | {
        "do_sample": True,
        "temperature": 0.1,
        "top_k": 2,
        "top_p": 0.1,
        "min_p": 0.9,
        "typical_p": 0.2,
        "repetition_penalty": 2.0,
        "presence_penalty": 2.0,
        "frequency_penalty": 2.0,
        "no_repeat_ngram_size": 1,
        "suppress_tokens": list(range(128)),
        "forced_eos_token_id": 200,
        "max_new_tokens": 2,
    }
    del defaults["_from_model_config"]  # with it, transformers drops the keys that only vLLM knows
    path.write_text(json.dumps(defaults))
    return defaults


def save_tiny_judge(folder, max_length=64):
    """A random classifier of pairs."""
    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=max_length,
        initializer_range=1.0,
        id2label=dict(enumerate(["contradiction", "ENTAILMENT", "neutral"])),
        **sizes,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertForSequenceClassification(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


QWEN3 = {  # hidden size, feed-forward size, layers, heads, and whether the embedding is the head
    "0.6B": (1024, 3072, 28, 16, True),
    "1.7B": (2048, 6144, 28, 16, True),
    "8B": (4096, 12288, 36, 32, False),
}


def qwen3_config(size):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "tie_word_embeddings")
    sizes = dict(zip(names, QWEN3[size], strict=True))
    return Qwen3Config(**sizes, num_key_value_heads=8, max_position_embeddings=40960, dtype="bfloat16")


def save_shape_of_qwen3(folder, size="8B"):
    """With no weights, which `clpo check` does not read."""
    qwen3_config(size).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder
