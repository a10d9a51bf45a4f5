"""What a reader sees of the page, in a real browser."""

import unicodedata

import pytest

from tests.report.browser import texts
from tests.report.logs import UNDRAWN, rewrite, write_evaluation, write_run

pytestmark = pytest.mark.slow


def comparison(folder, names=("grpo", "clpo"), verdict="leak", benchmark="aime24"):
    rewrites = [rewrite(), rewrite(r"$$" + "x + " * 90 + "1$$ " + "y" * 200, verdict=verdict)]
    runs = [
        write_run(folder / name, [logged] * 3, validations={0: 0.2, 3: 0.4}, settings={"note": name})
        for name, logged in zip(names, ([], rewrites), strict=True)
    ]
    for right, run in enumerate(runs, start=1):
        write_evaluation(run / "eval", {benchmark: {"1": right, "2": 0}}, model=run.name)
    return runs


def cards(folder, rollouts, **options):
    return write_run(folder, rollouts, metrics=dict.fromkeys(range(len(rollouts) + 1), UNDRAWN), **options)


OVERLAPS = """plot => {
  const labels = [...plot.querySelectorAll("text")].filter(label => label.textContent.trim());
  const frame = plot.getBoundingClientRect(), boxes = labels.map(label => label.getBoundingClientRect());
  const outside = a => a.left < frame.left - 2 || a.right > frame.right + 2 || a.bottom > frame.bottom + 2;
  const cross = (a, b) => a.left < b.right - 2 && b.left < a.right - 2 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  return labels.filter((_, i) => outside(boxes[i]) || boxes.some((other, j) => i !== j && cross(boxes[i], other)))
    .map(label => label.textContent);
}"""


