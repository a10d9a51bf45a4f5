"""Tiny random models of other families than Qwen3, and checkpoints that do not load whole."""

import json
from pathlib import Path

import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from tests.tiny import tiny_tokenizer

WRAPPERS = ("Qwen3_5ForConditionalGeneration", "Mistral3ForConditionalGeneration")
_TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.1}
_HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
_VISION = {"hidden_size": 16, "intermediate_size": 16}


def family(name, **options):
    """A model of the class with this name, and for a wrapper its processor's settings."""
    tokenizer, kind = tiny_tokenizer(), getattr(transformers, name)
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    text, processor = _TEXT | _HEADS | tokens | options, None
    if name == "Qwen3_5ForConditionalGeneration":
        text |= {"layer_types": ["full_attention"] * 2}
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
        vision = _VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 32, "num_position_embeddings": 4}
        processor = {"processor_class": "Qwen3VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}
    elif name == "Mistral3ForConditionalGeneration":
        vision = _VISION | {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 16, "image_size": 28}
        processor = {"processor_class": "PixtralProcessor", "image_processor_type": "PixtralImageProcessor"}
    parts = {"text_config": text, "vision_config": vision, "tie_word_embeddings": False} if processor else text
    parts = {key: value for key, value in parts.items() if value is not None}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return kind(kind.config_class(**parts)), processor


def save_family(folder, name, **options):
    """A wrapper gets a processor's files, and only those hold its chat template."""
    (model, processor), tokenizer = family(name, **options), tiny_tokenizer()
    model.save_pretrained(folder)
    if processor:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
        Path(folder, "chat_template.json").write_text(json.dumps({"chat_template": tokenizer.chat_template}))
        tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    return str(folder)


def adapted(model, **options):
    """The model with an adapter that has moved from its start, as by training."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = get_peft_model(model, LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj"]} | options))
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.3 * torch.randn_like(weight)
    return model.eval()


def edit_tensors(folder, change):
    (path,) = Path(folder).glob("*.safetensors")
    save_file(change({name: its.clone() for name, its in load_file(path).items()}), path, {"format": "pt"})
    return str(folder)


def renamed(tensors):
    return {f"actor.{name}": tensor for name, tensor in tensors.items()}


def one_short(tensors):
    del tensors[max(name for name in tensors if "q_proj" in name)]
    return tensors
