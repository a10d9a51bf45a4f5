"""`-m tests.distributed.launched_levers OUT`: an 8-bit cache and an fp32 head in a real vLLM engine.

Each case has two rollouts, from different weights and with a sleep between them. The engine's log-probabilities are
compared with transformers' in float32: as they are, with keys and values rounded to 8 bits, or with logits in 16.
"""

import json
import sys
from copy import deepcopy
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AttentionInterface, AutoModelForCausalLM, TrainerCallback
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from clpo_trl import CLPOConfig, CLPOTrainer
from tests.distributed.launched_lora import assign, log_probs
from tests.rig import dist_cpu_shim
from tests.scripted import dataset, settings

CACHE, HEAD = {"kv_cache_dtype": "fp8"}, {"hf_overrides": {"head_dtype": "float32"}}
WIDE_HEAD = {"bf16": True, "cast_lm_head_to_fp32": True}
CASES = {
    "cache": {"model": "untied", "vllm_engine_kwargs": CACHE | {"dtype": "float32"}},
    "head": {"model": "tied", "vllm_engine_kwargs": HEAD} | WIDE_HEAD,
    "both with LoRA": {"model": "untied", "vllm_engine_kwargs": CACHE | HEAD, "lora": True} | WIDE_HEAD,
}


def attend_in_8_bits(module, query, key, value, *args, **kwargs):
    key, value = (its.to(torch.float8_e4m3fn).float() for its in (key, value))
    return sdpa_attention_forward(module, query, key, value, *args, **kwargs)


@torch.no_grad()
def set_weights(model, seed):
    """The first column of the embedding and the head adds over 100 to each logit, where bfloat16 steps by 1."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in sorted(model.named_parameters()):
        value = 0.2 * torch.randn(weight.shape, generator=generator) if weight.dim() == 2 else torch.ones(weight.shape)
        if "embed_tokens" in name or "lm_head" in name:
            value[:, 0] = 4
        elif name.endswith("model.norm.weight"):
            value[0] = 16
        if weight.requires_grad:
            assign(weight, value.bfloat16().float())


class NewWeights(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **kwargs):
        set_weights(model, seed=1 + state.global_step)


def measure(folder, model, lora=False, **options):
    source = str(folder.parent / model)
    adapter = LoraConfig(r=8, lora_alpha=8, target_modules="all-linear") if lora else None
    references = {}
    for name, attention in {"exact": "sdpa", "8-bit cache": "8 bits", "16-bit head": "sdpa"}.items():
        model = AutoModelForCausalLM.from_pretrained(source, attn_implementation=attention)
        if name == "16-bit head":
            model.lm_head.register_forward_hook(lambda module, inputs, logits: logits.bfloat16().float())
        references[name] = get_peft_model(model, deepcopy(adapter)) if lora else model
    run = {"restructure": "none", "max_steps": 2, "learning_rate": 0.0, "optim": "adamw_torch", "use_vllm": True}
    run |= {"vllm_max_model_length": 128, "vllm_enable_sleep_mode": True, "vllm_tensor_parallel_size": 2}
    run |= {"max_completion_length": 8, "gradient_accumulation_steps": 2}
    trainer = CLPOTrainer(
        source,
        lambda prompts, **_: [float(n % 2) for n in range(len(prompts))],
        CLPOConfig(**settings(folder, 4, **run | options)),
        dataset([f"a prompt that fills a block of the prefix cache {n}" for n in range(4)], chat=False),
        peft_config=adapter,
        callbacks=[NewWeights()],
    )
    gaps, sample = {name: [] for name in references}, trainer._sampler.sample

    def watch(orders):
        groups = sample(orders)
        samples = [sample for group in groups for sample in group]
        found = torch.cat([torch.tensor(sample.log_probs) for sample in samples])
        for name, model in references.items():
            set_weights(model, seed=1 + trainer.state.global_step)
            gaps[name].append(float((found - log_probs(model, samples)).abs().mean()))
        return groups

    trainer._sampler.sample = watch
    trainer.train()
    key, engine = "sampling/sampling_logp_difference/mean", trainer.vllm_generation.llm.llm_engine
    gaps["trainer"] = [entry[key] for entry in trainer.state.log_history if key in entry]
    config = engine.vllm_config
    return gaps | {"sequences": config.scheduler_config.max_num_seqs, "cache": config.cache_config.cache_dtype}


def main():
    out = Path(sys.argv[1])
    dist_cpu_shim.apply()
    AttentionInterface.register("8 bits", attend_in_8_bits)
    results = {name: measure(out / name, **case) for name, case in CASES.items()}
    if torch.distributed.get_rank() == 0:
        (out / "result.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
