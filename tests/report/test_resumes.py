"""A resumed run is one line. The runs are real ones, of a tiny model."""

import json
import shutil
from itertools import accumulate

import pytest

import clpo_trl
from clpo_trl._commands.main import main
from clpo_trl._runs.log import FILE_NAME, read_records
from tests.cli import SAVING, small_run
from tests.report.logs import rows_of, series, table, write_evaluation

pytestmark = pytest.mark.filterwarnings("ignore:Resuming with other settings")


def train(model, folder, **changes):
    main(["train", *map(str, small_run(model, folder, **SAVING | {"validation_size": 2} | changes))])


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    """`second` takes up `first` after 2 rollouts, and is itself resumed after 3."""
    runs = tmp_path_factory.mktemp("resumed")
    train(tiny_model, runs / "first")
    changed = {"learning_rate": 1e-5, "max_steps": 3}
    train(tiny_model, runs / "second", resume_from_checkpoint=runs / "first" / "checkpoint-2", **changed)
    train(tiny_model, runs / "second", resume_from_checkpoint="true", **changed | {"max_steps": 4})
    return runs


@pytest.fixture
def runs(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "runs")


def tokens(runs):
    """After each rollout, and before the first."""
    records = [record for name in ("first", "second") for record in read_records(runs / name / FILE_NAME)]
    metrics = [record["metrics"] for record in records if record["type"] == "rollout"]
    return [0, *accumulate(sum(n for name, n in its.items() if name.startswith("tokens/")) for its in metrics)]


@pytest.mark.parametrize("given", [["second"], ["first", "second"], ["."]])
def test_it_is_one_line_with_each_resume_and_its_changes(runs, report, given):
    html, spent = report(*(runs / name for name in given)), tokens(runs)
    assert series(html, "validation-0-tokens", "x") == {"second": [spent], "resumed": [spent[2:4]]}
    assert series(html, "share-hard", "x") == {"second": [[1, 2, 3, 4]], "resumed": [[2, 3]]}
    assert "2<small>max_steps: 2 → 3</small><small>learning_rate: 5e-06 → 1e-05</small>" in html
    assert table(html, "resumes")["second"] == ["3", f"{spent[3]:,}", "1 max_steps: 3 → 4"]
    assert table(html, "run-table")["second"][2] == f"{spent[4]:,}"
    assert sorted({row["rollout"] for row in rows_of(html)}) == [1, 2, 3, 4]


def edit_header(folder, change):
    header, *rest = (folder / FILE_NAME).read_text().splitlines(keepends=True)
    change(header := json.loads(header))
    (folder / FILE_NAME).write_text("".join([json.dumps(header) + "\n", *rest]))


def test_without_the_old_log_the_tokens_are_still_right(runs, report):
    spent = tokens(runs)
    shutil.rmtree(runs / "first")
    edit_header(runs / "second", lambda header: header["resumes"][0].update(checkpoint="gone/checkpoint-2"))
    html = report(runs / "second")
    assert series(html, "validation-0-tokens", "x")["second"] == [spent[3:]]
    assert series(html, "validation-0-rollouts", "x")["second"] == [[3, 4]]
    assert "starts at rollout 3, and the one before it was not found, so its time and rewrites count" in html


def test_the_time_to_match_is_unknown_without_the_old_log(runs):
    edit_header(runs / "second", lambda header: header["resumes"][0].update(checkpoint="gone/checkpoint-2"))
    row, _ = clpo_trl.report(runs / "second", runs / "first").comparison
    assert row["tokens_to_match"] in tokens(runs)[3:] and row["hours_to_match"] is None


def test_a_continued_run_keeps_its_evaluation(runs, tmp_path):
    for name in ("first", "second"):
        write_evaluation(runs / name / "eval", {"aime24": {"1": 1}})
    rows = clpo_trl.report(runs, baseline="first", output=tmp_path / "t.csv").results
    assert [row["method"] for row in rows] == ["first", "second"]


def test_a_log_of_the_first_release_is_joined_by_its_settings(runs, report):
    def as_released(header):
        header["settings"]["resume_from_checkpoint"] = header.pop("resumes")[0]["checkpoint"]

    edit_header(runs / "second", as_released)
    html = report(runs)
    assert series(html, "validation-0-tokens", "x") == {"second": [tokens(runs)], "resumed": [tokens(runs)[2:3]]}
    assert "learning_rate: 5e-06 → 1e-05" in table(html, "resumes")["second"][2]


def test_an_old_folder_that_now_holds_another_run_is_not_joined(runs, report, tiny_model):
    train(tiny_model, runs / "first", overwrite_output_dir=True, max_completion_length=2)
    edit_header(runs / "second", lambda header: header["resumes"][0].update(checkpoint=f"{runs}/first/checkpoint-2"))
    assert series(report(runs), "share-hard", "x") == {"first": [[1, 2]], "second": [[3, 4]], "resumed": [[2, 3]]}


def test_a_branch_keeps_both_lines_and_a_rewind_forgets_the_resumes_after_it(runs, report, tiny_model):
    train(tiny_model, runs / "branch", resume_from_checkpoint=runs / "first" / "checkpoint-1", max_steps=3)
    lines = series(report(runs / "first", runs / "branch"), "share-hard", "x")
    assert lines == {"first": [[1, 2]], "branch": [[1, 2, 3]], "resumed": [[1]]}

    train(tiny_model, runs / "second", resume_from_checkpoint=runs / "second" / "checkpoint-3", max_steps=5)
    resumes = next(read_records(runs / "second" / FILE_NAME))["resumes"]
    assert [resume["rollout"] for resume in resumes] == [2, 3]
    assert resumes[1]["changes"] == {"max_steps": [3, 5], "learning_rate": [1e-5, 5e-6]}


def test_real_seeds_are_one_method_unless_one_changed_a_setting_on_the_way(runs, tiny_model):
    train(tiny_model, runs / "unbroken", seed=1, learning_rate=1e-5, max_steps=4)
    train(tiny_model, runs / "longer", seed=2, learning_rate=1e-5, max_steps=1)
    train(tiny_model, runs / "longer", seed=2, learning_rate=1e-5, max_steps=4, resume_from_checkpoint="true")
    found = clpo_trl.report(runs).comparison
    assert [(row["method"], row["seeds"]) for row in found] == [("longer + unbroken", 2), ("second", 1)]


def test_a_scripts_seeds_are_told_from_its_other_data(tiny_model, tmp_path, report):
    from datasets import Dataset

    from tests.rewards import coin

    for name, seed, word in (("a1", 1, "cups"), ("a2", 2, "cups"), ("b", 3, "jugs")):
        rows = Dataset.from_list([{"prompt": f"{n} {word}", "solution": "1"} for n in range(4)]).shuffle(seed)
        options = {"max_steps": 1, "max_completion_length": 2, "restructure": "none", "use_cpu": True, "bf16": False}
        config = clpo_trl.CLPOConfig(str(tmp_path / "runs" / name), seed=seed, save_strategy="no", **options)
        clpo_trl.CLPOTrainer(str(tiny_model), coin, config, rows).train()
    assert list(table(report(tmp_path / "runs"), "run-table")) == ["Setup", "a", "b"]
