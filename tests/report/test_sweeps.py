"""Which runs are one method, after what a cluster does to a sweep, and as the user names them."""

import shutil
import sys
from pathlib import Path
from statistics import fmean

import pytest

import clpo_trl
from clpo_trl._errors import InputError
from clpo_trl._runs.log import FILE_NAME, RunLog, read_records
from tests import rig
from tests.cli import SAVING, small_run
from tests.report.logs import figures_of, saved, series, table, write_evaluation, write_run


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def attempt(name, seed, done=4, right=None, finished=None, **settings):
    """Of 4 rollouts. One that has finished has an evaluation, with as many of 10 right as its seed."""
    folder, finished = Path("runs", name), done == 4 if finished is None else finished
    scores = dict.fromkeys(range(done + 1), seed / 10)
    settings |= {"seed": seed, "output_dir": str(folder)}
    write_run(folder, [()] * done, validations=scores, settings=settings, finished=finished)
    if finished or right:
        score(folder / "eval", folder, right or seed)
    return folder


def score(folder, model, right, **options):
    return write_evaluation(Path(folder), {"aime24": {"1": right}}, samples=10, model=str(model), **options)


def rows(*words, **options):
    found = clpo_trl.report(*words, output="t.md", **options).results
    return [(row["method"], row["seeds"], round(10 * row["mean"]["pass@1"], 6)) for row in found]


@pytest.mark.parametrize(
    ("pattern", "retries"),
    [
        ("clpo-seed{}", ["clpo-seed2-retry"]),
        ("clpo-seed{}", ["a", "job-88", "clpo-again"]),
        ("clpo/seed{}", ["clpo/seed2-retry1", "clpo/seed2-retry2"]),
        ("clpo/{}", ["requeued/2"]),
        ("clpo_{}", ["clpo_2.1"]),
    ],
)
def test_a_retry_takes_the_place_of_its_seed_whatever_its_name(report, pattern, retries):
    for seed in (1, 2, 3):
        attempt(pattern.format(seed).replace("clpo", "grpo"), seed, beta=0)
        attempt(pattern.format(seed), seed, *((3, 10) if seed == 2 else ()))
    for name in retries:
        attempt(name, 2, 4 if name == retries[-1] else 1)
    assert sorted(rows("runs", baseline="clpo")) == [("clpo", 3, 2), ("grpo", 3, 2)]
    assert Path("t.md").read_text().count("Left out as superseded") == len(retries)
    assert [row[2:4] for row in saved(report("runs"), "run-table.csv")[1:]] == [["3", "1"]] * 2
    assert len(rows("runs", single_runs=True)) == 7


@pytest.mark.parametrize(
    ("first", "second", "note"),
    [
        ({}, {}, "a. b has its seed, and got as far."),
        ({}, {"done": 3}, "b. a has its seed, and got further."),
        ({}, {"finished": False}, "b. a has its seed, and got further."),
        ({"done": 3}, {"done": 0}, "b. a has its seed, and got further."),
        ({"done": 1}, {"done": 2}, "a. b has its seed, and got further."),
    ],
)
def test_the_attempt_that_got_furthest_counts(report, caplog, first, second, note):
    html = report(attempt("a", 1, **first), attempt("b", 1, **second))
    assert f"Left out as superseded: {note}" in html and note in caplog.text
    assert list(table(html, "run-table")) == ["Run", note[3]]


def test_neither_retries_under_the_old_names_nor_a_crash_with_other_settings_rename_a_method():
    attempt("first/x-seed1", 1), attempt("first/x-seed4", 4, 1, beta=9)
    for seed in (2, 3):
        attempt(f"first/x-seed{seed}", seed, 2), attempt(f"again/x-seed{seed}", seed)
    assert rows("runs", baseline="x") == [("x", 3, 2)]


