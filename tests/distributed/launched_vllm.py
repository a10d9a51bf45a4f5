"""`-m tests.distributed.launched_vllm MODEL OUT MODE WEIGHTS SEED [PORT PORT]`: four rollouts on a real vLLM engine.

They ask for 1, 0, G-1 and G+1 rewrites. Each sample's log-probabilities, as the engine reports them, are compared with
the policy's for that prompt: stale weights, or a completion of another prompt, show as a gap. A validation
follows each rollout. `RESUME` names a checkpoint to start from.
"""

import json
import os
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl.methods._rewriting.prompts import RewritePrompts
from clpo_trl.methods._rewriting.records import Draft
from tests.scripted import G, settings

HARD_PER_ROLLOUT = [1, 0, G - 1, G + 1]
PROBLEMS = 6
# Layers of one fused weight differ in rank and in scale, and a wrong scale shows as a gap.
LORA = {"r": 8, "lora_alpha": 6, "target_modules": "all-linear", "use_rslora": True}
LORA |= {"rank_pattern": {"v_proj": 12, "layers.0.mlp.up_proj": 2}, "alpha_pattern": {"down_proj": 12}}


@torch.no_grad()
def gap(model, prompt, completion, reported, temperature):
    logits = model(torch.tensor([[*prompt, *completion]])).logits[0, len(prompt) - 1 : -1] / temperature
    own = logits.log_softmax(-1)[range(len(completion)), list(completion)]
    return float((own - torch.as_tensor(reported)).abs().max())


def random_state():
    return np.random.get_state()[1].tolist(), np.random.get_state()[2], torch.get_rng_state().tolist()


