"""Which problems `rewrite_first` rewrites, and what it trains on."""

from types import SimpleNamespace

import pytest

from clpo_trl._methods.carry_back import fit_to_carry
from clpo_trl._methods.records import Completion, Group, Sample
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


def test_rewrites_that_are_rejected_for_a_token_each_do_not_beat_a_policy_that_is_seldom_right():
    script = Script({f"q{i}/{'RWWW' if i == 15 else 'WWWW'}": None for i in range(16)})
    problems, ledger = [{"prompt": question} for question in script.script], Ledger()
    counts = [
        len(rewrite_first(problems, script.rounds(), SimpleNamespace(**PAPER), ledger).rewrites) for _ in range(40)
    ]
    assert counts[5:] == [2] * 35


def test_a_rewritten_problem_is_trained_as_hard_however_well_its_rewrite_is_solved():
    rewritten, original = roll(Ledger(), "RRRW", "RRRW", count=2)[0].batch
    assert (rewritten.is_rewrite, rewritten.difficulty, rewritten.rows[0].kl_scale) == (True, "hard", 0.3)
    assert (original.is_rewrite, original.difficulty, original.rows[0].kl_scale) == (False, "easy", 1.0)


def test_a_completion_that_is_cut_off_is_not_carried_even_if_the_reward_likes_it():
    whole, cut = (Completion(Sample([], [0], "7", truncated), True, 1.0) for truncated in (False, True))
    assert fit_to_carry(Group({}, (cut, whole))) == [whole]


def test_some_problem_is_always_solved_as_it_is():
    assert asked(Ledger(), 3, "WWWW", "RRRR", count=2) == [1, 1, 1]


def test_each_right_completion_is_trained_under_its_originals_prompt_after_two_rounds():
    rollout, script = roll(Ledger(), "RWWW", "RRRW", count=2)
    rows = [(row.sample.prompt_ids, row.sample.text) for entry in rollout.batch for row in entry.rows]
    assert rows == [(b"q0/RWWW", "R")] * 3 + [(b"q1/RWWW", "R")]
    assert script.seeds == ["rewrite/1", "solve/1"] and script.logged == [True, False]
    assert [group.problem["prompt"] for group in rollout.originals] == ["q1/RWWW"] and rollout.rewrites[0].carried_back
