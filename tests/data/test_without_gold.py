"""Rows with no usable gold are dropped while they are few, and input past a limit is refused."""

import datetime
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clpo_trl import InputError, load_problems
from clpo_trl._data import json_files, rows


def good(count):
    return [{"problem": f"What is {n} + 1?", "answer": n + 1} for n in range(count)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"answer": float(2**70)}, "Store answers as text"),
        ({"answer": ["1", "2"]}, "--solution_form"),
        ({"answer": "$$"}, "cannot read"),
        ({"solution": "We add 2 and 2 to get 4."}, "worked solution"),
        ({"answer": {"numbers": [1, 2], "target": 3}}, "--reward_funcs"),
    ],
)
def test_a_single_row_is_dropped_and_shown(write, caplog, cells, message):
    assert load_problems(write([*good(1), {"problem": "Q?"} | cells]))["solution"] == ["1"]
    assert "1 dropped for having no usable gold" in caplog.text
    assert "problems.jsonl, line 2: " in caplog.text and message in caplog.text
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        load_problems(write([{"problem": "Q?"} | cells]))


@pytest.mark.parametrize("cells", [{}, {"answer": " "}, {"answer": float("nan")}, {"reward_model": {"style": "rule"}}])
def test_so_is_a_row_with_no_answer(write, caplog, cells):
    assert load_problems(write([*good(1), {"problem": "Q?"} | cells]))["solution"] == ["1"]
    assert "problems.jsonl, line 2: the answer is empty" in caplog.text
    with pytest.raises(InputError, match=r"no answer column.*--solution_column"):
        load_problems(write([{"problem": "Q?"} | cells]))


def test_a_tenth_may_be_dropped_and_no_more(write):
    empty = [{"problem": "Q?", "answer": ""}] * 3
    assert len(load_problems(write(good(27) + empty))) == 27
    with pytest.raises(InputError, match=r"(?s)3 of 29 rows have no usable gold.*--solution_column.*line 27"):
        load_problems(write(good(26) + empty))


def test_another_splits_rows_need_no_gold(write):
    hidden = [{"problem": "Q?", "answer": None, "split": "test"}] * 5
    assert len(load_problems(write(hidden + [row | {"split": "train"} for row in good(2)]))) == 2


DATES = "1/2/2024|1/2/24|02.01.2024|2024-01-02|2024-01-02 00:00:00|2024-01-02T00:00:00.000|02. Jan|2-Jan|Jan-02|1月2日"


@pytest.mark.parametrize("date", DATES.split("|"))
def test_a_fraction_that_became_a_date_is_no_gold(write, date):
    for path in (write(f"problem,answer\nHalf of 1?,{date}\n", "a.csv"), write([{"problem": "Half?", "answer": date}])):
        with pytest.raises(InputError, match="fraction turned into a date"):
            load_problems(path)


def test_nor_is_a_timestamp(tmp_path):
    pq.write_table(pa.table({"problem": ["Half?"], "answer": [datetime.datetime(2024, 1, 2)]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="fraction turned into a date"):
        load_problems(tmp_path)


@pytest.mark.parametrize(
    ("problem", "gold"), [("What is the date tomorrow?", "1/2/2024"), ("Half?", "1/2"), ("Order them.", "3-1-2")]
)
def test_a_date_that_is_asked_for_is_a_gold(write, pairs, problem, gold):
    assert pairs(write([{"problem": problem, "answer": gold}])) == [(problem, gold)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"problem": "A?", "answer": 1}\n{"problem": "%s", "answer": 1}\n'),
        ("a.json", '[{"problem": "A?", "answer": 1},\n{"problem": "%s", "answer": 1}]'),
        ("a.csv", "problem,answer\n%s,1\n"),
        ("a.csv.gz", "problem,answer\n%s,1\n"),
    ],
)
def test_a_row_past_the_limit_is_refused(write, monkeypatch, name, text):
    monkeypatch.setattr(json_files, "_CHUNK", 64)
    for module in (rows, json_files):
        monkeypatch.setattr(module, "LONGEST_ROW", 1000)
    pack = gzip.compress if name.endswith(".gz") else bytes
    assert "x" * 900 in load_problems(write(pack((text % ("x" * 900)).encode()), name))["problem"]
    with pytest.raises(InputError, match=f"{name}, line 2: .*over 1,000 characters"):
        load_problems(write(pack((text % ("x" * 1100)).encode()), name))


def test_a_huge_gold_is_refused_and_a_huge_problem_is_overlong(write, caplog):
    with pytest.raises(InputError, match=r"line 2: the answer is over 1,000,000 characters"):
        load_problems(write([*good(1), {"problem": "Q?", "answer": "9" * 1_000_001}]))
    assert len(load_problems(write([*good(1), {"problem": "x" * 1_000_001, "answer": 1}]))) == 1
    assert "1 dropped as overlong" in caplog.text
