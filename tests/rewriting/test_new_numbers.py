"""By default a rewrite may respell its problem's numbers, and may bring no other."""

import pytest

from clpo_trl.methods._rewriting.quantities import quantities
from tests.rewriting import rollout_of, verdict
from tests.scripted import MIXED, scripted_trainer

SPELLINGS = [
    ["3", "three", "Three", "3.0", "$3$", "３", "三"],
    ["2", "two", "两"],
    ["1", "1.00"],
    ["30", "thirty", "三十"],
    ["31", "thirty-one", "thirty one", "三十一"],
    ["12", "a dozen", "twelve", "十二"],
    ["24", "two dozen", "2 dozen"],
    ["6", "half a dozen"],
    ["105", "one hundred and five", "a hundred five", "一百零五"],
    ["350", "three hundred fifty", "三百五十", "三百五"],
    ["1000", "1,000", "1{,}000", r"1\,000", "1 000", "a thousand", "one thousand", "一千", "1e3"],
    ["1,200", "twelve hundred", "one thousand two hundred", "1.2 thousand", r"$1.2 \times 10^{3}$"],
    ["25000", "twenty-five thousand", "25k", "2.5万", "两万五千"],
    ["2,500,000", "2.5 million", "two and a half million", "two million five hundred thousand", "250万"],
    ["half", "1/2", "50%", r"$50\%$", "50 percent", "0.5", ".5", "½", r"$\frac12$", r"$\dfrac{1}{2}$", "one half"],
    ["0.25", "a quarter", "one-fourth", "25%", "2/8", "四分之一", "百分之二十五"],
    ["3/4", "three quarters", "three-fourths", "0.75", "seventy-five percent", "¾"],
    ["2/3", "two thirds", r"$\frac{2}{3}$", "三分之二"],
    ["3/2", "1.5", "1 1/2", "1½", "one and a half", r"$1\frac{1}{2}$", "one point five", "一点五"],
    ["1.05", "one point zero five"],
]


def story(number, verb="gets"):
    return f"Ann has 77 figs and {verb} {number} figs. How many has she?"


@pytest.mark.parametrize("spellings", SPELLINGS, ids=[row[0] for row in SPELLINGS])
def test_any_spelling_stands_for_any_other(spellings):
    pairs = [(old, new) for old in spellings for new in spellings]
    assert [pair for pair in pairs if verdict(story(pair[1], "buys"), story(pair[0]), "999") != "accepted"] == []


@pytest.mark.parametrize("spellings", SPELLINGS, ids=[row[0] for row in SPELLINGS])
def test_no_spelling_stands_for_another_number(spellings):
    pairs = [(other[0], new) for other in SPELLINGS if other is not spellings for new in spellings]
    assert [pair for pair in pairs if verdict(story(pair[1]), story(pair[0]), "999") != "numbers_changed"] == []


@pytest.mark.parametrize("spellings", SPELLINGS, ids=[row[0] for row in SPELLINGS])
def test_no_spelling_can_be_added(spellings):
    added = {new: story(f"40 figs, then eats {new}") for new in spellings}
    assert [new for new, text in added.items() if verdict(text, story(40), "999") != "numbers_changed"] == []


TOM = "Tom has 11 pens and gets 30. How many pens has he?"
LINE = "Let $x + 3 = 17$. Find $x$."
SQUARE = "A square has side 7. Find its area."
SHIRT = "A shirt costs $80 and is 25% off. What is the price?"
DIGITS = "Find the sum of the digits of 2^20."
HAN = "小明有十一个苹果，又买了三十个。一共有多少个苹果？"


