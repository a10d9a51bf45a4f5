"""vLLM must sample from the whole of an adapter, even one that a merge into 16 bits would round away."""

import json
import os
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._evaluation.sampling import draw, engines, placement
from clpo_trl._evaluation.sampling.workers import Job
from clpo_trl._runs.models import ModelFiles, find_model
from clpo_trl._sampling.engine import Request
from tests.evaluation.outputs import completions, results
from tests.evaluation.test_workers import NO_GPU, command
from tests.rig import requires_vllm, run
from tests.tiny import add_sampling_defaults, save_tiny_model

GREEDY = ("--temperature", "0", "-n", "1", "--max_completion_length", "8")


@pytest.fixture(scope="module")
def coarse_base(tmp_path_factory):
    """Its MLP neurons come in equal pairs, read with weights of +4096 and -4096, where 16 bits step by 2 or more."""
    folder = save_tiny_model(tmp_path_factory.mktemp("base"), kv_heads=2)
    model = AutoModelForCausalLM.from_pretrained(folder)
    for layer in model.model.layers:
        for weight in (layer.mlp.gate_proj.weight.data, layer.mlp.up_proj.weight.data):
            weight[1::2] = weight[::2]
        layer.mlp.down_proj.weight.data[:, ::2], layer.mlp.down_proj.weight.data[:, 1::2] = 4096, -4096
    model.save_pretrained(folder)
    add_sampling_defaults(folder)
    return folder


def save_adapter(base, folder, **options):
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]
    options = {"r": 20, "lora_alpha": 60, "target_modules": targets, "init_lora_weights": False} | options
    with torch.random.fork_rng():
        torch.manual_seed(0)
        get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(**options)).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def on_a_gpu(monkeypatch):
    """The command chooses as it would with vLLM and a GPU, and transformers samples from what vLLM would be given."""
    monkeypatch.setattr(placement, "find_spec", lambda name: object())
    monkeypatch.setattr("clpo_trl._evaluation.run.visible_gpus", lambda: ["0"])
    monkeypatch.setattr(
        draw, "generate_in_workers", lambda _, job, requests, devices: engines.with_transformers(job, requests)
    )


@pytest.mark.slow
@requires_vllm
def test_a_tensor_parallel_vllm_and_transformers_agree_on_an_adapter(coarse_base, write_rows, tmp_path, run_eval):
    # On these, each greedy token leads by several times float16's error.
    rows = [{"problem": text, "answer": 4} for text in ("Halve 8.", "Two and three make", "Triple seven!")]
    data, adapter = write_rows("rows.jsonl", rows), save_adapter(coarse_base, tmp_path / "adapter")
    usual = (*GREEDY, "--no-chat", "--instruction", "")
    whole = completions(run_eval(*usual, "--model", adapter, benchmarks=[data], folder="whole"))
    stop = next(letter for text in whole.values() for letter in text[2:-2] if letter.isascii() and letter.isalnum())
    usual += ("--stop_strings", stop)
    engine = ("--backend", "vllm", "--dtype", "float16", "--tensor_parallel_size", "2")
    engine += ("--vllm_engine_kwargs", '{"hf_overrides": {"head_dtype": "float32"}}')
    run(command(adapter, data, tmp_path / "vllm", *usual, *engine), tmp_path / "log", **NO_GPU)
    found = completions(tmp_path / "vllm")
    assert found == {key: "".join(text.partition(stop)[:2]) for key, text in whole.items()} != whole
    assert found == completions(run_eval(*usual, "--model", adapter, benchmarks=[data]))
    assert found != completions(run_eval(*usual, "--model", coarse_base, benchmarks=[data], folder="base"))
    assert len(set(found.values())) == 3, "a completion of another prompt would not show"


@pytest.mark.slow
@requires_vllm
def test_vllm_and_transformers_force_the_same_answers(tiny, sums, tmp_path, run_eval):
    usual = (*GREEDY, "--interrupt_at", "3", "--interrupt_text", "</think>!?", "--dtype", "float32")
    run(command(tiny, sums, tmp_path / "vllm", *usual, "--backend", "vllm"), tmp_path / "log", **NO_GPU)
    found = completions(tmp_path / "vllm")
    assert found == completions(run_eval(*usual)) and all("!?" in text[:-1] for text in found.values())
    assert results(tmp_path / "vllm")["benchmarks"]["sums"]["forced"] == 3


@pytest.mark.slow
@requires_vllm
def test_vllms_own_limits_are_asked(tiny, tmp_path, caplog):
    engine = EngineOptions(backend="vllm", dtype="bfloat16")
    model = find_model(save_adapter(tiny, tmp_path, r=513))
    assert placement.place_adapter(engine, model, "auto").merge_adapter
    assert "rank 513" in caplog.text


