"""Which problems `rewrite_first` rewrites, and what it trains on."""

from types import SimpleNamespace

import pytest

from clpo_trl._methods.rewrite_first import Ledger, rewrite_first
from tests.methods.test_rollout import PAPER, Script


def roll(ledger, original, rewrite, count=16):
    script = Script({f"q{i}/{original}": rewrite and f"r{i}/{rewrite}" for i in range(count)})
    problems = [{"prompt": question} for question in script.script]
    return rewrite_first(problems, script.rounds(), SimpleNamespace(**PAPER), ledger), script


def asked(ledger, rollouts, *patterns, **options):
    return [len(roll(ledger, *patterns, **options)[0].rewrites) for _ in range(rollouts)]


def test_it_starts_with_half_then_prefers_the_better_way_and_follows_a_change():
    ledger = Ledger()
    assert asked(ledger, 10, "WWWW", "RRWW") == [8] + [14] * 9
    assert asked(ledger, 30, "RRRW", "RRWW")[-10:] == [2] * 10


@pytest.mark.parametrize("rewrite", ["RWWW", None])
def test_rewrites_that_do_worse_or_are_rejected_keep_only_their_eighth(rewrite):
    assert asked(Ledger(), 40, "RRWW", rewrite)[2:] == [2] * 38


def test_some_problem_is_always_solved_as_it_is():
    assert asked(Ledger(), 3, "WWWW", "RRRR", count=2) == [1, 1, 1]


def test_each_right_completion_is_trained_under_its_originals_prompt_after_two_rounds():
    rollout, script = roll(Ledger(), "RWWW", "RRRW", count=2)
    rows = [(row.sample.prompt_ids, row.sample.text) for entry in rollout.batch for row in entry.rows]
    assert rows == [(b"q0/RWWW", "R")] * 3 + [(b"q1/RWWW", "R")]
    assert script.seeds == ["rewrite/1", "solve/1"] and script.logged == [True, False]
    assert [group.problem["prompt"] for group in rollout.originals] == ["q1/RWWW"] and rollout.rewrites[0].carried_back
