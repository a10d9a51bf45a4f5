"""The final model, and what a push sends."""

import json
import re
import shlex
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from huggingface_hub import ModelCard
from huggingface_hub.errors import HfHubHTTPError
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from clpo_trl._runs.repository import with_retries
from clpo_trl._training.model_files import write_model
from tests.cli import SAVING
from tests.rig.hub import TOKEN
from tests.scripted import scripted_trainer

PUSH = ("--push_to_hub", "--hub_token", TOKEN)
MODEL_FILES = {"README.md", "clpo_settings.json", "config.json", "generation_config.json", "model.safetensors"}
MODEL_FILES |= {"chat_template.jinja", "tokenizer.json", "tokenizer_config.json"}


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def dtypes(path):
    return {tensor.dtype for tensor in load_file(path).values()}


def test_the_card_and_what_stays_local(train, hub, tmp_path):
    flags = ["--push_to_hub", "--hub_token", TOKEN, "--log_completions"]
    flags += ["--model_init_kwargs", json.dumps({"token": TOKEN})]
    for name in ("eval/grades.jsonl", "rewrites.parquet", "rewrites.json", "progress.html"):
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).write_text("[problems]")
    assert train(*flags, instruction="Use ``` and <b>|</b>", **SAVING)[0] == 0
    pushed = hub.root / "me" / "run"
    assert not [path for path in pushed.iterdir() if path.is_dir() or path.name.startswith("_")]
    assert not [path for path in pushed.iterdir() if path.read_bytes() == b"[problems]"]
    assert not [
        path for path in (tmp_path / "run").rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]
    card = ModelCard.load(pushed / "README.md")
    assert "clpo" in card.data.tags and "zhang2025clpo" in card.text and "`problems.jsonl`" in card.text
    assert "| `hard_kl_scale` | `0.3` |" in card.text and str(tmp_path) not in card.content
    usage = re.search(r"````python\n(.*?)\n````\n", card.text, re.S)[1]
    scope = {}
    exec(usage.replace("me/run", str(pushed)), scope)
    assert scope["messages"][-1]["content"].endswith("Use ``` and <b>|</b>") and scope["output"].numel() > 0

    assert train(*flags, "--hub_include_logs", "--overwrite_output_dir")[0] == 0
    assert [path.name for path in pushed.glob("_*")] == ["_run_log.jsonl"] and (pushed / "completions").is_dir()


def test_a_bad_token_stops_the_start_and_a_failed_push_loses_nothing(train, hub, tmp_path):
    code, out, err = train("--push_to_hub", "--hub_token", "hf_other")
    assert code == 2 and "Cannot create run on the Hub" in err and "Loading" not in out
    hub.refuse_commits = True
    code, _, err = train("--push_to_hub", "--hub_token", TOKEN, **SAVING)
    assert code == 2 and "Nothing is lost" in err and "hf upload me/run" in err
    assert "hf upload run" in train("--push_to_hub", "--hub_token", TOKEN, **SAVING)[2]
    *_, packed, _, private = shlex.split(err.splitlines()[-1])
    assert names(Path(packed)) == MODEL_FILES and private == "--private"
    assert load_file(tmp_path / "run" / "model.safetensors") and (tmp_path / "run" / "checkpoint-2").is_dir()


@pytest.mark.parametrize("logs", [False, True])
def test_a_users_own_files_are_never_sent(train, hub, tmp_path, logs):
    own = [
        ".env",
        "nohup.out",
        "data/train.arrow",
        "notes.md",
        "model_old.safetensors",
        "tokenizer_notes.json",
        "a.csv",
    ]
    for name in own:
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).write_text("mine")
    (tmp_path / "run" / "_run_log.jsonl").touch()
    assert train(*PUSH, hub_include_logs=logs, **SAVING)[0] == 0
    assert hub.commits[0] == "Training in progress, step 1" and hub.commits[-1] == "End of training"
    assert names(hub.root / "me" / "run") == MODEL_FILES | ({"_run_log.jsonl"} if logs else set())
    assert all((tmp_path / "run" / name).read_text() == "mine" for name in own)
    assert "hf upload" not in train(*PUSH, **SAVING)[2] and not list((tmp_path / "run").glob("_to_push*"))