def test_a_seed_that_is_left_out_as_unfinished_has_no_row():
    attempt("x-seed1", 1), attempt("x-seed2", 2, 3, right=9)
    assert rows("runs") == [("x", 1, 1)]
    shutil.rmtree("runs/x-seed1/eval")
    assert clpo_trl.report("runs", output="t.csv").path.read_text() == '"Method","Seeds","Partial"\n'


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        ({"a": "12"}, {"a": "12"}, [("x", 2, 2)]),
        ({"a": "1"}, {"a": "12"}, [("x", 2, 2)]),
        ({"a": "12"}, {"a": "1"}, [("x", 2, 5)]),
        ({"a": "12"}, {"a": "12", "b": "1"}, [("x", 2, 2)]),
        ({"a": "12"}, {"a": "34"}, [("x", 2, 5), ("x/eval-retry", 1, 3)]),
    ],
)
def test_an_evaluation_that_was_made_again_counts_once(first, second, found):
    one, two = attempt("x-seed1", 1), attempt("x-seed2", 2)
    for folder, problems, right in (
        (one / "eval", {"a": "12"}, 1),
        (two / "eval", first, 9),
        (two / "eval-retry", second, 3),
    ):
        write_evaluation(folder, {name: dict.fromkeys(ids, right) for name, ids in problems.items()}, samples=10)
    assert rows("runs") == found
    assert ("Left out as superseded" in Path("t.md").read_text()) == (len(found) == 1)


def test_a_method_that_has_just_started_is_not_the_default_baseline():
    attempt("a", 1, 0, beta=0), attempt("b", 1, beta=1), attempt("c", 1, beta=2)
    assert {row["baseline"] for row in clpo_trl.report("runs").comparison} == {"b"}


def test_a_resume_that_has_just_started_without_its_old_log_blanks_no_chart(report):
    attempt("x-seed1", 1, 3)
    log = RunLog(attempt("x-seed2", 2, 0))
    log.start(log.header() | {"resumes": [{"step": 2, "rollout": 2, "checkpoint": "gone/c", "changes": {}}]}, 2, 2)
    assert series(report("runs"), "kl", "x") == {"x": [[1, 2, 3]]}


def test_of_two_finished_attempts_it_is_not_the_score_that_decides():
    attempt("x-seed1", 1, right=9), attempt("x-seed1-retry", 1, right=2)
    assert rows("runs") == [("x", 1, 2)]
    shutil.rmtree("runs/x-seed1-retry/eval")
    assert rows("runs") == [("x", 1, 9)]


@pytest.mark.parametrize("done", [3, 4])
@pytest.mark.parametrize("stage", ["folder", "lock", "empty", "half a header", "header", "half a line", "rollout"])
def test_a_seed_that_has_just_started_changes_no_figure_and_is_named(report, done, stage):
    attempt("x-seed1", 1, done), attempt("x-seed2", 2, done)
    before = report("runs")
    log = attempt("x-seed3", 3, 1) / FILE_NAME
    header, validation, _ = log.read_text().split("\n", 2)
    cuts = {
        "empty": "",
        "half a header": header[:30],
        "header": f"{header}\n",
        "half a line": f"{header}\n{validation[:9]}",
    }
    log.write_text(cuts.get(stage, log.read_text()))
    if stage in ("folder", "lock"):
        log.rename(log.with_name("_lock")) if stage == "lock" else log.unlink()
    for given in (["runs"], sorted(Path("runs").iterdir())):
        html = report(*given)
        assert figures_of(html) == figures_of(before) and table(html, "run-table") == table(before, "run-table")
        assert "x-seed3 is left out" in html or "Left out as unfinished: x-seed3." in html


def test_an_unfinished_method_is_marked_wherever_it_is_compared(report):
    attempt("a", 1, beta=0), attempt("b1", 1, 2), attempt("b2", 2, 3, right=9)
    assert rows("runs") == [("a", 1, 1), ("b/unfinished", 1, 9)]
    assert "b is unfinished, at rollout 2 to 3, so its figures are not final." in Path("t.md").read_text()
    html = report("runs")
    assert table(html, "comparison-0")["b"][0].endswith("at rollout 2, unfinished")
    assert figures_of(html)["chart-tokens"]["caption"].endswith("Unfinished: b.")
    assert [row["finished"] for row in clpo_trl.report("runs").comparison] == [True, False]


def test_checkpoints_rename_no_row_and_are_not_the_baseline(report):
    for seed in (1, 2):
        run = attempt(f"a{seed}", seed)
        for step in (1, 2):
            score(run / f"checkpoint-{step}" / "eval", run / f"checkpoint-{step}", 0)
    assert rows("runs") == [("a", 2, 1.5), ("a/checkpoint-1", 2, 0), ("a/checkpoint-2", 2, 0)]
    assert table(report("runs", "--baseline", "runs/a2"), "differences")["Benchmark"][0] == "a/checkpoint-1 minus a"
    lines = series(report("runs", "--single_runs"), "pass-at-k-0", "line")
    assert len({str(line) for line in lines.values()}) == 6


