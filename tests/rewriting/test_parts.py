"""A rewrite keeps what the grader depends on: options, code, and the names that tests call."""

import pytest

from clpo_trl.methods import Difficulty
from clpo_trl.methods._rewriting.names import loses_code
from clpo_trl.methods._rewriting.prompts import Prompting
from clpo_trl.methods._rewriting.records import RewriteRequest
from tests.rewriting import checked, verdict

STEM, REWORDED = "Which metal is liquid in a warm room?", "In a warm room, one metal is liquid. Which?"
OPTIONS = [
    ("\n\nA. Iron\nB. Mercury\nC. Zinc", "B"),
    ("\nA) Iron\nB) Mercury", "B"),
    (" (A) Iron (B) Mercury (C) Zinc", "B"),
    ("\n(a) Iron\n(b) Mercury\n(c) Zinc", "b"),
    (r" $\textbf{(A)}\ \text{Iron}\qquad\textbf{(B)}\ \text{Mercury}\qquad\textbf{(C)}\ \text{Zinc}$", "B"),
    ("\na) Iron\nb) Mercury\nc) Zinc", "(b)"),
    ("\na) Iron\nb) Mercury\nc) Zinc", "Mercury"),
    ("\n1. Iron\n2. Mercury\n3. Zinc", "2"),
    ("\n(1) Iron\n(2) Mercury", "2"),
    ("\n[A] Iron\n[B] Mercury", "B"),
    ("\nA - Iron\nB - Mercury", "B"),
    ("\n- A. Iron\n- B. Mercury", "B. Mercury"),
    ("\nOption A: Iron\nOption B: Mercury", r"\text{(B)}"),
    ("\n- Iron\n- Mercury\n- Zinc", "Mercury"),
    ("\nA. Iron\nB. Mercury\nC. Zinc\n\nReply with a letter.", "B"),
]
CODE = [
    "```python\nprint(sum(range(4)))\n```",
    "[asy]\ndraw((0,0)--(1,1));\n[/asy]",
    ">>> total([1, 2])\n3",
    "    x = 3\n    print(x * 2)",
    "def total(items):\n    return sum(items)",
    "assert total([1, 2]) == 3\nassert total([]) == 0",
]


def asked(question, solution, template=None):
    request = RewriteRequest({"solution": solution}, question, Difficulty.HARD)
    return Prompting(simplify_template=template, rewrite_show_answer=True, rewriter="teacher").prompt_for(
        request, False
    )


@pytest.mark.parametrize(("options", "gold"), OPTIONS)
def test_options_are_kept_from_the_rewriter_and_put_back(options, gold):
    for template in (None, "Reword: {question}"):
        assert STEM in asked(STEM + options, gold, template)
        assert "Iron" not in asked(STEM + options, gold, template) and "Mercury" not in asked(STEM + options, gold)
    draft = checked(REWORDED, STEM + options, gold)
    assert (draft.text, draft.rejection) == (REWORDED + options, None)
    assert verdict(f"{REWORDED} Think of mercury.", STEM + options, gold) == "leak"
    assert verdict(STEM, STEM + options, gold) == "unchanged"


def test_options_may_end_a_sentence():
    options = " (A) Iron (B) Mercury (C) Zinc"
    draft = checked(
        "One metal is liquid, and it is (A) Mercury (B) Iron (C) Zinc", f"The liquid metal is{options}", "B"
    )
    assert draft.text == f"One metal is liquid, and it is{options}"


def test_spacing_between_options_is_no_blank_to_fill():
    options = "\n" + r"$\textbf{(A)}\ 1\qquad \textbf{(B)}\ 2\qquad \textbf{(C)}\ 4$"
    assert checked("What is half of 8?", f"Half of 8 is{options}", "4").text == f"What is half of 8?{options}"


@pytest.mark.parametrize("hint", ["B is correct.", "The right one is B.", "Pick option B if in doubt."])
def test_naming_the_right_option_is_a_leak(hint):
    assert verdict(f"{REWORDED} {hint}", STEM + OPTIONS[0][0], "B") == "leak"


def test_a_bare_function_keeps_its_doctests():
    function = 'def total(items):\n    """{}\n    >>> total([1, 2])\n    {}\n    """'
    question = function.format("Sum the items.", 3)
    assert verdict(function.format("Add up the items.", 3), question, None) == "accepted"
    assert verdict(function.format("Add up the items.", 4), question, None) == "parts_changed"


