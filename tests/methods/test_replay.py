"""Which completions `replay` keeps, where it puts them, and its file in a checkpoint."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from clpo_trl import InputError
from clpo_trl._runs.replay import FILE_NAME, ROLLOUTS, Replay, load_replay, save_replay
from clpo_trl.methods._records import Difficulty, Group, Lot, Objective, Row, Sample


def row(token, cut_off=False):
    return Row(Sample([0], [token], "text", cut_off), 1.0, objective=Objective.CROSS_ENTROPY)


def group(*rows):
    return Lot(Group({}, ()), rows)


def tokens(updates):
    return [[its.sample.token_ids[0] for its in rows] for rows in updates]


def test_one_whole_row_of_each_group_is_kept_until_it_is_too_old():
    replay = Replay()
    replay.remember([group(row(1), row(2)), group(row(4, cut_off=True), row(3)), group(row(5, cut_off=True))])
    for _ in range(ROLLOUTS):
        assert sorted(tokens(replay.filled([[]], 8, "seed"))[0]) == [1, 3]
        replay.remember([])
    assert replay.filled([[]], 8, "seed") == [[]]


@pytest.mark.parametrize(("kept", "sizes"), [(0, [0, 3, 6]), (2, [2, 3, 6]), (50, [4, 4, 6])])
def test_the_smallest_updates_are_filled_first_and_none_beyond_its_size(kept, sizes):
    replay, updates = Replay([[row(token) for token in range(1, kept + 1)]]), [[row(0)] * n for n in (0, 3, 6)]
    filled = tokens(replay.filled(updates, 4, "seed"))
    assert list(map(len, filled)) == sizes and [its.count(0) for its in filled] == [0, 3, 6]
    drawn = [token for its in filled for token in its if token]
    assert len(set(drawn)) == len(drawn)


def test_the_seed_decides_which_are_drawn():
    replay = Replay([list(map(row, range(50)))])
    first, again, other = (tokens(replay.filled([[]], 8, seed)) for seed in "aab")
    assert first == again != other


def test_a_checkpoint_gives_back_all_that_the_loss_reads(tmp_path):
    assert not load_replay(tmp_path, 1).rollouts
    sample = Sample(np.array([4], np.int32), np.array([5], np.int32), "", truncated=False)
    rollouts = [[replace(row(0), sample=sample, kl_scale=0.3, difficulty=Difficulty.HARD)], []]
    save_replay(Replay(rollouts), tmp_path)
    assert list(load_replay(tmp_path, 1).rollouts) == rollouts
    assert list(load_replay(tmp_path, 0).rollouts) == [[], []]
    torch.save({"version": 2}, tmp_path / FILE_NAME)
    with pytest.raises(InputError, match="Upgrade clpo-trl"):
        load_replay(tmp_path, 1)
