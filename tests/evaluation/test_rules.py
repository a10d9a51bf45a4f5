import pytest

from clpo_trl._evaluation import rules
from clpo_trl._evaluation.problems import Rule
from clpo_trl._evaluation.results import Verdict
from clpo_trl._evaluation.rules import judge
from clpo_trl._grading.worker import DeadlineExceeded

MINERVA, OLYMPIAD, INTEGERS, FLOATS = Rule("minerva"), Rule("olympiad"), Rule("integers"), Rule("floats")

# The rule, the gold, right answers, wrong answers.
CASES = [
    (MINERVA, "1.6", ["1.57", r"1.6 \mathrm{~cm}", r"s \approx 1.61", r"\frac{\pi}{2}"], ["1.5", "1.7", "-1.6", "16"]),
    (MINERVA, "1.6", [], ["1.6 or 2.5", r"1.6 \text{ or } 2", r"1.6 \text{ million}", "s > 1.6", "1.6, 2", "1.6 x"]),
    (
        MINERVA,
        "4.5e33",
        [r"4.52 \times 10^{33}", r"4.5 \times 10^{33} \, \text{erg s}^{-1}", r"4.48 \times 10^{33} erg/s"],
        [r"4.5 \times 10^{32}", "4.5", "1e9999999"],
    ),
    (MINERVA, "3e8", ["2.998e8", "3.1e8"], ["3.4e8"]),
    (MINERVA, "2.88e-19", [r"2.87 \times 10^{-19} J"], ["0", "2e-20", "2.88e-18"]),
    (MINERVA, "6630", [r"6,628 \AA", "6630 Å"], ["6700"]),
    (MINERVA, "100", ["100.5", r"100 M_{\odot}", r"100.2 \mu m"], ["101", "99"]),
    (MINERVA, "0", ["0.0"], ["0.001"]),
    (MINERVA, "np.arcsin(10/13)", [r"\arcsin(\frac{10}{13})", "0.878"], [r"\arcsin(\frac{11}{13})"]),
    (MINERVA, "-1./3", [r"-\frac{1}{3}", "-0.333"], [r"\frac{1}{3}"]),
    (MINERVA, r"\frac{1}{s+a}", [r"\frac{1}{a+s}", r"F(s) = \frac{1}{s+a}"], [r"\frac{1}{s-a}"]),
    (MINERVA, r"1+\sqrt{3} i", [r"\sqrt{3} i + 1"], ["1", r"1-\sqrt{3} i"]),
    (OLYMPIAD, "$69$,$84$", ["84, 69", "69 and 84"], ["69", "69, 84, 90", "69, 69"]),
    (OLYMPIAD, "$(1,1), (3,2)$", ["(3,2), (1,1)"], ["(2,3), (1,1)", "(3,2)"]),
    (OLYMPIAD, "$t(0,4]$", ["(0,4]"], ["(0,4)"]),
    (OLYMPIAD, r"$m_{\max }=n^{2}-n-1$", ["n^2-n-1", "n(n-1)-1"], ["n^2-n"]),
    (OLYMPIAD, r"$\angle B E A_{1}=90$,$\angle A E B_{1}=90$", [r"90^\circ, 90^\circ"], ["90, 60"]),
    (OLYMPIAD, "166", ["166"], ["166.1"]),
    (Rule("olympiad", "minute"), "45", ["45", r"45 \text{ minutes}"], [r"45 \text{ hours}"]),
    (Rule("olympiad", "cm^2"), "166", [r"166 \text{ cm}^2"], [r"166 \text{ m}^2"]),
    (Rule("olympiad", r"^{\circ}"), "44", [r"44^\circ", "44 degrees"], ["44 radians"]),
    (Rule("olympiad", "%", 0.1), "4.2", [r"4.17\%", "4.3"], ["4.4", "42"]),
    (FLOATS, "1.57", ["1.52", r"\frac{\pi}{2}", r"\sqrt{2.5}", "[1.57]"], ["1.5", "1.64", "x", "[1.57, 2]", r"\infty"]),
    (FLOATS, "0.35", [r"35\%", "7/20"], ["35", r"3500\%"]),
    (FLOATS, "3e-36", [r"3.1 \times 10^{-36}", r"\pi \cdot 10^{-36} - 10^{-37}"], ["0", "3e-35"]),
    (FLOATS, "0", ["0.0", r"\sin(\pi)"], ["0.001"]),
    (FLOATS, "0.3679", ["e^{-1}", "1/e"], ["e"]),
    (
        FLOATS,
        "[0.333, 0.25]",
        [r"[\frac{1}{3}, \frac{1}{4}]", "0.25, 0.34", "x = 1/3, y = 1/4"],
        ["[0.333]", "[0.3, 0.25]"],
    ),
    (INTEGERS, "11760", ["11,760", "11760.2"], ["11761"]),
    (INTEGERS, "5", ["(C) 5", "5 more figs"], ["4.6 or 5.4", r"5 \pm 0.1", "3x + 4y = 5", "2 + 2 = 5", "5:01"]),
    (INTEGERS, "0", ["0.2"], [r"35\%"]),
    (INTEGERS, "1" + "0" * 40, ["10^{40}"], ["10^{40} + 1"]),
    (INTEGERS, "1024", ["2^{10}"], ["2^{11}"]),
    (INTEGERS, "[1, 2, 2]", ["(2, 1, 2)"], ["[1, 1, 2]", "[1, 2]", "[1, 2, x]"]),
    (Rule("math"), "True", ["Yes", r"\text{true}"], ["No", "1"]),
    (Rule("choice"), "(c)", ["c", "(C)"], ["(a)", "(c) or (d)"]),
]


