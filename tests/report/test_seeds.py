"""Runs that differ only in their seed are one method, and methods are compared with a baseline."""

import random
from statistics import fmean

import pytest

import clpo_trl
from clpo_trl._errors import InputError
from clpo_trl._statistics import lead_over_seeds, over_seeds
from tests.report.logs import figures_of, saved, series, table, write_evaluation, write_run

NO_REWRITING = {"tokens/rewrite": 0, "tokens/solve_rewrites": 0, "seconds/rewrite": 0, "seconds/solve_rewrites": 0}


def seed(folder, number, scores=(0.1, 0.2), method="clpo", finished=True, **settings):
    """A rollout of clpo takes 1,500 tokens and 20 s, and one of grpo 1,000 and 14 s. One validation follows each."""
    metrics = dict.fromkeys(range(len(scores)), NO_REWRITING) if method == "grpo" else {}
    settings = {"seed": number, "restructure": method, "output_dir": str(folder), **settings}
    return write_run(
        folder,
        [()] * (len(scores) - 1),
        validations=dict(enumerate(scores)),
        metrics=metrics,
        settings=settings,
        finished=finished,
    )


@pytest.fixture
def runs(tmp_path):
    for number, offset in enumerate((-0.01, 0, 0.01), start=1):
        grpo, clpo = ([score + offset for score in its] for its in ((0.1, 0.2, 0.3, 0.4), (0.1, 0.3, 0.5, 0.6)))
        seed(tmp_path / "runs" / f"grpo-seed{number}", number, grpo, "grpo")
        seed(tmp_path / "runs" / f"clpo-seed{number}", number, clpo)
    return tmp_path / "runs"


def test_seeds_become_one_line_with_a_band(runs, report):
    html = report(runs)
    assert list(table(html, "run-table")) == ["Setup", "clpo", "grpo"] and "3 seeds: 1, 2, 3" in html
    x, y = series(html, "validation-0-tokens", "x", "y")["clpo"]
    assert x == [0, 1500, 3000, 4500] and y == pytest.approx([0.1, 0.3, 0.5, 0.6])
    band = figures_of(html)["chart-validation-0-tokens"]["data"][0]
    margin = 4.302653 * 0.01 / 3**0.5
    assert band["y"] == pytest.approx([*(mean + margin for mean in y), *(mean - margin for mean in y[::-1])])
    assert list(map(float, saved(html, "validation-0-tokens.csv")[2][1:])) == pytest.approx(
        [1500, 30, 27.51586, 32.48414]
    )


def test_single_runs_on_request(runs, report):
    html = report(runs, "--single_runs")
    assert len(table(html, "run-table")) == 7 and 'id="single-runs"' not in html
    assert series(html, "validation-0-tokens", "y")["grpo-seed3"] == [pytest.approx([0.11, 0.21, 0.31, 0.41])]


def test_what_each_method_needs_to_match_the_baseline_and_its_score_at_equal_cost(runs, tmp_path):
    found = clpo_trl.report(runs, baseline="grpo")
    clpo, grpo = found.comparison
    assert clpo == pytest.approx(
        {"set": "", "method": "clpo", "baseline": "grpo", "seeds": 3, "score": 0.6}
        | {"tokens_to_match": 3000, "hours_to_match": 40 / 3600}
        | {"equal_tokens": 3000, "score_at_equal_tokens": 0.5, "baseline_at_equal_tokens": 0.4}
        | {"equal_rollouts": 3, "score_at_equal_rollouts": 0.6, "baseline_at_equal_rollouts": 0.4}
        | {"separated_at_equal_tokens": True, "separated_at_equal_rollouts": True, "finished": True}
    )
    assert (grpo["tokens_to_match"], grpo["hours_to_match"]) == pytest.approx((3000, 42 / 3600))
    html = found.path.read_text()
    assert table(html, "comparison-0")["clpo"][1:4] == [
        "3,000 1.00 × the baseline's",
        "40.0 s",
        "50.0 against 40.0, at 3,000 tokens +10.0 (+7.7 to +12.3)",
    ]
    assert "clpo is ahead of grpo at equal tokens by more than the seeds vary" in html

    other_way = clpo_trl.report(runs, baseline=runs / "clpo-seed2")
    assert other_way.comparison[1]["tokens_to_match"] is None
    assert table(other_way.path.read_text(), "comparison-0")["grpo"][1:3] == [
        "not reached in 3,000",
        "not reached in 42.0 s",
    ]


