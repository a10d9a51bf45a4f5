import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clpo_trl._questions import question_of, with_question


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    ("problem", "question", "prompt"),
    [
        ({"prompt": "Solve: 1+1. Be brief.", "problem": "1+1"}, "1+1", "Solve: NEW. Be brief."),
        ({"prompt": "Solve: 1+1"}, "Solve: 1+1", "NEW"),
        ({"prompt": "Solve: 1+1", "problem": " 1+1\n"}, "1+1", "Solve: NEW"),
        ({"prompt": "Solve: 1+1", "problem": None}, "Solve: 1+1", "NEW"),
        (
            {"prompt": chat(("system", "S"), ("user", "Do 1+1 now")), "problem": "1+1"},
            "1+1",
            chat(("system", "S"), ("user", "Do NEW now")),
        ),
        (
            {"prompt": chat(("user", "example"), ("assistant", "2"), ("user", "real")), "problem": "elsewhere"},
            "real",
            chat(("user", "example"), ("assistant", "2"), ("user", "NEW")),
        ),
        (
            {"prompt": chat(("user", "Do 1+1"), ("assistant", "Ready"), ("user", "Go")), "problem": "1+1"},
            "1+1",
            chat(("user", "Do NEW"), ("assistant", "Ready"), ("user", "Go")),
        ),
        ({"prompt": chat(("user", "Q"), ("assistant", "Let me"))}, "Q", chat(("user", "NEW"), ("assistant", "Let me"))),
        ({"prompt": chat(("system", "only"))}, "only", chat(("system", "NEW"))),
        (
            {"prompt": chat(("user", [{"type": "text", "text": "Do 1+1"}])), "problem": "1+1"},
            "1+1",
            chat(("user", [{"type": "text", "text": "Do NEW"}])),
        ),
    ],
)
def test_only_the_question_changes(problem, question, prompt):
    before = copy.deepcopy(problem)
    assert question_of(problem) == question
    assert with_question(problem, "NEW")["prompt"] == prompt
    assert problem == before


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(min_size=1).map(str.strip).filter(bool))
def test_any_text_goes_in_as_it_is_and_other_columns_stay(text):
    row = {"prompt": chat(("user", "<<Q?>>")), "problem": "Q?", "solution": "4", "tag": 7}
    assert with_question(row, text) == row | {"prompt": chat(("user", f"<<{text}>>")), "problem": text}
