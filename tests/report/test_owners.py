"""Which run an evaluation belongs to, and which evaluations make one row."""

import shutil
from pathlib import Path

import pytest

import clpo_trl
from tests.report.logs import write_evaluation, write_run


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (1, 2):
        train(f"a/runs/g-seed{seed}", seed, output_dir=f"runs/g-seed{seed}", hub_model_id=f"me/pushed{seed}")


def train(folder, seed, **settings):
    return write_run(Path(folder), settings={"seed": seed, "output_dir": folder} | settings)


def score(folder, model, right=1, benchmark="aime24", **options):
    return write_evaluation(Path(folder), {benchmark: {"1": right}}, model=model, **options)


def rows(*paths):
    found = clpo_trl.report(*paths, output="t.md").results
    return [(row["method"], row["seeds"], *(its["pass@1"] for its in row["benchmarks"].values())) for row in found]


@pytest.mark.parametrize("model", ["runs/g-seed{}", "./runs/g-seed{}/", "/cluster/runs/g-seed{}", "me/pushed{}"])
@pytest.mark.parametrize("folder", ["a/evals/{}", "a/runs/g-seed{}/eval", "elsewhere/{}"])
def test_a_model_is_found_however_it_was_named_and_wherever_its_results_are(model, folder):
    results = [score(folder.format(seed), model.format(seed), seed) for seed in (1, 2)]
    assert rows("a/runs", *results) == [("g", 2, 0.375)]


def test_the_working_folder_does_not_lend_its_own_runs(monkeypatch):
    for seed in (1, 2):
        score(f"a/evals/{seed}", f"runs/g-seed{seed}")
        train(f"b/runs/g-seed{seed}", 5, beta=seed)
    monkeypatch.chdir("b")
    assert rows("../a/evals") == [("g", 2, 0.25)]


def test_a_renamed_run_keeps_its_evaluation():
    score("a/runs/g-seed1/eval", "runs/g-seed1")
    assert rows(shutil.move("a/runs/g-seed1", "mine")) == [("mine", 1, 0.25)]


def test_another_model_that_was_scored_into_a_runs_folder_is_not_that_runs():
    train("old/g-seed1", 9, beta=1)
    score("a/runs/g-seed1/large", "Qwen/Qwen3-32B", 4)
    score("a/runs/g-seed1/older", "old/g-seed1", 2)
    score("a/runs/g-seed2/small", "gpt2", 0)
    assert rows("a/runs") == [("large", 1, 1), ("old/g-seed1", 1, 0.5), ("small", 1, 0)]


def test_the_starting_model_is_not_the_run_that_is_named_after_it():
    score(train("model", 1) / "before", "org/model")
    assert rows("model") == [("before", 1, 0.25)]


def test_a_run_that_another_started_from_is_no_untrained_model():
    first = train("first", 1)
    for seed in (1, 2, 3):
        folder = train(f"second{seed}", seed, beta=1)
        log = folder / "_run_log.jsonl"
        log.write_text(log.read_text().replace("org/model", "first"))
        score(folder / "eval", str(folder), 90 + seed, samples=100)
    score(first / "eval", "first", samples=100)
    assert [row[:2] for row in rows("first", "second1", "second2", "second3")] == [("first", 1), ("second", 3)]
    assert "too few to separate second from first" in Path("t.md").read_text()


@pytest.mark.parametrize(
    ("part", "options", "names"),
    [
        ("/checkpoint-10", {}, ["g", "g/checkpoint-10"]),
        ("", {"settings": {"temperature": 0}}, ["g/eval", "g-seed2/eval"]),
    ],
)
def test_another_checkpoint_or_protocol_is_no_further_seed(part, options, names):
    score("a/runs/g-seed1/eval", "runs/g-seed1")
    score("a/runs/g-seed2/eval", f"runs/g-seed2{part}", **options)
    assert rows("a/runs") == [(name, 1, 0.25) for name in names]


def test_benchmarks_that_were_scored_by_separate_commands_make_one_row():
    score("a/evals/1", "runs/g-seed1", 1, "aime24")
    score("a/evals/2", "runs/g-seed2", 4, "math500")
    score("a/evals/3", "runs/g-seed2", 2, "aime24")
    score("a/evals/4", "runs/g-seed1", 3, "math500")
    for benchmark in ("aime24", "math500"):
        score(f"a/evals/base-{benchmark}", "org/model", 0, benchmark, settings={"model_fingerprint": "f"})
    assert rows("a") == [("g", 2, 0.875, 0.375), ("base-aime24", 1, 0, 0)]


def test_a_second_evaluation_with_more_samples_is_averaged_with_its_like():
    score("a/runs/g-seed1/few", "runs/g-seed1", 1)
    score("a/runs/g-seed1/many", "runs/g-seed1", 8, samples=16)
    score("a/runs/g-seed2/a-many", "runs/g-seed2", 16, samples=16)
    score("a/runs/g-seed2/few", "runs/g-seed2", 0)
    assert rows("a/runs") == [("g/few", 2, 0.125), ("g/many", 2, 0.75)]
    assert "The evaluations differ in num\\_samples." in Path("t.md").read_text()