def test_a_score_between_two_validations_is_read_off_the_line(tmp_path):
    grpo, clpo = seed(tmp_path / "grpo", 1, (0.1, 0.2, 0.25), "grpo"), seed(tmp_path / "clpo", 1, (0.1, 0.2, 0.5))
    found = clpo_trl.report(grpo, clpo)
    assert (found.comparison[1]["equal_tokens"], found.comparison[1]["score_at_equal_tokens"]) == pytest.approx(
        (2000, 0.3)
    )
    assert "The seeds are too few to separate clpo from grpo at equal tokens (1 seed each)" in found.path.read_text()


@pytest.mark.parametrize("last", [(0.3, 0.5), (0.9, 0.9)])
def test_seeds_that_vary_much_or_not_at_all_separate_nothing(tmp_path, report, last):
    for number, score in enumerate(last):
        seed(tmp_path / "runs" / f"a{number}", number, (0.3, 0.3), "grpo")
        seed(tmp_path / "runs" / f"b{number}", number, (0.1, score))
    html = report(tmp_path / "runs")
    assert (
        "The seeds are too few to separate b from a at equal tokens (2 seeds each)" in html and "<strong>" not in html
    )
    assert "a ends no higher than it began" in html


def test_a_mean_ends_with_the_shortest_seed(tmp_path, report):
    html = report(seed(tmp_path / "a1", 1, (0.1, 0.2, 0.9)), seed(tmp_path / "a2", 2, (0.1, 0.4)))
    assert series(html, "validation-0-rollouts", "x", "y") == {"a": [[0, 1], pytest.approx([0.1, 0.3])]}
    assert series(html, "kl", "x") == {"a": [[1]]} and "The seeds of a are not equally far" in html


