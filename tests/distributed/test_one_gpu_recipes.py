"""The recipes for one GPU, changed only by flags, on their own data and a tiny model."""

import sys

import pytest
from safetensors.torch import load_file

from clpo_trl._commands.recipes import BUNDLED
from clpo_trl._runs.log import read_records
from tests.cli import clpo
from tests.distributed.test_paper_recipe import first_rows, flags  # noqa: F401
from tests.rig import requires_vllm, run
from tests.shared_data import shared_file
from tests.tiny import save_tiny_judge


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        "qwen3-0.6b/clpo",
        "qwen3-0.6b/recommended",  # which is its `grpo` in another folder
        pytest.param("qwen3-1.7b/recommended", marks=requires_vllm),
        pytest.param("qwen3-1.7b/clpo", marks=requires_vllm),
        pytest.param("qwen3-8b/qlora", marks=pytest.mark.rig("bitsandbytes")),
    ],
)
def test_it_trains_validates_and_saves_an_adapter(terse_model, tmp_path, first_rows, recipe):  # noqa: F811
    folder, data = tmp_path / "run", [*first_rows, "--per_device_train_batch_size", 1]
    if "0.6b" in recipe:
        data += ["--dataset_name", shared_file("easy/gsm8k_train_first2000.jsonl")]
        data += ["--entailment_model", save_tiny_judge(tmp_path / "judge"), "--max_prompt_length", 320]
    words = ["--config", recipe, *flags(terse_model, folder, 1, rows=24), *data]
    run([sys.executable, "-m", "tests.rig.clpo", "train", *words], tmp_path / "log")
    header, *records = read_records(folder / "_run_log.jsonl")
    assert header["settings"]["load_in_4bit"] == ("qlora" in recipe) and header["settings"]["fp16"] == (
        "0.6b" in recipe
    )
    assert [r["type"] for r in records] == ["validation", "rollout", "validation", "rollout", "validation", "end"]
    rollouts = [record["metrics"] for record in records if record["type"] == "rollout"]
    assert all(its["updates/applied"] == 2 for its in rollouts)
    assert all(bool(its["rewrites/asked"]) == ("recommended" not in recipe) for its in rollouts)
    assert all(its["sampler_gap"] < 0.05 for its in rollouts if "1.7b" in recipe)
    trained = load_file(folder / "checkpoint-4" / "adapter_model.safetensors")
    assert all(weight.isfinite().all() and weight.any() for weight in trained.values())
    assert (folder / "adapter_model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.rig("bitsandbytes")
def test_a_base_in_4_bits_is_probed_and_its_adapter_evaluated(terse_model, tmp_path, capsys):
    data = BUNDLED / "demo" / "problems.jsonl"
    words = ["--config", "qwen3-8b/qlora", "--model_name_or_path", terse_model, "--dataset_name", data]
    words += ["--reward_funcs", "tests.rewards.coin", "--drop_benchmark_overlap", "false", "--validation_size", 0]
    words += ["--max_completion_length", 4, "--rewrite_max_completion_length", 4, "--max_steps", 1]
    code, out, err = clpo(capsys, "probe", *words, "--limit", 4, "--output_dir", tmp_path / "probe")
    assert code == 0 and "by sampling again" in out, err
    assert clpo(capsys, "train", *words, "--output_dir", tmp_path / "run")[0] == 0
    scored = ["--model", tmp_path / "run", "--benchmarks", data, "--backend", "transformers", "--limit", 2]
    code, _, err = clpo(capsys, "eval", *scored, "--output_dir", tmp_path / "eval")
    assert code == 0 and (tmp_path / "eval" / "results.json").exists(), err
