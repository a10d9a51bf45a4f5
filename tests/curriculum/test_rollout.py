"""Algorithm 1 on plain records."""

from types import SimpleNamespace

import pytest

from clpo_trl._methods.clpo import classify, run_rollout
from clpo_trl._methods.metrics import Watchdog, curriculum_metrics
from clpo_trl._methods.records import Completion, Draft, Group
from tests.scripted import MIXED

PAPER = {
    "hard_threshold": 0.3,
    "medium_threshold": 0.7,
    "hard_kl_scale": 0.3,
    "non_hard_kl_scale": 1.0,
    "restructure": "both",
    "restructure_unsolved": True,
    "keep_originals": True,
    "filter_groups": True,
    "carry_back": False,
    "scale_rewards": "group",
}


class Script:
    def __init__(self, script):
        self.script = script

    def solve(self, problems):
        def completion(letter):
            return Completion({"R": True, "N": None}.get(letter, False), 0.0, 10, letter == "C", {})

        return [Group(p, tuple(map(completion, p["prompt"].split("/")[1]))) for p in problems]

    solve_rewrites = solve

    def rewrite(self, requests):
        texts = [self.script[request.question] for request in requests]
        return [Draft(text, generated_tokens=3) if text else Draft("", "empty", 1) for text in texts]


def roll(script=MIXED, **changes):
    return run_rollout([{"prompt": q} for q in script], Script(script), SimpleNamespace(**PAPER | changes))


def batch_of(rollout):
    return {entry.group.problem["prompt"].split("/")[0]: entry.kl_scale for entry in rollout.batch}


def asked(rollout):
    return "".join(rewrite.request.question[0] for rewrite in rollout.rewrites)


@pytest.mark.parametrize(
    ("right", "size", "level"), [(0, 4, "hard"), (3, 10, "hard"), (4, 10, "medium"), (7, 10, "medium"), (3, 4, "easy")]
)
def test_thresholds_are_inclusive(right, size, level):
    assert classify(right / size, SimpleNamespace(**PAPER)) == level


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
    rollout = roll({"n/NNNN": "never/RRWW", "p/RNNW": None})
    assert rollout.difficulties == (None, "medium")
    assert asked(rollout) == "p"
    metrics = curriculum_metrics(rollout, [])
    assert (metrics["share/unscorable"], metrics["share/hard"], metrics["share/unsolved"]) == (0.5, 0, 0)


def test_metrics():
    metrics = curriculum_metrics(roll(), ["empty", "leak"])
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
        "tokens/solve": 320,
        "tokens/rewrite": 16,
        "tokens/solve_rewrites": 200,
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
    watchdog, rollout = Watchdog(), roll({f"q{i}/{pattern}": None for i, pattern in enumerate(patterns)})
    said = {n: [w for w in watchdog.warnings(rollout) if "No group" in w] for n in range(1, 14)}
    assert [n for n, warnings in said.items() if warnings] == [3, 6, 12]
    assert cause in said[3][0]


def test_a_mixed_group_resets_the_watchdog():
    watchdog, stuck = Watchdog(), roll({"q/WWWW": None})
    assert not any(watchdog.warnings(rollout) for rollout in (stuck, stuck, roll(), stuck, stuck))


def test_the_watchdog_warns_at_once_when_most_completions_are_cut_off():
    assert "max_completion_length" in Watchdog().warnings(roll({"q/CCCR": None}))[0]
    assert Watchdog().warnings(roll({"q/CCWR": None})) == []
