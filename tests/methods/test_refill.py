"""Dynamic sampling on plain records."""

from itertools import islice

import pytest

from clpo_trl._sampling.driver import further_problems
from tests.methods import Bench


def refilled(first, further, max_refills, script=None):
    """The rollout, and the size of each further draw."""
    bench, sizes = Bench(script, restructure="both" if script else "none", max_refills=max_refills), []
    bench.method.begin = lambda problems: sizes.append(len(problems)) or problems
    return bench.roll(first, further), sizes[1:]


def test_a_full_batch_draws_nothing():
    rollout, sizes = refilled(["a/RWWW"] * 4, ["b/RWWW"] * 9, 3)
    assert (sizes, rollout.refills, len(rollout.batch)) == ([], 0, 4)


def test_a_draw_is_sized_by_the_yield_and_the_surplus_stays():
    rollout, sizes = refilled(["a/RWWW"] * 12 + ["b/WWWW"] * 4, ["c/RRWW"] * 99, 3)
    assert sizes == [8], "4 are missing, 2 more are the margin, and three problems in four are mixed"
    assert (rollout.refills, len(rollout.originals), len(rollout.batch)) == (1, 24, 20)


@pytest.mark.parametrize(("supply", "refills", "problems"), [(99, 3, 16), (5, 2, 9), (0, 0, 4)])
def test_it_ends_at_the_cap_or_when_the_problems_run_out(supply, refills, problems):
    rollout, _ = refilled(["a/WWWW"] * 4, ["b/RRRR"] * supply, 3)
    assert (rollout.refills, len(rollout.originals), rollout.batch) == (refills, problems, [])


def test_rewrites_count_towards_the_batch_and_further_problems_are_rewritten():
    script = {"a/WWWW": "ra/RWWW", "b/WWWW": "rb/RRWW"}
    assert refilled(["a/WWWW"] * 2, ["b/WWWW"], 3, script)[1] == []
    rollout, _ = refilled(["a/WWWW", "e/RRRR"], ["b/WWWW"], 3, script)
    assert [(entry.group.problem["prompt"], entry.rows[0].kl_scale) for entry in rollout.batch] == [
        ("ra/RWWW", 0.3),
        ("rb/RRWW", 0.3),
    ]


def test_further_problems_come_once_each_in_an_order_that_the_seed_decides():
    data = [{"prompt": [{"role": "user", "content": str(n)}], "n": n} for n in range(50)]

    def order(seed, *counts):
        further = further_problems(data, data[:5], seed)
        return [row["n"] for count in counts for row in islice(further, count)]

    assert sorted(order("a", 99)) == list(range(5, 50))
    assert order("a", 7, 30, 30, 1) == order("a", 99) != order("b", 99)
