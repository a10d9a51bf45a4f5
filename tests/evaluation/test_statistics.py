import itertools
import random
from statistics import fmean

import pytest

from clpo_trl._evaluation.results import Verdict, reported_ks, summarise
from clpo_trl._statistics import gain_interval, interval


def test_pass_at_k_is_the_mean_over_all_subsets():
    right, wrong = Verdict.RIGHT, Verdict.WRONG
    groups = {"a": [right, wrong, wrong, right], "b": [Verdict.CUT_OFF, Verdict.CUT_OFF, Verdict.UNANSWERED, right]}
    entry = summarise(groups)
    for k in range(1, 5):
        subsets = [subset for group in groups.values() for subset in itertools.combinations(group, k)]
        assert entry[f"pass@{k}"] == pytest.approx(fmean(right in subset for subset in subsets))
        low, high = entry["intervals"][f"pass@{k}"]
        assert low <= entry[f"pass@{k}"] <= high
    assert (entry["cut_off"], entry["unanswered"], entry["right_by_problem"]) == (2 / 8, 1 / 8, {"a": 2, "b": 1})


def test_reported_ks():
    assert reported_ks(16) == list(range(1, 17))
    assert reported_ks(24) == [1, 2, 4, 8, 16, 24]


def test_the_interval_is_agresti_coull_on_one_sample_and_keeps_a_width_at_the_ends():
    assert interval([1] * 15 + [0] * 15) == pytest.approx((0.3315, 0.6685), abs=1e-4)
    assert interval([0] * 30) == pytest.approx((0, 0.1347), abs=1e-4)
    assert interval([1] * 30) == pytest.approx((0.8653, 1), abs=1e-4)


@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize(("a", "b"), [(0.02, 0.38), (0.2, 0.2), (2, 2), (0.9, 0.1)])
def test_the_interval_covers_the_truth_for_thirty_problems(a, b, samples):
    rng, covered = random.Random(0), 0
    for _ in range(500):
        chances = [rng.betavariate(a, b) for _ in range(30)]
        low, high = interval([sum(rng.random() < chance for _ in range(samples)) / samples for chance in chances])
        covered += low <= a / (a + b) <= high
    assert covered / 500 >= 0.93


def test_the_gain_interval_adds_half_a_problem_to_each_cell_of_the_paired_table():
    won, lost, count = 8.5, 2.5, 32
    margin = 1.96 * (won + lost - (won - lost) ** 2 / count) ** 0.5 / count
    expected = ((won - lost) / count - margin, (won - lost) / count + margin)
    assert gain_interval([1] * 8 + [-1] * 2 + [0] * 20) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize("lift", [0, 0.1, 0.25])
def test_the_gain_interval_covers_the_truth_for_thirty_problems(lift, samples):
    rng, covered = random.Random(0), 0
    for _ in range(500):
        chances = [rng.betavariate(0.2, 0.3) for _ in range(30)]
        low, high = gain_interval(
            [fmean((rng.random() < p + lift * (1 - p)) - (rng.random() < p) for _ in range(samples)) for p in chances]
        )
        covered += low <= 0.6 * lift <= high
    assert covered / 500 >= 0.93
