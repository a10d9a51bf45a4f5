"""`-m tests.distributed.launched_vllm MODEL OUT MODE WEIGHTS SEED [PORT PORT]`: four rollouts on a real vLLM engine.

They ask for 1, 0, G-1 and G+1 rewrites. Each sample's log-probabilities, as the engine reports them, are compared with
the policy's for that prompt: stale weights, or a completion of another prompt, show as a gap. A validation
follows each rollout. `RESUME` names a checkpoint to start from. With `full` weights the engine computes in float32,
samples among the top k, and first gets the requests of `on_an_engine.py`.
"""

import json
import os
import sys
from collections import Counter
from copy import copy
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from clpo_trl import CLPOConfig, CLPOTrainer
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.vllm_engines import ServerEngine
from clpo_trl.methods._context import Order
from clpo_trl.methods._rewriting.prompts import Prompting
from clpo_trl.methods._rewriting.records import Draft
from tests.distributed.on_an_engine import tried
from tests.scripted import G, settings

HARD_PER_ROLLOUT = [1, 0, G - 1, G + 1]
PROBLEMS, TOP_K = 6, 200
# Layers of one fused weight differ in rank and in scale, and a wrong scale shows as a gap.
LORA = {"r": 8, "lora_alpha": 6, "target_modules": "all-linear", "use_rslora": True}
LORA |= {"rank_pattern": {"v_proj": 12, "layers.0.mlp.up_proj": 2}, "alpha_pattern": {"down_proj": 12}}


@torch.no_grad()
def gap(model, sample, temperature):
    prompt, completion = sample.prompt_ids.tolist(), sample.token_ids.tolist()
    logits = model(torch.tensor([[*prompt, *completion]])).logits[0, len(prompt) - 1 : -1] / temperature
    among = logits if sample.candidates is None else logits.gather(1, torch.tensor(sample.candidates).long())
    own = logits[range(len(completion)), completion] - among.logsumexp(-1)
    return float((own - torch.as_tensor(sample.log_probs)).abs().max())


def random_state():
    return np.random.get_state()[1].tolist(), np.random.get_state()[2], torch.get_rng_state().tolist()


def as_rewrite(question, reply):
    """A random model writes no usable rewrite, so whatever it wrote is taken for one."""
    return f"new {question} {reply.encode().hex()}"


def tried_on(trainer):
    """A server answers on one route with the candidates, and on another without."""
    backend, tokenizer = trainer._sampler.backend, trainer.processing_class
    with backend.awake():
        sampler = copy(trainer._sampler)  # through which all processes take part
        sampler._interruption = Interruption(sampler.reader, 2, "</think>!", 6)
        (forced,) = sampler.sample([Order(tokenizer.encode("A question"), G, "forced")])
        inserted = [its.token_ids[its.inserted].tolist() for its in forced]
        if not trainer.accelerator.is_main_process:
            return None
        engines = {"with candidates": backend.engine}
        if trainer.args.vllm_mode == "server":
            engines["without"] = ServerEngine(trainer.vllm_generation.vllm_client, {"top_k": TOP_K}, False)
        return {name: tried(engine, tokenizer) | {"inserted": inserted} for name, engine in engines.items()}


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

    Prompting.draft_of = lambda self, request, reply, chat: Draft(as_rewrite(request.question, reply.text))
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
        top_k=TOP_K if kind == "full" else 0,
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
        vllm_engine_kwargs={"dtype": "float32"} if kind == "full" and mode != "server" else None,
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
    trials = tried_on(trainer) if kind == "full" and mode != "sleep" else None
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

    def watch_sampling(orders, **options):
        before = random_state()
        result = sample(orders, **options)
        disturbed.append(random_state() != before)
        for order, samples in zip(orders, result, strict=True):
            if not trainer.model.training:
                validations.setdefault(trainer.state.global_step, []).extend(
                    {
                        "completion": its.token_ids.tolist(),
                        "gap": gap(trainer.model, its, 1.0),
                        "gap_to_initial": gap(initial, its, 1.0),
                    }
                    for its in samples
                )
            elif not order.is_solution:
                written.extend(samples)
        return result

    def watch_rollout(number, rollout, metrics):
        def samples(groups):
            for group in groups:
                for completion in group.completions:
                    assert decode(completion.sample.prompt_ids).endswith(
                        f"{group.problem['prompt'][0]['content']}<|im_end|>\n<|im_start|>assistant\n"
                    )
                    yield completion.sample, 1.0

        rewrites, solved = rollout.records.get("rewrites", []), [lot.group for lot in rollout.lots if lot.is_rewrite]
        for rewrite, group in zip(rewrites, solved, strict=True):
            reply = next(its for its in written if rewrite["question"] in decode(its.prompt_ids))
            assert decode(reply.prompt_ids).endswith("<think>\n\n</think>\n\n") and reply.length <= 4
            text = as_rewrite(rewrite["question"], decode(reply.token_ids, skip_special_tokens=True))
            assert group.problem["prompt"][0]["content"] == rewrite["rewrite"] == text
        rounds = {
            "solve": list(samples(rollout.originals)),
            "rewrite": [(reply, 0.7) for reply in written],
            "solve_rewrites": list(samples(solved)),
        }
        report.append(
            {
                "rewrites": len(rewrites),
                "calls": dict(calls),
                "gap": {name: max(gap(trainer.model, *s) for s in found) for name, found in rounds.items() if found},
                "gap_to_initial": {
                    name: max(gap(initial, *s) for s in found) for name, found in rounds.items() if found
                },
                "completions": {name: [s.token_ids.tolist() for s, _ in found] for name, found in rounds.items()},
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
            "trials": trials,
            "log": trainer.state.log_history,
            "base_unchanged": all(torch.equal(base[name], p) for name, p in initial.named_parameters()),
        }
        (Path(out) / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
