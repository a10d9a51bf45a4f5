"""What commit 56e4088 stored opens whole. Each run has 4 rollouts of 2 updates, and was interrupted in the third."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

import clpo_trl
from tests import released
from tests.released import read_json, read_lines
from tests.released.second import EVAL, SLOWER, STORED, TRAIN_WITH_REPLAY, TRAIN_WITH_SETS
from tests.released.test_stored import cut_to, of_type, optimizer_steps, succeed


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    shutil.copytree(released.STORED / "model", "model")
    monkeypatch.setattr(sys, "path", [*sys.path])


def resumed(name):
    """The header, and the metrics of the rollouts after the checkpoint."""
    (old_header, *old), (header, *new) = (read_lines(root / name / "_run_log.jsonl") for root in (STORED, Path()))
    assert cut_to(old, new[: len(old)]) == old and (new[-1]["type"], new[-1]["step"]) == ("end", 8)
    for key in ("problems", "validation_problems", "rewrite_show_answer", "drop_benchmark_overlap"):
        assert header["settings"][key] == old_header["settings"][key]
    later = [record["metrics"] for record in of_type("rollout", new)[2:]]
    applied = sum(metrics["updates/applied"] for metrics in later)
    assert (
        applied and optimizer_steps(f"{name}/checkpoint-8") == optimizer_steps(STORED / name / "checkpoint-4") + applied
    )
    return header, later


def test_the_run_with_replay_goes_on_with_its_ledger_and_its_completions(capsys):
    succeed(capsys, *TRAIN_WITH_REPLAY)
    _, later = resumed("replay")
    (before, ledger), (after, next_ledger) = (
        (torch.load(path / "replay.pt")["rollouts"], read_json(path / "clpo_checkpoint.json")["ledger"])
        for path in (STORED / "replay/checkpoint-4", Path("replay/checkpoint-6"))
    )
    assert later[0]["batch/replayed"] > 0
    assert [[row["token_ids"].tolist() for row in rows] for rows in before] == [
        [row["token_ids"].tolist() for row in rows] for rows in after[:-1]
    ]
    assert next_ledger["tokens"]["original"] == pytest.approx(
        0.9 * ledger["tokens"]["original"] + later[0]["tokens/solve"]
    )


def test_the_run_with_sets_goes_on_with_its_problems_through_two_more_resumes(capsys):
    assert "drop_validation_copies=False" in succeed(capsys, *TRAIN_WITH_SETS, *SLOWER, "--max_steps", 6)
    Path("run/_finished").unlink()
    succeed(capsys, *TRAIN_WITH_SETS, *SLOWER)
    header, _ = resumed("run")
    assert [resume["step"] for resume in header["resumes"]] == [2, 4, 6]
    assert header["resumes"][0]["changes"] == {"learning_rate": [1e-3, 5e-4]}
    log = read_lines("run/_run_log.jsonl")
    scores = {
        r["step"]: r["metrics"]["pass@1"]
        for r in of_type("validation", log)
        if r["name"] == "eval_holdout" and r["step"]
    }
    assert list(scores) == [2, 4, 6, 8] and scores[log[-1]["final_step"]] == max(scores.values())


def test_the_report_shows_them_all():
    page = clpo_trl.report("run", "replay", "probe", "evaluation", output="page.html")
    text, probe = page.path.read_text(encoding="utf-8"), read_json("probe/probe.json")
    assert "amc23" in text and "rewrite_first" in text and "learning_rate" in text
    assert probe["advice"].partition(";")[0] in text and "5 of 8" in text
    clpo_trl.report("run", "evaluation", output="table.md")
    assert (
        f"{100 * read_json('evaluation/results.json')['benchmarks']['mine']['pass@1']:.2f}"
        in Path("table.md").read_text()
    )


def test_the_evaluation_keeps_its_samples_and_its_figures(capsys):
    results, samples = read_json("evaluation/results.json"), read_lines("evaluation/samples.jsonl")[1:]
    assert cut_to(results, clpo_trl.evaluate(samples="evaluation")) == results
    assert "12 of 12 samples are already saved" in succeed(capsys, *EVAL)
    assert cut_to(samples, read_lines("evaluation/samples.jsonl")[1:]) == samples
    assert cut_to(results, read_json("evaluation/results.json")) == results


@pytest.mark.parametrize("name", ["run", "replay"])
def test_the_saved_arguments_unpickle(name):
    config = torch.load(f"{name}/checkpoint-4/training_args.bin", weights_only=False)
    assert config.to_dict()["replay"] == (name == "replay") and config.rewrite_show_answer
