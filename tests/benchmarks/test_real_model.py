"""The real-model benchmark's problems, and its choice of runs."""

import json
import sys

import pytest

from benchmarks.real_model import results
from benchmarks.real_model.__main__ import main
from benchmarks.real_model.problems import split, without_twins
from benchmarks.real_model.runs import Bench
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


def test_each_method_gets_three_seeds_at_a_rate_that_its_sweep_brackets(tmp_path):
    bench, best, ran = (
        Bench(tmp_path, "model", 100),
        {"grpo": 5e-6, "resample": 1.5e-5, "recommended": 5e-5, "no_replay": 5e-6},
        [],
    )
    while runs := results.missing(bench):
        for run in runs:
            right = 1 + (run.method == "recommended")
            scores = dict.fromkeys(("pass@4", "pass@1_with_room", "entropy", "cut_off", "length", "seconds"), 0.5)
            scores["pass@1"] = right / 4 - abs(run.rate - best.get(run.method, 0))
            bench.path(run).write_text(json.dumps(scores | {"right": [right] * 3}))
        ran += runs
    finals = [(run.method, run.rate) for run in ran if run.phase == "final" and run.method]
    assert sorted(finals) == sorted([*best.items()] * 3)
    summary = results.summary(bench)
    assert list(summary["methods"]["grpo"]["sweep"]) == [1.5e-6, 5e-6, 1.5e-5, 5e-5]
    assert (
        "| `recommended` | 5e-5 | 50.0 (50.0 to 50.0) | +25.0 (+25.0 to +25.0) | 50.0, 50.0, 50.0 |"
        in results.tables(summary)
    )
    assert "| `recommended` |  |  | 50.0 | 50.0 | 50.0 |" in results.tables(summary)


def test_the_docs_give_the_stored_results():
    page = (ROOT / "docs" / "benchmarks.md").read_text()
    stored = json.loads((ROOT / "benchmarks" / "results" / "real_model.json").read_text())
    assert [page.count(table) for table in results.tables(stored).split("\n\n")] == [1, 1]
