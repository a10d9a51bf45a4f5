"""Every column is used, or shown to be harmless, or asked about."""

import json
import re
import shlex

import pytest

from clpo_trl import InputError, load_problems, math_reward
from clpo_trl._data import DataOptions
from clpo_trl._data import load_problems as load
from tests.shared_data import ROOT

CASES = ROOT.parent / "shared" / "cases" / "more" / "files"
PEOPLE = (("Ann", 7), ("Bo", 9), ("Cy", 12))


def rows_with(cells):
    return [{"question": f"How many has {who}, after 2 more?", "answer": n} | cells(who, n) for who, n in PEOPLE]


def offered(path, **options):
    """The values of the options that the refusal spells out, in its order."""
    with pytest.raises(InputError) as refusal:
        load_problems(path, **options)
    found = re.findall(r"--(\w+_column) ('[^']+'|[\w.,]*\w)", str(refusal.value))
    return [{option: shlex.split(value)[0]} for option, value in found]


@pytest.mark.skipif(not CASES.exists(), reason="needs the shared cases")
def test_the_shared_cases():
    for name, expected in json.loads((CASES / "expected.json").read_text()).items():
        try:
            rows = load_problems(CASES / name)
        except InputError as error:
            assert (expected.get("refusal_names") or expected["or_refusal_names"]) in str(error).replace(name, "")
            continue
        assert "refusal_names" not in expected
        for key, reward in (("wins", 1), ("loses", -1)):
            assert key not in expected or math_reward(expected[key], rows["solution"]) == [reward] * len(rows)
        assert all(text in str(row["prompt"]) for text, row in zip(expected.get("holds", []), rows, strict=False))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("background", lambda who, n: f"{who} had {n - 2} cakes."),
        ("story", lambda who, n: f"She ends up with {n}."),
        ("rules", lambda who, n: "All sums are taken modulo 100."),
        ("facts", lambda who, n: [f"{who} has {n - 2}", "Di has none"]),
        ("grid", lambda who, n: f"{n} 0\n0 1"),
        ("code", lambda who, n: f"x={n - 2}"),
        ("numbers", lambda who, n: [n - 2, 30, 40]),
        ("given", lambda who, n: f"had {n - 2} cakes"),
        ("背景", lambda who, n: f"他有{n - 2}个。"),
        ("figure", lambda who, n: f"{who}.png"),
        ("source_text", lambda who, n: f"{who} had {n - 2} cakes."),
        ("unit", lambda who, n: "dozen"),
        ("prompt", lambda who, n: f"It was {n - 2} before. " * 3 + f"How many has {who}, after 2 more?"),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_a_column_that_may_belong_to_the_problem_is_asked_about(write, name, cell, inside):
    path = write(rows_with(lambda *it: {"extra": {name: cell(*it), "id": 1}} if inside else {name: cell(*it)}))
    using, without = (load_problems(path, **options)["problem"][0] for options in offered(path))
    value = cell(*PEOPLE[0])
    assert all(str(part) in using for part in (value if isinstance(value, list) else [value]))
    assert without == "How many has Ann, after 2 more?" and without in using


@pytest.mark.parametrize(
    "rows",
    [
        [{"question": "Is it a palindrome?", "w": word, "answer": word == "level"} for word in ("level", "lever")],
        [{"question": f"What is x + {n}?", "x": 10 * n, "answer": 11 * n} for n in (1, 2)],
        [{"question": f"Solve the equation, try {n}.", "equation": f"2x = {8 * n}", "answer": 4 * n} for n in (1, 2)],
    ],
)
def test_so_is_a_label_that_the_problem_needs(write, rows):
    name = list(rows[0])[1]
    problems = load_problems(path := write(rows), **offered(path)[0])["problem"]
    assert problems == [f"{name}: {row[name]}\n\n{row['question']}" for row in rows]


