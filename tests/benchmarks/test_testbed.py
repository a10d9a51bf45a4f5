"""The testbed's task, and the grid's choice of cells."""

import json
import random

import pytest

from benchmarks.learning import results, task
from benchmarks.learning.cell import TOKENS
from benchmarks.learning.grid import Grid
from benchmarks.learning.methods import METHODS
from benchmarks.learning.tables import tables
from clpo_trl._commands.recipes import read_recipe
from tests.rig import ROOT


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


def test_plain_problems_have_no_distractor_and_a_trace_is_right():
    assert not any("~" in row["problem"] for row in task.rows("plain", "test", 50))
    assert task.with_trace({"problem": "38 +3 ~ -2 -5"})["trace"] == "38 +3 1 -5 36"


@pytest.mark.parametrize(
    "method", [name for name in METHODS if name not in ("no_replay", "resample", "train_rewriter")]
)
def test_the_testbeds_methods_are_the_recipes(method):
    of_the_demo, recipe = read_recipe("demo/clpo"), read_recipe(f"demo/{method.replace('_', '-')}")
    own = {key: value for key, value in recipe.items() if of_the_demo.get(key) != value}
    unlike = ("output_dir", "overlong_buffer", "max_refills")
    assert {k: v for k, v in METHODS[method].items() if k not in unlike} == {
        k: v for k, v in own.items() if k not in unlike
    }


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """A grid of straight curves. `rewrite-first` rises four times as fast as GRPO, and `luffy` half as fast."""
    grid, ran = Grid(tmp_path_factory.mktemp("grid")), []
    while cells := grid.missing():
        for cell in cells:
            best = {"clpo": 2.5e-5, "grpo": 2.8e-4}.get(cell.method, 4e-4)
            slope = {"rewrite-first": 0.8, "luffy": 0.1}.get(cell.method, 0.2) - abs(cell.rate - best)
            scores = [
                {"tokens": TOKENS * x, **dict.fromkeys(("pass@1", "pass@4", "entropy", "rollouts"), slope * x)}
                for x in (0, 1)
            ]
            grid.path(cell).parent.mkdir(parents=True, exist_ok=True)
            grid.path(cell).write_text(json.dumps({"curve": scores, "rewrites": [{"asked": 2}] * 4, "seconds": 1}))
        ran += cells
    return grid, ran


def test_each_sweep_closes_in_on_its_best_rate_and_grpos_is_as_fine_as_ours(simulated):
    grid, ran = simulated
    assert len(ran) == len(set(ran))
    assert list(grid.sweep("hard", "clpo")) == [2.5e-5, 5e-5, 1e-4, 2e-4, 4e-4]
    assert {2e-4, 2.8e-4, 4e-4} <= grid.sweep("hard", "grpo").keys()
    finals = {cell.method: cell.rate for cell in ran if cell.phase == "final"}
    assert finals == dict.fromkeys(METHODS, 4e-4) | {"clpo": 2.5e-5, "grpo": 2.8e-4}
    assert {c.seed for c in ran if c.phase == "sweep"}.isdisjoint(c.seed for c in ran if c.phase == "final")
    assert {c.method for c in ran if c.phase == "final" and c.seed > 5} == {"grpo", "rewrite-first"}
    assert sorted(cell.base for cell in grid.finals("plain", "raft")) == [0, 0, 1, 1, 2, 2]


def test_the_share_of_tokens_at_which_a_method_matches_grpo(simulated):
    summary = json.loads(results.as_json(results.summary(simulated[0])))
    shares = summary["tokens_to_match_grpo"]["mixed"]
    assert (shares["grpo"], shares["rewrite-first"], shares["luffy"]) == (1, 0.25, None)
    assert "| `rewrite-first` | 0.25 | 0.25 | 0.25 |" in tables(summary) and "| `luffy` | never |" in tables(summary)


def test_the_docs_give_the_stored_results():
    page = (ROOT / "docs" / "benchmarks.md").read_text()
    stored = json.loads((ROOT / "benchmarks" / "results" / "learning.json").read_text())
    shares, scores, *_, fresh = tables(stored).split("\n\n")
    assert page.count(shares) == page.count(scores) == 1
    assert "its shares are {}, {} and {}".format(*fresh.rstrip(" |").split(" | ")[-3:]) in page