@pytest.mark.parametrize(
    ("rule", "gold", "answer", "expected"),
    [
        (rule, gold, answer, expected)
        for rule, gold, right, wrong in CASES
        for answers, expected in ((right, Verdict.RIGHT), (wrong, Verdict.WRONG))
        for answer in answers
    ],
)
def test_conventions(rule, gold, answer, expected):
    assert judge(f"\\boxed{{{answer}}}", gold, rule).verdict is expected


@pytest.mark.parametrize("rule", [Rule(), MINERVA, OLYMPIAD, INTEGERS, FLOATS])
def test_a_cut_off_or_thinking_completion_has_no_answer(rule):
    assert judge("Answer: 5", "5", rule).verdict is Verdict.RIGHT
    assert judge("Answer: 5", "5", rule, truncated=True, lenient=True).verdict is Verdict.CUT_OFF
    assert judge("<think>\nAnswer: 5", "5", rule, lenient=True).verdict is Verdict.UNANSWERED


def test_an_option_may_be_given_with_its_own_text():
    problem = "Which?\n\nA. Red\nB. Either red or blue\nC. Blue"
    assert judge("Answer: B. Either red or blue", "B", Rule("choice"), problem=problem).verdict is Verdict.RIGHT
    assert judge("Answer: B. Or maybe C", "B", Rule("choice"), problem=problem).verdict is Verdict.WRONG


def test_lenient_grading_takes_the_last_number_option_or_truth():
    for reply, gold, rule in [
        ("A cat weighs 4, so (C) fits 2 facts", "C", Rule("choice")),
        ("It makes 12 in all", "12", Rule()),
        ("False.", "False", Rule()),
        ("Yes, since no 2 of them meet", "True", Rule()),
    ]:
        assert judge(reply, gold, rule).verdict is Verdict.UNANSWERED
        assert judge(reply, gold, rule, lenient=True).verdict is Verdict.RIGHT


def test_a_failure_of_the_verifier_is_not_a_plain_wrong_answer(monkeypatch):
    def give_up(answer, gold):
        raise DeadlineExceeded

    monkeypatch.setattr(rules, "compare", give_up)
    assert judge("Answer: x", "y", Rule()).verdict is Verdict.UNGRADED


@pytest.mark.slow
def test_a_tower_of_powers_does_not_hang_a_tolerance():
    assert judge(r"\boxed{9^{9^{9^{9}}}}", "1.5", FLOATS).verdict in (Verdict.WRONG, Verdict.UNGRADED)
    assert judge(r"\boxed{\frac{\pi}{2}}", "1.57", FLOATS).verdict is Verdict.RIGHT
