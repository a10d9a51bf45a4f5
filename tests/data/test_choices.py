"""Options, in each form that data sets give them."""

import pytest

from clpo_trl._errors import InputError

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
        pairs(write("question,A,B,answer\n,x,y,A\n", "a.csv"))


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
        (["2", "1", "7"], (1, 2), "line 1: the answer 1 could be .*--problem_column"),
        (["x", "y"], (0, 2), "line 2: the answer 2 must be a position from 1, but earlier ones are a position from 0"),
        (["x", "y"], ("Z",), "not the letter, position or text of one of the 2 choices"),
    ],
)
def test_a_number_that_cannot_be_settled_is_refused(write, pairs, choices, answers, message):
    with pytest.raises(InputError, match=message):
        pairs(numbered(write, choices, *answers))
