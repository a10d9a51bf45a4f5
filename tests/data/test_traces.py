"""LUFFY's traces in a data file."""

import json

import pytest

from clpo_trl import InputError, load_problems, math_reward
from tests.rig import ROOT

TRACE = "<think>\nAdd.\n</think>\n\nIt is \\boxed{3}."
CHAT = [{"role": "user", "content": "1 + 2?"}]


def loaded(tmp_path, rows, column, **options):
    path = tmp_path / "data.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return load_problems(path, trace_column=column, **options)


@pytest.mark.parametrize("as_is", [False, True])
@pytest.mark.parametrize(
    ("cells", "column"),
    [
        ({"trace": TRACE, "answer": 3}, "trace"),
        ({"Expert Solution": TRACE.replace("\n", "\r\n"), "answer": 3}, "expert_solution"),
        ({"solution": TRACE}, "solution"),
        ({"target": [{"role": "assistant", "content": TRACE}], "reward_model": {"ground_truth": "3"}}, "target"),
        ({"generations": [TRACE, "Other"], "answer": 3}, "generations.0"),
    ],
)
def test_each_form_of_a_trace_gives_its_text(tmp_path, cells, column, as_is):
    (row,) = loaded(tmp_path, [{"prompt": CHAT, **cells}], column, dataset_as_is=as_is)
    assert row["trace"] == TRACE and math_reward([TRACE], solution=[row["solution"]]) == [1.0]


def test_some_rows_may_lack_one(tmp_path):
    cells = [{}, {"trace": None}, {"trace": " "}, {"trace": []}, {"trace": TRACE}]
    rows = [{"problem": f"{n} + 2?", "answer": n + 2, **cell} for n, cell in enumerate(cells)]
    assert list(loaded(tmp_path, rows, "trace")["trace"]) == [None] * 4 + [TRACE]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"worked": TRACE}, "no row has a trace under 'trace'.*'worked'"),
        ({"trace": [TRACE]}, "line 1: the trace .* such as trace.0"),
        ({"trace": "\ud800"}, "line 1: the text holds half"),
        ({"trace": "x" * 1_000_001}, "line 1: the trace is over"),
    ],
)
def test_a_bad_column_is_named(tmp_path, cell, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, [{"problem": "1 + 2?", "answer": 3, **cell}], "trace")


def test_each_of_the_demos_traces_is_right():
    rows = load_problems(ROOT / "recipes" / "demo" / "problems.jsonl", trace_column="trace")
    assert math_reward(list(rows["trace"]), solution=list(rows["solution"]), lenient=True) == [1.0] * 64
