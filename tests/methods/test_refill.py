"""Dynamic sampling on plain records."""

from functools import partial
from itertools import islice
from types import SimpleNamespace

import pytest

from clpo_trl._methods.clpo import run_rollout
from clpo_trl._methods.refill import further_problems, with_refills
from tests.methods.test_rollout import PAPER, Script


def refilled(first, further, max_refills, script=None):
    """The rollout, and the size of each draw that it asked for."""
    sizes, supply = [], iter(further)

    def draw(count):
        sizes.append(count)
        return [{"prompt": question} for _, question in zip(range(count), supply, strict=False)]

    settings = SimpleNamespace(**PAPER | {"restructure": "both" if script else "none"})
    roll = partial(run_rollout, rounds=Script(script).rounds(), settings=settings)
    return with_refills(roll, [{"prompt": question} for question in first], draw, max_refills), sizes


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
    assert (rollout.refills, len(rollout.originals), rollout.batch) == (refills, problems, ())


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
