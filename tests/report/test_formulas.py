import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clpo_trl._report.formulas import split_formulas, to_mathml


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        ("Pens cost $5 and $7.", []),
        ("From $5-$7, or $1,000.50 to $2,000.", []),
        ("Tom has $ 5 and Ann has $ 7 .", []),
        ("$5, $6, $7", []),
        ("It is 5$ here and 7$ there.", []),
        ("It costs $5 in all (US$).", []),
        ("苹果$5和$7", []),
        (r"Pay \$5 or \$x.", []),
        ("An unclosed $x + 1", []),
        ("It costs $5. She buys $x$ of them for $20.", ["$x$"]),
        (r"It costs $5 and $\frac{1}{2}$ is tax.", [r"$\frac{1}{2}$"]),
        (r"She has $\$5$ and $\$7$.", [r"$\$5$", r"$\$7$"]),
        (r"It costs $5. Find \(x\) for $7.", [r"\(x\)"]),
        (r"It is \frac{m}{\sqrt{n}} or \sqrt{2}, not \frac{1}.", [r"\frac{m}{\sqrt{n}}", r"\sqrt{2}"]),
        ("Add $5$ and $7$ 3 times.", ["$5$", "$7$"]),
        ("Let $ x + y = 2 $ and $ 3z $ be so.", ["$ x + y = 2 $", "$ 3z $"]),
        ("If $abcd = 2021$, find $2 ab + cde$.", ["$abcd = 2021$", "$2 ab + cde$"]),
        ("$$a$$ \\[b\n\\] \\(c\\)", ["$$a$$", "\\[b\n\\]", r"\(c\)"]),
        (r"Solve \begin{align*}x&=1\end{align*}.", [r"\begin{align*}x&=1\end{align*}"]),
    ],
)
def test_formulas_are_told_from_prices(text, formulas):
    assert split_formulas(text)[1::2] == formulas


def leaves(tree):
    return tree[1] if isinstance(tree[1], str) else "".join(map(leaves, tree[1]))


def nodes(tree):
    yield tree
    for child in () if isinstance(tree[1], str) else tree[1]:
        yield from nodes(child)


@pytest.mark.parametrize(
    ("formula", "tag", "text"),
    [
        (r"$\frac{1}{2} < \pi$", "mfrac", "12<π"),
        (r"$\binom{n}{k}^2$", "msup", "(nk)2"),
        (r"\frac{m}{n}", "mfrac", "mn"),
        ("$50% + 1$", "mn", "50%+1"),
        (r"$$\begin{aligned}a&=b\\c&=d\end{aligned}$$", "mtable", "a=bc=d"),
        (r"\begin{align}a&=b\end{align}", "mtable", "a=b"),
        (r"$\text{<b>x</b>}$", "mtext", "<b>x</b>"),
    ],
)
def test_a_formula_shows_all_that_was_written_and_no_more(formula, tag, text):
    tree = to_mathml(formula)
    assert tag in [node[0] for node in nodes(tree)]
    assert leaves(tree) == text


@pytest.mark.parametrize(
    "latex",
    [r"\frac{1}{", r"\frac{1}", "x^", r"\left( x", "a}b", r"\nosuch{x}", r"\def\a{bb}\a", "{" * 900 + "}" * 900],
)
def test_broken_latex_is_left_as_text(latex):
    assert to_mathml(f"${latex}$") is None


@pytest.mark.parametrize(
    "latex", [r"\href{page.html}{xy}", r"\style{position:fixed}{xy}", r"\class{fate}{xy}", r"x\hspace{9000em}y"]
)
def test_a_formula_cannot_link_or_style(latex):
    tree = to_mathml(f"${latex}$")
    assert leaves(tree) == "xy"
    assert [node[2] for node in nodes(tree) if len(node) > 2] == []


FRAGMENTS = ["$", "$$", "\\", r"\(", r"\)", "{", "}", "^", "_", "&", " ", "5", "x", "and", r"\frac", r"\text", r"\left"]


@settings(deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=25).map("".join))
def test_no_text_is_lost_and_none_raises(text):
    pieces = split_formulas(text)
    assert "".join(pieces) == text
    for formula in pieces[1::2]:
        to_mathml(formula)