@pytest.mark.parametrize(
    "cells",
    [
        lambda who, n: {"id": f"q-{n}", "uuid": "9a9b6eb4-a1cb", "__index_level_0__": n + 1, "key": f"a/{n}.json"},
        lambda who, n: {"created": "2024-01-02 10:00", "contest": "AMC 12 2020 B", "grade": n - 5, "lang": "en"},
        lambda who, n: {"source": "The 2019 contest of the city, second round, day one.", "page": "https://a.b/?c=d"},
        lambda who, n: {
            "difficulty": "Hard, or so most who tried it said.",
            "pass_rate": 0.25,
            "hardness": "very hard",
        },
        lambda who, n: {
            "solution": "We add 2 and are done.",
            "Rationale": "Add. So \\boxed{99}.",
            "r1_CoT_2": "Hm, so.",
        },
        lambda who, n: {"solution": f"{n - 2}+1={n - 1}, {n - 1}+1={n}", "output": "I think that it is 99."},
        lambda who, n: {"walkthrough": f"Take {n - 2} and add 2 to get {n}.", "r1": "Just add. Answer: 99"},
        lambda who, n: {"metadata": {"source": "mine", "tags": ["sums", "money"], "scores": [0.5, 1.0], "year": 2020}},
        lambda who, n: {"topic": "Mathematics -> Arithmetic -> Sums, products and all the rest", "verified": True},
        lambda who, n: {"prompt": f"Please solve this: How many has {who}, after 2 more? Use a box.", "notes": None},
        lambda who, n: {"label": "sums", "correct": True, "answer_type": "integer", "model_answer": "99"},
        lambda who, n: {"correct_answer": f"{n}.0", "gold": f"\\frac{{{2 * n}}}{{2}}", "extra": {"answer": [n]}},
    ],
)
def test_ids_sources_difficulties_and_worked_solutions_stop_no_file(write, cells):
    loaded = load_problems(write(rows_with(cells)))
    assert loaded["problem"] == [row["question"] for row in rows_with(lambda *_: {})]
    assert math_reward([f"Answer: {n}" for _, n in PEOPLE], loaded["solution"]) == [1, 1, 1]


@pytest.mark.parametrize("name", ["correct_answer", "label", "solution", "verified_answer", "result", "Answer (v2)"])
@pytest.mark.parametrize("inside", [False, True])
def test_two_golds_that_disagree_in_one_row_are_asked_about(write, name, inside):
    path = write(rows_with(lambda who, n: {"extra": {name: min(n, 10)}} if inside else {name: min(n, 10)}))
    assert {load_problems(path, **options)["solution"][2] for options in offered(path)} == {"10", "12"}


def test_golds_are_compared_by_the_option_that_they_name(write):
    row = {"question": "Q?", "options": ["x", "y", "z"], "answer": "y"}
    assert load_problems(write([row | {"answer_idx": "B", "label": 1}]))["solution"] == ["y"]
    assert offered(write([row | {"label": "C"}])) == [{"solution_column": "answer"}, {"solution_column": "label"}]


@pytest.mark.parametrize("empty", [None, "", " ", [], "null", float("nan")])
@pytest.mark.parametrize("name", ["label", "solution", "choice_answer"])
def test_a_null_hides_no_other_column(write, pairs, empty, name):
    row = {"problem": empty, "question": "Q?", "reward_model": {"ground_truth": empty}, "answer": empty, name: 3}
    assert pairs(write([row])) == [("Q?", "3")]


def test_nor_does_a_worked_solution(write, pairs):
    assert pairs(write([{"problem": "Q?", "solution": "We add the two and are done.", "my_answer": 3}])) == [
        ("Q?", "3")
    ]


