"""A user's function forks, raises, exits or hangs, and the run loses at most the rollout in hand."""

import io
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import redirect_stderr, redirect_stdout

import pytest
import torch
from datasets import IterableDataset
from transformers import AutoModelForCausalLM, TrainerCallback

from clpo_trl import InputError
from clpo_trl._runs.log import read_records
from tests.cli.test_survival import history
from tests.scripted import MIXED, dataset, scripted_trainer, verdict, weights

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
    monkeypatch.setattr("clpo_trl._processes.calls.GRACE", 0.2)
    monkeypatch.setattr("clpo_trl._training.checkpointer.exit_despite_stragglers", lambda code: None)
    monkeypatch.setenv("HANG", "3")
    monkeypatch.setenv("FAULT", fault)
    if isinstance(ending, int):
        assert (ended := train(**options))[0] == ending, ended[2]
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


class FailsOnce(TrainerCallback):
    def __init__(self, event, step):
        def fail(args, state, control, **kwargs):
            if state.global_step == step:
                raise ZeroDivisionError

        setattr(self, event, fail)


def two_updates_a_rollout(model, folder, **arguments):
    sizes = {"problems": 4, "gradient_accumulation_steps": 2, "max_steps": 8, "optim": "adamw_torch"}
    return scripted_trainer(model, folder, trainer=arguments, learning_rate=1e-3, **sizes)


@pytest.mark.parametrize(
    ("event", "step", "saved"),
    [
        ("on_step_end", 1, 2),
        ("on_log", 2, 2),
        ("on_step_begin", 2, 2),
        ("on_epoch_end", 4, 4),
        ("on_epoch_begin", 4, 4),
        ("on_step_end", 7, 8),
    ],
)
def test_a_callback_that_raises_ends_the_run_at_a_whole_rollout(tiny_model, tmp_path, event, step, saved):
    folder, unbroken = tmp_path / "run", two_updates_a_rollout(tiny_model, tmp_path / "unbroken")
    unbroken.train()
    with pytest.raises(ZeroDivisionError):
        two_updates_a_rollout(tiny_model, folder, callbacks=[FailsOnce(event, step)]).train()
    assert [path.name for path in folder.glob("checkpoint-*")] == [f"checkpoint-{saved}"]
    assert not (folder / "_finished").exists()
    resumed = two_updates_a_rollout(tiny_model, folder)
    resumed.train()
    assert all(map(torch.equal, weights(resumed.model).values(), weights(unbroken.model).values()))
    assert history(folder) == history(tmp_path / "unbroken")


def test_a_callback_that_raises_after_the_last_rollout_leaves_the_model(tiny_model, tmp_path):
    trainer = two_updates_a_rollout(tiny_model, tmp_path, callbacks=[FailsOnce("on_train_end", 8)])
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    saved = weights(AutoModelForCausalLM.from_pretrained(tmp_path))
    assert all(map(torch.equal, saved.values(), weights(trainer.model).values()))


