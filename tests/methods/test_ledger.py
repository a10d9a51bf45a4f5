"""The choice between rewriting and sampling again, and the warning about guests."""

from dataclasses import replace

import pytest

from clpo_trl._methods.ledger import Ledger
from clpo_trl._methods.metrics import Watchdog
from clpo_trl._methods.records import Guest
from tests.methods.test_rollout import roll

UNSOLVED = {"restructure": "hard", "hard_threshold": 0.0, "carry_back": True}


def ways(ledger, rollouts, works):
    """Each rollout has four unsolved problems, which only the way that `works` rescues."""
    chosen = []
    for number in rollouts:
        chosen.append(way := ledger.choice(str(number)))
        pattern = "RRWW" if way == works else "WWWW"
        rollout = roll({f"q{i}/WWWW": f"r{i}/{pattern}" for i in range(4)}, rescue=way, **UNSOLVED)
        (again,) = roll({f"q/{pattern}": None}).originals
        ledger.note(replace(rollout, resampled=tuple((first, again) for first, _ in rollout.resampled)), True)
    return chosen


@pytest.mark.parametrize(("first", "later"), [("rewrite", "resample"), ("resample", "rewrite")])
def test_it_tries_both_keeps_to_the_better_and_follows_a_change(first, later):
    ledger = Ledger()
    early, late = ways(ledger, range(60), works=first), ways(ledger, range(60, 160), works=later)
    assert early[:2] == ["rewrite", "resample"] and early.count(first) >= 54
    assert late[-40:].count(later) >= 36


def test_of_two_ways_that_rescue_as_many_the_cheaper_wins():
    ledger = Ledger({"rewrite": 30, "resample": 30}, {"rewrite": 3000, "resample": 1000})
    assert {ledger.choice(str(seed)) for seed in range(100)} == {"resample"}


def test_the_watchdog_names_what_became_of_guests_that_are_never_trained_on():
    rejected = replace(roll({"q/RRWW": None}), batch=(), guests=(Guest({}, rejection="mentions_critique"),) * 2)
    watchdog = Watchdog()
    *early, (warning,) = (watchdog.warnings(rejected) for _ in range(3))
    assert early == [[], []] and "0 of 6 guests" in warning and "6 were rejected as mentions_critique" in warning
