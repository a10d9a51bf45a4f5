"""`make test-gpu`: what no CPU can show, on a Qwen3 with random weights. It uses all visible GPUs, up to 8.

It needs no network, vLLM, `kernels` or plugin of pytest, nor that this package is installed.
`CLPO_TEST_CPU_PROCESSES=1 make test-gpu` runs the same code, scaled down, on the CPU.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import tomllib
from functools import cached_property
from importlib.metadata import distributions
from importlib.util import find_spec
from statistics import median

import pytest
import torch
import yaml
from tokenizers import models
from transformers import AutoModelForCausalLM, Qwen3Config

from clpo_trl._nvidia import driver_fault
from tests.rig import ROOT, accelerate, kill_tree, rig_env
from tests.tiny import tiny_tokenizer

pytestmark = pytest.mark.gpu

CPU_PROCESSES = int(os.environ.get("CLPO_TEST_CPU_PROCESSES", 0))
ON_GPU = not CPU_PROCESSES
SECONDS = int(os.environ.get("CLPO_TEST_SECONDS", 540 if ON_GPU else 3600))
HAS_VLLM = find_spec("vllm") is not None
VOCABULARY, ENGINE_GB, ROWS = 151936 if ON_GPU else 4096, 8, 32
LENGTH = 16 if not ON_GPU else 2048 if HAS_VLLM else 512  # transformers generates too slowly for more
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}
# Qwen3-0.6B with 12 of its layers, and a head of its own as in Qwen3-8B: 500M parameters, 8 GB in training.
LARGE = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 12}
LARGE |= {"num_attention_heads": 16, "num_key_value_heads": 8}

needs_vllm = pytest.mark.skipif(
    not HAS_VLLM, reason="vLLM is not installed, so transformers generates in the other checks"
)


def environment(folder):
    """Of a stage. It keeps the user's PYTHONPATH, which may be where the libraries are."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1"}
    env = os.environ | offline | {"PYTHONPATH": str(ROOT)} if ON_GPU else rig_env()
    paths = [env["PYTHONPATH"], os.environ.get("PYTHONPATH")]
    if not any(distributions(name="clpo-trl")):  # a run records the package's version
        version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
        (metadata := folder / "metadata" / f"clpo_trl-{version}.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: clpo-trl\nVersion: {version}\n")
        paths.append(str(metadata.parent))
    programs = os.pathsep.join([sysconfig.get_path("scripts"), env["PATH"]])  # vLLM calls ninja
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PATH": programs}


