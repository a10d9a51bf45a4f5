from itertools import combinations, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from clpo_trl._training.passes import deal_passes, deal_updates, token_slots

quick = settings(derandomize=True, max_examples=100, deadline=None)


@quick
@given(st.integers(0, 140), st.integers(1, 9), st.integers(2, 16))
def test_each_group_is_in_one_update_and_no_update_is_starved(count, updates, size):
    dealt = deal_updates(range(count), updates, size, "seed")
    sizes = [len(update) for update in dealt]
    assert sorted(group for update in dealt for group in update) == list(range(count))
    assert len(sizes) == updates and sizes == sorted(sizes, reverse=True)
    assert max(sizes) <= max(1.5 * min(sizes), min(sizes) + 1)


def test_the_papers_updates_fill_eight_ranks():
    assert [len(update) for update in deal_updates(range(41), 8, 4, "seed")] == [6, 6, 6, 6, 5, 4, 4, 4]


@quick
@given(st.lists(st.integers(1, 999), unique=True), st.integers(1, 8), st.integers(1, 4), st.none() | st.integers(0, 99))
def test_each_row_is_in_one_pass_and_ranks_have_equal_counts(rows, ranks, per_rank, cost):
    passes = deal_passes(rows, int, ranks, per_rank, cost)
    dealt = [row for shares in passes for share in shares for row in share]
    assert sorted(filter(None, dealt)) == sorted(rows)
    assert dealt.count(None) < ranks
    for shares in passes:
        assert len(shares) == ranks and {len(share) for share in shares} <= {len(shares[0])}
        assert 1 <= len(shares[0]) <= per_rank


def test_like_lengths_share_a_pass():
    passes = deal_passes([10, 1000, 20, 900, 5], int, ranks=2, per_rank=1)
    assert passes == [[[1000], [900]], [[20], [10]], [[5], [None]]]
    assert token_slots(passes, int) == 2 * 1000 + 2 * 20 + 2 * 5


@quick
@given(st.lists(st.integers(1, 999), min_size=1, max_size=8), st.integers(1, 8), st.integers(0, 999))
def test_no_other_split_is_cheaper(rows, most, cost):
    rows.sort(reverse=True)
    cuts = [[0, *inner, len(rows)] for n in range(len(rows)) for inner in combinations(range(1, len(rows)), n)]
    splits = [[rows[a:b] for a, b in pairwise(its)] for its in cuts]
    cheapest = min(sum(cost + len(p) * p[0] for p in split) for split in splits if max(map(len, split)) <= most)
    passes = deal_passes(rows, int, 1, most, cost)
    assert token_slots(passes, int) + cost * len(passes) == cheapest
