"""Whose repository a run pushes to, who can read it, and what its files give away."""

import json
import shutil

import pytest
import torch

from clpo_trl import InputError, report
from clpo_trl._runs.public_files import public_name
from tests.cli import SAVING
from tests.cli.test_push import PUSH
from tests.rig.hub import TOKEN
from tests.scripted import scripted_trainer


@pytest.mark.parametrize(
    ("asked", "exists_in_public", "private"),
    [(None, False, True), (False, False, False), (None, True, False), (True, True, "refused")],
)
def test_privacy(train, hub, tiny_model, tmp_path, asked, exists_in_public, private):
    hub.private |= dict.fromkeys(["me/run", "me/script"], False) if exists_in_public else {}
    code, out, err = train(*PUSH, hub_private_repo=asked)
    trainer = scripted_trainer(tiny_model, tmp_path / "script", hub_token=TOKEN, hub_private_repo=asked)
    if private == "refused":
        assert code == 2 and "me/run is public" in err and "Loading" not in out
        with pytest.raises(InputError, match="me/script is public"):
            trainer.push_to_hub()
        assert not hub.commits and (tmp_path / "script" / "model.safetensors").exists()
    else:
        trainer.push_to_hub(dataset_name=str(tmp_path / "rows.jsonl"))
        assert str(tmp_path) not in (hub.root / "me/script/README.md").read_text()
        assert trainer.args.trackio_static_space_id is False, "which would be public"
        assert code == 0 and hub.private == {"me/run": private, "me/script": private}


def test_no_run_overwrites_anothers(train, hub, tiny_model, tmp_path):
    assert train(*PUSH, output_dir=tmp_path / "clpo" / "1", **SAVING)[0] == 0
    commits, weights = list(hub.commits), hub.root / "me" / "1" / "model.safetensors"
    code, out, err = train(*PUSH, output_dir=tmp_path / "grpo" / "1")
    assert code == 2 and "me/1 on the Hub holds another run's model" in err and "Loading" not in out
    with pytest.raises(InputError, match="another run's model"):
        scripted_trainer(tiny_model, tmp_path / "script" / "1", push_to_hub=True, hub_token=TOKEN).train()
    assert hub.commits == commits

    moved = (tmp_path / "clpo").rename(tmp_path / "moved") / "1"
    assert train(*PUSH, output_dir=moved, **SAVING, max_steps=3, resume_from_checkpoint=True)[0] == 0
    assert weights.read_bytes() == (moved / "model.safetensors").read_bytes()
    assert train(*PUSH, "--hub_overwrite", output_dir=tmp_path / "grpo" / "1")[0] == 0
    assert weights.read_bytes() == (tmp_path / "grpo" / "1" / "model.safetensors").read_bytes()


def test_a_repository_that_is_taken_during_the_run_is_left_alone(train, hub, tiny_model, tmp_path, monkeypatch):
    def coin(prompts, **kwargs):
        shutil.copytree(tiny_model, hub.root / "me" / "run", dirs_exist_ok=True)
        return [1.0] * len(prompts)

    monkeypatch.setattr("tests.rewards.coin", coin)
    code, _, err = train(*PUSH)
    assert code == 2 and "hf upload ANOTHER_NAME" in err and not hub.commits
    assert (tmp_path / "run" / "model.safetensors").exists()


def test_with_the_hub_out_of_reach_the_run_trains_and_says_how_to_push(train, tmp_path):
    code, _, err = train("--push_to_hub", **SAVING)
    assert code == 0 and f"hf upload run {tmp_path}/run/_to_push . --private" in err
    assert (tmp_path / "run" / "_to_push" / "model.safetensors").exists()


@pytest.mark.parametrize("adapter", [(), ("--use_peft", "--lora_target_modules", "all-linear")])
def test_nothing_pushed_holds_a_secret_an_address_or_a_path(train, hub, tiny_model, tmp_path, adapter):
    data = tmp_path / "my data" / "rows.jsonl"
    data.parent.mkdir()
    data.write_text("\n".join(json.dumps({"problem": f"What is {n} + 50?", "answer": n + 50}) for n in range(10)))
    options = {
        "vllm_server_base_url": "http://me:hunter2@engine.internal:8000",
        "vllm_server_host": "engine.internal",
        "teacher_base_url": "http://teacher.internal/v1",
        "teacher_model": tmp_path / "big teacher",
        "teacher_generation_kwargs": '{"api_key": "hunter2"}',
        "model_init_kwargs": json.dumps({"cache_dir": str(tmp_path)}),
        "dataset_name": data,
        "benchmarks": f"amc23={tmp_path}/absent.jsonl",
        "validation_size": 2,
        "hub_strategy": "all_checkpoints",
        "run_name": "hunter2",  # which a checkpoint holds with the ids of the trackers' runs
    } | SAVING
    flags = [*adapter, "--hub_include_logs", "--hub_always_push", "--log_completions"]
    assert train(*PUSH, *flags, **options, max_steps=1)[0] == 0
    assert train(*PUSH, *flags, **options | {"vllm_server_host": "next.internal"}, resume_from_checkpoint=True)[0] == 0

    pushed = hub.root / "me" / "run"
    files = {path: path.read_bytes() for path in pushed.rglob("*") if path.is_file()}
    assert {pushed / "_run_log.jsonl", pushed / "checkpoint-2" / "optimizer.pt"} <= files.keys()
    for secret in ("hunter2", ".internal", TOKEN, str(tmp_path.parent), "my data"):
        assert not [path for path, content in files.items() if secret.encode() in content], secret

    assert report(pushed, output=tmp_path / "page.html").path.exists()
    downloaded = {"output_dir": tmp_path / "again", "resume_from_checkpoint": pushed / "checkpoint-1"}
    assert train(*flags, **options | downloaded)[0] == 0
    ours, again = (torch.load(tmp_path / name / "checkpoint-2" / "optimizer.pt") for name in ("run", "again"))
    torch.testing.assert_close(ours["state"], again["state"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("/scratch/me/hub/models--Qwen--Qwen3-8B/snapshots/b968826d9c46", "Qwen/Qwen3-8B"),
        ("~/models/mine/", "mine"),
        ("tests/rig", "rig"),
        ("https://me:secret@files.internal/sets/train.jsonl?signature=secret", "train.jsonl"),
    ],
)
def test_a_sources_public_name(source, name):
    assert public_name(source) == name