def test_the_evaluations_inside_a_run_are_found_however_deep_it_lies():
    run = attempt("a/b/x", 1)
    score(run / "checkpoint-1" / "eval", run / "checkpoint-1", 0)
    assert rows("runs") == [("x", 1, 1), ("x/checkpoint-1", 1, 0)]


def test_the_user_names_the_grouping():
    for seed in (1, 2, 3):
        attempt(f"x-seed{seed}", seed, model_name_or_path="/scratch/m" if seed == 3 else "m")
        score(f"others/{seed}", f"org/model-{seed}", 2 * seed)
    score("runs/x-seed1/before", "org/model", 0)
    base = ("before", 1, 0)
    assert rows("runs", "x=runs/x-seed3") == rows("x=runs/x-*") == [base, ("x", 3, 2)]
    assert "The runs that you named x differ in model\\_name\\_or\\_path." in Path("t.md").read_text()
    assert rows("b=0=runs/x-seed2", "b=0=runs/x-seed3/eval", "theirs=others") == [("b=0", 2, 2.5), ("theirs", 3, 4)]
    assert rows("theirs=others", single_runs=True) == [("1", 1, 2), ("2", 1, 4), ("3", 1, 6)]
    assert rows("base=runs/x-seed1/before", "runs/x-seed1", baseline="base") == [("base", 1, 0), ("x", 1, 1)]

    assert clpo_trl.report("x=runs").path == Path("runs/report.html").absolute()

    attempt("lr=1", 2, right=7, model_name_or_path="m")
    assert rows("runs/x-seed2", "runs/lr=1") == [("x", 1, 7)]
    assert rows("old=runs/x-seed2", "new=runs/lr=1") == [("old", 1, 2), ("new", 1, 7)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["x=runs/b*"], "does not exist, and is no NAME=PATH"),
        (["=runs"], "is no NAME=PATH"),
        (["x="], "x= does not exist"),
        (["x=runs", "y=runs/a"], "runs/a is named both x and y"),
    ],
)
def test_a_grouping_that_cannot_be_is_refused(words, message):
    attempt("a", 1)
    with pytest.raises(InputError, match=message):
        clpo_trl.report(*words)


@pytest.mark.slow
def test_real_runs_that_were_killed_and_run_again(tiny_model, tmp_path, report):
    def train(name, seed, killed_at=None, **changes):
        options = SAVING | {"seed": seed, "max_steps": 3, "reward_funcs": "tests.rewards.coin_and_signal"}
        words = small_run(tiny_model, f"runs/{name}", **options | {"validation_size": 2} | changes)
        signal = {} if killed_at is None else {"SIGNAL": f"{killed_at} KILL self"}
        command = [sys.executable, "-m", "tests.rig.clpo", "train", *words]
        rig.run(command, tmp_path / "log", succeeds=-9 if signal else True, **signal)

    smaller = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 8}
    train("clpo-seed1", 1, killed_at=2)
    train("clpo-seed2", 2, killed_at=2)
    train("clpo-seed3", 3, killed_at=0)
    html = report("runs")
    assert series(html, "share-hard", "x") == {"clpo": [[1, 2]]} and "clpo is unfinished, at rollout 2," in html

    train("moved", 1, resume_from_checkpoint="runs/clpo-seed1/checkpoint-1", **smaller)
    train("job-8841", 2, save_steps=2, **smaller)
    assert RunLog("runs/moved").header()["resumes"][0]["changes"]["per_device_train_batch_size"] == [4, 2]
    for name, right in {"moved": 2, "job-8841": 4, "clpo-seed1/checkpoint-1": 1, "clpo-seed2/checkpoint-1": 9}.items():
        score(f"runs/{name}/eval", f"runs/{name}", right)
    assert rows("runs") == [("clpo", 2, 3), ("clpo/checkpoint-1", 1, 1)]

    html = report("runs")
    logs = [list(read_records(Path("runs", name, FILE_NAME))) for name in ("moved", "job-8841")]
    tokens = fmean([one for one in log if one["type"] == "rollout"][-1]["metrics"]["generated_tokens"] for log in logs)
    top = dict(zip(*saved(html, "run-table.csv"), strict=True))
    assert (top["Seeds"], float(top["Generated tokens"])) == ("2", tokens)
    assert series(html, "share-hard", "x")["clpo"] == [[1, 2, 3]]
    assert "moved<small>from clpo-seed1/checkpoint-1<" in html
    assert "superseded: clpo-seed2. job-8841 has" in html and "unfinished: clpo-seed3. It is at rollout 0." in html