def test_a_busy_hub_is_tried_again_until_the_tries_run_out(train, hub, monkeypatch):
    monkeypatch.setattr("clpo_trl._runs.repository.WAITS", (0, 0))
    hub.failures = {"/repos/create": [503], "/commit/": [429, 500]}
    code, _, err = train(*PUSH, hub_strategy="end")
    assert code == 0 and hub.commits == ["End of training"] and "The Hub answered 429" in err

    hub.failures = {"/commit/": [502] * 9}
    code, _, err = train(*PUSH, "--overwrite_output_dir", hub_strategy="end")
    assert code == 2 and "Nothing is lost" in err and len(hub.failures["/commit/"]) == 6


def test_save_dtype_is_for_the_final_model_and_not_for_checkpoints(train, tmp_path):
    assert "save_dtype='int8'" in train(save_dtype="int8")[2]
    assert train(save_dtype="bfloat16", **SAVING)[0] == 0
    folder = tmp_path / "run"
    assert dtypes(folder / "checkpoint-2" / "model.safetensors") == {torch.float32}
    final, full = (AutoModelForCausalLM.from_pretrained(path) for path in (folder, folder / "checkpoint-2"))
    assert (final.dtype, full.dtype, final.config.use_cache) == (torch.bfloat16, torch.float32, True)
    assert all(torch.equal(a, b.bfloat16()) for a, b in zip(final.parameters(), full.parameters(), strict=True))


def test_an_adapter_pushed_during_the_run_has_save_dtype_too(train, hub, tiny_model, monkeypatch):
    monkeypatch.setattr("clpo_trl._commands.train._push", lambda *_: None)
    flags = ["--use_peft", "--lora_target_modules", "all-linear", "--hub_strategy", "checkpoint"]
    assert train(*PUSH, *flags, save_dtype="float16", max_steps=1, **SAVING)[0] == 0
    pushed = hub.root / "me" / "run"
    assert dtypes(pushed / "adapter_model.safetensors") == {torch.float16}
    assert dtypes(pushed / "last-checkpoint" / "adapter_model.safetensors") == {torch.float32}
    assert "arXiv:2509.25004" in (pushed / "README.md").read_text()
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model), pushed)
    assert adapted.generate(torch.tensor([[5, 6]]), max_new_tokens=1).numel() == 3


@pytest.mark.parametrize("with_logs", [False, True])
def test_waiting_rewrites_are_pushed_only_with_the_logs(tiny_model, hub, tmp_path, with_logs):
    pushing = {"push_to_hub": True, "hub_token": TOKEN, "hub_strategy": "all_checkpoints", "hub_always_push": True}
    options = {"defer_rewrites": True, "max_steps": 2, "save_strategy": "steps", "save_steps": 1} | pushing
    scripted_trainer(tiny_model, tmp_path / "run", hub_include_logs=with_logs, **options).train()
    assert (tmp_path / "run" / "checkpoint-1" / "waiting.pt").exists()
    pushed = names(hub.root / "me" / "run" / "checkpoint-1")
    assert "optimizer.pt" in pushed and ("waiting.pt" in pushed) == with_logs


def test_a_model_in_shards_replaces_one_in_a_single_file(tiny_model, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    write_model(tmp_path, model.save_pretrained, None)
    written = write_model(tmp_path, lambda folder: model.save_pretrained(folder, max_shard_size="50KB"), "bfloat16")
    assert set(written) == names(tmp_path) and "model.safetensors" not in written
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == 2 * model.num_parameters()
    assert AutoModelForCausalLM.from_pretrained(tmp_path).dtype == torch.bfloat16


def test_a_failure_that_the_client_wraps_is_tried_again_too(monkeypatch):
    monkeypatch.setattr("clpo_trl._runs.repository.WAITS", (0, 0))
    wrapped = RuntimeError("Error while uploading 'model.safetensors' to the Hub.")
    wrapped.__cause__ = HfHubHTTPError("busy", response=MagicMock(status_code=503, headers={}))
    with pytest.warns(UserWarning, match="503"):
        assert with_retries(MagicMock(side_effect=[wrapped, "done"])) == "done"
    with pytest.raises(RuntimeError, match="other"):
        with_retries(MagicMock(side_effect=[RuntimeError("other"), "done"]))
