"""What `clpo report` computes and which inputs it takes. `test_browser.py` covers what a reader sees."""

import json
import subprocess
import sys

import pytest

from clpo_trl._commands.runs import report as main
from clpo_trl._errors import InputError
from clpo_trl._report.curves import moving_average
from clpo_trl._runs.log import FILE_NAME
from clpo_trl._statistics import Estimate, mean_of
from tests.report.logs import METRICS, figures_of, rewrite, rows_of, saved, series, table, write_evaluation, write_run


def test_the_page_goes_into_the_first_run_and_its_path_is_printed_last(tmp_path, capsys):
    evaluation = write_evaluation(tmp_path / "eval", {"aime24": {"1": 2}})
    main([str(evaluation), str(write_run(tmp_path / "a")), str(write_run(tmp_path / "b"))])
    assert capsys.readouterr().out.splitlines()[-1] == str(tmp_path / "a" / "report.html")
    assert (tmp_path / "a" / "report.html").read_text().lstrip().startswith("<!DOCTYPE html>")


def test_each_metric_is_drawn_by_rollout_with_gaps_where_it_is_null(tmp_path, report):
    names = ["share/hard", "share/medium", "share/easy", "accuracy", "kl", "kl/hard", "entropy", "length", "truncated"]
    changes = {2: dict.fromkeys(names, float("nan")), 3: {name: METRICS[name] / 2 for name in names}}
    html = report(write_run(tmp_path / "a", [(), (), ()], metrics=changes))
    for name in names:
        expected = [[1, 2, 3], [METRICS[name], None, METRICS[name] / 2]]
        assert series(html, name.replace("/", "-"), "x", "y") == {"a": expected}


def test_validation_is_placed_by_all_the_tokens_generated_before_it(tmp_path, report):
    scores = {0: 0.1, 2: 0.4, 3: 0.3}
    no_rewriting = {number: {"tokens/rewrite": 0, "tokens/solve_rewrites": 0} for number in (1, 2, 3)}
    html = report(
        write_run(tmp_path / "grpo", [()] * 3, validations=scores, metrics=no_rewriting),
        write_run(tmp_path / "clpo", [()] * 3, validations=scores),
    )
    assert series(html, "validation-0-rollouts", "x", "y")["clpo"] == [[0, 2, 3], [0.1, 0.4, 0.3]]
    assert series(html, "validation-0-tokens", "x") == {"grpo": [[0, 2000, 3000]], "clpo": [[0, 3000, 4500]]}
    assert table(html, "run-table")["clpo"][:4] == [
        "3 of 3 finished",
        "40.0% at rollout 2, from 10.0% 8 problems",
        "4,500",
        "60.0 s",
    ]


def test_a_validation_between_updates_has_paid_for_its_whole_rollout(tmp_path, report):
    html = report(write_run(tmp_path / "a", [(), ()], steps=4, validations={0: 0.1, 1: 0.2, 4: 0.3, 6: 0.4}))
    assert series(html, "validation-0-rollouts", "x") == {"a": [[0, 0.25, 1, 1.5]]}
    assert series(html, "validation-0-tokens", "x") == {"a": [[0, 1500, 1500, 3000]]}


def test_tokens_and_time_are_summed_by_phase(tmp_path, report):
    html = report(write_run(tmp_path / "a", [(), ()], metrics={2: {"tokens/rewrite": 50, "seconds/train": 100}}))
    assert series(html, "tokens", "x") == {"a": [[2000, 150, 800]]}
    assert series(html, "seconds", "text") == {"a": [["0.3 min", "0.1 min", "0.1 min", "1.8 min"]]}


def test_every_rewrite_has_one_fate_whatever_its_verdict(tmp_path, report):
    rewrites = [
        rewrite(),
        rewrite(accuracy=0, rewrite_accuracy=0, trained=False),
        rewrite(difficulty="medium", accuracy=0.5, rewrite_accuracy=1, trained=False),
        *[rewrite(verdict=verdict) for verdict in ("my_check", "cut_off")],
    ]
    html = report(write_run(tmp_path / "a", [rewrites]))
    assert dict(zip(*series(html, "fates", "customdata", "x")["a"], strict=True)) == {
        "Trained on": 0.2,
        "Accepted, never right": 0.2,
        "Accepted, always right": 0.2,
        "Rejected: my_check": 0.2,
        "Rejected: cut off": 0.2,
    }
    assert series(html, "change", "x", "text") == {
        "a": [[0.125, 0.25, 0.5, 1], ["12% (2)", "25% (2)", "50% (1)", "100% (1)"]]
    }