@pytest.mark.parametrize(
    ("question", "solution", "text"),
    [
        (TOM, "41", "Tom has 11 pens and gets 20. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens and gets 30, so he is one short of 42. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens and gets 30, which makes just over forty. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens and gets 30, for example to have nearly 42. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens, gets 30 and loses one. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens, gets 30 and gives one away. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens and gets 30. Two of them break. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens, gets 30 and then two more. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens and gets 30 twice. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens and gets 30 for three days. How many pens has he?"),
        (TOM, "41", "Tom has 11 pens, gets 30 and loses a third of them. How many pens has he?"),
        (TOM, None, "Tom has 11 pens and gets 20. How many pens has he?"),
        (LINE, "14", "Suppose $x + 1 = 17$. Find $x$."),
        (LINE, "14", "Suppose $x + 3 = 0$. Find $x$."),
        (LINE, "14", "Suppose $x + 3 = 17$. Find $x + 1$."),
        (LINE, "14", "Suppose $x + 3 = 17$. Find $2x$."),
        (LINE, "14", "Suppose $x + 3 = 17$. Find two more than $x$."),
        ("Let $x^2 = 81$. Find $x$.", "9", "Suppose x³ = 81. Find x."),
        ("Al rolls three $6$-sided dice. What sum?", "99", "Al throws four $6$-sided dice. What sum?"),
        ("Al eats half of 3 pies. How much?", "99", "Of 3 pies, a third is eaten by Al. How much?"),
        ("Al eats 2/3 of a pie. How much?", "99", "Al has eaten 3/2 of a pie. How much?"),
        ("A town has 2 million trees. How many?", "99", "A town grows 2 trees. How many?"),
        ("Terms are $a_n = 7n$. Find the fifth term.", "35", "Let $a_n = 7n$. Find the sixth term."),
        ("A square has sides of 9 cm. What area?", "81", "A square has sides of 4 cm. What area?"),
        ("Al gets a pair of 9 figs. How many figs?", "99", "Al gets a pair of 9 figs and eats 2 figs. How many figs?"),
        ("Al runs 2 hours. How far?", "99", "Al is running 100 minutes. How far?"),
        ("Count the primes less than 30.", "10", "Count all primes less than 29."),
        ("Let $a_n = 3n + 2$. Find $a_{10}$.", "32", "Let $a_n = 3n + 2$. What is $a_{12}$?"),
        ("Find the 10th term of $a_n = 3n + 2$.", "32", "Find the twelfth term of $a_n = 3n + 2$."),
        ("Solve $3x + 5 = 20$ for $x$.", "5", "Find $x$ if $3x + 5 = 1$."),
        (SQUARE, "49", "A square has side 7. Find its area divided by 4."),
        (SQUARE, "49", "A square has side 7. Find twice its area."),
        (SQUARE, "49", "A square has side 7. Find 4 times its area."),
        (DIGITS, "31", "Find the sum of the digits of 2^20 times 7."),
        (DIGITS, "31", "Find the sum of the digits of 2^20 * 7."),
        (SHIRT, "60", "A shirt costs $80 and is 25% off. Delivery is $100. What is the price?"),
        (SHIRT, "60", "A shirt costs $80 and is 25% off. Delivery is 100 dollars. What is the price?"),
        (SHIRT, "60", "A shirt costs $80 and is 25% off. What is the price of three shirts?"),
        ("A die is rolled. How likely is an even sum?", "1/2", "Two dice are rolled. How likely is an even sum?"),
        (TOM, "41", "Tom has 11 pens and gets 30. He adds others, such as 20 pens. How many pens has he?"),
        (HAN, "41", "小明有十一个苹果，又买了二十个。一共有多少个苹果？"),
        (HAN, "41", "小明有11个苹果，又买了30个，吃了两个。一共有多少个苹果？"),
        (HAN, "41", "小明有11个苹果，又买了30个，吃了一个。一共有多少个苹果？"),
        (HAN, "41", "小明有11个苹果，又买了30个，送出一半。一共有多少个苹果？"),
    ],
)
def test_a_new_number_is_rejected_unless_the_user_allows_it(question, solution, text):
    assert verdict(text, question, solution) == "numbers_changed"
    assert verdict(text, question, solution, new_numbers=True) == "accepted"


