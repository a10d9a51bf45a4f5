"""One of two processes meets a fault in the user's code. `test_paper_recipe.py` has a reward that raises."""

import signal

import pytest

from tests.distributed.test_resume import command
from tests.rig import accelerate, run

pytestmark = pytest.mark.slow

FLAGS = ["--reward_funcs", "tests.rewards.coin_with_a_fault", "--validation_size", 0, "--save_strategy", "no"]


def test_a_hang_ends_at_a_checkpoint_even_if_only_the_other_process_is_signalled(terse_model, tmp_path):
    # A forked process would keep the launcher's own handlers.
    words = command("fsdp2", 2, terse_model, tmp_path / "run", *FLAGS, forked=False)
    output = run(words, tmp_path / "log", succeeds=False, limit=240, FAULT="4 0 hang_unsignalled")
    assert (
        "Gave up on the reward function coin_with_a_fault" in output and f"exitcode  : {128 + signal.SIGTERM}" in output
    )
    assert (tmp_path / "run" / "checkpoint-4" / "clpo_checkpoint.json").exists()


def test_a_process_whose_reward_is_always_nan_stops_the_run(terse_model, tmp_path):
    output = run(command("ddp", 2, terse_model, tmp_path / "run", *FLAGS), tmp_path / "log", False, FAULT="0 0 nan")
    assert "the verifier scored nothing on process 1" in output and not (tmp_path / "run" / "_finished").exists()
    assert (tmp_path / "run" / "checkpoint-6" / "clpo_checkpoint.json").exists()


def test_a_callback_a_stream_or_a_method_that_fails_on_one_process_ends_all_at_a_checkpoint(tiny_model, tmp_path):
    words = accelerate("fsdp2", 2, "-m", "tests.distributed.launched_failures", tiny_model, tmp_path)
    output = run(words, tmp_path / "log", succeeds=False, limit=240)
    assert "Meeting.on_log raised" in output and not list(tmp_path.glob("meeting/checkpoint-*"))
    for name, step in (("callback", 2), ("stream", 6), ("method", 4), ("choice", 4)):
        first, last = ((tmp_path / f"{name}-{rank}.txt").read_text() for rank in range(2))
        if name == "choice":
            assert first == last and first.startswith("InputError('The method has chosen differently on two processes")
        else:
            assert "process 1 failed with ZeroDivisionError" in first and last.startswith("ZeroDivisionError")
        assert (tmp_path / name / f"checkpoint-{step}" / "clpo_checkpoint.json").exists()
