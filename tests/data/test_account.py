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
TALK = ("user", "How?", "assistant", "Take modulo 7.", "user", "Thanks.")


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
        ("snippet", lambda who, n: f"print({n})"),
        ("student_data", lambda who, n: f"{who} had {n - 2} cakes."),
        ("prompt", lambda who, n: f"All is modulo 100. How many has {who}, after 2 more?"),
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
        lambda who, n: {"source_name": "AMC 12, 2020", "created": "Jan 5, 2024", "lang": "C++", "correct": 1},
        lambda who, n: {"answer_score": 0.5, "n_correct": 3, "gt_difficulty": 2, "answer_detail": "Add them all up."},
        lambda who, n: {"解析": f"加 2 得 {n} 个。", "deepseek": f"With 2 more, that makes {n} cakes in all."},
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


def test_an_instruction_that_says_answer_needs_no_such_column(write, pairs):
    row = {"prompt": "Add 2 and 3. Give the answer.", "ground_truth": 5, "extra": {"answer": "Sum them.\n#### 5"}}
    assert pairs(write([row])) == [(row["prompt"], "5")]


def test_a_programs_input_stays_as_it_is_written(write, pairs):
    row = {"instruction": "How long is it?", "input": "[{'a':True}], [1]", "answer": 2}
    assert pairs(write([row])) == [("How long is it?\n\n[{'a':True}], [1]", "2")]


def test_a_gold_in_tags_and_a_prompt_that_is_the_system_message(write, pairs):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Q?"}]
    row = {"prompt": "Be brief.", "messages": chat, "solution": "<think>Hm.</think> <answer> C </answer>"}
    assert pairs(write([row])) == [("Q?", "C")]


def test_numbers_alone_are_no_problem(write):
    with pytest.raises(InputError, match="--instruction"):
        load_problems(path := write([{"input": "30,100,93", "output": "223"}]))
    assert len(load_problems(path, instruction="Add them.")) == 1
    with pytest.raises(InputError, match="--instruction"):
        load_problems(write([{"numbers": [9, 3], "target": 27}]), problem_column="numbers")


def test_a_goal_in_a_mapping_is_not_offered_as_the_gold(write):
    assert offered(write([{"problem": "Make 24 of 4 and 6.", "answer": {"numbers": [4, 6], "target": 24}}])) == []


def test_a_formula_that_starts_with_a_letter_is_no_option(write):
    row = {"problem": "Q?", "answer": "A \\lambda", "correct_answer": "B \\mu"}
    assert len(offered(write([row]))) == 2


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


@pytest.mark.parametrize("name", ["final", "key", "original_answer", "label", "groundtruth"])
def test_a_column_of_any_name_that_is_mostly_the_gold_is_asked_about(write, name):
    cities = (("France", "Paris", "Paris"), ("Norway", "Oslo", "Oslo"), ("Italy", "Rome", "Bern"))
    path = write([{"question": f"Capital of {land}?", "answer": one, name: other} for land, one, other in cities])
    assert {load_problems(path, **options)["solution"][2] for options in offered(path)} == {"Rome", "Bern"}


def test_a_missing_value_or_a_score_is_not_taken_for_the_gold(write, pairs):
    for cells in ({"answer_confidence": 0.9}, {"answer": "-"}, {"answer": "<NA>"}, {"answer": [None]}):
        assert pairs(write([{"question": "Q?", "label": 3} | cells])) == [("Q?", "3")]
    assert (
        pairs(write([{"question": "Q?", "answer": ["27", "", None]}, {"question": "R?", "answer": "②"}]))[0][1] == "27"
    )
    assert pairs(write([{"question": "Q?", "answer": "None"}])) == [("Q?", "None")]
    assert len(offered(write([{"question": "Q?", "answer": "None", "label": 3}]))) == 2


@pytest.mark.parametrize(
    "cells",
    [
        {"candidates": {"A": "cat", "B": "dog"}},
        {"answers": ["cat", "dog"]},
        {"responses": ["cat", "dog"]},
        {"opt_a": "cat", "opt_b": "dog"},
    ],
)
def test_a_letter_needs_options_whatever_they_are_named(write, cells):
    path = write([{"question": "Which barks?", "answer": "B"} | cells])
    assert load_problems(path, **offered(path)[0])["problem"] == ["Which barks?\n\nA. cat\nB. dog"]


@pytest.mark.parametrize(
    ("options", "answers", "golds"),
    [
        (["x", "y", "z"], ([0, 1, 0], [True, False, True]), ["B", "A, C"]),
        ([{"A": "x"}, {"A": None, "B": "y"}], "AB", ["A", "B"]),
        ({"1": "x", "2": "y", "3": "z"}, (0, 1), ["A", "B"]),
        ({"1": "x", "2": "y", "3": "z"}, (1, 2), ["A", "B"]),
        (["x", "A^*"], ("A. x", "B. A^*"), ["A", "B"]),
        (["B", "A", "AB"], ("A", "AB"), ["A", "AB"]),
        (["B", "A", "AB"], ("A", "C"), ["A", "C"]),
    ],
)
def test_marks_keys_and_lettered_texts_are_read_by_the_whole_column(write, options, answers, golds):
    loaded = load_problems(write([{"question": f"{a}?", "options": options, "answer": a} for a in answers]))
    assert loaded["solution"] == golds and ("\nA. " in loaded["problem"][0]) == ("AB" not in golds)


def test_letters_out_of_order_may_be_a_ranking(write):
    with pytest.raises(InputError, match="--solution_form"):
        load_problems(path := write([{"question": "Sort.", "options": ["x", "y", "z"], "answer": ["C", "A", "B"]}]))
    golds = [*load_problems(path, solution_form="ordered")["solution"]] * 2
    assert math_reward(["Answer: C, A, B", "Answer: A, B, C"], golds) == [1, -1]


@pytest.mark.parametrize(
    "cells",
    [
        {"prompt": "You are an assistant. Take modulo 7.\nUser: Q?\nAssistant:"},
        {"prompt": [{"role": "tool", "content": "Take modulo 7."}, {"role": "user", "content": "Q?"}]},
        {"question": "Q?", "context": [{"role": r, "content": c} for r, c in zip(TALK[::2], TALK[1::2], strict=True)]},
    ],
)
def test_no_turn_before_the_question_is_lost(write, cells):
    assert "modulo 7" in str(load_problems(write([cells | {"answer": 4}]))["prompt"][0])


def test_the_offered_columns_keep_a_chats_system_message(write):
    chat = [{"role": "system", "content": "Take modulo 7."}, {"role": "user", "content": "Q?"}]
    path = write([{"question": "Q?", "prompt": chat, "answer": 4, "hint": "Think of the days of a week."}])
    assert all(load_problems(path, **options)["prompt"][0][0] == chat[0] for options in offered(path))


def test_a_named_gold_may_be_missing_in_up_to_half_of_the_rows(write):
    rows = [{"question": f"{n} + 0?", "answer": n + 1 if n > 1 else ""} for n in range(5)]
    assert len(load_problems(write(rows), **offered(write(rows))[0])) == 3
    with pytest.raises(InputError, match="over 50%"):
        load_problems(write(rows[:3]), solution_column="answer")


@pytest.mark.parametrize("name", ["answer", "extra"])
def test_the_parts_of_a_mapping_are_offered(write, name):
    path = write([{"question": "Q?", name: {"value": 3, "why": "so"}}])
    assert load_problems(path, **offered(path)[0])["solution"] == ["3"]
