"""Validation on benchmarks and on the user's own files, several at once."""

import json
import sys
from pathlib import Path

import pytest

from clpo_trl._commands.command_line import read_flags
from clpo_trl._commands.options import parse_options
from clpo_trl._commands.recipes import BUNDLED
from clpo_trl._data import DataOptions
from clpo_trl._evaluation.problems import BenchmarkProblem, Rule
from clpo_trl._evaluation.validation_rows import is_right, validation_row
from clpo_trl._runs.log import FILE_NAME, read_records
from tests.cli import SAVING, clpo, small_run
from tests.report.logs import figures_of
from tests.rig import free_port, run


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def sums(answer, count):
    return [{"problem": f"What is {answer + n} minus {n}?", "answer": str(answer)} for n in range(count)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("even.jsonl", sums(4, 3))
    write("odd.jsonl", sums(5, 5))


def test_each_set_has_its_own_scores_and_curve_and_the_named_one_picks_the_model(capsys, tiny_model, monkeypatch):
    graded = []
    monkeypatch.setattr("clpo_trl._training.validation.is_right", lambda row, *_: graded.append(row) or False)
    options = {
        "reward_funcs": "tests.rewards.coin_or_easy",
        "validation_size": 2,
        "metric_for_best_model": "odd_pass@1",
    }
    sets = ["--validation_sets", "even.jsonl", "odd.jsonl", "aime24=even.jsonl"]
    code, out, err = clpo(capsys, "train", *small_run(tiny_model, "run", **SAVING, **options), *sets)
    assert code == 0, err
    assert "validation on aime24 after rollout 2, 3 problems" in out and "the best eval_odd_pass@1" in out

    logged = [record for record in read_records(Path("run", FILE_NAME)) if record["type"] == "validation"]
    sizes = {"eval_holdout": 2, "eval_even": 3, "eval_odd": 5, "eval_aime24": 3}
    assert [(r["step"], r["name"], r["problems"]) for r in logged] == [
        (s, *of) for s in range(3) for of in sizes.items()
    ]
    scores = {name: [r["metrics"]["pass@1"] for r in logged if r["name"] == name] for name in sizes}
    # The run's reward is always right on an even answer. It has no say on a benchmark.
    assert scores["eval_even"] == [1, 1, 1] and scores["eval_aime24"] == [0, 0, 0] and 0 < max(scores["eval_odd"]) < 1
    assert {row["problem"] for row in graded} == {row["problem"] for row in sums(4, 3)}
    state = json.loads(Path("run/checkpoint-2/trainer_state.json").read_text())
    assert state["best_metric"] == pytest.approx(max(scores["eval_odd"][1:]))

    assert clpo(capsys, "report", "run")[0] == 0
    figures = figures_of(Path("run/report.html").read_text())
    assert [figures[f"chart-validation-{n}-tokens"]["data"][0]["y"] for n in range(4)] == list(scores.values())


@pytest.mark.parametrize(("then", "forgets"), [(["odd.jsonl"], True), (["same=even.jsonl", "odd.jsonl"], False)])
def test_a_resume_forgets_a_best_score_that_was_taken_on_other_problems(capsys, tiny_model, then, forgets):
    flags = small_run(tiny_model, "run", **SAVING, reward_funcs="tests.rewards.coin_or_easy", max_steps=1)
    assert clpo(capsys, "train", *flags, "--validation_sets", "even.jsonl")[0] == 0
    resume = ["--max_steps", 2, "--resume_from_checkpoint", "true"]
    code, _, err = clpo(capsys, "train", *flags, *resume, "--validation_sets", *then)
    assert code == 0 and ("Validation has changed" in err) == forgets
    best = json.loads(Path("run/checkpoint-2/trainer_state.json").read_text())["best_metric"]
    assert (best == 1) != forgets, "every even problem is solved, and not every odd one"


@pytest.mark.slow
def test_sets_that_do_not_divide_among_the_processes_count_each_problem_once(tiny_model, tmp_path):
    write("one.jsonl", sums(4, 1))
    options = {"reward_funcs": "tests.rewards.coin_or_easy", "gradient_accumulation_steps": 1, "max_steps": 1}
    flags = small_run(tiny_model, tmp_path / "run", **options, num_processes=2, main_process_port=free_port())
    sets = [tmp_path / "even.jsonl", f"aime24={tmp_path}/odd.jsonl", f"amc23={tmp_path}/one.jsonl"]
    run([sys.executable, "-m", "clpo_trl", "train", *flags, "--validation_sets", *sets], tmp_path / "log")
    logged = [record for record in read_records(Path("run", FILE_NAME)) if record["type"] == "validation"]
    assert [(r["name"], r["problems"]) for r in logged] == [("eval_even", 3), ("eval_aime24", 5), ("eval_amc23", 1)] * 2
    assert logged[0]["metrics"]["pass@1"] == 1


@pytest.mark.parametrize(
    ("gold", "rule", "reply", "lenient", "right"),
    [
        ("1.6", "minerva", "Answer: 1.57", False, True),
        ("1.6", "math", "Answer: 1.57", False, False),
        ("B", "choice", "I pick (B).", True, True),
        ("B", "choice", "I pick (B).", False, False),
    ],
)
def test_a_benchmark_is_graded_by_its_own_rule(gold, rule, reply, lenient, right):
    row = validation_row(
        BenchmarkProblem("1", "Which?", "Which?\n\nA. x\nB. y", gold, Rule(rule)), DataOptions(), lenient
    )
    assert row["prompt"][-1]["content"].startswith("Which?\n\nA. x\nB. y\n\nReason")
    assert is_right(row, reply, truncated=False) == right and not is_right(row, reply, truncated=True)


@pytest.mark.parametrize(
    ("flags", "metric"),
    [
        ([], "eval_even_pass@1"),
        (["--validation_size", "2"], "eval_holdout_pass@1"),
        (["--metric_for_best_model", "eval_pass@4"], "eval_even_pass@4"),
        (["--metric_for_best_model", "eval_my_set_pass@2"], "eval_my_set_pass@2"),
    ],
)
def test_the_first_set_picks_the_model_unless_another_is_named(flags, metric):
    sets = ["--validation_sets", "even.jsonl", "my_set=odd.jsonl"]
    given = read_flags(["--config", "demo/clpo", "--save_strategy", "steps", *sets, *flags])
    config = parse_options("train", "", given).config
    assert (config.metric_for_best_model, config.greater_is_better) == (metric, True)
    assert config.eval_on_start and config.load_best_model_at_end


def test_a_recipe_finds_its_sets_beside_it_and_one_flag_switches_them_off(tmp_path):
    (tmp_path / "mine").mkdir()
    write("mine/near.jsonl", sums(4, 3))
    Path("mine/r.yaml").write_text("extends: demo/clpo\nvalidation_sets: [near.jsonl, amc23=near.jsonl, aime24]")
    near = tmp_path.resolve() / "mine" / "near.jsonl"
    found = parse_options("train", "", {"config": "mine/r.yaml"}).run.validation_sets
    assert found == [str(near), f"amc23={near}", "aime24"]
    assert parse_options("train", "", {"config": "mine/r.yaml", "eval_strategy": "no"}).run.validation_sets == []


def test_a_set_that_is_not_validated_on_is_not_read_and_its_metric_is_no_fault(capsys, tiny_model):
    sets = ["--validation_sets", "gone=no.jsonl", "--metric_for_best_model", "gone_pass@1", "--benchmarks", "odd.jsonl"]
    code, _, err = clpo(capsys, "check", *small_run(tiny_model, "run"), *sets, "--eval_strategy", "no")
    assert code == 0, err
    code, _, err = clpo(capsys, "probe", *small_run(tiny_model, "probe"), *sets, "--limit", 2)
    assert code == 0 and Path("probe/probe.json").exists(), err


def test_check_counts_each_set_and_says_what_it_takes_from_training(capsys, tiny_model):
    seen = [json.loads(line) for line in (BUNDLED / "demo" / "problems.jsonl").read_text().splitlines()[:2]]
    write("seen.jsonl", seen)
    write("long.jsonl", [*sums(4, 2), {"problem": "Add 1 to " + "1 and " * 3000, "answer": "1"}])
    sets = ["--validation_sets", "seen.jsonl", "amc23=long.jsonl", "--benchmarks", "odd.jsonl"]
    code, out, err = clpo(capsys, "check", *small_run(tiny_model, "run"), *sets)
    assert code == 0, err
    assert "2 dropped from training as copies" in out and "2 problems, without 1 that are overlong" in out
    assert f"3 validations generate at most {3 * 4 * 4 * 3} more" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["gone.jsonl"], "validation_sets: gone.jsonl"),
        (["aime224"], "Did you mean aime24?"),
        (["holdout=even.jsonl", "--validation_size", 2], "Give your set another"),
        (["even.jsonl", "--metric_for_best_model", "odd_pass@1"], "such as even_pass@1"),
        (["even.jsonl", "--metric_for_best_model", "reward"], "such as even_pass@1"),
        (["even.jsonl", "--metric_for_best_model", "even_pass@3"], "validation gives pass@1, pass@2, pass@4"),
    ],
)
def test_a_bad_set_is_refused_before_the_model_loads(capsys, tiny_model, flags, message):
    code, out, err = clpo(capsys, "train", *small_run(tiny_model, "run"), "--validation_sets", *flags)
    assert code == 2 and message in err and "Loading" not in out
