"""What the processes of `make test-gpu` run. The first one writes its figures to OUT, as JSON.

`-m tests.gpu.launched OUT update MODEL` compares one update with the oracle's, and `OUT train FLAGS...` is the real
command with a callback that measures.
"""

import json
import os
import sys
from itertools import product
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from clpo_trl import CLPOTrainer
from clpo_trl._commands.main import main as clpo
from clpo_trl._training.updates import Updater
from tests.distributed.launched import LORA
from tests.oracle import expected_groups, train_by_hand
from tests.rewards import coin
from tests.rig import dist_cpu_shim
from tests.scripted import MIXED, G, move_off_reference, relative_error, scripted_trainer, weights

GB = 2**30
ON_GPU = torch.cuda.is_available()
IS_FIRST = os.environ.get("RANK", "0") == "0"
figures = {}


def note(name, value):
    """At once, so that what was measured before a crash is still reported."""
    figures.setdefault(name, []).append(value)
    if IS_FIRST:
        Path(sys.argv[1]).write_text(json.dumps(figures))


def whole(tensor):
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach()


def local(tensor):
    return (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach()


def cuda_gb(name):
    return getattr(torch.cuda, name)() / GB if ON_GPU else 0.0


def used_gb():
    free, total = torch.cuda.mem_get_info() if ON_GPU else (0, 0)
    return (total - free) / GB


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, use_kernels=False)


def update(folder):
    ranks, trained = int(os.environ.get("WORLD_SIZE", 1)), {}

    def start(lora):
        torch.manual_seed(0)
        return move_off_reference(get_peft_model(load(folder), LoraConfig(**LORA)) if lora else load(folder))

    for precision, lora in product(("fp32", "bf16", *["fp16"] * (ON_GPU and ranks == 1)), (False, True)):
        options = {"use_cpu": not ON_GPU, "bf16": precision == "bf16", "fp16": precision == "fp16"}
        options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": len(MIXED) * G // (2 * ranks)}
        trainer = scripted_trainer(start(lora), Path(sys.argv[1]).with_suffix(""), **options)
        trainer.train()
        assert trainer.model.device.type == ("cuda" if ON_GPU else "cpu") and trainer.is_fsdp_enabled == (ranks > 1)
        trained[precision, lora] = {name: whole(weight).cpu() for name, weight in weights(trainer.model).items()}
    if IS_FIRST:
        torch.set_num_threads(min(8, os.cpu_count()))  # the launcher leaves one
        tokenizer, groups = AutoTokenizer.from_pretrained(folder), [expected_groups(MIXED)]
        references = {False: load(folder), True: start(True)}
        expected = {lora: train_by_hand(start(lora), its, tokenizer, groups)[0] for lora, its in references.items()}
        for (precision, lora), actual in trained.items():
            note(precision, relative_error(weights(start(lora)), actual, expected[lora]))
    trainer.accelerator.wait_for_everyone()
    trainer.end()


class Probe(TrainerCallback):
    trainer = profiler = None

    def engine(self, moment):
        if not self.trainer.use_vllm:
            return
        asleep = self.trainer.vllm_generation.llm.llm_engine.is_sleeping()
        # A sleeping engine gives memory back without torch's knowing, so torch's own cache cancels out of this.
        note(moment, {"asleep": asleep, "gb": used_gb() - cuda_gb("memory_reserved")})

    def watch_levers(self):
        """What the engine really holds and computes, and how often the policy runs without a gradient."""
        llm = self.trainer.vllm_generation.llm
        config, (model,) = llm.llm_engine.vllm_config, llm.apply_model(lambda model: model)
        layers = config.compilation_config.static_forward_context.values()
        note("cache_bits", sorted({8 * its.kv_cache.element_size() for its in layers if hasattr(its, "kv_cache")}))
        note("width", config.parallel_config.tensor_parallel_size)
        note("sequences", config.scheduler_config.max_num_seqs)
        note("share", self.trainer.args.vllm_gpu_memory_utilization)
        note("gap_limit", self.trainer.args.max_sampler_gap)

        def head(module, inputs, logits):
            note("logits", str(getattr(logits, "dtype", None)))  # only an engine's first process need get them
            once.remove()

        once = model.logits_processor.register_forward_hook(head)
        self.trainer.model.register_forward_pre_hook(lambda *_: note("has_gradient", torch.is_grad_enabled()))

    def state(self, name, step, model, optimizer):
        moments = [entry["exp_avg"] for entry in optimizer.state.values()]
        sums = [sum(float(local(t).abs().sum()) for t in tensors) for tensors in (model.parameters(), moments)]
        note(name, [step, *sums])

    def on_train_begin(self, args, state, control, model=None, optimizer=None, **kwargs):
        self.state("begun", state.global_step, model, optimizer)
        # torch counts the sleeping engine's tensors, which take no memory.
        held = sum(local(weight).nbytes for each in (model, self.trainer.ref_model) for weight in each.parameters())
        self.engines_gb = cuda_gb("memory_allocated") - held / GB if ON_GPU else 0.0

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 1:  # the rollout's second update, which generates nothing
            self.profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
            self.profiler.start()

    def on_step_end(self, args, state, control, model=None, optimizer=None, **kwargs):
        if state.global_step == 2:
            self.profiler.stop()
            note("operators", [event.key for event in self.profiler.key_averages() if "dot_product" in event.key])
        self.engine("training")
        note("peak_gb", cuda_gb("max_memory_allocated") - self.engines_gb)
        note("card_gb", used_gb())
        self.state("stepped", state.global_step, model, optimizer)

    def on_log(self, args, state, control, logs=None, **kwargs):
        keys = {"gap": "sampling/sampling_logp_difference/mean", "kl": "clpo/kl", "solving": "clpo/seconds/solve"}
        keys |= {name: f"clpo/{name}" for name in ("sampler_gap", "rewrites/accepted", "batch/rewrites")}
        for name, key in keys.items():
            if key in logs:
                note(name, logs[key])


probe = Probe()


def reward(**kwargs):
    """Called between a rollout's rounds, while the engine is awake. A validation is graded once it sleeps again."""
    if probe.trainer.model.training:
        probe.engine("generating")
    note("card_gb", used_gb())
    return coin(**kwargs)


def reworded(questions, **kwargs):
    """A random model writes no rewrite that would be accepted."""
    return [f"Think it over. {question}" for question in questions]


def train(*flags):
    unwatched, schedule = CLPOTrainer.train, Updater.schedule

    def watched(trainer, *args, **kwargs):
        probe.trainer = trainer
        trainer.add_callback(probe)
        if trainer.use_vllm:
            probe.watch_levers()
        return unwatched(trainer, *args, **kwargs)

    def after_generation(*args):
        if ON_GPU:  # the estimate leaves out the cache with which transformers generates
            torch.cuda.reset_peak_memory_stats()
        return schedule(*args)

    CLPOTrainer.train, Updater.schedule = watched, after_generation
    clpo(["train", *flags, "--reward_funcs", "__main__.reward"])


if __name__ == "__main__":
    if not ON_GPU:
        dist_cpu_shim.apply()
    {"update": update, "train": train}[sys.argv[2]](*sys.argv[3:])