def test_a_rewrite_that_was_carried_back_counts_as_trained_on(tmp_path, report):
    html = report(write_run(tmp_path / "a", [[rewrite(), rewrite(trained=False) | {"carried_back": True}]]))
    assert series(html, "fates", "customdata")["a"] == [["Trained on", "Carried back"]]
    assert "2 accepted, 2 trained on" in html


def test_no_rewrite_is_lost_between_blocks_or_runs(tmp_path, report):
    texts = [f"Rewrite {number} 😀 \ud83d" for number in range(3)]
    first, second = (write_run(tmp_path / name, [[rewrite(text)] for text in texts]) for name in "ab")
    rows = rows_of(report(first, second))
    assert [(row["run"], *row["rewrite"]) for row in rows] == [(run, text) for run in (0, 1) for text in texts]


def test_a_run_keeps_one_colour_in_every_chart_and_lends_it_to_its_evaluations(tmp_path, report):
    no_kl = {1: {"kl": None, "kl/hard": None}}
    first, second = write_run(tmp_path / "a", metrics=no_kl), write_run(tmp_path / "b", [[rewrite()]])
    scores = {"aime24": {"1": 2}}
    write_evaluation(second / "inside", scores)
    outside = write_evaluation(tmp_path / "outside", scores, model=str(first / "checkpoint-1"))
    (first / "checkpoint-1").mkdir()
    colours = {}
    for figure in figures_of(report(first, second, outside, write_evaluation(tmp_path / "base", scores))).values():
        for trace in figure["data"]:
            colours.setdefault(trace["name"], set()).add(trace.get("line", trace["marker"])["color"])
    assert {name: len(used) for name, used in colours.items()} == {"a": 1, "b": 1, "a/checkpoint-1": 1, "base": 1}
    assert colours["a/checkpoint-1"] == colours["a"]
    assert len(colours["a"] | colours["b"] | colours["base"]) == 3


def test_runs_of_one_name_are_told_apart_and_a_repeat_counts_once(tmp_path, report):
    first = write_run(tmp_path / "seed1" / "run", settings={"seed": 1, "beta": 0, "output_dir": "x"})
    second = write_run(tmp_path / "seed2" / "run", settings={"seed": 2, "beta": 0, "output_dir": "y"})
    html = report(first, second, first / FILE_NAME, "--single_runs")
    assert table(html, "settings") == {"Setting": ["seed1/run", "seed2/run"], "seed": ["1", "2"]}


def test_a_running_run_is_read_up_to_its_torn_line(tmp_path, report):
    run = write_run(tmp_path / "a", [(), ()], finished=False)
    (run / FILE_NAME).write_bytes((run / FILE_NAME).read_bytes()[:-20])
    assert table(report(run), "run-table")["a"][0] == "1 of 2 running or interrupted"


def test_a_run_with_no_rollout_says_so_and_shows_its_first_validation(tmp_path, report):
    html = report(write_run(tmp_path / "a", [], validations={0: 0.25}, finished=False))
    assert 'id="chart-share-hard">No rollout has finished yet.' in html
    assert series(html, "validation-0-tokens", "x", "y") == {"a": [[0], [0.25]]}


def test_differences_pair_problems_by_id(tmp_path, report):
    """Each shared problem gains one sample in four. The problems vary so much that only pairing can show it."""
    right = {str(number): 3 * (number % 2) for number in range(40)}
    better = {"extra": 0} | {problem: 2 * (count + 1) for problem, count in reversed(right.items())}
    html = report(
        write_evaluation(tmp_path / "old", {"amc23": right, "aime24": {"1": 1}, "gsm8k": {"1": 1}}),
        write_evaluation(tmp_path / "new", {"amc23": better, "aime24": {"2": 1}}, samples=8),
    )
    assert table(html, "differences") == {
        "Benchmark": ["new minus old"],
        "amc23": ["+25.0 +18.9 to +28.7, 40 problems, only a part"],
        "aime24": ["– no problem in common"],
        "gsm8k": ["– not evaluated for new"],
        "Mean": ["+25.0 +18.9 to +28.7, 1 of the 3 benchmarks, only a part"],
    }
    assert "<strong>+25.0</strong>" in html
    scores = table(html, "scores")
    assert scores["amc23"][0].startswith("37.5 ") and scores["gsm8k"][1] == "– not evaluated"
    assert scores["Mean"][0].startswith("31.2 ") and scores["Mean"][0].endswith("only a part")
    assert "The mean is over amc23, aime24 alone" in html


