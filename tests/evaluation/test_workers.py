import multiprocessing
import os
import sys
import time

import psutil
import pytest

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._evaluation.sampling import placement
from clpo_trl._evaluation.sampling.workers import generate_in_workers
from clpo_trl._sampling.engine import Request
from tests.evaluation import fake_engines
from tests.evaluation.outputs import completions, results, sample_rows
from tests.rig import requires_vllm, run, started

# Not the empty string, from which vLLM concludes that GPUs will come later.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
REQUESTS = [Request([1], 1, 1.0, number) for number in range(5)]


def test_a_card_that_only_emulates_bf16_samples_in_fp16(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert placement.resolve_engine(EngineOptions(), ["0"]).dtype == "float16"
    assert placement.resolve_engine(EngineOptions(dtype="float32"), ["0"]).dtype == "float32"


def test_gpus_are_shared_among_vllm_workers(monkeypatch):
    monkeypatch.setattr(placement, "find_spec", lambda name: object())
    monkeypatch.setattr(placement, "version", lambda name: "0.35.0")
    monkeypatch.delenv("VLLM_TARGET_DEVICE", raising=False)
    gpus, before = ["4", "5", "6", "7"], os.environ.get("CUDA_VISIBLE_DEVICES")
    engine = placement.resolve_engine(EngineOptions(tensor_parallel_size=2), gpus)
    assert (engine.backend, engine.dtype) == ("vllm", "bfloat16")
    replies = generate_in_workers(fake_engines.report_devices, None, REQUESTS, placement.worker_devices(engine, gpus))
    assert sorted(replies) == [(0, [4, 5]), (1, [6, 7]), (2, [4, 5]), (3, [6, 7]), (4, [4, 5])]
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == before

    assert placement.resolve_engine(EngineOptions(), []).backend == "transformers"
    with pytest.raises(InputError, match="sees no GPU"):
        placement.resolve_engine(EngineOptions(backend="vllm"), [])
    with pytest.raises(InputError, match="need 6 GPUs"):
        placement.resolve_engine(EngineOptions(data_parallel_size=3, tensor_parallel_size=2), gpus)


@pytest.mark.parametrize(
    ("engine", "message"), [(fake_engines.raise_after_one, "out of luck"), (fake_engines.exit_after_one, "code 3")]
)
def test_a_failed_worker_ends_the_run_after_its_last_reply(engine, message):
    before = multiprocessing.active_children()
    replies = generate_in_workers(engine, None, REQUESTS, [None])
    assert next(replies)[0] == 0
    with pytest.raises(InputError, match=message):
        next(replies)
    assert multiprocessing.active_children() == before


def command(model, sums, folder, *options):
    return [
        sys.executable,
        "-m",
        "clpo_trl",
        "eval",
        "--model",
        model,
        "--benchmarks",
        sums,
        "--output_dir",
        folder,
        *options,
    ]


def wait_until(condition):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def workers_of(process):
    ours = (its.info for its in psutil.process_iter(["ppid", "cmdline"]) if its.info["ppid"] == process.pid)
    return sum("spawn_main" in " ".join(info["cmdline"] or ()) for info in ours)


def test_a_busy_worker_and_its_children_die_with_a_killed_parent(tmp_path):
    code = """
from clpo_trl._evaluation.sampling.workers import generate_in_workers
from tests.evaluation.fake_engines import stall_with_a_child
for reply in generate_in_workers(stall_with_a_child, None, [None, None], [None]):
    print(*reply[1], flush=True)
"""
    log = tmp_path / "log"
    with started([sys.executable, "-c", code], log) as process:
        wait_until(lambda: log.read_text().endswith("\n"))
        descendants = [psutil.Process(int(pid)) for pid in log.read_text().split()]
        assert len(descendants) == 2 and not any(map(is_gone, descendants))
        process.kill()
        wait_until(lambda: all(map(is_gone, descendants)))


@pytest.mark.slow
@requires_vllm
def test_two_vllm_workers_die_with_a_killed_run_which_then_resumes(tiny, sums, tmp_path):
    folder, log, path = tmp_path / "out", tmp_path / "log", tmp_path / "out" / "samples.jsonl"
    usual = command(tiny, sums, folder, "-n", "32", "--max_completion_length", "300")
    usual += ["--reward_funcs", "tests.rewards.coin"]
    with started([*usual, "--data_parallel_size", "2"], log, **NO_GPU) as process:
        # Counted as they start, since one may be done before the other's first sample.
        wait_until(lambda: workers_of(process) == 2)
        wait_until(lambda: process.poll() is not None or (path.exists() and path.read_bytes().count(b"\n") > 2))
        assert process.poll() is None, log.read_text()
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        wait_until(lambda: all(map(is_gone, children)))
    saved = path.read_bytes().rpartition(b"\n")[0]
    assert 2 <= saved.count(b"\n") < 96

    run(usual, log, **NO_GPU)
    rows = sample_rows(folder)
    assert path.read_bytes().startswith(saved) and len(completions(folder)) == 96
    assert len({row["completion"] for row in rows}) > 80
    assert {row["truncated"] for row in rows} == {True, False}
    assert all(row["tokens"] == 300 for row in rows if row["truncated"])
    assert results(folder)["settings"]["backend"] == "vllm"
    assert results(folder)["benchmarks"]["sums"]["pass@1"] == pytest.approx(
        sum(sum(row["shown"]["token_ids"]) % 5 < 2 for row in rows) / 96
    )