def test_a_rewriters_own_version_of_the_options_gives_way_to_the_questions():
    options = OPTIONS[0][0]
    assert checked(f"{REWORDED}\nA. Mercury\nB. Zinc", STEM + options, "B").text == REWORDED + options
    assert verdict(f"{REWORDED}\nA. Lead\nB. Zinc", STEM, "Mercury") == "parts_changed"


@pytest.mark.parametrize("code", CODE)
def test_code_is_kept_from_the_rewriter_and_put_back_where_it_was(code):
    before, after = "Study this snippet closely.", "What does the snippet show?"
    new_before, new_after = "Look at the snippet.", "What is shown by the snippet?"
    for question, reply, expected in [
        (f"{before}\n\n{code}", new_before, f"{new_before}\n\n{code}"),
        (f"{code}\n\n{after}", new_after, f"{code}\n\n{new_after}"),
        (f"{before}\n\n{code}\n\n{after}", f"{new_before} <code 1> {new_after}", None),
        (f"{before}\n\n{code}\n\n{after}", f"{new_before} {new_after}", None),
    ]:
        assert code not in asked(question, None)
        draft = checked(reply, question, None)
        assert draft.rejection is None and draft.text.count(code) == 1 and "<code" not in draft.text
        assert expected in (None, draft.text)


def test_a_rewriters_own_version_of_the_code_gives_way_to_the_questions():
    draft = checked("What is printed here?\n```\nprint(5)\n```", f"What does this print?\n{CODE[0]}", "6")
    assert (draft.text, draft.rejection) == (f"What is printed here?\n{CODE[0]}", None)


@pytest.mark.parametrize(
    "question",
    [
        "Let\nx = 3\nf(2)\nFind x.",
        "Points A, B and C lie on a line. A) is a label. Find AB.",
        "Three boxes.\nA: holds 4 figs\nB: holds 9 figs\nHow many figs are there?",
        "Know this:\n1. x is odd\n2. x is under 4\nHow many such x are there?",
        "Given:\n- x > 1\n- x < 3",
    ],
)
def test_mathematics_and_conditions_are_wording(question):
    assert question in asked(question, "2")


@pytest.mark.parametrize(
    ("question", "text", "columns", "expected"),
    [
        ("Write `area(w, h)` for a box's area.", "Give a box's area with `area(w, h)`.", {}, "accepted"),
        ("Write `area(w, h)` for a box's area.", "Give a box's area with `size(w, h)`.", {}, "parts_changed"),
        ("Write `area(w, h)` for a box's area.", "Give a box's area with `area(h, w)`.", {}, "parts_changed"),
        ("Write a class named Stack for items.", "Items need a class named Pile.", {}, "parts_changed"),
        ("Store the list's sum in `total`.", "Store the list's sum in `result`.", {}, "parts_changed"),
        ("Write is_odd for a number.", "Test if a number is odd.", {"tests": ["assert is_odd(3)"]}, "parts_changed"),
        ("Write is_odd for a number.", "is_odd tests a number.", {"tests": ["assert is_odd(3)"]}, "accepted"),
        ("Write add(a, b), which sums two numbers.", "Write plus(a, b) to sum two numbers.", {}, "parts_changed"),
        ("Implement is_prime for a number.", "Implement check_prime for a number.", {}, "parts_changed"),
        ("Sum two numbers. Name it add.", "Sum two numbers in plus.", {"tests": "add(1, 2)"}, "parts_changed"),
        ("Give `Stack` the method push.", "`Stack` needs the method put.", {"tests": "s.push(1)"}, "parts_changed"),
        ("Write `power(x, n=2)` for powers.", "For powers, write `power(x, n=3)`.", {}, "parts_changed"),
        ("What is `max([3, 1])`?", "Give the value of `max([3, 5])`.", {}, "parts_changed"),
        ("What is `max([3, 1])`?", "Give the value of `max([3,1])`.", {}, "accepted"),
        ("Make `odd` give `True` for odd numbers.", "`odd` must tell odd numbers.", {}, "accepted"),
        ("Find the period of the function sin(x).", "What period has the sine of x?", {}, "accepted"),
        ("The function f(x) doubles x. Find f(3).", "The function g(x) doubles x. Find g(3).", {}, "accepted"),
    ],
)
def test_the_names_that_tests_call_stay(question, text, columns, expected):
    assert verdict(text, question, None, **columns) == expected


def test_a_dollar_in_backticks_does_not_turn_the_prose_after_it_into_code():
    question = "Strip `$` from item (1) and call `f(2)` on it."
    assert not loses_code(question, "Call `f(2)` on the first item, without its `$`.")
    assert loses_code(question, "Strip `$` from item (1) and call `f(3)` on it.")
