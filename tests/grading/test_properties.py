import contextlib
import random
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clpo_trl import InputError
from clpo_trl._grading import Outcome, grade, worker
from clpo_trl._grading.declarations import LONGEST_ANSWER
from clpo_trl._grading.golds import gold_text

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)

FORMS = ["Answer: {}", "**Final Answer:** ${}$.", "So $\\boxed{{{}}}$ in 2 steps.", "答案：{}。", "Answer: {} cm"]
PIECES = [
    *(
        "Answer:",
        "the answer is ",
        "答案",
        "\\boxed{",
        "\\text{",
        "\\frac",
        "\\pm",
        "\\cup",
        "</think>",
        " or ",
        " and ",
    ),
    *("\\begin{pmatrix}", "\\end{pmatrix}", "\\\\", "\\{", "\\}", "\\[", "\\$", "**", "cm", "10^", "\\approx", "12"),
    *"{}()[]$\\^_=,.:/%-&e01x \n\0\ud800²٣İ",
]
noise = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.fixture
def requests(monkeypatch):
    """What would have been sent to the worker."""
    sent = []
    monkeypatch.setattr(worker.shared, "call", lambda *request: sent.append(request))
    return sent


@quick
@given(st.integers(), st.integers(-2, 2), st.sampled_from(FORMS), st.sampled_from(["{}", "{:,}", "{}.0"]))
def test_an_integer_matches_only_itself(gold, error, form, style):
    assert grade(form.format(style.format(gold + error)), gold).right == (error == 0)


@quick
@given(st.fractions(max_denominator=10**6), st.integers(1, 9), st.integers(-1, 1))
def test_a_fraction_matches_only_its_value(gold, factor, error):
    answer = f"\\dfrac{{{gold.numerator * factor + error}}}{{{gold.denominator * factor}}}"
    assert grade(f"\\boxed{{{answer}}}", str(Fraction(gold))).right == (error == 0)


@quick
@given(
    st.lists(st.integers(0, 999), min_size=2, max_size=2, unique=True),
    st.sampled_from(FORMS[:1] + FORMS[2:3]),
    st.sampled_from([" or ", ", ", " and ", " to ", "; ", " ± "]),
)
def test_two_candidates_match_neither(candidates, form, joint):
    text = form.format(joint.join(map(str, candidates)))
    assert not any(grade(text, candidate).right for candidate in candidates)


ATOMS = ["2", "3", "2", "3", "2%", "3%", "2 cm", "3 m", "1+2", "\\frac{4}{2}", "x", "A", "B", "200%", "Team 2"]
CONNECTIVES = [
    *("@ ≈ @", "@ \\approx @", "@ = @", "x = @", "x ≈ @", "2x = @", "x = @, y = @"),
    *("\\{@\\}", "\\{@\\} ≈ \\{@\\}", "\\{@, @\\}", "(@, @)", "(@)", "@, @", "@ or @", "@ and @", "@ (or @)"),
    *("\\pm @", "@ \\pm @", "(A) @", "B. @", "@ cm", "@ m", "@%"),
    *("(x, y) = (@, @)", "x = @ ⇒ x = @", "3x + 4y = @", "|AB| = @", "@ (jars)", "@ jars are left", "@ where @ is it"),
    *("x < @ or x > @", "@ < x < @", "@; @"),
]
REPLIES = [
    *("Answer: @", "\\boxed{@}", "The answer is $@$.", "We get @"),
    *("\\boxed{@} \\boxed{@}", "\\boxed{@} ≈ \\boxed{@}", "Answer: @\nAnswer: @", "\\boxed{@}\nAnswer: @"),
    *("#### @", "#### @\n#### @", "\\text{Answer: @}", "Answer: @\nNo, it is @."),
]
# Each gold's value, written down without the grader. Golds differ if these do. A name or a unit is no part of a value.
GOLDS = {
    **{gold: gold for gold in ("1", "2", "3", "5", "-2", "0.02", "0.03", "A", "B")},
    **{"x=1": "1", "x=2": "2", "x=3": "3", "2 cm": "2", "3\\%": "3"},
    **{f"({a}, {b})": (a, b) for a in ("2", "0.02") for b in ("3", "0.03")},
    "[2, 3]": "closed interval",
    **{"Team 2": "Team 2", "2; 3": ("2", "3"), "3; 2": ("3", "2"), "200": "200", "AB": "two options"},
    **{"|AB|=2": "2", "3 (jars)": "3", "(x,y)=(2,3)": ("2", "3"), "x<2 or x>3": "two rays"},
    **{"(3, 2)": ("3", "2"), "\\{2, 3\\}": frozenset({"2", "3"}), "2, -2": frozenset({"2", "-2"})},
}