def test_an_error_is_not_forgotten_when_the_last_epoch_is_cut_short(tiny_model, tmp_path):
    class Impatient(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_epoch_stop = state.global_step == 7

    with pytest.raises(ZeroDivisionError):
        two_updates_a_rollout(tiny_model, tmp_path, callbacks=[Impatient(), FailsOnce("on_log", 7)]).train()
    assert (tmp_path / "checkpoint-7").is_dir()


def test_a_run_whose_output_pipe_closes_is_saved(tiny_model, tmp_path):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    trainer = two_updates_a_rollout(tiny_model, tmp_path)
    with pytest.raises(BrokenPipeError), redirect_stdout(Closed()), redirect_stderr(Closed()):
        trainer.train()
    assert (tmp_path / "checkpoint-2" / "clpo_checkpoint.json").exists()


def test_no_checkpoint_is_saved_of_a_rollout_that_the_log_lacks(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("clpo_trl._runs.log.RunLog.append", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        two_updates_a_rollout(tiny_model, tmp_path).train()
    assert not list(tmp_path.glob("checkpoint-*"))


def test_a_callback_can_still_prevent_an_update(tiny_model, tmp_path):
    trainer = two_updates_a_rollout(tiny_model, tmp_path, callbacks=[FailsOnce("on_pre_optimizer_step", 0)])
    before = weights(trainer.model)
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    assert all(map(torch.equal, before.values(), weights(trainer.model).values()))


@pytest.mark.parametrize(("updates", "saved"), [(1, 2), (2, 6)])
def test_a_stream_that_raises_keeps_the_rollouts_before_it(tiny_model, tmp_path, updates, saved):
    def stream(fails):
        for number, row in enumerate(dataset([*MIXED] * 4)):
            if fails and number == 14:
                raise ZeroDivisionError
            yield row

    def trainer(folder, fails):
        rows = IterableDataset.from_generator(stream, gen_kwargs={"fails": fails})
        sizes = {"problems": 4, "max_steps": 5 * updates, "gradient_accumulation_steps": 4 // updates}
        return scripted_trainer(tiny_model, tmp_path / folder, trainer={"train_dataset": rows}, **sizes)

    with pytest.raises(ZeroDivisionError):
        trainer("run", fails=True).train()
    assert (tmp_path / "run" / f"checkpoint-{saved}" / "clpo_checkpoint.json").exists()
    resumed, unbroken = trainer("run", fails=False), trainer("unbroken", fails=False)
    assert resumed.train().global_step == unbroken.train().global_step == 5 * updates
    assert history(tmp_path / "run") == history(tmp_path / "unbroken")
    assert all(map(torch.equal, weights(resumed.model).values(), weights(unbroken.model).values()))


@pytest.mark.filterwarnings("ignore:Rollout")
@pytest.mark.parametrize("options", [{}, {"filter_groups": False}], ids=str)
def test_a_run_that_nothing_teaches_stops_and_a_resume_goes_on(tiny_model, tmp_path, monkeypatch, options):
    monkeypatch.setattr("clpo_trl._training.metrics._IN_VAIN", 8)
    script, options = {"a/WWWW": "ra/WWWW", "b/WWWW": None}, options | {"max_steps": 10}
    with pytest.raises(ZeroDivisionError):  # the count goes on after another kind of stop
        scripted_trainer(
            tiny_model, tmp_path, script, trainer={"callbacks": [FailsOnce("on_log", 1)]}, **options
        ).train()
    with pytest.raises(InputError, match=r"None of the first 8 problems.*solves almost nothing"):
        scripted_trainer(tiny_model, tmp_path, script, **options).train()
    assert (tmp_path / "checkpoint-4").is_dir() and not (tmp_path / "_finished").exists()
    assert scripted_trainer(tiny_model, tmp_path, script, **options).train().global_step == 10


@pytest.mark.filterwarnings("ignore:Rollout")
def test_a_run_that_has_learnt_may_meet_many_problems_that_teach_nothing(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("clpo_trl._training.metrics._IN_VAIN", 2)
    script = dict.fromkeys(["a/RRRW", *(f"e{number}/RRRR" for number in range(5))])
    assert scripted_trainer(tiny_model, tmp_path, script, problems=1, max_steps=6).train().global_step == 6


@pytest.mark.filterwarnings("ignore:Rollout")
def test_a_run_that_learns_only_from_a_second_reward_goes_on(tiny_model, tmp_path, monkeypatch):
    def length_penalty(completion_ids, **kwargs):
        return [-len(ids) / 100 for ids in completion_ids]

    monkeypatch.setattr("clpo_trl._training.metrics._IN_VAIN", 2)
    rewards, options = {"reward_funcs": [verdict, length_penalty]}, {"filter_groups": False, "max_steps": 4}
    assert scripted_trainer(tiny_model, tmp_path, {"a/RRRR": None}, trainer=rewards, **options).train().global_step == 4


@pytest.mark.filterwarnings("ignore:Rollout")
def test_a_run_whose_gradients_stay_infinite_stops(tiny_model, tmp_path):
    trainer = scripted_trainer(tiny_model, tmp_path, {"a/RRRW": None}, max_steps=20)
    trainer.model.lm_head.weight.register_hook(  # one that is finite, at step 3, starts the count again
        lambda grad: grad if trainer.state.global_step == 3 else grad * torch.inf
    )
    with pytest.raises(InputError, match="The last 8 gradients were not finite"):
        trainer.train()
    assert (tmp_path / "checkpoint-12").is_dir() and not (tmp_path / "_finished").exists()
