import pytest

from clpo_trl._grading import extract_answer, grade, last_boxed, strip_thinking


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("plain", "plain"),
        ("<think>a</think>b", "b"),
        ("a</think>b", "b"),
        ("<think>a</think>b<think>c</think>d", "d"),
        ("<think>a", None),
        ("a</think>b<think>c", None),
    ],
)
def test_strip_thinking(text, reply):
    assert strip_thinking(text) == reply


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (r"\boxed{1} \boxed{\frac{2}{3}}", r"\frac{2}{3}"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"\boxed{oops \boxed{2}", "2"),
        (r"\boxed{1} \boxed{2", None),
        (r"\boxed{1} \boxed{}", "1"),
        ("none", None),
    ],
)
def test_last_boxed(text, content):
    assert last_boxed(text) == content


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("She had 3, so now she has 1,250 apples.", "1,250"),
        ("It falls to -4.5 degrees", "-4.5"),
        ("He owes -$30.", "-30"),
        ("The gap is 10-7", None),
        ("The gap is 10-7 = 3", "3"),
        ("Each gets 3/4.", "3/4"),
        (r"Each gets $\frac{3}{4}$ of it", r"\frac{3}{4}"),
        ("We try 1, 2,3", None),
        ("It is 2.5e-3", "2.5e-3"),
        ("no digits", None),
        ("<think>It is 5", None),
        ("<think>It is 5</think>Unsure.", None),
    ],
)
def test_lenient_mode_takes_the_last_number_when_nothing_is_declared(text, answer):
    assert extract_answer(text) is None
    assert extract_answer(text, lenient=True) == answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Answer: 8\nThat took 3 steps.", "8"),
        (r"\boxed{8} in 3 steps", "8"),
        ("The answer is 8. It took 3 steps.", "8"),
        ("Answer: 8 or 9", "8 or 9"),
        ("Answer: 8\nNo wait, that is wrong by 2", None),
        ("Answer: First we add the two piles together.\n3 + 5 = 8", "8"),
    ],
)
def test_a_declared_answer_wins_in_lenient_mode(text, answer):
    assert extract_answer(text, lenient=True) == answer


@pytest.mark.parametrize("form", ["Answer: %d\n", "**Answer:** $\\boxed{%d}$\n\n", "\\boxed{%d}, ", "#### %d\n"])
@pytest.mark.parametrize(
    ("numbers", "won"),
    [([5] * 3000, [5]), ([5] * 900 + [7] + [5] * 900, []), ([5, 7] * 900, []), ([*range(3000, 4, -1)], [])],
    ids=["same", "one other", "in turn", "counting"],
)
def test_a_loop_wins_only_if_it_keeps_to_one_value(form, numbers, won):
    loop = "".join(form % number for number in numbers)
    assert [gold for gold in (5, 7) if grade(loop, gold).right] == won
    assert grade(f"{loop}\nWait, that is wrong.\nAnswer: 7", 7).right


def test_a_loop_of_remarks_leaves_the_box_standing():
    loop = "".join(f"For the next problem the answer is {number}. " for number in range(1000))
    assert extract_answer(f"So \\boxed{{7}}.\n{loop}") == "7"


def test_a_flood_of_mentions_hides_no_declaration():
    def mentions(wording):
        return "".join(f"Does this answer {wording} in case {number}? " for number in range(40))

    reply = f"I first think the answer is 5. {mentions('hold')}So \\boxed{{7}}. {mentions('still hold')}"
    assert extract_answer(reply) == "7"


def test_padding_hides_no_rival_in_a_loop():
    lines = [f"Answer: {7 if line == 50 else 5}{' ' * line}\n" for line in range(100)]
    assert not any(grade("".join(lines), gold).right for gold in (5, 7))
