"""`clpo check`, on a model folder with no weights in it."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest

from tests.rig import ROOT
from tests.rig.chat_server import chat_server, completion
from tests.shared_data import shared_file

DEMO = ROOT / "recipes" / "demo" / "problems.jsonl"


def test_what_it_prints_for_the_papers_run(check, tmp_path):
    code, out, err = check()
    assert code == 0
    assert "100 problems kept" in out and "2 held out for validation, 95 to train on" in out
    assert "Answer: <answer><|im_end|>\n<|im_start|>assistant\n\n---" in out, "thinking is on for solving"
    assert "<|im_start|>assistant\n<think>\n\n</think>\n\nHere is" in out, "and off for rewriting"
    assert "its question:\n\n<problem>\n---" in out
    assert "200 rollouts of 64 problems x 4 completions; 8 update(s) a rollout, 1,600 in all" in out
    assert "at most 64 completions, in at most 8 passes" in out
    assert f"{200 * (512 * 8192 + 64 * 512):,} in all" in out and "21 validations" in out
    assert "8,190,735,360 parameters" in out
    rows = {name: re.search(rf"^  {name} .*", out, re.M)[0] for name in ("DDP", "FSDP2", "ZeRO-3")}
    assert [name for name, row in rows.items() if "does not fit" in row] == ["DDP"]
    assert rows["FSDP2"].split()[1] == f"{14 * 8_190_735_360 / 8 / 2**30:.1f}"
    assert "takes 31 GB of the host's memory as it starts: 244 GB for all 8" in out
    assert "near the limit" not in out and "out of memory" not in err
    assert "8,192 tokens cut off 49% of the completions" in out and '"hard" means "long"' in out
    assert "warning: use_vllm is set" in err and "warning: push_to_hub is set" in err
    assert not (tmp_path / "out").exists()


def test_the_token_bound_counts_refills_and_the_budget(check):
    each = 10 * 256 * 8192
    assert f"at most {each:,} a rollout, {200 * each:,} in all" in check(recipe="qwen3-8b/dapo")[1]
    assert f"{each + 1000:,} in all" in check("--max_generated_tokens", 1000, recipe="qwen3-8b/dapo")[1]


@pytest.fixture
def timed(check):
    def run(*flags, **kwargs):
        out = check(*flags, **kwargs)[1]
        assert "has not been compared with a GPU" in out
        found = re.search(r"on (\d+) H100.*: (\S+) hours, (\S+) GPU-hours\n  (\S+) rollouts of (\S+) s", out)
        figures = [float(figure.replace(",", "")) for figure in found.groups()]
        return SimpleNamespace(**dict(zip(["gpus", "hours", "paid", "rollouts", "rollout"], figures, strict=True)))

    return run


def test_the_hours_of_the_papers_run_and_what_saves_time(timed, tmp_path):
    data = tmp_path / "more.jsonl"
    data.write_text("\n".join(json.dumps({"problem": f"What is {n} + 1000?", "answer": n + 1000}) for n in range(320)))
    paper = timed("--dataset_name", data, "--validation_size", 250)
    assert paper.rollout == pytest.approx(252, rel=0.05) and 16 <= paper.hours <= 17
    assert paper.paid == pytest.approx(8 * paper.hours, abs=4)
    savings = {("--vllm_gpu_memory_utilization", 0.4): -35, ("--defer_rewrites", True): 32}
    savings |= {("--vllm_tensor_parallel_size", 2): 39, ("--vllm_tensor_parallel_size", 4): 62}
    savings |= {("--old_log_probs", "sampler"): 7, ("--vllm_engine_kwargs", '{"kv_cache_dtype": "fp8"}'): 38}
    for flags, saved in savings.items():
        assert paper.rollout - timed(*flags).rollout == pytest.approx(saved, abs=4)


def test_the_hours_follow_the_method_the_engine_and_the_budget(timed):
    paper = timed()
    assert timed(recipe="qwen3-8b/grpo").rollout < paper.rollout < timed(recipe="qwen3-8b/dapo").rollout
    assert timed("--use_vllm", False).rollout > 2 * paper.rollout
    assert timed("--num_processes", 4, recipe="qwen3-8b/server").gpus == 8
    assert timed("--max_generated_tokens", 26_000_000).rollouts == 10
    assert timed("--chat_template_kwargs", '{"enable_thinking": false}').rollout < paper.rollout / 2


@pytest.mark.parametrize("path", sorted((ROOT / "recipes" / "qwen3-8b").rglob("*.yaml")), ids=lambda path: path.stem)
def test_each_recipe_takes_between_a_few_hours_and_two_days(timed, path):
    with chat_server(lambda text: completion("Hello")) as (teacher, _):
        flags = [word for name, value in teacher.items() for word in (f"--{name}", value)]
        assert 2 < timed("--num_processes", 1 if "lora" in path.stem else 8, *flags, recipe=path).hours < 48


@pytest.mark.parametrize(
    ("recipe", "most"),
    [("raft", 4 * 8192), ("critique-grpo-simple", 8 * 8192), ("citl-ft", 8 * 8192 + 4 * 1024)],
)
def test_the_plan_counts_the_rounds_of_each_method(check, recipe, most):
    assert f"at most {64 * most:,} a rollout" in check(recipe=f"qwen3-8b/{recipe}")[1]


def test_the_word_on_length_needs_thinking(check):
    assert '"long"' not in check("--chat_template_kwargs", '{"enable_thinking": false}')[1]
    assert '"long"' not in check("--max_completion_length", 32768)[1]


def test_what_is_a_warning_in_check_stops_train(check):
    needs = ["--optim", "adamw_8bit", "--attn_implementation", "flash_attention_2"]
    code, out, err = check("--gradient_accumulation_steps", 32, *needs, command="train")
    assert "optim=adamw_8bit cannot be used" in err and "flash_attention_2 needs a GPU" in err
    assert (code, out) == (2, "") and "vLLM is not installed" in err and "no Hub token" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max_completion_length", 40900], "but the model takes 40,960 tokens"),
        (["--vllm_max_model_length", 8200], "but vllm_max_model_length is 8,200"),
        (["--vllm_max_model_length", 50000], "but the model takes 40,960"),
        (["--rewrite_max_completion_length", 40900], "No rewrite would fit"),
        (["--save_steps", 100], "inside a rollout"),
        (["--output_dir", DEMO / "below a file"], "Cannot write to output_dir"),
        (["--num_processes", 3], "generation_batch_size (256) must be divisible"),
        (["--vllm_tensor_parallel_size", 3], "must divide the 8 process"),
        (["--hub_model_id", "a b/c"], "Set hub_model_id"),
        (["--validation_size", 50], "47 problems are left to train on"),
        (["--reward_funcs", "tests.rewards.absent"], "cannot import 'tests.rewards.absent'"),
        (["--overlong_buffer", 9000], "overlong_buffer must be from 0 to max_completion_length (8192)"),
        (["--overlong_buffer", 9, "--reward_weights", 1], "a last one for overlong_buffer"),
        (["--reward_weights", 1, 2], "one weight for each"),
        (["--metric_for_best_model", "accuracy"], "which validation does not give"),
        (["--report_to", "wanbd"], "report_to: wanbd is not supported"),
        (["--lr_scheduler_type", "cosine_with_min_lr"], "lr_scheduler_kwargs do not fit"),
        (["--output_dir", ""], "output_dir is empty"),
        (["--use_peft", "--lora_target_modules", "nothing"], "LoRA options do not fit"),
        (["--model_name_or_path", "/no/such/model"], "Cannot read the model"),
        (["--dataset_name", "absent.jsonl"], "absent.jsonl"),
    ],
    ids=str,
)
def test_what_would_end_the_run_later_ends_the_check(check, flags, message):
    code, _, err = check(*flags)
    assert code == 2 and message in err


def test_benchmark_overlap_is_reported_whether_or_not_it_is_dropped(check):
    assert "3 of its 3 problems\n  They are trained on" in check("--drop_benchmark_overlap", False)[1]
    assert "3 dropped for that" in check()[1]


def test_dapo_holds_problems_of_amc23(check, shape_of_qwen3_8b, tmp_path):
    files = ["--dataset_name", shared_file("dapo/dapo-math-17k.parquet")]
    code, out, _ = check(*files, "--benchmarks", f"amc23={shared_file('eval/amc23.jsonl')}")
    assert code == 0 and int(re.search(r"(\d+) dropped for that", out)[1]) >= 24


def test_a_model_without_a_chat_template_gets_plain_prompts(check, shape_of_qwen3_8b, tmp_path):
    base = shutil.copytree(shape_of_qwen3_8b, tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja"))
    code, out, _ = check("--model_name_or_path", base)
    assert code == 0 and "<|im_start|>" not in out and "-\nWhat is the sum" in out