@pytest.mark.parametrize(
    ("question", "text"),
    [
        (TOM, "Tom first has 11 pens. One day a friend gives him 30, each one new. How many pens has he?"),
        (TOM, "Tom has some pens and gets 30. How many pens has he?"),
        (HAN, "小明原有11个苹果，后来买了30个。问一共有多少个苹果？"),
        ("Al has 9 figs and Bo has 8. How many?", "Two friends have figs: Al 9, Bo 8. How many have the two?"),
        ("Al has twice Bo's 9 figs. How many?", "Al has 2 times Bo's 9 figs. How many?"),
        ("Al eats 3 out of 4 figs. What part?", "Al eats 3/4 of the figs. What part?"),
        ("Al eats 3/4 of the figs. What part?", "Al eats 3 out of 4 figs. What part?"),
        ("A fig costs $0.20. What do 9 cost?", "A fig is 20 cents. What do 9 cost?"),
        ("Al runs for half an hour. How far?", "Al runs for 30 minutes. How far?"),
        ("Al runs for an hour and a half. How far?", "Al runs for 1.5 hours. How far?"),
        ("Al runs for 1 hour and 15 minutes. How far?", "Al runs for 75 minutes. How far?"),
        ("Al eats 9 figs a day. How many in a week?", "Al eats 9 figs a day. How many in 7 days?"),
        ("A hexagon has a right angle. What area?", "A figure with 6 sides has an angle of 90 degrees. What area?"),
        ("A hexagon has a right angle. What area?", r"A figure has $6$ sides and an angle of $90^\circ$. What area?"),
        ("Al has 9 quarters. How much money?", "Al has 9 quarters, worth $0.25 each. How much money?"),
        ("Al has 9 twenties and 8 fives. How much money?", "Al has 9 twenties and 8 bills of $5. How much money?"),
        ("Count the even numbers below 90.", "Count the numbers below 90 that are divisible by 2."),
        ("Find the positive $x$ with $x^2 = 2^5$.", "Find $x > 0$ with x² = 32."),
        ("Points A, B and C are 9 apart. What area?", "A is 9 from B, and a third point is 9 from both. What area?"),
        ("Count the primes less than 30.", "Count the primes from 1 to 29."),
        (r"Count the terms of $5, 12, \dots, 705$.", "Count the terms from 5 to 705, in steps of 7."),
        ("Count the palindromes below 800.", "Count the palindromes, such as 171, below 800."),
        ("Find the area.\n[asy]draw(circle(O,13));[/asy]", "Find the area, if the radius is 13."),
    ],
)
def test_spelling_a_problem_out_brings_no_number(question, text):
    assert verdict(text, question, "9999") == "accepted"


def test_same_numbers_is_stricter_even_where_new_numbers_are_allowed():
    assert verdict(story(20), story(30), "107", same_numbers=True, new_numbers=True) == "numbers_changed"


@pytest.mark.parametrize(
    "text", ["9" * 9000, "9^99 " * 500, "1/0 0/0", "one hundred " * 900, "十" * 900, "٣.٥ ⑤ 0 million"]
)
def test_odd_numbers_are_read_without_an_error(text):
    assert quantities(text) and verdict(f"Ann has 7 figs, {text}?", f"Ann has 7 figs {text} and 5?", "12") != "leak"


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "numbers_changed"), ({"rewrite_new_numbers": True}, "accepted")]
)
def test_a_run_solves_no_rewrite_with_a_new_number(options, expected, tiny_model, tmp_path):
    script = {question: f"{rewrite} 4321" for question, rewrite in MIXED.items() if rewrite}
    rewrites = rollout_of(scripted_trainer(tiny_model, tmp_path, script, **options))["rewrites"]
    assert {(one["verdict"], one["rewrite_accuracy"] is None) for one in rewrites} == {(expected, not options)}
