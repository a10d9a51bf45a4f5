"""`python benchmarks/lora_rounding.py FILE`: how much of a LoRA adapter survives a merge into 16-bit weights.

Trains an adapter with the settings of `recipes/qwen3-8b/lora.yaml` on the text of a JSONL file, one row a step, and
compares the merged model with the unmerged one on three other rows. It takes some three minutes on one CPU core.
With `--vllm` it also asks a bfloat16 engine about 20 rows, with the adapter merged and unmerged, and beside it the
trainer's own bfloat16 pass. Both of those round each layer's output, which also takes some of a small adapter back.
"""

import argparse
import json
import os
import tempfile
from copy import deepcopy
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from transformers import AutoModelForCausalLM, AutoTokenizer

STEPS = (10, 40, 100)


@torch.no_grad()
def log_probs(model, rows):
    return torch.cat([model(x).logits[0, :-1].float().log_softmax(-1).gather(1, x[0, 1:, None])[:, 0] for x in rows])


@torch.no_grad()
def merge(policy, base, dtype):
    """The merged model, in float32 but with weights that `dtype` can hold, and the share of the change that is left."""
    merged, kept, whole = deepcopy(base), 0.0, 0.0
    for name, layer in policy.get_base_model().named_modules():
        if isinstance(layer, LoraLayer):
            weight, change = layer.get_base_layer().weight, layer.get_delta_weight("default")
            rounded = merged.get_submodule(name).weight.copy_((weight + change).to(dtype))
            kept += float(((rounded - weight.to(dtype)) * change).sum())
            whole += float(change.square().sum())
    return merged, kept / whole


def start_engine(model):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM

    return LLM(model, dtype="bfloat16", max_model_len=128, enable_lora=True, max_lora_rank=32, enforce_eager=True)


def engine_log_probs(engine, weights, rows, adapter=None):
    from vllm import SamplingParams

    narrow = ((name, parameter.data.bfloat16()) for name, parameter in weights.named_parameters())
    engine.apply_model(lambda model: model.load_weights(narrow))
    prompts = [{"prompt_token_ids": row[0].tolist()} for row in rows]
    params = SamplingParams(max_tokens=1, prompt_logprobs=0)
    outputs = engine.generate(prompts, params, lora_request=adapter, use_tqdm=False)
    pairs = (pair for out in outputs for pair in zip(out.prompt_token_ids[1:], out.prompt_logprobs[1:], strict=True))
    return torch.tensor([entry[token].logprob for token, entry in pairs])


def bf16_change(policy, rows):
    """The adapter's change to the log-probabilities, as the recipe computes them in training."""
    model = deepcopy(policy)
    for parameter in (p for p in model.parameters() if not p.requires_grad):
        parameter.data = parameter.data.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        with model.disable_adapter():
            start = log_probs(model, rows)
        return log_probs(model, rows) - start


def report_engine(engine, policy, base, rows, step):
    from vllm.lora.request import LoRARequest

    meant, start = log_probs(policy, rows) - log_probs(base, rows), engine_log_probs(engine, base, rows)
    with tempfile.TemporaryDirectory() as folder:
        policy.save_pretrained(folder)
        unmerged = engine_log_probs(engine, base, rows, LoRARequest(str(step), step, folder))
    merged = engine_log_probs(engine, merge(policy, base, torch.bfloat16)[0], rows)
    changes = {"vLLM, merged": merged - start, "vLLM, unmerged": unmerged - start, "trainer": bf16_change(policy, rows)}
    for name, found in changes.items():
        share = found @ meant / (meant @ meant)
        error = (found - share * meant).std() / meant.norm()
        print(f"{step:>5}  {name:<14}  {'':>7}  {f'{share:.0%} ± {error:.0%}':>17}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="at least 200 rows, such as GSM8K's training set")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--vllm", action="store_true")
    args = parser.parse_args()
    engine = start_engine(args.model) if args.vllm else None
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    texts = [" ".join(map(str, json.loads(line).values())) for line in args.file.read_text().splitlines()[:200]]
    rows = [torch.tensor([tokenizer.encode(text)[:80]]) for text in texts]
    held_out = rows[-3:]

    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).eval()
    policy = get_peft_model(deepcopy(base), LoraConfig(r=32, lora_alpha=32, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in policy.parameters() if p.requires_grad], lr=1e-5, weight_decay=0)
    start = log_probs(base, held_out)
    print("steps  dtype           weights  log-probabilities")
    for step in range(1, max(STEPS) + 1):
        policy(rows[step], labels=rows[step]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        for dtype in (torch.bfloat16, torch.float16) if step in STEPS else ():
            merged, share = merge(policy, base, dtype)
            meant, found = log_probs(policy, held_out) - start, log_probs(merged, held_out) - start
            print(f"{step:>5}  {dtype!s:<14}  {share:>7.0%}  {float(found @ meant / (meant @ meant)):>17.0%}")
        if engine and step in STEPS:
            report_engine(engine, policy, base, rows[-20:], step)


if __name__ == "__main__":
    main()
