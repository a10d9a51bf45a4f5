"""`-m tests.distributed.launched_lora OUT CASES`: how much of a small adapter a real vLLM engine samples from.

A case has a model, and options of the adapter and of the run. Its share is the engine's change to the base's
log-probabilities, projected on the adapter's change, which is computed in float32.
"""

import json
import os
import sys
import warnings
from copy import deepcopy
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback

from clpo_trl import CLPOConfig, CLPOTrainer
from tests.rig import dist_cpu_shim
from tests.scripted import dataset, settings
from tests.tiny import tiny_tokenizer

SIZE = 2e-5
"""Of the adapter's change to a weight. bfloat16 steps by 1.2e-4 at the size of the base's."""


def save_wide_model(folder, kind="qwen3", **options):
    """All tokens' embeddings share a direction, as a real model's activations do, so a small change adds up."""
    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 1024, "intermediate_size": 128, "num_hidden_layers": 1, "head_dim": 64}
    sizes |= {"vocab_size": len(tokenizer), "num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model(kind, **sizes | options)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)
    for layer in (module for module in model.model.layers.modules() if isinstance(module, torch.nn.Linear)):
        layer.weight.data = 0.02 * layer.weight.sign() + layer.weight.data / 10
    model.model.embed_tokens.weight.data += 0.04
    model.lm_head.weight.data *= 3
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def set_adapter(model, seed):
    """A new small adapter of rank 1, also where the weights are sharded."""
    generator = torch.Generator().manual_seed(seed)
    for _, layer in sorted(model.named_modules()):
        if hasattr(layer, "lora_A"):
            rank, signs = layer.r["default"], torch.randn(layer.out_features, 1, generator=generator).sign()
            assign(layer.lora_A["default"].weight, torch.full((rank, layer.in_features), 1 / 32))
            assign(layer.lora_B["default"].weight, signs.repeat(1, rank) * 32 * SIZE / rank / layer.scaling["default"])


def assign(parameter, value):
    if hasattr(parameter, "ds_id"):
        from deepspeed import zero

        with zero.GatheredParameters([parameter], modifier_rank=0):
            parameter.copy_(value)
    elif hasattr(parameter, "device_mesh"):
        parameter.copy_(torch.distributed.tensor.distribute_tensor(value, parameter.device_mesh, parameter.placements))
    else:
        parameter.copy_(value)


@torch.no_grad()
def log_probs(model, samples):
    """The prompts are equally long."""
    rows = pad_sequence([torch.tensor([*its.prompt_ids, *its.token_ids]) for its in samples], batch_first=True).long()
    found = model(rows[:, :-1]).logits.log_softmax(-1).gather(2, rows[:, 1:, None])[..., 0]
    return torch.cat([row[len(its.prompt_ids) - 1 :][: its.length] for row, its in zip(found, samples, strict=True)])


class NewAdapter(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **kwargs):
        set_adapter(model, seed=state.global_step)


def measure(folder, source, lora=None, as_object=False, **options):
    """Two rollouts and a validation, each of another adapter, on the same prompts."""
    config = LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | (lora or {}))
    base = AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    exact = get_peft_model(deepcopy(base), deepcopy(config))
    model = source
    if as_object:
        model, config = get_peft_model(AutoModelForCausalLM.from_pretrained(source, dtype="bfloat16"), config), None
    else:
        options["model_init_kwargs"] = {"dtype": "bfloat16"}
    run = {"restructure": "none", "max_steps": 2, "learning_rate": 0.0, "optim": "adamw_torch", "use_vllm": True}
    run |= {"vllm_max_model_length": 256, "per_device_eval_batch_size": 16, "max_completion_length": 16}
    run["gradient_accumulation_steps"] = 4 // int(os.environ.get("WORLD_SIZE", 1))
    problems = dataset([f"{'a prompt that fills a block of the prefix cache ' * 3}{n}" for n in range(4)], chat=False)
    with warnings.catch_warnings(record=True) as caught:
        trainer = CLPOTrainer(
            model,
            lambda prompts, **_: [float(n % 2) for n in range(len(prompts))],
            CLPOConfig(**settings(folder, 4, **run | options)),
            problems,
            problems,
            peft_config=config,
            callbacks=[NewAdapter()],
        )
    shares, sample = [], trainer._sampler.sample

    def watch(orders, **options):
        groups = sample(orders, **options)
        samples = [sample for group in groups for sample in group]
        set_adapter(exact, seed=trainer.state.global_step)
        start = log_probs(base, samples)
        meant = log_probs(exact, samples) - start
        found = torch.cat([torch.tensor(sample.log_probs) for sample in samples]) - start
        shares.append(float(found @ meant / (meant @ meant)))
        return groups

    trainer._sampler.sample = watch
    trainer.train()
    set_adapter(trainer.model, seed=2)  # as when the best checkpoint is loaded
    trainer.evaluate()
    return {
        "shares": shares,
        "backend": trainer.accelerator.distributed_type.value,
        "adapters": list(trainer.model.peft_config),
        "warnings": [str(warning.message) for warning in caught],
    }


def main():
    out, cases = Path(sys.argv[1]), json.loads(sys.argv[2])
    dist_cpu_shim.apply()
    results = {name: measure(out / name, **case) for name, case in cases.items()}
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        (out / "result.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