def test_charts_are_drawn_labelled_and_free_of_overlap_in_wide_and_narrow_windows(open_report, tmp_path):
    page = open_report(*comparison(tmp_path, ("grpo", "clpo-" + "long" * 20), verdict="my_" + "long" * 20))
    assert page.locator("figure .empty").count() == 0
    assert page.locator(".plot").count() == page.locator(".plot:has(.xtitle):has(.point)").count() == 20
    assert page.locator(".plot:has(.scatterlayer .trace):not(:has(.ytitle))").count() == 0
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(
            "() => [...document.querySelectorAll('.plot')].every("
            "plot => Math.abs(plot.querySelector('svg').clientWidth - plot.clientWidth) < 2)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert [label for plot in page.locator(".plot").all() for label in plot.evaluate(OVERLAPS)] == []


def test_markup_stays_text_everywhere(open_report, tmp_path):
    markup = "<img src=x.png><i>%{x}&amp;"
    problem = "</script><!-- " + markup + r" $\text{<img src=y.png>}$ $\href{z.html}{z}$"
    runs = comparison(tmp_path, (markup, "clpo"), verdict="<a href=z>z</a>", benchmark=markup)
    third = write_run(tmp_path / "c", [[rewrite(problem, problem, solution=markup, difficulty=markup)]])
    page = open_report(third, *runs)
    assert (
        page.locator("main img, main i, article a, td a, .plot a, article [href], .plot [style*=italic]").count() == 0
    )
    assert texts(page, ".rewrite")[0] == "</script><!-- " + markup + " <img\xa0src=y.png> $\\href{z.html}{z}$"
    assert texts(page, ".solution")[0] == texts(page, ".difficulty")[0] == markup
    assert markup in texts(page, "#chart-kl + .legend li")
    assert "Rejected: <a href=z>z</a>" in texts(page, ".fate")
    page.evaluate("Plotly.Fx.hover('chart-kl', [{curveNumber: 1, pointNumber: 0}])")
    assert page.locator("#chart-kl .hovertext").text_content().startswith(markup)


def test_a_card_marks_the_change_and_sets_the_mathematics(open_report, tmp_path):
    original = r"Pens cost $5 and $7. Find $\frac{a}{b}$ if $a=2$ and $\frac{1}{$ holds."
    changed = r"Pens cost $5 and $8. Work out \(\frac {a}{b}\) if $a=3$ and $\frac{1}{$ holds."
    page = open_report(cards(tmp_path / "a", [[rewrite(changed, original)]]))
    assert (texts(page, "del"), texts(page, "ins")) == (["7", "Find", "a=2"], ["8", "Work out", "a=3"])
    assert texts(page, ".original") == [r"Pens cost $5 and $7. Find ba if a=2 and $\frac{1}{$ holds."]
    assert texts(page, ".fate, .before, .after") == ["Trained on", "accuracy 25%", "accuracy 50%"]
    numerator, denominator = (page.locator(f".original .mfrac .mathnormal:text-is('{n}')").bounding_box() for n in "ab")
    assert numerator["y"] + numerator["height"] / 2 < denominator["y"]

    page.check("[name=source]")
    assert texts(page, ".rewrite") == [changed]
    page.uncheck("[name=marks]")
    assert texts(page, "del, ins") == []


def test_search_filters_and_order(open_report, tmp_path):
    first = [
        [rewrite("red fox", accuracy=0), rewrite("fox, red", verdict="leak")],
        [rewrite(r"$\sqrt{2}$", difficulty="medium", accuracy=0.5, rewrite_accuracy=0, trained=False)],
    ]
    second = [[rewrite("owl", "A\nbarn? Tom’s barn.", rewrite_accuracy=0.25)]]
    page = open_report(cards(tmp_path / "a", first), cards(tmp_path / "b", second))
    for name, value, expected in [
        ("search", "RED fox", ["red fox", "fox, red"]),
        ("search", '"red fox"', ["red fox"]),
        *(("search", phrase, ["red fox"]) for phrase in ("“red fox”", "„red\xa0 fox“", "‘red fox’", '"red fox')),
        *(("search", words, ["owl"]) for words in ("barn", "tom's", '"a barn" “Tom’s barn”')),
        ("search", r"\sqrt{", ["2"]),
        ("search", ".*", []),
        ("run", "1", ["owl"]),
        ("difficulty", "medium", ["2"]),
        ("fate", "accepted", ["red fox", "owl", "2"]),
        ("fate", "rejected", ["fox, red"]),
        ("fate", "Accepted, never right", ["2"]),
        ("change", "rose", ["red fox"]),
        ("change", "fell", ["2"]),
        ("change", "same", ["owl"]),
        ("change", "rescued", ["red fox"]),
        ("first", "2", ["2"]),
        ("last", "1", ["red fox", "fox, red", "owl"]),
        ("order", "fall", ["2", "owl", "red fox", "fox, red"]),
    ]:
        page.evaluate("document.getElementById('filters').reset()")
        control = page.locator(f"[name={name}]")
        (control.fill if name in ("search", "first", "last") else control.select_option)(value)
        assert texts(page, ".rewrite") == expected, (name, value)
        assert page.locator("#no-match").is_visible() == (not expected)


def test_a_log_of_the_papers_size_is_shown_a_page_at_a_time_and_searched_whole(open_report, tmp_path):
    rollouts = [[rewrite(f"Number {64 * i + j}. $x_{{{i}}}$") for j in range(64)] for i in range(200)]
    page = open_report(cards(tmp_path / "a", rollouts))
    assert texts(page, "#count") == ["12,800 of 12,800 rewrites"]
    page.locator(".next").last.click()
    assert texts(page, ".rewrite") == [f"Number {number}. x0" for number in range(20, 40)]
    page.fill("[name=search]", "12799")
    assert texts(page, ".rewrite") == ["Number 12799. x199"]


def test_a_run_that_has_just_started_explains_each_gap(open_report, tmp_path):
    page = open_report(write_run(tmp_path / "a", [], finished=False))
    assert set(texts(page, "figure .empty")) == {"No rollout has finished yet.", "No validation has been logged."}
    assert texts(page, "#browser .empty")[0].startswith("No rewrite has been logged.")


def test_an_evaluation_alone_has_no_training_sections(open_report, tmp_path):
    page = open_report(write_evaluation(tmp_path / "e", {"aime24": {"1": 1}}))
    assert texts(page, "h2") == texts(page, "nav a") == ["Benchmarks", "Terms"]
    assert page.locator(".plot .errorbar").count() == 4


def card_of(open_report, tmp_path, problem, **changes):
    return open_report(cards(tmp_path / "a", [[rewrite(problem, problem, **changes)]], settings={"num_generations": 4}))


def test_competition_mathematics_is_set(open_report, tmp_path):
    problem = (
        r"$a \not= b$, and \cos 2\theta or $50% \plus{} 1$. \[x \quad \text{and so} \quad y\]"
        r"\begin{tabular}[t]{|l@{\,}|c|}\hline Grade & $x^2$ \\ \hline R\&D & 4\% \\ \hline \end{tabular}"
        r"$\begin{array}{c|c} 1 & 2 \\ \hline 3 & 4 \end{array}$ $\begin{align}p&=q\end{align}$"
        r"\begin{eqnarray*} r & = & s \end{eqnarray*}"
    )
    page = card_of(open_report, tmp_path, problem, solution=r"\left( 3, \frac{\pi}{2} \right)")
    shown = texts(page, ".original .katex")
    assert "\\" not in texts(page, ".original")[0] and len(shown) == 8
    assert shown[1:5] == ["cos2θ", "50%+1", "xand\xa0soy", "GradeR&Dx24%"]
    assert unicodedata.normalize("NFC", page.locator(".original math").first.text_content()).startswith("a\u2260b")
    assert texts(page, ".solution .katex") == ["(3,2π)"] and page.locator(".solution .delimsizing").count() == 2
    assert texts(page, ".before, .after") == ["accuracy 25% (1 of 4)", "accuracy 50% (2 of 4)"]

    tabular, array = (page.locator(".original .katex").nth(n) for n in (4, 5))
    for table, across, down in ((tabular, 3, 3), (array, 1, 1)):
        rules, width = table.locator("[class*=hline]"), table.locator(".mtable").bounding_box()["width"]
        assert [rule.bounding_box()["width"] for rule in rules.all()] == pytest.approx([width] * across, abs=2)
        assert table.locator(".vertical-separator").count() == down
    assert page.locator(".original .katex-display").first.bounding_box()["height"] < 30  # on one line
    assert page.evaluate("document.fonts.ready.then(fonts => [...fonts].filter(f => f.status === 'loaded').length)") > 1


def test_what_cannot_be_set_is_shown_as_its_source(open_report, tmp_path):
    formulas = [r"\frac{1}{", "x^", r"\left( x", r"\nosuch{x}", r"\def\a{\a\a}\a", "{" * 1900 + "x" + "}" * 1899]
    formulas += [r"\href{a.html}{x}", r"\url{a.html}", r"\includegraphics{a.png}", r"\htmlStyle{position:fixed}{x}"]
    formulas += [r"\begin{tabular}{cc}\multicolumn{2}{c}{x}\end{tabular}"]
    problem = " and ".join(rf"\({formula}\)" for formula in formulas)
    page = card_of(open_report, tmp_path, problem)
    assert texts(page, ".original") == [problem] and page.locator(".katex").count() == 0


def test_a_formula_changes_neither_the_next_one_nor_the_page(open_report, tmp_path):
    page = card_of(open_report, tmp_path, r"$\gdef\pi{3}\pi$ $\pi$ $\rule{9000em}{9000em}\kern{-900em}x$")
    assert texts(page, ".original .katex")[:2] == ["3", "π"]
    assert page.locator("article").bounding_box()["height"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") == 1280