@pytest.mark.parametrize(
    "cells",
    [
        lambda texts: {"candidates": texts},
        lambda texts: {"alternatives": json.dumps(texts)},
        lambda texts: {"q": {"picks": [{"label": "AB"[n], "text": text} for n, text in enumerate(texts)]}},
        lambda texts: {"pick0": texts[0], "pick1": texts[1]},
    ],
)
@pytest.mark.parametrize("golds", ["AB", (0, 1)])
def test_options_under_another_name_are_asked_about(write, cells, golds):
    rows = [{"question": f"{gold}: cat or dog?", "label": gold} | cells(["cat", "dog"]) for gold in golds]
    loaded = load_problems(path := write(rows), **offered(path)[0])
    assert loaded["solution"] == ["A", "B"] and loaded["problem"][0].endswith("dog?\n\nA. cat\nB. dog")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Make 47 from 12, 5 and 40.", "target": 47},
        {"prompt": "Make 47 from 12, 5 and 40.", "reward_model": {"ground_truth": "47"}, "target": 47},
        {"prompt": "Use each of 12, 5 and 40 once to make 47.", "answer": 47},
    ],
)
def test_a_goal_is_not_taken_for_the_answer(write, row):
    with pytest.raises(InputError, match=r"may be a goal.*--reward_funcs"):
        load_problems(path := write([row]))
    assert len(load_problems(path, reward_funcs="mine.reward")) == len(load_problems(path, **offered(path)[0])) == 1


def test_numbers_alone_are_no_problem(write):
    with pytest.raises(InputError, match="--instruction"):
        load_problems(path := write([{"input": "30,100,93", "output": "223"}]))
    assert len(load_problems(path, instruction="Add them.")) == 1


@pytest.mark.parametrize(
    ("form", "wins", "loses"),
    [("any", ["4", "11"], ["4, 11"]), ("all", ["11, 4"], ["4"]), ("ordered", ["4; 11"], ["11; 4"])],
)
def test_a_list_of_different_values_is_asked_about(write, form, wins, loses):
    with pytest.raises(InputError, match="--solution_form"):
        load_problems(path := write([{"problem": "Q?", "answer": ["4", "11"]}]))
    (gold,) = load_problems(path, solution_form=form)["solution"]
    rewards = math_reward([f"Answer: {answer}" for answer in wins + loses], [gold] * len(wins + loses))
    assert rewards == [1] * len(wins) + [-1] * len(loses)


def test_a_list_of_spellings_is_one_gold(write, pairs):
    assert pairs(write([{"problem": "Q?", "answer": ["0.5\n", "\\frac{1}{2}", "1/2"]}])) == [("Q?", "0.5")]


def test_a_function_of_your_own_may_read_any_column(write):
    path = write(rows_with(lambda who, n: {"tests": f"assert f() == {n}"}))
    assert load_problems(path, reward_funcs=["math_reward", "mine.reward"])["tests"][0] == "assert f() == 7"


def test_the_account_is_printed(write, capsys):
    row = {"id": 1, "passage": "Al has 2.", "question": "Q?", "choices": ["x", "y"], "answer": 0, "answer_text": "x"}
    load_problems(path := write([row | {"hint": "Think of Al first."}]), problem_column="passage,question,choices")
    assert capsys.readouterr().err.splitlines()[:7] == [
        f"Data: {path}",
        "  Problem: 'passage', 'question'",
        "  Options: 'choices'",
        "  Gold: 'answer', as a position from 0",
        "  Agrees with the gold: 'answer_text'",
        "  Not in the prompt, though it may belong there: 'hint'",
        "  Not used: 'id'",
    ]


def test_a_columns_name_stays_text(write):
    path = write(rows_with(lambda who, n: {"a\x1b[2J; b": f"{who} had some cakes."}))
    with pytest.raises(InputError, match="--problem_column 'a ") as refusal:
        load(DataOptions(dataset_name=str(path)))
    assert "\x1b" not in str(refusal.value)


def test_what_only_leads_up_to_a_problem_is_none(write):
    path = write([{"system": "Be brief.", "passage": "Al has 2 cats.", "ask": "How many has Al?", "answer": 2}])
    assert load_problems(path, **offered(path)[0])["problem"] == ["Al has 2 cats.\n\nask: How many has Al?"]
