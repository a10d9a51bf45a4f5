"""A file as people really save it gives the clean file's result, or a message with the line and the fix."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clpo_trl._data import read_rows
from clpo_trl._errors import InputError

CLEAN = [("Zoë’s 7 crêpes, halved?", "3.5"), ('A "big" box;\nhow many pins?', "1234")]
ROWS = [{"problem": problem, "answer": json.loads(answer)} for problem, answer in CLEAN]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows=(("problem", "answer"), *CLEAN), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


FILES = {"a.jsonl": JSONL, "a.json": json.dumps(ROWS, indent=1, ensure_ascii=False), "a.csv": table()}
FILES["a.TSV"] = table(delimiter="\t")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides(write, pairs, name, encoding):
    path = write(f"\ufeff{FILES[name]}".encode(encoding), name)
    assert pairs(path) == pairs(path, dataset_encoding="cp1251") == CLEAN


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-16-le", "utf-16-be"])
def test_another_encoding_must_be_named(write, pairs, name, encoding):
    path = write(FILES[name].encode(encoding), name)
    assert pairs(path, dataset_encoding=encoding) == pairs(path.parent, dataset_encoding=encoding) == CLEAN
    with pytest.raises(InputError, match=rf"{name}, line \d: not valid utf-8.*--dataset_encoding"):
        pairs(path)


@pytest.mark.parametrize("encoding", ["ansi-5", "hex", "", 1252])
def test_an_unknown_encoding_is_refused(write, pairs, encoding):
    with pytest.raises(InputError, match=f"dataset_encoding: {encoding!r} is no text encoding"):
        pairs(write(JSONL), dataset_encoding=encoding)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_line_ends(write, pairs, name, line_end):
    assert pairs(write(FILES[name].replace("\n", line_end), name)) == CLEAN


@pytest.mark.parametrize(
    ("text", "encoding"), [("6 × 7 ÷ 2 m²?", "cp1252"), ("Ile jabłek?", "cp1250"), ("有多少个苹果", "gbk")]
)
def test_one_row_in_a_code_page_is_found_and_never_garbled(write, pairs, text, encoding):
    path = write(("problem,answer\r" + "One?,1\r" * 2000 + f"{text},2\r").encode(encoding), "a.csv")
    with pytest.raises(InputError, match=r"a\.csv, line 2002: not valid utf-8"):
        pairs(path)
    assert pairs(path, dataset_encoding=encoding)[-1] == (text, "2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_ends_inside_a_character_is_refused(write, pairs, encoding):
    with pytest.raises(InputError, match=r"a\.csv.*Save the file as UTF-8"):
        pairs(write("answer,problem\n1,有多少个苹果".encode(encoding)[:-1], "a.csv"))


@pytest.mark.parametrize(
    "text",
    [
        table(delimiter=";"),
        table(delimiter=";").replace("3.5", "3,5").replace("1234", "1.234"),
        table(delimiter=";").replace("3.5", "3,50").replace("1234", "1\u00a0234,0"),
        table().replace("1234", '"1,234"'),
        table().replace("1234", "1.234e+03").replace("3.5", "３.５"),
        table(delimiter="\t"),
        table(quoting=csv.QUOTE_ALL),
        "sep=;\n" + table(delimiter=";"),
        "Week 3,\nExported,today\n,\n" + table(),
        "```csv\n" + table() + "```\n",
        table().replace("3.5\n", "3.5\n\n  \n,\n") + ",\n\n",
        table().replace("problem,answer", " Problem , ANSWER "),
        table([("", "answer", "problem", ""), *((n, a, p, "") for n, (p, a) in enumerate(CLEAN))]),
        table() + "\ufeff" + table(),
    ],
)
def test_tables_as_spreadsheets_save_them(write, pairs, text):
    assert pairs(write(text, "a.csv")) == CLEAN


def test_a_table_with_its_own_names_below_a_title(write, pairs):
    path = write("Week 3;\n\nAufgabe;Lösung\nOne, two, three?;4\n", "a.csv")
    assert pairs(path, problem_column="aufgabe", solution_column="Lösung") == [("One, two, three?", "4")]


def test_tsv_without_quoting(write, pairs):
    assert pairs(write('problem\tanswer\n"Two" plus one?\t3\n', "a.tsv")) == [('"Two" plus one?', "3")]


def test_a_pair_of_answers_beside_decimal_points_stays_a_pair(write, pairs):
    assert pairs(write('problem,answer\nRoots?,"3,5"\nHalf?,0.5\n', "a.csv"))[0] == ("Roots?", "3,5")


def test_a_very_long_cell(write, pairs):
    assert pairs(write(f"problem,solution\nOne?,{'so ' * 50_000}\\boxed{{1}}\n", "a.csv")) == [("One?", "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("problem;answer\nA?;1.234\n", r"line 2: '1.234' could mean '1.234' or '1234'"),
        ("problem;answer\nA?;1,234\n", r"line 2: '1,234' could mean '1.234' or '1234'"),
        ("problem\tanswer\nA?\t1,234\nB?\t2,5\n", r"line 3: '2,5' could mean"),
        ('problem,answer\nA?,"3,5"\n', r"line 2: '3,5' could mean '3, 5' or '3.5'"),
        ("problem,answer\nA?,(2.5)\n", r"line 2: .*Write 2.5 or -2.5"),
        ("problem,answer\nA?,2-Jan\n", r"line 2: '2-Jan' .* date"),
        ("problem,answer\nA?,1.23457E+18\n", r"line 2: .*rounded"),
        ("problem,answer\nA?,#DIV/0!\n", r"line 2: .*missing value"),
        ("problem,answer\nA?,inf\n", r"line 2: .*infty"),
        ('problem,answer\n"A\nB?",1\nTotal,1\n', r"line 4: 'Total' .*Remove the row"),
        ("problem,answer\nOf 3, how many?,1\n", r"line 2: 3 values for 2 columns.*Put quotes"),
        ('problem,answer\nA?,1\n"B?,2\nC?,3\n', r"line 3: the quotes do not pair up"),
        ("problem,answer,answer\nA?,1,2\n", r"line 1: 2 columns are named 'answer'"),
        ("A?,1\nB?,2\n", r"no problem column among .*'A\?', '1'.*needs a header"),
        ("problem,answer\n", "has no rows"),
        ("", "has no rows"),
    ],
)
def test_bad_tables(write, pairs, text, message):
    with pytest.raises(InputError, match=rf"a\.csv.*{message}"):
        pairs(write(text, "a.csv"))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        "\n" + JSONL.replace("\n", "\n  \n\ufeff"),
        json.dumps(ROWS),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({"version": 1, "data": ROWS}),
        json.dumps({"test": [{"problem": "Held out?", "answer": 1}], "train": ROWS}, indent=1),
        json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
        json.dumps({key: {n: row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}),
    ],
)
def test_json_layouts(write, pairs, text, name):
    assert pairs(write(text, name)) == CLEAN


def test_one_row_that_holds_a_list_is_not_a_wrapper(write, pairs):
    assert pairs(write([{"problem": "A?", "answer": 1, "data": [{"x": 1}]}])) == [("A?", "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JSONL + '\n{"problem": "cut', "line 4: not valid JSON"),
        (JSONL + '{"problem": "$\\sqrt4$", "answer": 2}', "line 3: .*Double each backslash"),
        (JSONL + '{"problem": "cut\n' + JSONL, "lines 3 to 4: not valid JSON"),
        (JSONL + "[1, 2]", "line 3: .*not an object"),
        (JSONL + '{"problem": "A?", "answer": ' + "9" * 5000 + "}", "line 3: .*Put it in quotes"),
        ('[\n{"problem": "A?", "answer": 1},\n\n{"answer": 2}\n]', "line 4: the problem is empty"),
        ('[{"problem": "A?", "answer": 1}]\n[{"problem": "B?", "answer": 1}]', "line 1: the array ends, but"),
        ('[\n{"problem": "A?", "answer": 1},\n', "line 3: not valid JSON"),
        (json.dumps({"test": ROWS}), "no list named 'train'.*one of: test"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_json(write, pairs, text, message):
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        pairs(write(text, "a.json"))


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_is_read_in_pieces_whatever_they_cut(write, monkeypatch, indent):
    rows = [{"problem": "é\n" * n, "answer": [n / 7, True, None, "\U0001f600"]} for n in range(40)]
    path = write(json.dumps(rows, indent=indent), "a.json")
    whole = list(read_rows(path))
    assert [row.values for row in whole] == rows
    for size in range(8, 40):
        monkeypatch.setattr("clpo_trl._data.json_files._CHUNK", size)
        assert list(read_rows(path)) == whole


CELL = st.text('ab1 ,;\t|"\né', min_size=1, max_size=12).filter(lambda text: text == text.strip())


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(rows=st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), delimiter=st.sampled_from(",;\t"))
def test_any_table_comes_back_as_written(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes(table([("problem", "answer"), *rows], delimiter=delimiter).encode())
    assert [tuple(row.values.values()) for row in read_rows(path)] == rows
