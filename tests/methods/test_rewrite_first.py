"""Which problems `rewrite_first` rewrites, and what it trains on."""

import pytest

from clpo_trl.methods import Completion, Group, Sample
from clpo_trl.methods._rewriting.records import Rewrite
from tests.methods import Bench


def fresh():
    return Bench(method="rewrite_first", rewrite_new_numbers=True)


def roll(bench, original, rewrite, count=16):
    bench.script = {f"q{i}/{original}": rewrite and f"r{i}/{rewrite}" for i in range(count)}
    return bench.roll(), bench.policy


def asked(bench, rollouts, *patterns, **options):
    return [len(roll(bench, *patterns, **options)[0].records["rewrites"]) for _ in range(rollouts)]


def test_it_starts_with_half_then_prefers_the_better_way_and_follows_a_change():
    bench = fresh()
    assert asked(bench, 10, "WWWW", "RRWW") == [8] + [14] * 9
    assert asked(bench, 30, "RRRW", "RRWW")[-10:] == [2] * 10


@pytest.mark.parametrize("rewrite", ["RWWW", None])
def test_rewrites_that_do_worse_or_are_rejected_keep_only_their_eighth(rewrite):
    assert asked(fresh(), 40, "RRWW", rewrite)[2:] == [2] * 38


def test_rewrites_that_are_rejected_for_nothing_do_not_beat_a_policy_that_is_seldom_right():
    bench = Bench({f"q{i}/{'RWWW' if i == 15 else 'WWWW'}": None for i in range(16)}, method="rewrite_first")
    counts = [len(bench.roll().records["rewrites"]) for _ in range(40)]
    assert counts[5:] == [2] * 35


def test_a_rewritten_problem_is_trained_as_hard_however_well_its_rewrite_is_solved():
    rewritten, original = roll(fresh(), "RRRW", "RRRW", count=2)[0].batch
    assert (rewritten.is_rewrite, rewritten.difficulty, rewritten.rows[0].kl_scale) == (True, "hard", 0.3)
    assert (original.is_rewrite, original.difficulty, original.rows[0].kl_scale) == (False, "easy", 1.0)


def test_a_completion_that_is_cut_off_is_not_carried_even_if_the_reward_likes_it():
    whole, cut = (Completion(Sample([], [0], "7", truncated), True, 1.0) for truncated in (False, True))
    assert Rewrite(None, (), Group({}, (cut, whole))).fit_to_carry == [whole]


def test_some_problem_is_always_solved_as_it_is():
    assert asked(fresh(), 3, "WWWW", "RRRR", count=2) == [1, 1, 1]


def test_a_rollout_with_no_original_is_no_fault():
    bench = fresh()
    bench.method.begin = lambda problems: []
    assert bench.roll().lots == [] and not any(bench.method.ledger.tokens.values())


def test_each_right_completion_is_trained_under_its_originals_prompt_after_one_long_round():
    rollout, script = roll(fresh(), "RWWW", "RRRW", count=2)
    rows = [(row.sample.prompt_ids, row.sample.text) for entry in rollout.batch for row in entry.rows]
    assert rows == [(b"q0/RWWW", "R")] * 3 + [(b"q1/RWWW", "R")]
    assert len(script.rounds) == 1 and sorted(script.logged) == [False, True]
    assert [group.problem["prompt"] for group in rollout.originals] == ["q1/RWWW"]
    assert rollout.records["rewrites"][0]["carried_back"]
