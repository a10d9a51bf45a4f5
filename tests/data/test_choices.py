"""Options, in each form that data sets give them."""

import pytest

from clpo_trl import InputError, load_problems, math_reward

POSED = "Prime?\n\nA. 21\nB. 27\nC. 29\nD. 33"
TEXTS = ["21", "27", "29", "33"]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": TEXTS, "answer": 2},
        {"choices": TEXTS, "answer": "2"},
        {"choices": [21, 27, 29, 33], "answer": "(c)"},
        {"choices": TEXTS, "answer": "C. 29"},
        {"choices": TEXTS, "solution": "Only 29 has no factor, so it is \\boxed{C}."},
        {"choices": {"text": TEXTS, "label": list("ABCD")}, "answerKey": "C"},
        {"choices": {"text": TEXTS, "label": list("1234")}, "answerKey": "3"},
        {"choices": [{"label": label, "text": text} for label, text in zip("ABCD", TEXTS, strict=True)], "answer": "C"},
        {"options": ["A)21", "B)27", "C)29", "D)33"], "correct": "C"},
        {"options": ["(a) 21", "(b) 27", "(c) 29", "(d) 33"], "answer": "c"},
        {"options": {"D": "33", "A": "21", "B": "27", "C": "29", "E": None}, "answer": "C"},
        {"options": str(TEXTS), "answer": "C"},
        {"A": 21, "B": 27, "C": 29, "D": 33, "E": "", "answer": "C"},
        {"Option A": 21, "Option B": 27, "Option C": 29, "Option D": 33, "answer": "C"},
        {"choice_1": 21, "choice_2": 27, "choice_3": 29, "choice_4": 33, "answer": "C"},
        {"question": POSED, "options": TEXTS, "answer": "C"},
    ],
)
def test_each_form_gives_one_problem(write, pairs, row):
    assert pairs(write([{"question": "Prime?"} | row])) == [(POSED, "C")]


def test_options_in_one_text_are_kept(write, pairs):
    assert pairs(write([{"question": "Q?", "options": "A) x B) y", "answer": "B"}])) == [("Q?\n\nA) x B) y", "B")]


def test_an_empty_cell_moves_no_option_and_options_alone_are_no_problem(write, pairs):
    assert pairs(write("question,A,B,C,answer\nQ?,,x,y,C\n", "a.csv")) == [("Q?\n\nA. \nB. x\nC. y", "C")]
    with pytest.raises(InputError, match="the problem is empty"):
        pairs(write("question,A,B,answer\nQ?,x,y,A\n,x,y,A\n", "a.csv"))


def numbered(write, choices, *answers):
    return write([{"question": f"{n}?", "choices": choices, "answer": a} for n, a in enumerate(answers)])


@pytest.mark.parametrize(
    ("choices", "answers", "golds"),
    [
        (["x", "y", "z"], (1, 0), ["B", "A"]),
        (["x", "y", "z"], (1, 3), ["A", "C"]),
        (["2", "1", "7"], (1, 0), ["B", "A"]),
        (["2", "1", "7"], (1, 7), ["1", "7"]),
        (["2", "1", "7"], ("1", "2"), ["1", "2"]),
    ],
)
def test_the_whole_column_decides_what_a_number_means(write, pairs, choices, answers, golds):
    assert [gold for _, gold in pairs(numbered(write, choices, *answers))] == golds


@pytest.mark.parametrize(
    ("choices", "answers", "message"),
    [
        (["2", "1", "7"], (1, 2), "a number in 'answer' could be .*--solution_form"),
        (["x", "y"], (0, 2), "--solution_form"),
        (["x", "y", "z"], (1, 2), "--solution_form"),
        (["x", "y"], ("Z",), "not the letter, position or text of an option"),
    ],
)
def test_a_number_that_cannot_be_settled_is_refused(write, pairs, choices, answers, message):
    with pytest.raises(InputError, match=message):
        pairs(numbered(write, choices, *answers))


@pytest.mark.parametrize(("form", "golds"), [("from_0", ["B", "C"]), ("from_1", ["A", "B"]), ("text", ["1", "2"])])
def test_solution_form_settles_it(write, pairs, form, golds):
    assert [gold for _, gold in pairs(numbered(write, ["2", "1", "7"], 1, 2), solution_form=form)] == golds


@pytest.mark.parametrize(
    "gold",
    [
        ["A", "C"],
        ["a", "c"],
        "a, c",
        "A and C",
        "(A)(C)",
        "AC",
        "A C",
        "A, C",
        "A、C",
        [0, 2],
        "0,2",
        ["21", "29"],
    ],
)
def test_several_options_may_be_right(write, pairs, gold):
    assert pairs(write([{"question": "Prime?", "options": TEXTS, "answer": gold}])) == [(POSED, "A, C")]


def test_an_option_that_is_a_sentence_is_answered_by_its_letter(write, pairs):
    options = ["It rains.", "The tide comes in twice a day, because of the moon."]
    assert pairs(write([{"question": "Why?", "options": options, "answer": options[1]}]))[0][1] == "B"


@pytest.mark.parametrize(
    "row",
    [
        {"question": POSED, "answer": 29},
        {"question": POSED, "options": TEXTS, "answer": "29"},
        {"question": "Prime? (A) $21$ (B) $27$ (C) $29$ (D) $33$", "answer": "29"},
        {"question": "Prime? A. 21 B. 27 C. twenty-nine D. 33", "answer": "29", "answer_letter": "C"},
        {"question": "Prime? A. 21 B. 27 C. twenty-nine D. 33", "answer": "C", "answer_value": "29"},
    ],
)
def test_with_options_in_the_text_the_letter_wins_beside_the_value(write, pairs, row):
    ((_, gold),) = pairs(write([row]))
    replies = ["Answer: C", "Answer: 29", "Answer: (C) 29", "Answer: B", "Answer: 27"]
    assert math_reward(replies, [gold] * 5) == [1, 1, 1, -1, -1]


def test_another_reward_gets_the_value_alone(write):
    path = write([{"question": POSED, "answer": 29}])
    assert load_problems(path, reward_funcs="accuracy_reward")["solution"] == ["$29$"]


def test_a_position_among_options_in_the_text_is_asked_about(write, pairs):
    path = write([{"question": f"{n}. {POSED}", "answer": n} for n in (0, 2)])
    with pytest.raises(InputError, match="--solution_form"):
        pairs(path)
    assert [gold for _, gold in pairs(path, solution_form="from_0")] == ["A", "C"]


def test_wrong_answers_in_columns_of_their_own_are_options(write, pairs):
    rows = [{"question": f"{n}?", "correct_answer": f"{n}", "distractor1": "x", "distractor2": "y"} for n in range(9)]
    loaded = pairs(write(rows))
    assert all({*text.split("\n- ")[1:]} == {gold, "x", "y"} for text, gold in loaded)
    assert len({text.split("\n- ")[1:].index(gold) for text, gold in loaded}) > 1
