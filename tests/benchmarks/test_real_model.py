"""The real-model benchmark's problems, and its choice of runs."""

import json
import sys

import numpy as np
import pytest

from benchmarks.real_model import plan, results
from benchmarks.real_model.__main__ import main
from benchmarks.real_model.problems import split, without_twins
from benchmarks.real_model.runs import Bench
from clpo_trl._commands.options import parse_options
from tests.rig import ROOT

DEEDS = ["washes cups", "knits hats", "sells pens", "picks figs", "draws maps"]


@pytest.fixture
def files(tmp_path):
    files = [tmp_path / "mawps_one.jsonl", tmp_path / "mawps_two.jsonl"]
    for file, people in zip(files, (["Ann", "Bo"], ["Bo", "Cydney"]), strict=True):
        rows = [
            {"input": f"{name} {deed}: {len(name)}, then {more}. Total?", "target": len(name) + more}
            for name in people
            for more, deed in enumerate(DEEDS, start=10)
        ]
        file.write_text("\n".join(map(json.dumps, rows)))
    return files


def test_no_wording_is_both_trained_on_and_held_out(files):
    final, sweep, train = (
        [row["problem"].split(":")[0].split(" ", 1)[1] for row in rows] for rows in split(files, 2).values()
    )
    assert len(final) == len(sweep) == len({*final, *sweep}) / 2 == 2
    assert sorted(train) == [deed for deed in DEEDS if deed not in final + sweep] * 3


def test_a_problem_with_a_word_changed_or_the_same_sum_is_a_twin():
    held_out = {"problem": "Lu bakes 9 rolls and eats 2. How many rolls does Lu have left?", "answer": "7"}
    rows = [
        {"problem": "Lu bakes 8 rolls and eats 3. How many rolls does Lu have?", "answer": "5"},
        {"problem": "Take 2 from 9.", "answer": "7"},
        {"problem": "Add 2 to 9.", "answer": "11"},
    ]
    assert without_twins(rows, [held_out]) == rows[2:]


def test_a_folder_of_runs_on_another_split_is_refused(files, tmp_path, monkeypatch, capsys):
    (tmp_path / "train.jsonl").write_text("an earlier split\n")
    monkeypatch.setattr(sys, "argv", ["real_model", "--data", str(tmp_path), "--folder", str(tmp_path)])
    with pytest.raises(SystemExit):
        main()
    assert "another split" in capsys.readouterr().err
    assert (tmp_path / "train.jsonl").read_text() == "an earlier split\n"


def test_the_headline_compares_recommended_with_grpo_by_seed_and_problem(monkeypatch):
    for module in (plan, results):
        monkeypatch.setattr(module, "RATES", {"short": dict.fromkeys([*plan.RECIPES, "recommended"], 1e-5)})
        monkeypatch.setattr(module, "RECIPES", plan.RECIPES | {"recommended": {}})
    monkeypatch.setattr(results, "RECOMMENDED", "recommended")
    digits = {None: ("000", "000"), "grpo": ("000", "222"), "clpo": ("000", "110"), "recommended": ("222", "333")}
    record = {}
    for run in plan.finals():
        half, right = digits[run.method]
        record[run] = {"right": right, "right_with_room": "444", "all_seconds": 1, "entropy": 1, "cut_off": 0}
        if run.method:
            record[run] |= {"tokens": 100, "seconds": 1, "halfway": {"tokens": 50, "samples": 2, "right": half}}
    summary = results.summary(record)
    assert summary["headline"] == {"short": {"gain_over_grpo": 25, "tokens_to_match_grpo": 0.25}}
    clpo = summary["settings"]["short"]["clpo"]
    assert clpo["tokens_to_match_grpo"] is None and clpo["over_grpo"]["pass@1"] == [-33.3, -50, -25]
    assert "| pass@4 | 0.0 | 100.0 | 66.7, -33.3 (-100.0 to +0.0) | 100.0, +0.0" in results.tables(summary)[0]


def test_seeds_that_differ_get_students_interval():
    assert results.gain(np.array([[0.0] * 9, [0.1] * 9] * 2)) == [5, -4.2, 14.2]


@pytest.mark.parametrize(("folder", "n", "savings"), [("demo", 1, []), ("qwen3-8b", 8, ["vllm_tensor_parallel_size"])])
def test_recommended_makes_the_updates_of_the_recipe_that_was_measured(folder, n, savings):
    ours, measured = (
        parse_options("check", "", {"config": f"{folder}/{name}", "num_processes": n}, dry_run=True).config.to_dict()
        for name in ("recommended", plan.RECOMMENDED)
    )
    assert {key for key in ours if ours[key] != measured[key]} == {"output_dir", *savings}


@pytest.mark.parametrize("method", [*plan.RECIPES, *plan.VARIANTS])
def test_each_method_is_a_valid_run(method):
    assert parse_options("train", "", plan.Run("sweep", "long", method, 1e-5).options).config.learning_rate == 1e-5


def test_the_stored_results_are_those_of_the_plan_and_the_docs_give_them():
    page, folder = (ROOT / "docs" / "benchmarks.md").read_text(), ROOT / "benchmarks" / "results"
    record, stored = Bench(ROOT, folder / "real_model_runs.jsonl").read(), (folder / "real_model.json").read_text()
    assert record.keys() == {*plan.SWEEP, *plan.finals()}
    assert results.summary(record) == json.loads(stored)
    assert all(table in page for table in results.tables(json.loads(stored))[:-1])  # all but the sweep
