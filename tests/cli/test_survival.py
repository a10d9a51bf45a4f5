"""What a run meets on a cluster: signals, a second run, damaged files, a full disk and bad rewards."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from filelock import FileLock
from transformers import IntervalStrategy

from clpo_trl._commands.progress import TimeLeft
from clpo_trl._runs.log import read_records
from tests.cli import SAVING, clpo, small_run
from tests.scripted import scripted_trainer, verdict

# Four rollouts of two updates, in two epochs.
RUN = {"reward_funcs": "tests.rewards.coin_and_signal", "max_steps": 8, "gradient_accumulation_steps": 2}
RUN |= {"optim": "adamw_torch", "learning_rate": 1e-3, "beta": 0.1}
BEST = {"validation_size": 2, "save_strategy": "steps", "save_steps": 4, "save_total_limit": 1}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def history(folder):
    records = list(read_records(folder / "_run_log.jsonl"))[1:]
    return [r | {"metrics": {k: v for k, v in r.get("metrics", {}).items() if "seconds" not in k}} for r in records]


@pytest.fixture
def ten_problems(tmp_path):
    rows = [json.dumps({"problem": f"What is {n} + 50?", "answer": n + 50}) for n in range(10)]
    (tmp_path / "data.jsonl").write_text("\n".join(rows))
    return tmp_path / "data.jsonl"


@pytest.mark.parametrize(
    ("name", "step", "changes"),
    [
        ("TERM", 0, {"enable_jit_checkpoint": True}),
        ("USR1", 4, BEST),
        ("INT", 2, {"validation_size": 2, "save_strategy": "epoch"}),
        ("TERM", 2, {"sync_ref_model": True, "ref_model_sync_steps": 1}),
    ],
)
def test_a_signal_stops_at_a_whole_rollout_and_the_same_command_goes_on(
    train, tmp_path, monkeypatch, ten_problems, name, step, changes
):
    number, folder, unbroken = getattr(signal, f"SIG{name}"), tmp_path / "run", tmp_path / "unbroken"
    options, handler = RUN | changes | {"dataset_name": ten_problems}, signal.getsignal(number)
    assert train(**options, output_dir=unbroken)[0] == 0
    monkeypatch.setenv("SIGNAL", f"{step} {name} self")
    code, _, err = train(**options)
    # With a validation at that step, the signal comes in the validation, and no further rollout starts.
    stopped = step if changes is BEST else step + 2
    assert code == 128 + number and f"can resume from {folder / f'checkpoint-{stopped}'}" in err
    assert not (folder / "_finished").exists() and history(folder)[-1]["type"] != "end"
    assert signal.getsignal(number) == handler
    code, out, _ = train(**options)
    assert code == 0 and f"Resuming from {folder / f'checkpoint-{stopped}'}" in out
    assert (folder / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()
    assert history(folder) == history(unbroken)


def test_a_second_ctrl_c_stops_at_once_and_a_signal_in_the_last_rollout_lets_it_finish(train, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNAL", "0 INT INT self")
    assert train(**RUN)[0] == 130 and not list((tmp_path / "run").glob("checkpoint-*"))
    monkeypatch.setenv("SIGNAL", "0 TERM TERM USR1 self")
    assert train(**RUN | {"max_steps": 2})[0] == 0 and (tmp_path / "run" / "_finished").exists()


def test_in_python_a_signal_ends_the_program_unless_it_has_its_own_handler(tiny_model, tmp_path):
    def reward(**kwargs):
        signal.raise_signal(signal.SIGUSR1)
        return verdict(**kwargs)

    def trainer():
        return scripted_trainer(tiny_model, tmp_path, max_steps=2, trainer={"reward_funcs": reward})

    with pytest.raises(SystemExit) as stop:
        trainer().train()
    assert stop.value.code == 128 + signal.SIGUSR1 and (tmp_path / "checkpoint-1" / "optimizer.pt").exists()
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
    try:
        assert trainer().train().global_step == 2 and heard
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_live_run_keeps_its_folder_and_a_dead_one_does_not(train, tiny_model, tmp_path, monkeypatch):
    hold = (
        "import sys, time, filelock; l = filelock.FileLock(sys.argv[1]); l.acquire(); print(flush=True); time.sleep(99)"
    )
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path / "run" / "_lock"], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        code, out, err = train("--overwrite_output_dir")
        with pytest.raises(ValueError, match="Another run is using"):
            scripted_trainer(tiny_model, tmp_path / "run").train()
        other.kill()
    assert code == 2 and "Another run is using" in err and "Loading" not in out

    def coin(prompts, **kwargs):
        with pytest.raises(TimeoutError):
            FileLock(tmp_path / "run" / "_lock").acquire(blocking=False)
        return [1.0] * len(prompts)

    monkeypatch.setattr("tests.rewards.coin", coin)
    code, out, _ = train()
    assert code == 0 and "accuracy 100%" in out


@pytest.fixture
def unfinished(train, tmp_path):
    def make(*flags, **changes):
        assert train(*flags, **SAVING, **changes)[0] == 0
        (tmp_path / "run" / "_finished").unlink()
        return tmp_path / "run"

    return make


def test_a_damaged_checkpoint_is_named_and_nothing_is_deleted(train, unfinished):
    folder = unfinished(save_total_limit=2)
    for name, damage in (("optimizer.pt", None), ("model.safetensors", -1), ("rng_state.pth", 0)):
        path = folder / "checkpoint-2" / name
        whole = path.read_bytes()
        path.unlink() if damage is None else path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]) * (damage + 1))
        before = contents(folder)
        code, out, err = train(**SAVING, save_total_limit=2)
        assert code == 2 and f"checkpoint-2: {name} is missing or has changed" in err and "Loading" not in out
        assert f"The last whole one is {folder / 'checkpoint-1'}" in err and contents(folder) == before
        path.write_bytes(whole)
    path.unlink()
    assert train(**SAVING, resume_from_checkpoint=folder / "checkpoint-1")[0] == 0
    assert (folder / "_set_aside.1" / "checkpoint-2" / "optimizer.pt").exists()


def test_a_damaged_manifest_is_named_too(train, unfinished):
    manifest = max(unfinished().glob("checkpoint-*")) / "clpo_checkpoint.json"
    whole = manifest.read_text()
    for damaged in (whole.replace("{", "x", 1), whole[:20], ""):
        manifest.write_text(damaged)
        code, _, err = train(**SAVING)
        assert code == 2 and f"{manifest} cannot be read" in err and (manifest.parent / "model.safetensors").exists()


def test_the_limit_on_checkpoints_spares_a_users_copy_and_takes_a_cut_short_save_first(train, unfinished):
    folder = unfinished(save_total_limit=2)
    shutil.copytree(folder / "checkpoint-1", folder / "checkpoint-1-copy")
    (folder / "checkpoint-9").mkdir()
    assert train(**SAVING, save_total_limit=2, max_steps=3)[0] == 0
    assert {path.name for path in folder.glob("checkpoint-*")} == {"checkpoint-1-copy", "checkpoint-2", "checkpoint-3"}


def test_a_damaged_best_checkpoint_shows_at_the_start_and_not_at_the_end(train, unfinished, monkeypatch):
    def coin(prompts, trainer_state, **kwargs):
        return [float(trainer_state.global_step < 2)] * len(prompts)

    options = {"validation_size": 2, "metric_for_best_model": "rewards/coin/mean"}
    monkeypatch.setattr("tests.rewards.coin", coin)
    folder = unfinished(**options)
    (folder / "checkpoint-1" / "model.safetensors").unlink()
    code, _, err = train(**SAVING, **options)
    assert code == 2 and "checkpoint-1, but model.safetensors is missing" in err


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda lines: [lines[0], b"\0\xff\n", *lines[2:]], [2, 3]),
        (lambda lines: [b"garbage\n", b'{"type": "rollout"}\n', b"[]\n", *lines[1:]], [1, 2, 3]),
        (lambda lines: None, [3]),
    ],
)
def test_a_damaged_log_is_set_aside_and_the_run_goes_on(train, unfinished, damage, kept):
    log = unfinished() / "_run_log.jsonl"
    lines = damage(log.read_bytes().splitlines(keepends=True))
    log.write_bytes(b"".join(lines)) if lines else log.unlink()
    assert "beta was 0.001, now 0.5" in train(**SAVING, max_steps=3, beta=0.5)[2]
    code, out, err = train(**SAVING, max_steps=3)
    assert code == 0 and "Resuming from" in out
    assert [record["rollout"] for record in read_records(log) if record["type"] == "rollout"] == kept
    if lines:
        assert "was damaged" in err and log.with_suffix(".1.jsonl").read_bytes() == b"".join(lines)


def test_every_changed_setting_is_named_but_the_harmless_ones(train, unfinished):
    lora = ("--use_peft", "--lora_target_modules", "all-linear")
    unfinished(*lora)
    changes = {"entropy_coef": 0.1, "lora_alpha": 7, "sapo_temperature_neg": 2.0, "disable_dropout": False, "seed": 1}
    changes |= {"model_init_kwargs": '{"rope_theta": 5}', "warmup_steps": 1}
    code, _, err = train(*lora, **SAVING, **changes)
    assert code == 2 and [name for name in changes if f"{name} was" not in err] == []
    code, _, err = train(*lora, **SAVING, lora_alpha=7, resume_from_checkpoint=True)
    assert code == 2 and "lora_alpha was 32, now 7" in err
    harmless = {"logging_steps": 5, "run_name": "b", "save_total_limit": 3, "save_dtype": "float32", "ddp_timeout": 9}
    code, out, err = train(*lora, **SAVING, **harmless)
    assert code == 0 and "Resuming from" in out and "other settings" not in err
    code, _, err = train(*lora, **SAVING, max_steps=3, entropy_coef=0.1, resume_from_checkpoint=True)
    assert code == 0 and "entropy_coef was 0.0, now 0.1" in err


@pytest.mark.parametrize("back_end", ["deepspeed", "fsdp"])
def test_only_deepspeed_cannot_resume_on_another_number_of_processes(capsys, tiny_model, unfinished, back_end):
    folder = unfinished()
    manifest = json.loads((path := folder / "checkpoint-2" / "clpo_checkpoint.json").read_text())
    manifest["settings"] |= {"back_end": back_end, "processes": 2}
    path.write_text(json.dumps(manifest))
    words = small_run(tiny_model, folder, **SAVING)
    assert ("--resume_from_checkpoint true" in clpo(capsys, "check", *words)[2]) == (back_end == "fsdp")
    code, _, err = clpo(capsys, "check", *words, "--resume_from_checkpoint", True)
    assert (code == 2 and "DeepSpeed resumes only on as many processes" in err) == (back_end == "deepspeed")


def test_a_moved_reference_that_was_not_saved_is_refused(train, unfinished):
    options = {"sync_ref_model": True, "ref_model_sync_steps": 1}
    checkpoint = unfinished(**options) / "checkpoint-2"
    (checkpoint / "reference.pt").unlink()
    (checkpoint / "clpo_checkpoint.json").write_text('{"version": 1, "files": {}}')
    code, out, err = train(**SAVING, **options)
    assert code == 2 and "sync_ref_model has moved the reference" in err and "Loading" not in out


@pytest.mark.parametrize(("limit", "failing"), [(0.5, "checkpoint-3"), (1.5, "checkpoint-3"), (0.5, "")])
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(train, unfinished, monkeypatch, limit, failing):
    """The system's limit on a file's size stops the weights, or AdamW's state, or the final model."""
    options = {"optim": "adamw_torch", "save_total_limit": 1}
    folder = unfinished(**options)
    options |= SAVING | {"max_steps": 3 if failing else 2}
    before, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit * len(before[folder / "model.safetensors"])), limits[1]))
        try:
            code, _, err = train(**options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 2 and f"Could not write {folder / failing}: " in err and "GB free" in err
    assert "warning: The checkpoints and the model need about" in err
    after = contents(folder)
    assert after.keys() == before.keys()
    assert {path.name for path in before if before[path] != after[path]} <= {"_run_log.jsonl", "README.md"}
    code, _, err = train(**options)
    assert code == 0 and "need about" not in err


@pytest.mark.parametrize("value", [float("-inf"), float("inf")])
def test_an_infinite_reward_names_its_function(tiny_model, tmp_path, value):
    def penalty(prompts, **kwargs):
        return [value] + [0.0] * (len(prompts) - 1)

    with pytest.raises(ValueError, match="reward function penalty"):
        scripted_trainer(tiny_model, tmp_path, trainer={"reward_funcs": [verdict, penalty]}).train()


def test_a_slow_function_is_named_while_the_run_waits(tiny_model, tmp_path, monkeypatch, capsys):
    def until_named(title):
        heard, deadline = "", time.monotonic() + 30
        while f"s for {title}." not in heard:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            heard += capsys.readouterr().err

    def judge(**kwargs):
        until_named("the reward function judge")
        return verdict(**kwargs)

    def rewrite(**kwargs):
        until_named("rewrite_func")
        return ["rb/RRWW"]

    def picky(**kwargs):
        until_named("the rewrite check picky")
        return True

    monkeypatch.setattr("clpo_trl._processes.calls.PATIENCE", 0.02)
    slow = {"reward_funcs": judge, "rewrite_func": rewrite, "rewrite_checks": [picky]}
    assert scripted_trainer(tiny_model, tmp_path, {"b/WWWW": None}, trainer=slow).train().global_step == 1


@pytest.mark.parametrize(("budget", "expected"), [(None, 9 * 280 + 2 * 480), (2500, 2 * 280 + 480)])
def test_the_time_left_counts_rollouts_and_validations(monkeypatch, budget, expected):
    clock = iter([0, 480, 760])
    monkeypatch.setattr("clpo_trl._commands.progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    args = SimpleNamespace(_steps_per_rollout=8, max_generated_tokens=budget, eval_strategy=IntervalStrategy.STEPS)
    left = TimeLeft(args, SimpleNamespace(max_steps=80, eval_steps=40, num_train_epochs=1))
    left.note({"type": "validation", "step": 0})
    left.note(rollout := {"type": "rollout", "step": 8, "metrics": {"tokens/solve": 1000, "generated_tokens": 1000}})
    assert left.seconds(rollout) == expected