def edit_entry(folder, changes):
    results = json.loads((folder / "results.json").read_text())
    results["benchmarks"]["aime24"] |= changes
    (folder / "results.json").write_text(json.dumps(results))
    return folder


def test_a_score_says_what_it_leaves_out(tmp_path, report):
    folder = edit_entry(
        write_evaluation(tmp_path / "e", {"aime24": {"1": 1}}), {"left_out": {"limit": 29}, "ungraded": 0.25}
    )
    assert table(report(folder), "scores")["aime24"][0].endswith("× 4, only a part 1 of 4 right 25.0% ungraded (1)")


@pytest.mark.parametrize("score", [float("nan"), float("inf"), 25])
def test_a_score_that_is_no_fraction_is_refused(tmp_path, report, score):
    with pytest.raises(InputError, match="not a fraction"):
        report(edit_entry(write_evaluation(tmp_path / "e", {"aime24": {"1": 1}}), {"pass@1": score}))


def test_differences_that_cannot_be_taken_say_why(tmp_path, report):
    html = report(*(write_evaluation(tmp_path / name, {name: {"1": 1}}) for name in ("aime24", "amc23")))
    assert table(html, "scores")["Mean"] == ["– no benchmark that all have"] * 2
    assert table(html, "differences")["aime24"] == ["– not evaluated for amc23"]
    assert table(html, "differences")["Mean"] == ["– no benchmark in common"]
    assert "give a second evaluation" in report(tmp_path / "aime24")
    five = [write_evaluation(tmp_path / name, {"amc23": {"1": 1}}) for name in "abcde"]
    html = report(*five, "--baseline", "c")
    assert table(html, "differences")["Benchmark"] == [f"{name} minus c" for name in "abde"]
    assert "each is compared with c alone" in html


def test_a_mean_over_a_part_of_a_benchmark_is_marked(tmp_path, report):
    whole, part = (
        write_evaluation(tmp_path / name, {"aime24": {"1": 1}, "amc23": {"1": 2}}) for name in ("whole", "part")
    )
    html = report(whole, edit_entry(part, {"left_out": {"limit": 29}}))
    assert [cell.endswith("only a part") for cell in table(html, "scores")["Mean"]] == [False, True]
    assert table(html, "differences")["Mean"][0].endswith("2 benchmarks, only a part")


def test_shares_come_with_their_counts(tmp_path, report):
    changes = {2: {"problems": 20, "share/hard": 0.25, "accuracy": 1 / 3}}  # one completion went unjudged
    run = write_run(
        tmp_path / "a", [[rewrite(), rewrite(verdict="leak")], ()], metrics=changes, settings={"num_generations": 4}
    )
    html = report(run)
    assert series(html, "share-hard", "customdata") == {"a": [[" (5 of 10)", " (5 of 20)"]]}
    assert series(html, "accuracy", "customdata") == {"a": [[" (16 of 40)", ""]]}
    assert series(html, "fates", "text") == {"a": [["50% (1 of 2)"] * 2]}
    assert all(f"a<small>{total}</small>" in html for total in ("10 of 30", "12 of 120", "6 of 8"))
    assert saved(html, "share-hard.csv") == [
        ["Method", "Rollout", "Share of problems (%)", "Count", "Out of"],
        ["a", "1", "50", "5", "10"],
        ["a", "2", "25", "5", "20"],
    ]


def test_a_folder_of_runs_is_searched_and_takes_the_page(tmp_path, capsys):
    for name in ("b/seed10", "b/seed9", "a", "a/_set_aside.1/old", ".trash/c"):
        write_run(tmp_path / "runs" / name)
    write_evaluation(tmp_path / "runs" / "base", {"aime24": {"1": 1}})
    (tmp_path / "runs" / "results.json").write_text('{"of": "another tool"}')
    main([str(tmp_path / "runs")])
    assert capsys.readouterr().out.strip() == str(tmp_path / "runs" / "report.html")
    html = (tmp_path / "runs" / "report.html").read_text()
    assert list(table(html, "run-table")) == ["Run", "a", "seed9", "seed10"]
    assert table(html, "scores")["Benchmark"] == ["base org/trained"]


