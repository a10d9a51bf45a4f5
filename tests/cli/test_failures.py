"""A user's function forks, raises, exits or hangs, and the run loses at most the rollout in hand."""

import json
import multiprocessing
import os
import signal
import sys
import time

import pytest

from clpo_trl import InputError
from clpo_trl._runs.log import read_records
from tests.cli.test_survival import history
from tests.scripted import MIXED, scripted_trainer, verdict

# Four rollouts of two updates, in two epochs, with no checkpoint of their own.
RUN = {"reward_funcs": "tests.rewards.coin_with_a_fault", "max_steps": 8, "gradient_accumulation_steps": 2}
RUN |= {"optim": "adamw_torch", "learning_rate": 1e-3, "beta": 0.1}
ASYNC = {"reward_funcs": "tests.rewards.async_coin_with_a_fault"}
VALIDATED = {"validation_size": 2, "save_strategy": "steps", "save_steps": 2, "temperature": 1.0}


@pytest.mark.parametrize(
    ("fault", "changes", "ending"),
    [
        ("2 1 raise", {}, ZeroDivisionError),  # after the rewrites
        ("4 0 exit", {}, RuntimeError),  # as an epoch begins
        ("6 0 exit", ASYNC, RuntimeError),
        ("2 0 malformed", {}, 2),
        ("6 1 raise", {"method": "rewrite_first", "replay": True, "max_refills": None}, ZeroDivisionError),
        ("2 0 raise", VALIDATED, ZeroDivisionError),
        ("8 0 raise", VALIDATED, ZeroDivisionError),  # in the last validation
        ("2 0 hang", {}, 128 + signal.SIGTERM),
        ("2 0 hang", ASYNC, 128 + signal.SIGTERM),
    ],
    ids=str,
)
def test_the_last_whole_rollout_is_saved_and_the_resume_is_exact(train, tmp_path, monkeypatch, fault, changes, ending):
    rows = [json.dumps({"problem": f"What is {n} + 50?", "answer": n + 50}) for n in range(10)]
    (tmp_path / "data.jsonl").write_text("\n".join(rows))
    folder, unbroken, options = tmp_path / "run", tmp_path / "unbroken", RUN | changes
    options["dataset_name"] = tmp_path / "data.jsonl"
    assert train(**options, output_dir=unbroken)[0] == 0
    monkeypatch.setattr("clpo_trl._calls.GRACE", 0.2)
    monkeypatch.setattr("clpo_trl._runs.checkpointer.exit_despite_stragglers", lambda code: None)
    monkeypatch.setenv("HANG", "3")
    monkeypatch.setenv("FAULT", fault)
    if isinstance(ending, int):
        assert train(**options)[0] == ending
    else:
        with pytest.raises(ending):
            train(**options)
    assert not (folder / "_finished").exists()
    code, out, _ = train(**options)
    assert code == 0 and f"Resuming from {folder}/checkpoint-{fault[0]}" in out
    assert (folder / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()
    assert history(folder) == history(unbroken)


@pytest.mark.parametrize("role", ["rewrite_func", "rewrite_checks"])
def test_a_rewriter_or_a_check_that_exits_is_an_error_at_a_checkpoint(tiny_model, tmp_path, role):
    def leaves(trainer_state, questions, **kwargs):
        return sys.exit(0) if trainer_state.global_step else [MIXED[question] for question in questions]

    def check(trainer_state, **kwargs):
        return sys.exit(0) if trainer_state.global_step else True

    function = leaves if role == "rewrite_func" else [check]
    with pytest.raises(RuntimeError, match="SystemExit"):
        scripted_trainer(tiny_model, tmp_path, max_steps=3, trainer={role: function}).train()
    assert (tmp_path / "checkpoint-1" / "clpo_checkpoint.json").exists()


def test_a_rewriter_that_stays_unreachable_stops_the_run(tiny_model, tmp_path):
    def remote(**kwargs):
        raise ConnectionError

    with pytest.raises(InputError, match="every call of rewrite_func"), pytest.warns(UserWarning, match="lost"):
        scripted_trainer(tiny_model, tmp_path, max_steps=9, trainer={"rewrite_func": remote}).train()
    assert (tmp_path / "checkpoint-2").is_dir()


@pytest.mark.timeout(120)
def test_a_reward_may_fork_start_pools_and_end_its_children(tiny_model, tmp_path):
    context, codes = multiprocessing.get_context("fork"), []

    def forking(**kwargs):
        with context.Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
        for _ in range(3):
            child = context.Process(target=time.sleep, args=[20])
            child.start()
            child.terminate()
            child.join()
            codes.append(child.exitcode)
        if not (process := os.fork()):
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == 7
        return verdict(**kwargs)

    assert (
        scripted_trainer(tiny_model, tmp_path, max_steps=2, trainer={"reward_funcs": forking}).train().global_step == 2
    )
    assert set(codes) == {-signal.SIGTERM} and not list(tmp_path.glob("checkpoint-*"))
    assert [record["type"] for record in read_records(tmp_path / "_run_log.jsonl")] == [
        "run",
        "rollout",
        "rollout",
        "end",
    ]
