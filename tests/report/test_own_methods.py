"""A user's method shows in the report by what its log holds."""

import re
from pathlib import Path

import pytest

import clpo_trl
from clpo_trl._runs.log import RunLog
from tests.report.logs import METRICS, figures_of, rewrite, rows_of, saved, series, table, write_run


def own_run(folder, seed=1, options=None, metrics=None, method="my_module.Hints"):
    settings = {"seed": seed, "method": method, "method_options": options, "num_generations": 4}
    return write_run(folder, [()] * 3, metrics=metrics, settings=settings, validations={0: 0.1, 3: 0.2})


def own_charts(html):
    """The id of each, by its title."""
    return {figure["title"]: name[6:] for name, figure in figures_of(html).items() if name.startswith("chart-own-")}


def test_other_options_make_another_method_which_they_name(tmp_path):
    for number, (seed, share) in enumerate([(1, 0.25), (2, 0.25), (3, 0.5), (4, 0.5)]):
        own_run(tmp_path / f"hints{number}", seed, {"share": share, "column": "proof"})
    own_run(tmp_path / "skip", options={"share": 1}, method="__main__.Skip")
    own_run(tmp_path / "plain1", method="clpo")
    write_run(tmp_path / "plain2", settings={"seed": 2, "method": "clpo", "num_generations": 4})  # an older log
    found = clpo_trl.report(tmp_path, baseline="hints (share=0.5)")
    rows = [(row["method"], row["seeds"]) for row in found.comparison]
    assert rows == [("hints (share=0.25)", 2), ("hints (share=0.5)", 2), ("plain", 1), ("skip", 1)]
    html = found.path.read_text()
    assert re.search(r"plain<small>org/model</small><small>2 seeds: 1, 2<", html)
    assert table(html, "settings")["method_options.share"] == ["0.25", "0.5", "–", "1"]


def test_each_metric_of_its_own_has_a_chart(tmp_path, report):
    names = ["accepted", "batch/mine", "hint-length", "hint/length", "<b>"]
    metrics = {1: {"hinted": 0.5} | {name: n for n, name in enumerate(names)}, 3: {"hinted": 1}}
    html = report(own_run(tmp_path / "a", metrics=metrics), write_run(tmp_path / "b"))
    charts = own_charts(html)
    assert list(charts) == ["&lt;b&gt;", *names[:4], "hinted"] and '<a href="#own_metrics">Own metrics</a>' in html
    assert series(html, charts["hinted"], "x", "y") == {"a": [[1, 2, 3], [0.5, None, 1]]}
    assert [series(html, charts[name], "y")["a"][0][0] for name in names[:4]] == [0, 1, 2, 3]
    assert series(html, "accepted", "y")["a"] == [[0.75] * 3]


def test_no_documented_metric_is_taken_for_its_own(tmp_path, report):
    text = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8").partition("## The run's")[0]
    cells = re.findall(r"^\| (`.*?) \|", text, re.M)
    names = {re.sub("<.*>", "hard", name) for cell in cells for name in re.findall("`(.*?)`", cell)}
    assert {"kl/hard", "teacher/failed", "truncated"} < names
    html = report(write_run(tmp_path / "a", metrics={1: dict.fromkeys(names, 1)}))
    assert own_charts(html) == {} and "own_metrics" not in html


def test_a_metric_of_its_own_may_be_negative(tmp_path, report):
    first, second = (own_run(tmp_path / f"a{n}", n, metrics={1: {"gain": gain}}) for n, gain in ((1, -2), (2, -4)))
    assert list(map(float, saved(report(first, second), "own-0.csv")[1][2:])) == pytest.approx([-3, -15.7062, 9.7062])
    low, high = figures_of(report(first))["chart-own-0"]["layout"]["yaxis"]["range"]
    assert low < -2 < high


def test_rounds_of_any_name_count_towards_the_cost(tmp_path, report):
    html = report(own_run(tmp_path / "a", metrics={2: {"tokens/hint/first": 70, "seconds/hint": 5}}))
    assert dict(zip(*series(html, "tokens", "customdata", "x")["a"], strict=True))["hint/first"] == 70
    assert table(html, "run-table")["a"][2:4] == ["4,570", "65.0 s"] and own_charts(html) == {}


def test_a_rollout_that_solved_no_problem_is_a_gap(tmp_path, report):
    idle = {name: None if name in ("accuracy", "length", "truncated") else 0 for name in METRICS}
    html = report(own_run(tmp_path / "a", metrics={2: idle}))
    assert series(html, "share-hard", "y") == {"a": [[0.5, None, 0.5]]}
    assert series(html, "accuracy", "y", "customdata") == {"a": [[0.4, None, 0.4], [" (16 of 40)", "", " (16 of 40)"]]}
    html = report(tmp_path / "a", own_run(tmp_path / "b", metrics=dict.fromkeys((1, 2, 3), idle), method="x.Idle"))
    assert series(html, "validation-0-tokens", "x")["b"] == [[0, 0]] and "b" not in series(html, "accuracy", "y")


def test_the_counts_are_of_the_completions_that_were_sampled(tmp_path, report):
    """Ten problems had 3, 4 and 8 completions each, of 120 tokens, whatever num_generations says."""
    metrics = {number: {"tokens/solve": 1200 * size} for number, size in enumerate((3, 4, 8), start=1)}
    html = report(own_run(tmp_path / "a", metrics=metrics))
    assert series(html, "accuracy", "customdata") == {"a": [[" (12 of 30)", " (16 of 40)", " (32 of 80)"]]}


def test_its_own_records_are_passed_over_and_survive_a_resume(tmp_path, report):
    log = RunLog(write_run(tmp_path / "a", [], settings={"num_generations": 4}, finished=False))
    log.append("rollout", rollout=1, step=1, metrics=METRICS, rewrites=[rewrite()], hints=[{"text": "Halve it."}])
    log.start(log.header(), step=1, rollouts_done=1)
    html = report(tmp_path / "a")
    assert "Halve it." in log.path.read_text() and "Halve it." not in html
    assert [row["group"] for row in rows_of(html)] == [4]
    assert clpo_trl.export(tmp_path / "a", output=tmp_path / "rewrites.jsonl") == {"written": 1}