def test_a_file_is_known_by_its_format_and_not_by_its_name(tmp_path, report):
    results = write_evaluation(tmp_path / "e", {"aime24": {"1": 1}}) / "results.json"
    assert "aime24" in table(report(results.rename(tmp_path / "probe-model.json")), "scores")
    (tmp_path / "mine.json").write_text('{"format": "clpo-probe", "version": 1}')
    with pytest.raises(InputError, match="Run `clpo probe` again"):
        report(tmp_path / "mine.json")


def test_samples_stand_for_their_evaluation_and_are_never_overwritten(tmp_path, report):
    samples = write_evaluation(tmp_path / "e", {"aime24": {"1": 1}}) / "samples.jsonl"
    samples.write_text("hours of work")
    assert table(report(samples), "scores")["aime24"][0].startswith("25.0 ")
    with pytest.raises(InputError, match="an evaluation's file"):
        main([str(samples.parent), "--output", str(samples)])
    assert samples.read_text() == "hours of work"


def test_the_token_axis_spans_the_run_before_its_second_validation(tmp_path, report):
    html = report(write_run(tmp_path / "a", [(), ()], validations={0: 0.25}))
    assert figures_of(html)["chart-validation-0-tokens"]["layout"]["xaxis"]["range"] == [-120, 3120]


def test_the_curve_and_its_bars_are_those_of_the_results_file(tmp_path, report):
    folder = write_evaluation(tmp_path / "e", {"aime24": {"1": 1, "2": 0}})
    x, y, bars = series(report(folder), "pass-at-k-0", "x", "y", "error_y")["e"]
    assert (x, y) == ([1, 2, 3, 4], [0.125, 0.25, 0.375, 0.5])
    intervals = json.loads((folder / "results.json").read_text())["benchmarks"]["aime24"]["intervals"]
    assert [y[0] - bars["arrayminus"][0], y[0] + bars["array"][0]] == pytest.approx(intervals["pass@1"])


def test_margins_of_a_mean_add_in_squares():
    assert mean_of([Estimate(0.5, 0.2, 0.56), Estimate(0.7, 0.3, 0.78)]) == pytest.approx((0.6, 0.35, 0.65))


def test_the_moving_average_is_centred_and_skips_gaps():
    assert moving_average([*range(10)])[4:6] == [4, 5]
    assert moving_average([1, None, 3, *[None] * 5]) == [2, 2, 2, 2, 2, 3, 3, None]


def test_another_tools_results_in_a_run_folder_are_passed_over(tmp_path, report):
    run = write_run(tmp_path / "a")
    (run / "other").mkdir()
    (run / "other" / "results.json").write_text('{"results": {}}')
    assert "No evaluation was given" in report(run)


HEADER = '{"type": "run", "format": "clpo-run-log", "version": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "holds no run log"),
        (f"1/2/3/4/{FILE_NAME}", HEADER, "holds no run log"),
        (FILE_NAME, "", "is empty"),
        (FILE_NAME, HEADER + "broken\n", "line 2"),
        (FILE_NAME, HEADER + '{"type": "rollout"}\n', "record 2 is damaged: it has no 'metrics'"),
        ("results.json", "{", "not valid JSON"),
        ("results.json", "[]", "not written by `clpo eval`"),
        ("results.json", '{"format": "clpo-eval", "version": 99}', "Upgrade"),
        ("results.json", '{"format": "clpo-eval", "version": 1, "benchmarks": {"a": {}}}', "is damaged"),
    ],
)
def test_bad_input_is_named_and_leaves_the_old_page(tmp_path, report, name, content, message):
    file = tmp_path / "bad" / name
    file.parent.mkdir(parents=True)
    file.write_text(content)
    (tmp_path / "page.html").write_text("old")
    with pytest.raises(InputError, match=message):
        report(tmp_path / "bad")
    assert (tmp_path / "page.html").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad", "page.html"]


def test_neither_command_imports_torch(tmp_path):
    run = write_run(tmp_path / "a", [[rewrite()]])
    script = """
import sys
from clpo_trl._commands.main import main
main(["report", sys.argv[1]])
main(["export", sys.argv[1], "--output", sys.argv[1] + "/rewrites.jsonl"])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, str(run)], check=True)
