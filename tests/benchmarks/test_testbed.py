"""The testbed's task, and the grid's choice of cells."""

import json
import random

import pytest

from benchmarks.learning import results, task
from benchmarks.learning.cell import METHODS


@pytest.mark.parametrize(
    ("text", "answer"), [("17 +3 ~ -2 +5", 25), ("2 -9", 33), ("39 ~ +1 +4", 3), ("17 ~", None), ("+3 17", None)]
)
def test_the_true_answer_of_a_written_problem(text, answer):
    assert task.true_answer(text) == answer


def test_hard_problems_have_their_shape_and_their_answer():
    for row in task.rows("hard", "test", 200):
        changes = [word for word in row["problem"].split()[1:] if word != "~"]
        assert row["problem"].count("~") == 4 and 10 <= len(changes) == len(set(changes)) <= 12
        assert task.true_answer(row["problem"]) == int(row["solution"])


def test_the_base_learns_rewrites_that_keep_the_answer():
    draw = random.Random(0)
    examples = [task.pretraining_example(draw) for _ in range(500)]
    rewrites = [(prompt.split(maxsplit=1)[1][:-2], reply) for prompt, reply in examples if "solve" not in prompt]
    assert 120 < len(rewrites) < 180
    assert all(task.true_answer(problem) == task.true_answer(reply) is not None for problem, reply in rewrites)


def test_a_sweep_widens_until_its_best_rate_is_inside_and_the_finals_take_that(tmp_path):
    grid, ran = results.Grid(tmp_path), []
    while cells := grid.missing():
        for cell in cells:
            best = 3e-5 if cell.method == "clpo" else 3e-4
            grid.path(cell).parent.mkdir(parents=True, exist_ok=True)
            grid.path(cell).write_text(json.dumps({"equal_tokens": {"pass@1": 1 - abs(cell.rate - best)}}))
        ran += cells
    assert len(ran) == len(set(ran))
    assert {c.rate for c in ran if c.phase == "sweep" and c.method == "clpo"} == {1e-5, 3e-5, 1e-4, 3e-4, 1e-3}
    finals = {cell.method: cell.rate for cell in ran if cell.phase == "final"}
    assert finals.keys() == METHODS.keys() and (finals["grpo"], finals["clpo_hard_only"]) == (3e-4, 3e-5)
    assert {c.seed for c in ran if c.phase == "sweep"}.isdisjoint(c.seed for c in ran if c.phase == "final")
