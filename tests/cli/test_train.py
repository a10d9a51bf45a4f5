"""`clpo train` in this process, on a random model."""

import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

from clpo_trl._runs.log import read_records
from tests.cli import SAVING


def rollout_numbers(path):
    return [record["rollout"] for record in read_records(path) if record["type"] == "rollout"]


def test_it_prints_a_line_for_each_rollout_and_ends_with_rewrites(train, tiny_model, tmp_path):
    code, out, _ = train(rewrite_checks="tests.rewards.mentions_cups", rewrite_same_numbers=False)
    assert code == 0 and "64 problems kept" in out and "{'loss'" not in out
    line = r"^rollout \d/2  reward (\S+) accuracy (\d+)% \| cut off \d+% KL \S+ entropy [\d.]+ \| hard .* tokens \d+ s$"
    assert len(shown := re.findall(line, out, re.M)) == 2
    assert all(50 * (float(reward) + 1) == pytest.approx(int(accuracy), abs=0.6) for reward, accuracy in shown)
    assert out.count("| under 1 min left |") == 1
    assert "Rewrite (rejected: mentions_cups)\n    Please tell me." in out
    before, after = load_file(f"{tiny_model}/model.safetensors"), load_file(tmp_path / "run" / "model.safetensors")
    assert not torch.equal(before["lm_head.weight"], after["lm_head.weight"])
    stored = json.loads((tmp_path / "run" / "clpo_settings.json").read_text())
    assert (stored["lenient"], stored["dataset_name"]) == (True, "problems.jsonl")


def test_the_demos_baselines_run(train, tmp_path):
    code, out, _ = train(config="demo/dapo", reward_funcs="math_reward", overlong_buffer=2, max_generated_tokens=1)
    assert code == 0 and "| refilled to 16 problems |" in out and "rollout 2/2" not in out
    code, out, _ = train("--overwrite_output_dir", config="demo/grpo")
    assert code == 0 and out.count("trained 4 original + 0 rewritten") == 2


def test_a_model_that_solves_nothing_is_told_so(train):
    code, out, err = train(reward_funcs="math_reward", max_steps=3)
    assert code == 0 and out.count("no update") == 3
    assert "solves almost nothing" in out and "warning: Rollout 3: No group had both" in err


def test_a_finished_run_is_kept_unless_asked(train, tmp_path):
    folder = tmp_path / "run"
    train(**SAVING)
    (folder / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    code, _, err = train(**SAVING)
    assert code == 2 and "finished run" in err and "--overwrite_output_dir" in err
    assert train("--overwrite_output_dir", dataset_name="absent.csv")[0] == 2
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert train(resume_from_checkpoint=True, max_steps=3, **SAVING)[0] == 0
    assert rollout_numbers(folder / "_run_log.jsonl") == [1, 2, 3]
    assert train("--overwrite_output_dir", max_steps=1)[0] == 0
    assert not list(folder.glob("checkpoint-*")) and (folder / "notes.txt").exists()
    assert (rollout_numbers(folder / "_run_log.jsonl"), rollout_numbers(folder / "_run_log.1.jsonl")) == (
        [1],
        [1, 2, 3],
    )


def test_resuming_passes_over_a_save_that_was_cut_short_and_refuses_other_settings(train, tmp_path):
    folder = tmp_path / "run"
    train(**SAVING)
    final = (folder / "model.safetensors").read_bytes()

    (folder / "_finished").unlink()  # as after a kill during the final save
    code, out, _ = train(**SAVING)
    assert code == 0 and "checkpoint-2" in out and "rollout 3" not in out
    assert (folder / "model.safetensors").read_bytes() == final and not (folder / "checkpoint-3").exists()

    (folder / "_finished").unlink()
    (folder / "checkpoint-2" / "optimizer.pt").write_bytes(b"cut short")
    assert "restructure was 'both', now 'hard'" in train(restructure="hard", **SAVING)[2]
    assert (
        "optimizer.pt is missing or has changed" in train(resume_from_checkpoint=folder / "checkpoint-2", **SAVING)[2]
    )
    (folder / "checkpoint-2" / "clpo_checkpoint.json").unlink()
    assert "checkpoint-1" in train(**SAVING)[1]
    assert (folder / "model.safetensors").read_bytes() == final
    assert rollout_numbers(folder / "_run_log.jsonl") == [1, 2]


def test_a_resume_applies_a_new_rate_and_interval_and_refuses_what_it_cannot(train, tmp_path):
    folder, slow = tmp_path / "run", {"optim": "sgd", "learning_rate": 1e-3}
    train(**slow, **SAVING)
    going_on = {"resume_from_checkpoint": folder / "checkpoint-1", "save_strategy": "steps", "save_steps": 2}
    assert "weight_decay was 0.0, now 0.5" in train(**slow, **going_on, weight_decay=0.5)[2]
    assert "steps_per_rollout was 1, now 2" in train(**slow, **going_on, num_iterations=2)[2]

    start, old = (load_file(folder / f"checkpoint-{step}" / "model.safetensors")["lm_head.weight"] for step in (1, 2))
    assert train(optim="sgd", learning_rate=1e-1, max_steps=4, **going_on)[0] == 0
    new = load_file(folder / "checkpoint-2" / "model.safetensors")["lm_head.weight"]
    assert float((new - start).norm() / (old - start).norm()) == pytest.approx(100, rel=0.01)
    assert sorted(path.name[-1] for path in folder.glob("checkpoint-*")) == ["1", "2", "4"]


def test_a_resume_notices_other_problems(train, tmp_path):
    data = tmp_path / "data.jsonl"
    rows = [json.dumps({"problem": f"What is {n} + 1?", "answer": n + 1}) for n in range(9)]
    data.write_text("\n".join(rows[:-1]))
    train(dataset_name=data, max_steps=1, **SAVING)
    (tmp_path / "run" / "_finished").unlink()
    data.write_text("\n".join(rows[1:]))
    assert "problems was '8 (" in train(dataset_name=data, **SAVING)[2]


def test_going_back_sets_later_checkpoints_and_evaluations_aside(train, tmp_path):
    folder = tmp_path / "run"
    train(max_steps=3, save_only_model=True, **SAVING)
    (folder / "eval").mkdir()
    (folder / "eval" / "samples.jsonl").write_text("of the old model")
    code, _, err = train(resume_from_checkpoint=folder / "checkpoint-1", **SAVING)
    assert code == 0 and "holds only the model" in err
    assert sorted(path.name for path in (folder / "_set_aside.1").iterdir()) == ["checkpoint-2", "checkpoint-3", "eval"]
    assert not (folder / "checkpoint-3").exists() and not (folder / "eval").exists()


def test_it_never_writes_over_a_model_that_it_did_not_make(train, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "run")
    assert "did not make" in train()[2]
    assert "would delete the model" in train("--overwrite_output_dir", model_name_or_path=folder)[2]