@pytest.mark.parametrize(
    "options", [{"use_dora": True}, {"modules_to_save": ["lm_head"]}, {"target_modules": ["embed_tokens", "q_proj"]}]
)
@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_that_vllm_cannot_take_is_merged_in_float32(options, tiny, run_eval, on_a_gpu, tmp_path, capsys):
    usual = (*GREEDY, "--model", save_adapter(tiny, tmp_path / "adapter", **options))
    folder = run_eval(*usual, "--backend", "vllm")
    assert "merged into its base, in float32" in capsys.readouterr().err
    assert results(folder)["settings"]["dtype"] == "float32" and not (folder / ".merged").exists()
    assert completions(folder) == completions(run_eval(*usual, "--dtype", "float32", folder="unmerged"))

    run_eval(*usual, "--backend", "vllm", "--dtype", "bfloat16", folder="asked")
    assert "in bfloat16. That may round much of it away" in capsys.readouterr().err


def test_samples_of_a_merged_adapter_are_not_mixed_with_unmerged_ones(run_eval, on_a_gpu, adapter, monkeypatch):
    monkeypatch.setattr(placement, "_obstacle", lambda *_: None)
    usual = ("--model", adapter, "--backend", "vllm")
    path = run_eval(*usual) / "samples.jsonl"
    run_eval(*usual, "-n", 3)
    header, *samples = path.read_text().splitlines(keepends=True)
    earlier = json.loads(header)
    assert earlier["settings"].pop("adapter") == "unmerged"
    path.write_text("".join([json.dumps(earlier), "\n", *samples]))
    with pytest.raises(InputError, match="adapter was 'merged', and is now 'unmerged'"):
        run_eval(*usual)


def test_a_damaged_adapter_is_one_message(run_eval, on_a_gpu, adapter, tmp_path):
    copy = shutil.copytree(adapter, tmp_path / "adapter")
    (copy / "adapter_model.safetensors").write_bytes(b"half a download")
    with pytest.raises(InputError, match="is damaged"):
        run_eval("--model", copy, "--backend", "vllm")


@pytest.mark.parametrize(("given", "expected"), [({}, "0"), ({"VLLM_USE_FLASHINFER_SAMPLER": "1"}, "1")])
def test_flashinfers_sampler_is_off_unless_asked_for(given, expected, monkeypatch, tmp_path):
    def start(**options):
        raise RuntimeError(f"started with {os.environ.get('VLLM_USE_FLASHINFER_SAMPLER')}")

    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=start, SamplingParams=None))
    for name in ("vllm.lora.request", "vllm.sampling_params"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    with pytest.raises(RuntimeError, match=f"started with {expected}"):
        next(
            engines.with_vllm(
                Job(ModelFiles(tmp_path), None, EngineOptions(), MagicMock(), None), [Request([1], 1, 1, 0)]
            )
        )


def test_vllm_gets_the_users_arguments(monkeypatch, tmp_path):
    vllm = MagicMock()
    vllm.LLM.side_effect = RuntimeError("started")
    monkeypatch.setattr(os, "environ", {})
    for name in ("vllm", "vllm.lora.request"):
        monkeypatch.setitem(sys.modules, name, vllm)
    job = Job(
        ModelFiles(tmp_path), None, EngineOptions(vllm_engine_kwargs={"kv_cache_dtype": "fp8"}), MagicMock(), None
    )
    with pytest.raises(RuntimeError, match="started"):
        next(engines.with_vllm(job, [Request([1], 1, 1, 0)]))
    assert vllm.LLM.call_args.kwargs["kv_cache_dtype"] == "fp8"


def test_vllms_arguments_are_recorded_and_bind_a_resume_unless_they_only_make_room(run_eval, on_a_gpu):
    usual, flag, fp8 = ("--backend", "vllm"), "--vllm_engine_kwargs", '{"kv_cache_dtype": "fp8"}'
    run_eval(*usual, flag, fp8)
    folder = run_eval(*usual, "-n", 3, flag, '{"kv_cache_dtype": "fp8", "max_num_seqs": 4}')
    assert results(folder)["settings"]["vllm_engine_kwargs"] == json.loads(fp8)
    with pytest.raises(InputError, match=r"vllm_engine_kwargs was .*fp8.*, and is now None"):
        run_eval(*usual)
    assert "vllm_engine_kwargs" not in results(run_eval(*usual, folder="plain"))["settings"]
    with pytest.raises(InputError, match="vllm_engine_kwargs was None"):
        run_eval(*usual, flag, fp8, folder="plain")


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ("fp8", "must be a mapping"),
        ('{"dtype": "float16"}', "Use --dtype"),
        ('{"hf_token": "hunter2"}', "HF_TOKEN"),
        ('{"kv_cache_dtype": "fp8"}', "--vllm_engine_kwargs needs vLLM"),
    ],
)
def test_bad_arguments_for_vllm_are_refused(run_eval, kwargs, message):
    with pytest.raises(InputError, match=message):
        run_eval("--vllm_engine_kwargs", kwargs)
