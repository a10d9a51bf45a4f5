"""A real vLLM server as the teacher, the judges, and `clpo probe`, on two processes."""

import json
import socket
import time

import pytest

from clpo_trl._runs.log import FILE_NAME, read_records
from tests.cli import small_run
from tests.rig import accelerate, requires_vllm, run
from tests.rig.vllm_server import vllm_server
from tests.tiny import save_tiny_judge

pytestmark = [pytest.mark.slow, requires_vllm]

# A random model writes no tags, so the requests ask for none.
SMALL = {"rewrite_func": None, "rewrite_same_numbers": False, "gradient_accumulation_steps": 2}
SMALL |= {"simplify_template": "Reword {question}", "diversify_template": "Vary {question}"}


def wait_for(port, log):
    for _ in range(300):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(1)
    pytest.fail(log.read_text()[-5000:])


def test_a_sharded_run_trains_on_a_teachers_rewrites_that_the_entailment_judge_accepts(terse_model, tmp_path):
    judge = {"entailment_model": save_tiny_judge(tmp_path / "judge", 512), "entailment_threshold": 1e-30}
    with vllm_server(terse_model, tmp_path / "server.log", 512) as port:
        wait_for(port, tmp_path / "server.log")
        teacher = {"teacher_model": terse_model, "teacher_base_url": f"http://127.0.0.1:{port}/v1"}
        roles = {"rewriter": "teacher", "rewrite_judge": "entailment", "teacher_max_completion_length": 24}
        # Most of what a random teacher writes is rejected, so it gets many chances.
        many = {"generation_batch_size": 64, "gradient_accumulation_steps": 8, "rewrite_new_numbers": True}
        words = small_run(
            terse_model, tmp_path / "run", **SMALL | many, **judge, **teacher, **roles, optim="adamw_torch"
        )
        run(accelerate("fsdp2", 2, "-m", "tests.rig.clpo", "train", *words), tmp_path / "log")
    rollouts = [record for record in read_records(tmp_path / "run" / FILE_NAME) if "rewrites" in record]
    assert len(rollouts) == 2 and any(rewrite["trained"] for record in rollouts for rewrite in record["rewrites"])
    for record in rollouts:
        metrics = record["metrics"]
        assert metrics["teacher/completion_tokens"] >= metrics["teacher/requests"] == len(record["rewrites"])
        assert metrics["teacher/failed"] == metrics["tokens/rewrite"] == 0


def test_a_probe_on_vllm_with_the_policy_as_judge(terse_model, tmp_path):
    options = {"use_vllm": True, "vllm_mode": "colocate", "vllm_enable_sleep_mode": True, "rewrite_judge": "policy"}
    words = small_run(terse_model, tmp_path / "probe", limit=15, num_generations=2, **SMALL, **options)
    output = run(accelerate("ddp", 2, "-m", "tests.rig.clpo", "probe", *words), tmp_path / "log")
    stored = json.loads((tmp_path / "probe" / "probe.json").read_text())
    found = stored["findings"]
    assert output.count(stored["advice"]) == 1 and found["problems"]["hard"]["of"] == 15
    assert found["rewrites"]["not_judged"]["count"] > 0
    rewriting, resampling = found["rescued"].values()
    assert resampling["tokens"] == pytest.approx(rewriting["tokens"], abs=3) and resampling["count"] > 0