def save_model(folder, shape, dtype):
    tokenizer = tiny_tokenizer()
    vocabulary = tokenizer.get_vocab()
    vocabulary |= {f"w{index}": index for index in range(len(vocabulary), VOCABULARY)}
    tokenizer.backend_tokenizer.model = models.BPE(vocabulary, merges=[])
    tokens = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    # Logits of unit spread, so that other weights would give other probabilities.
    spread = shape["hidden_size"] ** -0.5
    config = Qwen3Config(**shape, **tokens, vocab_size=VOCABULARY, head_dim=128, initializer_range=spread)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def as_flags(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


class Machine:
    """Launches each stage once, when a check first needs it. All stages share one time limit."""

    def __init__(self, folder):
        self.folder, self.deadline, self.failures = folder, time.monotonic() + SECONDS, {}
        self.processes = CPU_PROCESSES or max(n for n in (1, 2, 4, 8) if n <= torch.cuda.device_count())
        self.card_gb = torch.cuda.get_device_properties(0).total_memory / 2**30 if ON_GPU else 80
        self.env = environment(folder)

    def run(self, name, command, **env):
        """The command's output. If it fails, so does each check that needs it."""
        log = self.folder / f"{name}.log"
        if log.exists():
            if name in self.failures:
                pytest.fail(f"The stage '{name}' failed: see above.", pytrace=False)
            return log.read_text(errors="replace")
        with open(log, "w") as output:
            words = list(map(str, command))
            process = subprocess.Popen(words, stdout=output, stderr=output, env=self.env | env, cwd=ROOT)
        try:
            if code := process.wait(max(0, self.deadline - time.monotonic())):
                self.failures[name] = f"exited with {code}"
        except subprocess.TimeoutExpired:
            self.failures[name] = f"was stopped at the limit of {SECONDS} s in all, which CLPO_TEST_SECONDS sets"
        finally:
            if process.poll() is None:
                kill_tree(process)
        text = log.read_text(errors="replace")
        if name in self.failures:
            ending = text.partition("torch/distributed/elastic/multiprocessing/api.py")[0].splitlines()[-20:]
            pytest.fail("\n".join([f"The stage '{name}' {self.failures[name]}. {log} ends:", *ending]), pytrace=False)
        return text

    def launch(self, name, *words):
        out, backend = self.folder / f"{name}.json", "fsdp2" if self.processes > 1 else "ddp"
        self.run(name, accelerate(backend, self.processes, "-m", "tests.gpu.launched", out, *words, forked=False))
        return json.loads(out.read_text())

    @cached_property
    def options(self):
        """The paper's recipe, with two updates a rollout."""
        return {
            "config": "qwen3-8b/clpo",
            "model_name_or_path": save_model(self.folder / "large", LARGE if ON_GPU else SMALL, torch.bfloat16),
            "dataset_name": ROOT / "recipes" / "demo" / "problems.jsonl",
            "output_dir": self.folder / "run",
            "push_to_hub": False,
            "use_cpu": not ON_GPU,
            "use_vllm": HAS_VLLM,
            "vllm_gpu_memory_utilization": round(ENGINE_GB / self.card_gb, 3),
            "max_completion_length": LENGTH,
            "rewrite_max_completion_length": 16,
            "generation_batch_size": ROWS,
            "gradient_accumulation_steps": 16 // self.processes,
            "learning_rate": 1e-4 if ON_GPU else 3e-3,
            "warmup_steps": 0,
            "max_steps": 4,
            "save_steps": 4,
            "save_total_limit": 1,
            "logging_steps": 2,
            "validation_size": 8,
            "per_device_eval_batch_size": 32 // self.processes,
        }

    @property
    def flags(self):
        return as_flags(self.options)

    def trained(self):
        return self.launch("train", "train", *self.flags)

    def trained_fast(self):
        """The fast recipe, with an fp32 head besides. It saves no checkpoint."""
        recipe = yaml.safe_load((ROOT / "recipes" / "qwen3-8b" / "fast.yaml").read_text(encoding="utf-8"))
        engine = recipe["vllm_engine_kwargs"] | {"hf_overrides": {"head_dtype": "float32"}}
        options = self.options | {"config": "qwen3-8b/fast", "output_dir": self.folder / "fast"}
        options |= {"vllm_engine_kwargs": json.dumps(engine), "cast_lm_head_to_fp32": True}
        options |= {"rewrite_func": "__main__.reworded", "validation_size": 0, "save_strategy": "no"}
        options["vllm_tensor_parallel_size"] = min(recipe["vllm_tensor_parallel_size"], self.processes)
        if self.card_gb > 37:  # a smaller card has no room for the trainer beside the recipe's share
            del options["vllm_gpu_memory_utilization"]
        return self.launch("fast", "train", *as_flags(options))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if ON_GPU and (fault := driver_fault() or (not torch.cuda.is_available() and "torch sees no GPU.")):
        pytest.fail(fault, pytrace=False)
    machine = Machine(tmp_path_factory.mktemp("gpu"))
    yield machine
    for name in ("small", "large", "run", "fast"):  # some 20 GB. The logs stay.
        shutil.rmtree(machine.folder / name, ignore_errors=True)


def test_the_update_is_equation_2(machine, record_property):
    record_property("processes", machine.processes)
    errors = machine.launch("update", "update", save_model(machine.folder / "small", SMALL, torch.float32))
    limits = {"fp32": 1e-3, "bf16": 0.15, "fp16": 0.02}
    for name, (full, lora) in errors.items():
        record_property(f"relative error in {name}", f"{full:.1e}, and {lora:.1e} with LoRA (limit {limits[name]})")
    assert errors.keys() >= {"fp32", "bf16"}
    assert all(error < limits[name] for name, both in errors.items() for error in both)


@needs_vllm
def test_vllm_samples_from_the_current_weights(machine, record_property):
    figures = machine.trained()
    gaps = ", ".join(f"{gap:.4f}" for gap in figures["gap"])
    record_property("mean gap in log-probability, by rollout", f"{gaps} (limit 0.05)")
    record_property("KL to the first weights", f"{figures['kl'][-1]:.4f}")
    assert len(figures["gap"]) == 2 and max(figures["gap"]) < 0.05


@needs_vllm
def test_vllm_sleeps_during_training(machine, record_property):
    figures = machine.trained()
    freed = figures["generating"][-1]["gb"] - figures["training"][-1]["gb"]
    record_property("given back", f"{freed:.1f} GB of the engine's {ENGINE_GB}")
    assert all(moment["asleep"] for moment in figures["training"])
    assert not any(moment["asleep"] for moment in figures["generating"])
    assert freed > ENGINE_GB / 3 or not ON_GPU


def test_attention_runs_in_a_fused_kernel(machine, record_property):
    (operators,) = machine.trained()["operators"]
    kernels = sorted(name.removeprefix("aten::_") for name in operators if name.startswith("aten::_"))
    record_property("kernels", ", ".join(kernels))
    assert kernels and all("flash" in name or "cudnn" in name for name in kernels)


def test_peak_memory_is_near_the_estimate_of_clpo_check(machine, record_property):
    figures, benchmark = machine.trained(), machine.folder / "benchmark.jsonl"
    benchmark.write_text('{"problem": "What is 1 + 1?", "answer": 2}')
    more = ["--num_processes", machine.processes, "--output_dir", machine.folder / "unused", "--benchmarks", benchmark]
    output = machine.run("check", [sys.executable, "-m", "clpo_trl", "check", *machine.flags, *more])
    resident, training = map(float, re.search(r"^  (?:FSDP2|one GPU|the CPU) +(\S+) +(\S+)", output, re.M).groups())
    peak, estimate = max(figures["peak_gb"]), resident + training
    if not ON_GPU:
        pytest.skip(f"A CPU has no peak to compare with the estimate of {estimate:.1f} GB")
    # The head's tiles and gradient take up to 2 GB, which the estimate leaves to its reserve.
    low, high = 0.6 * estimate, 1.15 * estimate + 2
    record_property("tensors in training", f"{peak:.1f} GB, estimated {estimate:.1f} (limits {low:.1f} and {high:.1f})")
    record_property("the card, with generation, CUDA and torch's cache", f"{max(figures['card_gb']):.1f} GB")
    assert low <= peak <= high


def test_a_resume_goes_on_from_the_same_weights_and_optimizer(machine, record_property):
    before = machine.trained()["stepped"][-1]
    figures = machine.launch("resume", "train", *machine.flags, "--max_steps", 6, "--resume_from_checkpoint", True)
    (begun,), last = figures["begun"], figures["stepped"][-1]
    record_property("step, sum of weights, sum of moments", f"{before} saved, {begun} loaded")
    if HAS_VLLM:
        (gap,) = figures["gap"]
        record_property("vLLM's gap after the resume", f"{gap:.4f} (limit 0.05)")
        assert gap < 0.05
    assert begun == pytest.approx(before, rel=1e-6) and before[2] > 0
    assert last[0] == 6 and last[1:] != begun[1:]
    saved = AutoModelForCausalLM.from_pretrained(machine.folder / "run", use_kernels=False)
    assert all(weight.isfinite().all() for weight in saved.parameters())


@needs_vllm
def test_fast_an_8_bit_cache_stays_within_max_sampler_gap_across_sleep_and_new_weights(machine, record_property):
    usual, fast = machine.trained(), machine.trained_fast()
    (limit,), gaps = fast["gap_limit"], ", ".join(f"{gap:.4f}" for gap in fast["sampler_gap"])
    record_property("gap, by rollout", f"{gaps} (limit {limit}); in 16 bits {max(usual['sampler_gap']):.4f}")
    assert (usual["cache_bits"], fast["cache_bits"]) == ([[16]], [[8]])
    assert len(fast["sampler_gap"]) == 2 and max(fast["sampler_gap"]) < limit
    assert all(moment["asleep"] for moment in fast["training"])


@needs_vllm
def test_fast_an_engine_has_two_gpus_and_the_recipes_share(machine, record_property):
    fast = machine.trained_fast()
    (width,), (share,), (sequences,) = fast["width"], fast["share"], fast["sequences"]
    record_property("an engine", f"{width} process(es), a share of {share}, up to {sequences} sequences")
    record_property("the card", f"{max(fast['card_gb']):.1f} GB of {machine.card_gb:.0f}")
    assert sequences >= 256
    if machine.processes == 1:
        pytest.skip("Tensor parallelism needs two GPUs")
    assert width == 2


@needs_vllm
def test_fast_rewrites_wait_for_the_next_rollout(machine, record_property):
    accepted, trained = (machine.trained_fast()[key] for key in ("rewrites/accepted", "batch/rewrites"))
    record_property("rewrites, by rollout", f"{accepted} accepted, {trained} trained on")
    assert accepted[0] > 0 == trained[0] and trained[1] > 0


@needs_vllm
def test_fast_the_samplers_log_probabilities_save_the_old_policys_pass(machine, record_property):
    usual, fast = (figures["has_gradient"].count(False) for figures in (machine.trained(), machine.trained_fast()))
    record_property("passes of the policy without a gradient", f"{fast}, and {usual} in the paper's recipe")
    assert fast == 0 < usual


@needs_vllm
def test_an_fp32_head_gives_fp32_logits(machine):
    assert (machine.trained()["logits"], machine.trained_fast()["logits"]) == (["torch.bfloat16"], ["torch.float32"])


def test_timings_which_have_no_limits(machine, record_property):
    """It fails only if the two trainers do not do the same work."""
    out, first_gpu = machine.folder / "timings.json", os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    command = [sys.executable, "-m", "tests.gpu.timed", out, *machine.flags, "--num_processes", machine.processes]
    try:
        machine.run("timings", command, CUDA_VISIBLE_DEVICES=first_gpu)
    except pytest.fail.Exception:
        if time.monotonic() > machine.deadline:
            pytest.skip(f"No time was left of the {SECONDS} s that CLPO_TEST_SECONDS sets")
        raise
    figures = json.loads(out.read_text())
    ours, stock, assumed = figures["ours"], figures["stock"], figures["assumed"]
    for key, name in figures["names"].items():
        mine, its = (1000 * median(arm[key]) for arm in (ours, stock))
        beside = f"GRPOTrainer {its:,.2f} ms (ratio {mine / its:.2f}); clpo check assumes {1000 * assumed[key]:,.2f} ms"
        record_property(name, f"{mine:,.2f} ms; {beside} on an H100")
    if HAS_VLLM and (machine.folder / "train.json").exists() and "train" not in machine.failures:
        step = 1000 * machine.trained()["solving"][-1] / LENGTH
        name = f"a decoding step of vLLM, {ROWS // machine.processes} rows, with their grading"
        record_property(name, f"{step:,.2f} ms; clpo check assumes {1000 * assumed['engine']:,.2f} ms on an H100")
    assert ours["work"] == stock["work"]
