"""The golds that a loader composes: several letters, a letter and a value, several spellings, and ordered parts."""

import pytest

from clpo_trl import InputError, math_reward
from clpo_trl._grading.golds import gold_key, gold_text, usable_gold

SENTENCE = "The price is set by the market, because no seller or buyer is large. It then falls"
ESSAY = " ".join(["Every seller takes the price as given"] * 5)
ALIASES = " <OR> ".join(f"the old walled town number {n} on the river" for n in range(50))
CHOSEN = ["A, D", "AD", "D, A", "A and D", "(A), (D)", "A、D", "A D", "(A)(D)", "A & D", "A；D", "Options A and D"]
NOT_CHOSEN = ["A", "D", "A, B, D", "ABD", "A or D", "A或D", "A/D", "DA", "A, A, D", "A, not D", "A, maybe D"]

# The gold, right answers, wrong answers.
CASES = [
    ("A, D", [*CHOSEN, "a, d", "A. 4, D. 12", "(A) Rome and (D) Oslo"], [*NOT_CHOSEN, "(A) 4 or (D) 12"]),
    ("AD", CHOSEN, NOT_CHOSEN),
    (
        "A",
        ["A. Rome", "A. Rise or fall", "A. Both B and C", "A (Rome)"],
        ["AD", "A；D", "A. 4, D. 12", "A. Rome, D. Oslo"],
    ),
    (
        "A",
        ["A. Vitamin C", "A. I, II and III"],
        ["A. B. C. D", "A. Rome or D", "A. No wait, it is C", "(A) maybe", "not (A)", "5 or (A)"],
    ),
    ("BAD", ["BAD", "bad"], ["B, A, D", "A, B, D", "ABD"]),
    ("CA", ["CA"], ["A, C", "C, A"]),
    (
        "(B) 81",
        ["B", "(B)", "81", "81.0", "3^4", "(B) 81", "B. 81", "B) 81", "B: 81", "B, 81", "B - 81", "B (81)", "81 (B)"],
        ["A", "18", "(B) 18", "B. 18", "(A) 81", "A. 81", "81 (A)", "(B) -81", "B or C", "81 or 18", "(B) 81 or 18"],
    ),
    (
        "(B) Paris",
        ["b", "paris", "B. Paris", "Option B: Paris", "B - Paris", "Paris (B)", "B (Paris)"],
        ["Rome", "B. Rome", "B - Rome", "B (the moon)", "A. Paris", "Paris (A)", "Paris or Rome"],
    ),
    (r"(C) \frac{1}{2}", ["C", "0.5", "(C) 1/2"], ["(C) 1/3", "(D) 1/2"]),
    ("(A) $x^2$", ["A", r"x \cdot x", "(A) x^2"], ["x^3", "(B) x^2"]),
    ("(J) 0", ["J", "0", "J. 0"], ["(A) 0", "(I) 0", "I"]),
    ("(F) (1, 2)", ["F", "(1,2)", "(F) (1,2)"], ["(2,1)", "(F) (2,1)", "(E) (1,2)"]),
    ("(C) A", ["C", "(C) A"], ["A", "(A)"]),
    ("(B) e", ["B", "e"], ["E"]),
    ("(B) E. coli", ["B", "E. coli", "(B) E. coli"], ["E", "coli"]),
    ("(D) Both (A) and (B)", ["D", "Both (A) and (B)", "D. Both (A) and (B)"], ["A", "A and B"]),
    ("(B) 17 pens are left", ["B", "17 pens are left"], ["18 pens are left"]),
    (
        f"(H) {SENTENCE}.",
        ["H", SENTENCE, SENTENCE.lower(), f"H. {SENTENCE}"],
        [f"G. {SENTENCE}", "H. The price is set"],
    ),
    (f"(A) {ESSAY}", ["A", ESSAY], ["B", f"(B) {ESSAY}"]),
    (
        "Paris <OR> City of Light",
        ["Paris", "the city of light", "Paris <OR> City of Light"],
        ["Rome", "City", "Paris or Rome", "Rome, Paris", "Paris <OR> Rome", "not Paris"],
    ),
    ("Paris, France <OR> Lutetia", ["Paris, France"], ["Paris or France"]),
    ("7 <OR> 9", ["7", "9.0"], ["8", "7 or 9", "7, 9", "7 or 8"]),
    (ALIASES, ["the old walled town number 49 on the river"], ["the old walled town number 50 on the river", "49"]),
    (
        "5; 10",
        ["5; 10", "5；10", "5, 10", "5 and 10", "5.0; 10 cm", "a = 5, b = 10"],
        ["10; 5", "10；5", "10, 5", "10 and 5", "5", "5 or 10", r"\{5, 10\}", "a = 10, b = 5", "5; 10; 10"],
    ),
    ("5", [], ["5；10", "5; 10"]),
    ("5, 10", ["10, 5", "10; 5"], ["5"]),
    ("1, 2; 3", ["2, 1; 3", "1, 2, 3"], ["1; 2, 3", "3; 1, 2"]),
    ("x>1；x<5", ["x > 1; x < 5"], ["x < 5; x > 1", "1 < x < 5"]),
    ("A; C", ["A; C", "A, C"], ["C; A", "C, A"]),
]


@pytest.mark.parametrize("form", ["Answer: %s", "**Answer:** **%s**.", r"So $\boxed{\text{%s}}$."])
@pytest.mark.parametrize(("gold", "right", "wrong"), CASES, ids=[case[0][:20] for case in CASES])
def test_what_wins(gold, right, wrong, form):
    answers = right + wrong
    rewards = math_reward([form % answer for answer in answers], [gold_text(gold, strict=True)] * len(answers))
    assert [answer for answer, reward in zip(answers, rewards, strict=True) if reward == 1] == right


def test_each_spelling_is_read_as_a_gold_of_its_own():
    assert (
        gold_text("27.0 <OR> n/a <OR> Martin Luther King Jr. <OR> 27", strict=True) == "27 <OR> Martin Luther King Jr."
    )
    assert usable_gold(ALIASES) == ALIASES
    assert usable_gold("n/a <OR> ?") is None
    with pytest.raises(InputError, match="missing value"):
        gold_text("n/a <OR> ?", strict=True)


def test_the_order_of_spellings_does_not_change_the_key():
    assert gold_key("0.5 <OR> half") == gold_key(r"half <OR> \frac{1}{2}") != gold_key("0.5 <OR> third")
