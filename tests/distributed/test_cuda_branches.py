"""The branches that only a GPU takes, forced on the CPU."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from clpo_trl import CLPOConfig
from clpo_trl._commands.recipes import read_recipe
from clpo_trl._training.loading import loads_in_bf16
from tests.cli import clpo, small_run
from tests.oracle import expected_groups, train_by_hand
from tests.rig import ROOT, accelerate, requires_deepspeed, run
from tests.rig.chat_server import chat_server, completion
from tests.scripted import MIXED, move_off_reference, relative_error, scripted_trainer, weights
from tests.tiny import save_tiny_judge, save_tiny_model

RECIPES = {
    path.relative_to(ROOT / "recipes").with_suffix("").as_posix(): read_recipe(str(path))
    for path in sorted((ROOT / "recipes").rglob("*.yaml"))
    if path.parent.name != "accelerate_configs"
}
BACKENDS = {"": "NO", "ddp": "MULTI_GPU", "fsdp2": "FSDP", "zero3": "DEEPSPEED"}
ONE_GPU = ("qwen3-0.6b/", "qwen3-1.7b/", "qwen3-8b/qlora")
CASES = [(by, name) for by in BACKENDS for name in RECIPES if by in ("", "ddp") or not name.startswith(ONE_GPU)]
PYTHON = {
    "a folder": {},
    "an object": {"as_object": True},
    "the user's own map": {"model_init_kwargs": {"device_map": "auto"}},
    "one launched process": {"processes": 1},
}


def is_on_a_t4(launcher, name):
    """`make demo` too, which asks for bf16."""
    return name.startswith("qwen3-0.6b/") or (name == "demo/judged" and launcher in ("", "ddp"))


def rig_marks(launcher, name):
    return [requires_deepspeed] * (launcher == "zero3") + [pytest.mark.rig("bitsandbytes")] * ("qlora" in name)


@pytest.fixture(scope="module")
def bf16_model(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("bf16"))
    AutoModelForCausalLM.from_pretrained(folder).bfloat16().save_pretrained(folder)
    return folder


def command_case(name, launcher, model, folder, teacher):
    recipe = RECIPES[name]
    passes = recipe["generation_batch_size"] // recipe["per_device_train_batch_size"]
    processes = min(8, passes) if launcher else 1
    options = {
        "config": name,
        "model_name_or_path": model,
        "dataset_name": folder / "data.jsonl",
        "output_dir": folder / "runs" / launcher / name,
        "reward_funcs": "tests.rewards.coin",
        "gradient_accumulation_steps": passes // processes,
        "vllm_tensor_parallel_size": min(processes, recipe.get("vllm_tensor_parallel_size", 1)),
        "push_to_hub": False,
    }
    if launcher == "fsdp2" and recipe.get("optim") == "adafactor":  # which the command refuses
        options["optim"] = "adamw_torch"
    if "interrupt_at" in recipe:  # the tiny model has a token for each byte
        options["interrupt_text"] = "</think>:"
    if "validation_size" in recipe and recipe["validation_size"] >= 1:
        options["validation_size"] = 4
    if "entailment_model" in recipe:
        options["entailment_model"] = folder / "entailment"
    words = [str(word) for key, value in (options | teacher).items() for word in (f"--{key}", value)]
    return {"launcher": launcher, "processes": processes, "words": words, "t4": is_on_a_t4(launcher, name)}


@pytest.fixture(scope="module")
def started(bf16_model, tmp_path_factory):
    """What each case asked of the device. One process starts all that need the rig, and another the rest."""
    folder, results = tmp_path_factory.mktemp("cuda"), {}
    rows = [json.dumps({"problem": f"What is {n} plus 1000?", "answer": n + 1000, "trace": "Add."}) for n in range(70)]
    (folder / "data.jsonl").write_text("\n".join(rows))
    save_tiny_judge(folder / "entailment")
    judge = save_tiny_model(folder / "judge")
    AutoModelForSequenceClassification.from_pretrained(judge, num_labels=1).save_pretrained(judge)
    python = {"launcher": "fsdp2", "processes": 8, "model": bf16_model, "reward_models": [judge]}
    python |= {"folder": str(folder / "python"), "as_object": False, "model_init_kwargs": None}

    def result(launcher, name):
        if f"{launcher} {name}" not in results:
            alike = [(by, r) for by, r in CASES if bool(rig_marks(by, r)) == bool(rig_marks(launcher, name))]
            cases = {f"{by} {r}": command_case(r, by, bf16_model, folder, teacher) for by, r in alike}
            cases |= {f"fsdp2 {key}": python | case for key, case in PYTHON.items() if not rig_marks(launcher, name)}
            results.update({key: {"error": "the process failed: see the first test"} for key in cases})
            (folder / "cases.json").write_text(json.dumps(cases))
            script = ["-m", "tests.distributed.launched_cuda", folder / "cases.json", folder / "asked.json"]
            run([sys.executable, *script], folder / "log")
            results.update(json.loads((folder / "asked.json").read_text()))
        asked = results[f"{launcher} {name}"]
        assert "error" not in asked, asked["error"]
        return asked

    with chat_server(lambda text: completion("Hello")) as (teacher, _):
        yield result


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "name"), [pytest.param(*case, marks=rig_marks(*case)) for case in CASES])
def test_what_each_recipe_asks_of_its_gpu(started, launcher, name):
    recipe, asked = RECIPES[name], started(launcher, name)
    gpu = "cuda:1" if launcher else "cuda:0"
    assert (asked["backend"], asked["precision"]) == (
        BACKENDS[launcher],
        "fp16" if is_on_a_t4(launcher, name) else "bf16",
    )
    assert set(asked["set_device"]) == {gpu}
    assert set(asked.get("devices", [])) <= {gpu, "cuda"}
    if launcher:
        backend = "cuda:nccl,cpu:gloo" if launcher == "fsdp2" else "nccl"  # a whole checkpoint is gathered on the host
        assert asked["group"] == [backend, recipe.get("ddp_timeout", 1800)]
    assert asked.get("ddp") == ([1] if launcher == "ddp" else None)

    lora = recipe.get("use_peft", False)
    models = 1 if lora or recipe.get("beta") == 0 else 2
    is_narrow = launcher == "fsdp2" and not lora and not recipe.get("cast_lm_head_to_fp32")
    dtype = "bfloat16" if is_narrow else recipe.get("dtype", "float32")
    judges = [[None, "float16"]] * (recipe.get("rewrite_judge") == "entailment")
    assert asked["loads"] == judges + [[None if launcher else "auto", dtype]] * models
    assert asked["sharded"] == [launcher in ("fsdp2", "zero3")] * models
    assert asked["trained"] == ["bfloat16" if launcher == "zero3" else "float32"]  # DeepSpeed has its own fp32 copy
    assert asked["quantised"] == recipe.get("load_in_4bit", False)
    assert asked["padding"] in (128, None), "TRL's 'auto' must have been resolved"

    mode = recipe.get("use_vllm") and recipe["vllm_mode"]
    assert asked.get("server") == ([gpu if launcher else "cuda"] if mode == "server" else None)
    assert ("engine" in asked) == (mode == "colocate")
    if mode == "colocate":
        engine = asked["engine"]
        assert engine["local_rank"] == gpu[-1] and engine["distributed_executor_backend"] == "external_launcher"
        assert engine["gpu_memory_utilization"] == recipe["vllm_gpu_memory_utilization"]
        further = engine["max_model_len"] - recipe["max_prompt_length"] - recipe["max_completion_length"]
        room = 6144 * ("interrupt_at" in recipe)  # for the final score, all that the tiny model has left
        assert 1024 < further < 3072 if "critic" in recipe else further == room
        assert engine["enable_sleep_mode"] and asked["sleeps"] == [2], "asleep before the policy reaches the GPU"


@pytest.mark.slow
@pytest.mark.parametrize("name", PYTHON)
def test_the_trainer_itself_leaves_placement_to_fsdp2(started, name):
    asked = started("fsdp2", name)
    assert [device_map for device_map, _ in asked["loads"]] == [None] * 3, "the policy, a reward model, the reference"
    assert asked["given"] == PYTHON[name].get("model_init_kwargs")


@pytest.mark.slow
def test_loading_in_bf16_ends_on_the_same_fp32_weights(bf16_model, tmp_path):
    wide = save_tiny_model(tmp_path / "wide")
    AutoModelForCausalLM.from_pretrained(bf16_model, dtype="float32").save_pretrained(wide)
    options = {"use_cpu": True, "bf16": True, "optim": "adamw_torch", "beta": 0.5, "gradient_accumulation_steps": 2}
    models = {"unsharded": bf16_model, "from_bf16": bf16_model, "from_fp32": wide}
    runs = {name: list(map(str, small_run(model, tmp_path / name, **options))) for name, model in models.items()}
    script = ["-m", "tests.distributed.launched_loading", json.dumps(runs)]
    output = run(accelerate("fsdp2", 2, *script), tmp_path / "log")
    assert output.count("from_bf16 loads torch.bfloat16") == output.count("from_fp32 loads torch.float32") == 4

    start = load_file(f"{wide}/model.safetensors")
    unsharded, narrow, expected = (load_file(tmp_path / name / "model.safetensors") for name in models)
    for name, weight in narrow.items():
        assert weight.dtype == unsharded[name].dtype == torch.float32
        assert torch.equal(weight, expected[name]) and not torch.equal(weight, start[name])
    assert json.loads((tmp_path / "from_bf16" / "config.json").read_text())["dtype"] == "float32"


@pytest.fixture
def fsdp2(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("FSDP_VERSION", "2")


def narrows(model, lora=False, kwargs=None, **options):
    config = CLPOConfig(**{"use_cpu": True, "bf16": True, "model_init_kwargs": kwargs or {}} | options)
    return loads_in_bf16(str(model), config, lora)


def test_bf16_loading_is_only_for_where_it_changes_nothing(bf16_model, fsdp2, monkeypatch):
    assert narrows(bf16_model) and narrows(bf16_model, kwargs={"dtype": "float32"})
    assert not narrows(bf16_model, lora=True)
    assert not narrows(bf16_model, kwargs={"dtype": "float16"})
    for option in ({"bf16": False}, {"sync_ref_model": True}, {"cast_lm_head_to_fp32": True}):
        assert not narrows(bf16_model, **option)
    monkeypatch.setenv("FSDP_VERSION", "1")
    assert not narrows(bf16_model)


def test_the_weight_files_decide_the_dtype_and_not_the_config(bf16_model, tiny_model, fsdp2, tmp_path):
    mislabelled = shutil.copytree(tiny_model, tmp_path / "mislabelled")
    shutil.copy(f"{bf16_model}/config.json", mislabelled)
    assert not narrows(mislabelled)
    model = AutoModelForCausalLM.from_pretrained(bf16_model)
    model.save_pretrained(tmp_path / "shards", max_shard_size="50KB")
    assert narrows(tmp_path / "shards")
    model.model.norm.float()
    model.save_pretrained(tmp_path / "mixed", max_shard_size="50KB")
    assert not narrows(tmp_path / "mixed") and not narrows(tmp_path)


def test_adafactor_is_refused_before_fsdp2s_first_update(capsys, tiny_model, fsdp2, tmp_path):
    code, out, err = clpo(capsys, "train", *small_run(tiny_model, tmp_path))
    assert (code, out) == (2, "") and "Pass --optim adamw_torch" in err


def test_one_process_that_sees_several_gpus_is_refused(capsys, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(CLPOConfig, "n_gpu", 8)
    code, out, err = clpo(capsys, "train", *small_run(tiny_model, tmp_path))
    assert (code, out) == (2, "") and "sees several GPUs" in err


def test_the_update_with_the_gpus_padding_and_its_head_that_skips_masked_tokens(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("trl.trainer.utils._use_triton", lambda device: True)  # the kernels themselves stay torch's
    policy = move_off_reference(AutoModelForCausalLM.from_pretrained(tiny_model))
    start, reference = weights(policy), AutoModelForCausalLM.from_pretrained(tiny_model)
    expected, _ = train_by_hand(policy, reference, AutoTokenizer.from_pretrained(tiny_model), [expected_groups(MIXED)])
    scripted_trainer(policy, tmp_path, pad_to_multiple_of=128).train()
    assert relative_error(start, weights(policy), expected) < 1e-4