def fill(template, rng, depth):
    """Replace each @ by an atom or, while depth is left, by another template."""
    first, *rest = template.split("@")
    for piece in rest:
        nested = depth and rng.random() < 0.7
        first += (fill(rng.choice(CONNECTIVES), rng, depth - 1) if nested else rng.choice(ATOMS)) + piece
    return first


def values_won(text, lenient):
    won = {value for gold, value in GOLDS.items() if grade(text, gold, lenient=lenient).right}
    for label, letter in {"(A) ": "A", "B. ": "B"}.items():
        if label in text and len(won) > 1:  # "(A) 2" names one option by its letter and by its value
            won -= {letter}
    # "2, 3" has no brackets to say whether its order counts.
    return won - {frozenset(value) for value in won if isinstance(value, tuple)}


@pytest.mark.parametrize("lenient", [False, True])
def test_no_completion_wins_for_two_golds_that_differ(lenient):
    rng = random.Random(lenient)
    texts = [fill(rng.choice(REPLIES), rng, depth=rng.randint(1, 3)) for _ in range(250)]
    wins = {text: values_won(text, lenient) for text in texts}
    assert {text: won for text, won in wins.items() if len(won) > 1} == {}
    assert sum(map(bool, wins.values())) > len(wins) / 5, "a grader that rejects everything proves nothing"


WORDS = [
    *("Player", "The", "is", "not", "or", "which", "because", "Let", "Step", "answer", "Answer:", "wrong", "St.", "B."),
    *(
        "(A)",
        "2",
        "1,200",
        "3.5",
        "50%",
        "$x$",
        "\\frac12",
        "=",
        ",",
        ";",
        ".",
        "-",
        "(film)",
        "**",
        "####",
        "方案",
        "。",
    ),
]


def test_every_gold_that_loads_wins_on_an_answer_line():
    rng, golds = random.Random(0), set()
    for _ in range(1500):
        with contextlib.suppress(InputError):
            golds.add(gold_text(" ".join(rng.choices(WORDS, k=rng.randint(1, 6))), strict=True))
    assert len(golds) > 1000
    assert [gold for gold in sorted(golds) if not grade(f"We work it out.\nAnswer: {gold}", gold).right] == []


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (r"3+9 \approx 15", ["12"], ["15"]),
        ("12 cm ≈ 15", ["12"], ["15"]),
        (r"\{\{1\}≈\{2\}\}≈\{\{3\}≈\{4\}\}", ["1"], ["2", "3", "4"]),
        (r"x = \frac{1}{3} \approx 0.33", [r"\frac13", r"x=\frac13", r"\frac13 \approx 0.3"], ["0.33", "x=0.33"]),
        (r"4\pi \approx 12.57", [r"4\pi"], ["12.57"]),
        (r"\pi \approx 3.14", [r"\pi"], ["3.14"]),
        (r"s \approx 1.61 \approx 2", ["1.61", "s=1.61"], ["s", "2"]),
        (r"v = \sqrt{2gh} \approx 4.4", ["4.4"], [r"\sqrt{2gh}"]),
        ("x = 3 = 5", [], ["3", "5", "x=5"]),
        ("5 = x", ["5", "x=5"], ["x", "y=5"]),
        ("2x = 10", ["2x=10"], ["10", "5", "x=5"]),
        ("x - 5 = 0", ["x=5"], ["0"]),
        ("x + y = 5", ["y=5-x"], ["5", "5-x", "x=5"]),
        ("3x + 4y = 12", ["6x+8y=24"], ["12", "4x+3y=12"]),
        ("3 + 9 = 15", [], ["12", "15"]),
        ("(A) 5", ["A", "(A)", "(A) 5.0", "5"], ["5A", "(B) 5"]),
        ("(A) = 5", ["5"], ["A"]),
        ("(a)(b+1)", ["ab+a"], ["A"]),
        ("12:16", ["12:16"], ["3:4"]),
        ("0.500000", ["1/2"], ["1000001/2000001"]),
        ("x = 2, y = 3", ["2, 3"], ["3, 2", r"\{2, 3\}"]),
        ("x_1 = 3, x_2 = 2", ["2, 3"], ["(2, 3)"]),
        ("x = 1, x = 2", ["2, 1"], ["x=1, y=2"]),
        (r"4 \ge x > 1", ["(1, 4]", r"1 < x \le 4"], ["[1, 4)", "(1, 4)", r"1 < y \le 4"]),
        (r"2 \ne x", [r"(-\infty, 2) \cup (2, \infty)"], ["2", "x > 2"]),
        (r"x \in [1, 4)", [r"x \ge 1 and x < 4"], [r"x \ge 1 or x < 4", r"x \ge 1 and y < 4"]),
        ("3.14159", [r"\pi"], ["22/7"]),
        ("100,200", ["100200"], ["100, 200", "200, 100"]),
        (r"\{1, 2, 3\}", ["3, 2, 1"], ["(1, 2, 3)"]),
        ("x = 2, y = 3", ["(2, 3)"], ["(3, 2)", "[2, 3]", "[2, 3)"]),
        ("1 + 2 m", ["3", "3m"], ["2m+1"]),
        ("(35%, 20%)", ["(35, 20)"], ["(0.35, 0.2)", "(35, 0.2)", "(0.35, 20)"]),
        ("100%", ["100", "100%"], ["1", "1%"]),
        ("1", ["1", "1%"], ["100%"]),
        ("0.35", ["0.35", "35%"], ["35", "0.35%"]),
        ("(3500%)%", ["35"], ["3500", "0.35"]),
    ],
)
def test_which_value_an_answer_denotes(answer, right, wrong):
    assert [gold for gold in right + wrong if grade(f"\\boxed{{{answer}}}", gold).right] == right