def main():
    model, out, mode, kind, seed, *port = sys.argv[1:]
    if mode == "server":
        import vllm_cpu_shim

        vllm_cpu_shim.patch_trl_client()
    questions = [
        f"{'hard' if i < hard else 'easy'} <{r}.{i}>"
        for r, hard in enumerate(HARD_PER_ROLLOUT)
        for i in range(PROBLEMS)
    ]
    prompts = [[{"role": "user", "content": question}] for question in questions]
    held_out = [[{"role": "user", "content": f"held out <{i}>"}] for i in range(2)]

    def reward(prompts, **kwargs):
        if trainer.accelerator.is_main_process:  # on one rank only, and differently in each launch
            np.random.seed(os.getpid())
            torch.manual_seed(os.getpid())
        first = trainer.accelerator.process_index * len(prompts)
        right = [1 if prompt[0]["content"].startswith("hard") else G - 1 for prompt in prompts]
        return [float((first + i) % G < n) for i, n in enumerate(right)]

    # A random model writes no usable rewrite, so whatever it wrote is taken for one.
    RewritePrompts.read = lambda self, request, reply, truncated: Draft(
        f"new {request.question} {reply.encode().hex()}"
    )
    config = settings(
        out,
        PROBLEMS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        max_steps=2 * len(HARD_PER_ROLLOUT),
        max_completion_length=6,
        rewrite_max_completion_length=4,
        rewrite_new_numbers=True,
        simplify_template="Reword {question}",
        diversify_template="Vary {question}",
        chat_template_kwargs={"enable_thinking": True},
        optim="adamw_torch",
        learning_rate=1e-2,
        beta=0.001,
        seed=int(seed),
        save_strategy="steps",
        save_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        per_device_eval_batch_size=2,
        metric_for_best_model="pass@1",
        use_vllm=True,
        vllm_mode="server" if mode == "server" else "colocate",
        vllm_enable_sleep_mode=mode in ("sleep", "tp2"),
        vllm_tensor_parallel_size=2 if mode == "tp2" else 1,
        vllm_max_model_length=128,
        **({"vllm_server_base_url": f"http://127.0.0.1:{port[0]}", "vllm_group_port": int(port[1])} if port else {}),
    )
    trainer = CLPOTrainer(
        model,
        reward,
        CLPOConfig(**config),
        Dataset.from_dict({"prompt": prompts, "solution": ["none"] * len(prompts)}),
        Dataset.from_dict({"prompt": held_out, "solution": ["none"] * len(held_out)}),
        peft_config=LoraConfig(**LORA) if kind == "lora" else None,
    )
    initial, decode = AutoModelForCausalLM.from_pretrained(model), trainer._tokenizer.decode
    engine, calls, written, report = trainer.vllm_generation, Counter(), [], []
    validations, disturbed = {}, []

    def count(owner, name):
        method = getattr(owner, name)

        def counted(*args, **kwargs):
            calls[" ".join([name, *kwargs.get("tags", [])])] += 1
            return method(*args, **kwargs)

        setattr(owner, name, counted)

    count(engine, "sync_weights")
    if mode != "server":
        count(engine.llm, "wake_up")
        count(engine.llm, "sleep")

    sample, rolled_out = trainer._sampler.sample, trainer._recorder.rolled_out

    def entry(sample):
        return sample.prompt_ids.tolist(), sample.token_ids.tolist(), sample.log_probs

    def watch_sampling(prompts, params):
        before = random_state()
        result = sample(prompts, params)
        disturbed.append(random_state() != before)
        entries = [entry(sample) for samples in result for sample in samples]
        if not trainer.model.training:
            validations.setdefault(trainer.state.global_step, []).extend(
                {"completion": e[1], "gap": gap(trainer.model, *e, 1.0), "gap_to_initial": gap(initial, *e, 1.0)}
                for e in entries
            )
        elif params.n == 1:
            written.extend(entries)
        return result

    def watch_rollout(number, rollout, metrics):
        def samples(groups):
            for group in groups:
                for completion in group.completions:
                    assert decode(completion.sample.prompt_ids).endswith(
                        f"{group.problem['prompt'][0]['content']}<|im_end|>\n<|im_start|>assistant\n"
                    )
                    yield *entry(completion.sample), 1.0

        for rewrite in rollout.rewrites:
            prompt, reply, _ = next(entry for entry in written if rewrite.request.question in decode(entry[0]))
            assert decode(prompt).endswith("<think>\n\n</think>\n\n") and len(reply) <= 4
            assert replace(rewrite.draft, generated_tokens=0, sample=None) == RewritePrompts.read(
                None, rewrite.request, decode(reply, skip_special_tokens=True), False
            )
            assert rewrite.group.problem["prompt"][0]["content"] == rewrite.draft.text
        rounds = {
            "solve": list(samples(rollout.originals)),
            "rewrite": [(*entry, 0.7) for entry in written],
            "solve_rewrites": list(samples(rewrite.group for rewrite in rollout.rewrites)),
        }
        report.append(
            {
                "rewrites": len(rollout.rewrites),
                "calls": dict(calls),
                "gap": {name: max(gap(trainer.model, *s) for s in found) for name, found in rounds.items() if found},
                "gap_to_initial": {
                    name: max(gap(initial, *s) for s in found) for name, found in rounds.items() if found
                },
                "completions": {name: [sample[1] for sample in found] for name, found in rounds.items()},
            }
        )
        calls.clear()
        written.clear()
        rolled_out(number, rollout, metrics)

    trainer._sampler.sample, trainer._recorder.rolled_out = watch_sampling, watch_rollout
    trainer.train(os.environ.get("RESUME"))
    base = {
        name.removeprefix("base_model.model.").replace(".base_layer", ""): p
        for name, p in trainer.model.named_parameters()
    }
    if trainer.accelerator.is_main_process:
        result = {
            "processes": trainer.accelerator.num_processes,
            "rollouts": report,
            "validations": list(validations.values()),
            "random_state_disturbed": any(disturbed),
            "log": trainer.state.log_history,
            "base_unchanged": all(torch.equal(base[name], p) for name, p in initial.named_parameters()),
        }
        (Path(out) / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
