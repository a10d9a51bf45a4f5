import pytest

from clpo_trl import InputError
from clpo_trl._grading import grade
from clpo_trl._grading.golds import gold_key, gold_text


@pytest.mark.parametrize(
    ("solution", "gold"),
    [
        (r"It factors as $(z-4)(z+7)$, so $z=\boxed{4}$ or $z=\boxed{-7}$.", "4, -7"),
        (r"Only $\boxed{11}, \boxed{17}$, and $\boxed{23}$ work.", "11, 17, 23"),
        (r"The roots are $x_1 = \boxed{2}$, $x_2 = \boxed{5}$.", "2, 5"),
        (r"\[\boxed{2} \quad\text{and}\quad \boxed{5}\]", "2, 5"),
        ("The values are\n- $\\boxed{2}$\n- $\\boxed{5}$", "2, 5"),
        (r"One root is $\boxed{2}$. The other is $\boxed{5}$.", "2, 5"),
        (r"The least is $\boxed{1,200}$ and the greatest is $\boxed{3,400}$.", "1200, 3400"),
        (r"解得 $\boxed{2}$ 或 $\boxed{5}$。", "2, 5"),
        (r"(a) $\boxed{2}$. (b) $\boxed{2}$.", "2; 2"),
        (r"So $x=\boxed{3}$ and $y=\boxed{3}$.", "x=3, y=3"),
        (r"So $\boxed{x<1}$ or $\boxed{x>4}$.", r"x<1 \text{ or } x>4"),
        (r"The sum is $\boxed{7}$. So the roots are $\boxed{2}$ and $\boxed{5}$.", "2, 5"),
        (r"The side is $\boxed{3}$. The area is $\boxed{9}$.", "9"),
        (r"The side is $\boxed{3}$, and so the area is $\boxed{9}$.", "9"),
        (r"The side is $\boxed{3}$, and squaring it leaves $\boxed{9}$.", "9"),
        (r"The side is $\boxed{3}$, for an area of $\boxed{9}$.", "9"),
        (r"$\boxed{3} + 6 = \boxed{9}$", "9"),
        (r"$\boxed{3^2} = \boxed{9}$", "9"),
        (r"Not $\boxed{3}$ but $\boxed{9}$.", "9"),
        (r"It is $\boxed{9}$, $\boxed{9}$.", "9"),
        (r"It is $\boxed{\frac12}$ or $\boxed{0.5}$.", "0.5"),
        (r"It is $\boxed{\sqrt8}$ or, equivalently, $\boxed{2\sqrt2}$.", r"2\sqrt2"),
    ],
)
def test_the_boxes_that_close_a_solution_are_its_gold(solution, gold):
    assert gold_text(solution, strict=True) == gold


@pytest.mark.parametrize(
    ("written", "gold"),
    [
        ("14 (jars)", "14"),
        ("1,250 (square feet)", "1250 square feet"),
        ("3.50 (dollars per hour)", "3.5 dollars per hour"),
        ("3/4 (kg)", "3/4 kg"),
        ("6 (quarters)", "6"),
        ("12 (cm^2)", "12 cm^2"),
        ("14（个）", "14"),
        *((text, text) for text in ("2(x)", "2 (a+b)", "2(abc)", "3 (or more)", "3 (at least)", "5 (mod 7)")),
        *((text, text) for text in ("3 (million)", "4 (thousands)", "2 (twice)", "3 (million dollars)")),
    ],
)
def test_of_a_label_in_brackets_only_a_unit_of_measure_stays(written, gold):
    assert gold_text(written, strict=True) == gold


@pytest.mark.parametrize(
    "written", ["", "三角形" * 7, "$g(x)=2x+c$, where $c$ may be any whole number that one cares to pick"]
)
def test_a_file_may_not_hold_prose_or_nothing(written):
    with pytest.raises(InputError):
        gold_text(written, strict=True)


@pytest.mark.parametrize("written", ["notfound", "Not found", "proof", "?", "???"])
def test_a_placeholder_is_no_gold(written):
    with pytest.raises(InputError, match="missing value"):
        gold_text(written, strict=True)


def test_none_can_be_an_answer():
    assert gold_text("None", strict=True) == "None"


# A quadratic step would take many minutes on these. The limit only turns such a hang into a failure.
@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    "piece", ["1", "1 ", " ", "{", "}", "1,", "000,", "\\", "(", "#### ", "\\boxed{", "\\boxed{1}, "]
)
def test_a_long_gold_loads(piece):
    written = f"2{piece * (200_000 // len(piece))}x"
    gold = gold_text(written)
    assert gold_key(gold) != gold_key("7")
    assert not grade("Answer: 7", written).right


@pytest.mark.timeout(120)
def test_a_million_digits_match_themselves():
    digits = "1" + "0" * 999_998 + "7"
    assert gold_text(f"{digits}.0") == digits
    assert gold_text(-(10**9_999) - 7) == "-1" + "0" * 9_998 + "7"
    assert grade(f"\\boxed{{{digits}}}", digits).right