def test_no_text_raises(requests):
    @settings(quick, max_examples=400)
    @given(st.sampled_from(["", "Answer: ", "\\boxed{"]), noise, noise, st.booleans())
    def check(opening, text, gold, lenient):
        result = grade(opening + text + "}", gold, lenient=lenient)
        assert result.answer is not None or result.outcome in (Outcome.UNANSWERED, Outcome.BAD_GOLD)

    check()


# A quadratic step would take minutes on these. The limit only turns such a hang into a failure.
@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    "piece", [" ", "\n", "(", "{", "*", "$", "\\", "1,", "1 ", "\\boxed{", "\\text{", "Answer:", "a:\n", "\ud800", "\0"]
)
def test_floods_are_not_accepted(requests, piece):
    flood = piece * (60_000 // len(piece))
    for text in (flood, f"Answer: 2{flood}x", f"\\boxed{{2{flood}x}}"):
        assert not grade(text, "7", lenient=True).right
    # No flood holds a 7, so the gold that one could win is the 2 that it starts with.
    assert not grade(f"\\boxed{{2{flood}+1}}", "2").right
    assert not grade(f"Answer: 2\n{flood}\nAnswer: 7", "2").right
    assert grade(f"{flood}\n</think>\nAnswer: 7", "7").right, "a grader that refuses all long text proves nothing"
    assert all(len(argument) <= LONGEST_ANSWER for request in requests for argument in request)


@pytest.mark.parametrize("digits", ["42", "-042", "1,024", "9" * 30_000], ids=["plain", "padded", "grouped", "long"])
@pytest.mark.parametrize("form", FORMS)
def test_an_integer_answer_is_never_sent_to_the_worker(requests, digits, form):
    text = "Let us think. " * 2000 + "\n" + form.format(digits)
    assert grade(text, digits).right
    for gold in ("7", "7.5", "\\frac{1}{3}", "(1,2)", "x=3", "C"):
        assert grade(text, gold).outcome is Outcome.WRONG
    assert requests == []
    assert grade(text, "2^{11}").outcome is Outcome.WRONG
    assert requests == [("integer_value", "2^{11}")]


@pytest.mark.parametrize(
    ("word", "value"),
    [("zero", 0), ("twelve", 12), ("twenty", 20), ("thirty", 30), ("Forty", 40), ("seventy", 70), ("ninety", 90)],
)
def test_a_number_word_equals_its_own_value_and_no_other(word, value):
    assert [gold for gold in range(100) if grade(f"Answer: {word}", str(gold)).right] == [value]
    assert [given for given in range(100) if grade(f"Answer: {given}", word).right] == [value]
