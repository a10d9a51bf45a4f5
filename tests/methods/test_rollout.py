"""Algorithm 1 with a scripted sampler: no model, no tensors and no ranks."""

from dataclasses import replace

import pytest

from clpo_trl._training.metrics import Watchdog
from clpo_trl.methods._advantages import classify
from tests.methods import Bench, roll
from tests.scripted import MIXED


def measured(script=MIXED, **options):
    """A rollout and its metrics."""
    bench = Bench(script, **options)
    return (rollout := bench.roll()), bench.metrics(rollout)


def batch_of(rollout):
    return {entry.group.problem["prompt"].split("/")[0]: entry.rows[0].kl_scale for entry in rollout.batch}


def asked(rollout):
    return "".join(rewrite["question"][0] for rewrite in rollout.records.get("rewrites", ()))


@pytest.mark.parametrize(
    ("right", "size", "level"), [(0, 4, "hard"), (3, 10, "hard"), (4, 10, "medium"), (7, 10, "medium"), (3, 4, "easy")]
)
def test_thresholds_are_inclusive(right, size, level):
    assert classify(right / size, Bench().args) == level


def test_the_batch_is_the_mixed_groups_and_a_rewrite_inherits_the_kl_scale():
    # ra is medium and rh easy by their own accuracy, but their originals were hard.
    assert batch_of(roll()) == {"a": 0.3, "ra": 0.3, "rb": 0.3, "c": 1, "rc": 1, "d": 1, "f": 0.3, "g": 1, "rh": 0.3}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "abcfgh"),
        ({"restructure": "hard"}, "abfh"),
        ({"restructure": "medium"}, "cg"),
        ({"restructure": "none"}, ""),
        ({"restructure_unsolved": False}, "acfg"),
        ({"hard_threshold": 0.125, "medium_threshold": 0.875}, "abcdfgh"),
    ],
)
def test_which_problems_are_rewritten(changes, expected):
    assert asked(roll(**changes)) == expected


def test_without_keep_originals_only_an_accepted_rewrite_displaces_its_original():
    assert set(batch_of(roll(keep_originals=False))) == {"ra", "rb", "rc", "d", "g", "rh"}


def test_without_the_filter_every_solved_group_is_trained():
    assert set(batch_of(roll(filter_groups=False))) == {*"abcdefgh", "ra", "rb", "rc", "rf", "rh"}


def test_an_unscorable_problem_is_counted_and_neither_hard_nor_rewritten():
    rollout, metrics = measured({"n/NNNN": "never/RRWW", "p/RNNW": None})
    assert metrics["share/medium"] == 0.5
    assert asked(rollout) == "p"
    assert (metrics["share/unscorable"], metrics["share/hard"], metrics["share/unsolved"]) == (0.5, 0, 0)


def test_metrics():
    _, metrics = measured()
    expected = {
        "share/hard": 4 / 8,
        "share/medium": 2 / 8,
        "share/easy": 2 / 8,
        "share/unsolved": 2 / 8,
        "accuracy": 13 / 32,
        "rewrites/asked": 6,
        "rewrites/accepted": 5,
        "rewrites/rejected": 1,
        "rewrites/rejected/empty": 1,
        "rewrites/rejected/leak": 0,
        "rewrites/kept": 4,
        "rewrites/rescued": 2,
        "rewrites/accuracy": 9 / 20,
        "batch/groups": 9,
        "batch/originals": 5,
        "batch/rewrites": 4,
        "batch/hard": 5,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        (["WWWW"], "solves almost nothing (0%): use easier"),
        (["RRRR"], "harder problems"),
        (["CCCW"], "75% of its completions are cut off"),
        (["NNNN"], "could score no problem"),
        (["RRRR", "WWWW"], "raise temperature"),
    ],
)
def test_the_watchdog_names_the_likely_cause_without_nagging(patterns, cause):
    watchdog, rollout = Watchdog(), measured({f"q{i}/{pattern}": None for i, pattern in enumerate(patterns)})
    said = {n: [w for w in watchdog.warnings(*rollout) if "No group" in w] for n in range(1, 14)}
    assert [n for n, warnings in said.items() if warnings] == [3, 6, 12]
    assert cause in said[3][0]


@pytest.mark.parametrize(
    ("changes", "tokens"),
    [
        ({}, {"solve": 320, "rewrite": 0, "solve_rewrites": 200}),
        ({"resample": True}, {"solve": 320, "rewrite": 0, "solve_rewrites": 0, "resample": 240}),
    ],
)
def test_each_round_counts_its_tokens(changes, tokens):
    _, metrics = measured(**changes)
    assert {name.removeprefix("tokens/"): n for name, n in metrics.items() if "tokens/" in name} == tokens


def test_a_mixed_group_resets_the_watchdog():
    watchdog, stuck = Watchdog(), measured({"q/WWWW": None})
    assert not any(watchdog.warnings(*rollout) for rollout in (stuck, stuck, measured(), stuck, stuck))


def test_the_watchdog_warns_at_once_when_most_completions_are_cut_off():
    assert "max_completion_length" in Watchdog().warnings(*measured({"q/CCCR": None}))[0]
    assert Watchdog().warnings(*measured({"q/CCWR": None})) == []


@pytest.mark.parametrize(
    ("pattern", "scale_rewards", "expected"),
    [
        ("RWWW", "none", [0.75, -0.25, -0.25, -0.25]),
        ("RWWW", "group", [0.75 / 0.5001, *[-0.25 / 0.5001] * 3]),
        ("RNNW", "none", [0.5, 0, 0, -0.5]),
        ("RNNN", "group", [0] * 4),
        ("RRRR", "group", [0] * 4),
    ],
)
def test_each_row_has_its_advantage(pattern, scale_rewards, expected):
    (entry,) = roll({f"q/{pattern}": None}, scale_rewards=scale_rewards, filter_groups=False).batch
    assert [row.advantage for row in entry.rows] == pytest.approx(expected)
    assert [row.sample.text for row in entry.rows] == list(pattern)


def test_a_guest_takes_the_groups_prompt_and_loses_the_samplers_log_probs():
    original, rewrite = roll({"b/WNWW": "rb/WRWW"}, carry_back=True).batch
    assert [row.sample.text for row in original.rows] == list("WWWR") and original.rows[-1].advantage > 0
    assert {row.sample.prompt_ids for row in original.rows} == {b"b/WNWW"}
    assert [row.sample.log_probs is None for row in original.rows + rewrite.rows] == [i == 3 for i in range(8)]


def test_each_group_has_its_own_seed_and_only_the_originals_are_logged():
    bench = Bench()
    for _ in range(2):
        bench.roll()
    seeds = [order.seed for orders in bench.policy.rounds for order in orders]
    assert len(set(seeds)) == len(seeds) == 26 and bench.policy.logged == [True, False] * 2


def test_the_watchdog_names_what_became_of_guests_that_are_never_trained_on():
    rollout, metrics = measured({"q/RRWW": None})
    rejected = replace(rollout, lots=[]), metrics | {"guests/asked": 2, "guests/rejected/mentions_critique": 2}
    watchdog = Watchdog()
    *early, (warning,) = (watchdog.warnings(*rejected) for _ in range(3))
    assert early == [[], []] and "0 of 6 guests" in warning and "6 were rejected as mentions_critique" in warning
