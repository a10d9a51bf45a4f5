"""A base model of the testbed: a Qwen3 of 345k parameters, trained from scratch on sloppy solutions and rewrites."""

import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from benchmarks.learning import task

STEPS, BATCH, PEAK_RATE = 3500, 32, 3e-3


def word_tokenizer() -> PreTrainedTokenizerFast:
    words = ["<pad>", "<eos>", "<unk>", *task.WORDS]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")


def untrained() -> Qwen3ForCausalLM:
    tokenizer = word_tokenizer()
    shape = {"num_hidden_layers": 3, "hidden_size": 96, "intermediate_size": 256, "max_position_embeddings": 128}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 24}
    special = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    return Qwen3ForCausalLM(Qwen3Config(vocab_size=len(tokenizer), **shape, **heads, **special))


def train_base(folder: Path, seed: int) -> None:
    """The seed draws the first weights. All bases read the same examples."""
    torch.manual_seed(seed)
    model, tokenizer, draw = untrained(), word_tokenizer(), random.Random("base")
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_RATE, total_steps=STEPS)
    for _ in range(STEPS):
        examples = [task.pretraining_example(draw) for _ in range(BATCH)]
        texts = [f"{prompt} {reply} <eos>" for prompt, reply in examples]
        ids = tokenizer(texts, padding=True, return_tensors="pt")["input_ids"]
        in_prompt = torch.arange(ids.size(1)) < torch.tensor([[len(prompt.split())] for prompt, _ in examples])
        model(ids, labels=ids.masked_fill(in_prompt | (ids == tokenizer.pad_token_id), -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    draft = folder.with_suffix(".tmp")
    model.save_pretrained(draft)
    tokenizer.save_pretrained(draft)
    draft.rename(folder)