@pytest.mark.parametrize(
    ("second", "merged"),
    [
        ({"hub_model_id": "other", "report_to": ["wandb"], "vllm_group_port": 1, "dataset_name": "./d.jsonl"}, True),
        ({"seed": 1, "data_seed": 5}, True),
        ({"validation_sets": ["/v.csv"], "per_device_eval_batch_size": 1}, True),
        ({"validation_problems": {"v": "3 (b)"}}, False),
        ({"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8, "steps_per_generation": 16}, True),
        ({"processes": 2, "back_end": "fsdp", "fsdp_config": {"version": 2}, "ddp_backend": "gloo"}, True),
        ({"save_steps": 5, "eval_steps": 5, "torch_compile": True}, True),
        ({"gradient_accumulation_steps": 4}, False),
        ({"beta": 0.1}, False),
        ({"max_steps": 9}, False),
        ({"problems": "8 (b)"}, False),
        ({"method": "raft"}, False),
    ],
)
def test_what_counts_as_only_the_seed(tmp_path, report, second, merged):
    settings = {"beta": 0, "max_steps": 1, "dataset_name": "d.jsonl", "problems": "8 (a)"}
    settings |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "steps_per_generation": 4}
    settings |= {"validation_sets": ["v.csv"], "validation_problems": {"v": "3 (a)"}}
    html = report(seed(tmp_path / "a1", 1, **settings), seed(tmp_path / "a2", 2, **settings | second))
    assert list(table(html, "run-table"))[1:] == (["a"] if merged else ["a1", "a2"])


@pytest.mark.parametrize(
    ("folders", "name"),
    [
        (["hard-kl-0.1-seed1", "hard-kl-0.1-seed12"], "hard-kl-0.1"),
        (["seed1/clpo", "seed2/clpo"], "clpo"),
        (["clpo/1", "clpo/2"], "clpo"),
        (["clpo/seed_1", "clpo/seed_2"], "clpo"),
        (["epochs_s1", "epochs_s2"], "epochs"),
        (["epochs1", "epochs2"], "epochs"),
        (["clpo", "clpo-again"], "clpo"),
        (["x-1-lora", "x-2-lora"], "x-lora"),
        (["clpo(1)", "clpo(2)"], "clpo"),
        (["clpoSeed1", "clpoSeed2"], "clpo"),
        (["clpo-01-03_10-11", "clpo-01-04_11-11"], "clpo-01"),
        (["monday", "tuesday"], "monday + tuesday"),
    ],
)
def test_a_method_is_named_by_what_its_folders_share(tmp_path, folders, name):
    for number, folder in enumerate(folders):
        write_evaluation(seed(tmp_path / folder, number) / "eval", {"aime24": {"1": 1}})
    found = clpo_trl.report(*(tmp_path / folder for folder in folders), output=tmp_path / "t.csv")
    assert [(row["method"], row["seeds"]) for row in found.results] == [(name, 2)]


def test_an_unfinished_seed_does_not_move_the_target(runs, report):
    before = clpo_trl.report(runs, baseline="grpo").comparison
    folder = seed(runs / "grpo-seed4", 4, (0.1, 0.11), "grpo", finished=False)
    found = clpo_trl.report(runs, baseline="grpo")
    assert found.comparison == before and "Left out as unfinished: grpo-seed4." in found.path.read_text()
    assert series(report(runs, "--single_runs"), "kl", "x")[folder.name] == [[1]]


def test_runs_that_were_validated_on_other_problems_are_compared_with_a_warning(tmp_path, report):
    a, b, c = (
        seed(tmp_path / n, 1, validation_problems={"holdout": d}, note=n) for n, d in zip("abc", "xxy", strict=True)
    )
    assert ["not all validated on the same" in report(a, other) for other in (b, c)] == [False, True]


def test_one_seed_is_named_as_several_are_and_a_folder_names_its_method(tmp_path):
    for folder, number in (("clpo-seed1", 1), ("grpo-seed1", 1), ("dapo/1", 1), ("dapo/2", 2), ("raft-seed7", 1)):
        seed(tmp_path / folder, number, method=folder[:4])
    for baseline, name in (("grpo", "grpo"), ("grpo-seed1", "grpo"), (tmp_path / "dapo", "dapo")):
        rows = clpo_trl.report(tmp_path, baseline=baseline).comparison
        assert [(row["method"], row["baseline"]) for row in rows] == [
            (n, name) for n in ("clpo", "dapo", "grpo", "raft-seed7")
        ]
    with pytest.raises(InputError, match="is none of those"):
        clpo_trl.report(tmp_path, baseline=tmp_path)


def test_a_baseline_that_lacks_a_run_or_an_evaluation_is_replaced_with_a_word(runs, report):
    for folder in (runs / "clpo-seed1" / "eval", runs / "zero"):
        write_evaluation(folder, {"amc23": {"1": 1}})
    assert "The baseline has no evaluation, so clpo stands in" in report(runs, "--baseline", "grpo", suffix=".md")
    assert "The baseline is no run in this report, so clpo stands in" in report(runs, "--baseline", "zero")
    assert "stands in" not in report(runs, "--baseline", "clpo") + report(runs)


def test_a_baseline_that_is_not_there_is_refused_with_those_that_are(runs):
    with pytest.raises(InputError, match="dapo is none of those in the report: clpo, grpo, clpo-seed1"):
        clpo_trl.report(runs, baseline="dapo")
    assert not (runs / "report.html").exists()


def test_a_difference_is_bold_only_if_problems_and_seeds_agree(tmp_path, report):
    """Under `lucky` every problem gains, but by one seed of three."""
    for method, rights in {"base": (2, 2, 3), "lucky": (2, 2, 16), "sound": (12, 12, 13)}.items():
        for number, right in enumerate(rights):
            run = seed(tmp_path / "runs" / f"{method}{number}", number, method=method)
            write_evaluation(run / "eval", {"amc23": dict.fromkeys(map(str, range(40)), right)}, samples=16)
    html = report(tmp_path / "runs")
    assert "<strong>+62.5</strong>" in html and "+27.1<small>" in html
    assert "too few to separate lucky from base (3 seeds each)" in html and "sound is ahead of base" in html


def test_the_untrained_model_needs_no_seeds(tmp_path, report):
    for number, right in enumerate((12, 12, 13)):
        run = seed(tmp_path / f"a{number}", number)
        write_evaluation(run / "eval", {"amc23": {"1": right}}, samples=16)
    write_evaluation(run / "before", {"amc23": {"1": 1}}, samples=16, model="org/model")
    html = report(*sorted(tmp_path.glob("a?")), "--baseline", "before")
    assert table(html, "scores")["Benchmark"] == ["a 3 seeds", "before org/model"] and "a is ahead of before" in html


def test_the_intervals_are_students_and_welchs():
    assert over_seeds([0.4, 0.42], most=1) == pytest.approx((0.41, 0.41 - 0.127062, 0.41 + 0.127062), abs=1e-6)
    assert over_seeds([0.1, 0.9], most=1) == (0.5, 0, 1) and over_seeds([0.5]) is None
    # Variances of the means 1e-4/3 and 4e-4/3 give 2.94 degrees of freedom, for which t is 3.2195.
    assert lead_over_seeds([0.49, 0.5, 0.51], [0.38, 0.4, 0.42]) == pytest.approx((0.1, 0.05844, 0.14156), abs=1e-4)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_equal_methods_are_seldom_separated(seeds):
    rng = random.Random(0)
    pairs = ([[rng.gauss(0.5, 0.04) for _ in range(seeds)] for _ in "ab"] for _ in range(400))
    assert 0 < fmean(lead_over_seeds(*pair).excludes_zero for pair in pairs) < 0.075
