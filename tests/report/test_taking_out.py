"""What a reader takes out of the page, in a real browser: charts, tables, links and a print."""

import csv
import struct
from xml.etree import ElementTree

import pytest

from clpo_trl._report.command import report
from tests.report.browser import texts
from tests.report.logs import UNDRAWN, rewrite, write_evaluation, write_run

pytestmark = pytest.mark.slow

MARKUP = "<i>a&amp;" + "long" * 15


@pytest.fixture
def runs(tmp_path, request):
    metrics = dict.fromkeys((1, 2), getattr(request, "param", {}))
    for method in ("grpo", MARKUP):
        for seed in (1, 2):
            rewrites = [rewrite(f"Fox {number}" if number % 2 else "Owl") for number in range(60)]
            scores, settings = {0: 0.2, 2: 0.4 + seed / 100}, {"seed": seed, "note": method}
            run = write_run(
                tmp_path / "runs" / f"{method}-{seed}",
                [rewrites, ()],
                metrics=metrics,
                validations=scores,
                settings=settings,
            )
            write_evaluation(run / "eval", {"aime24": {"1": seed}})
    return tmp_path / "runs"


def download(page, selector):
    with page.expect_download() as started:
        page.click(selector)
    return started.value.suggested_filename, started.value.path().read_bytes()


def saved_svg(page, chart):
    return ElementTree.fromstring(download(page, f"#figure-{chart} [data-format=svg]")[1])


def test_a_chart_saves_with_its_title_axes_and_legend(open_report, runs):
    page = open_report(runs)
    name, svg = download(page, "#figure-validation-0-tokens [data-format=svg]")
    labels = ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]
    assert name == "validation-0-tokens.svg"
    assert {"Validation, by generated tokens", "Tokens generated in training", "pass@1", "grpo", MARKUP} <= {*labels}
    assert labels.count("grpo") == 1

    name, png = download(page, "#figure-fates [data-format=png]")
    width, height = struct.unpack(">II", png[16:24])
    assert (name, png[1:4]) == ("fates.png", b"PNG") and width >= 1920 and height >= 1000

    name, numbers = download(page, "#figure-validation-0-tokens a[download]")
    rows = list(csv.reader(numbers.decode().splitlines()))
    assert name == "validation-0-tokens.csv" and rows[-1][:3] == ["grpo", "3000", "41.5"]
    assert list(map(float, rows[-1][3:])) == pytest.approx([35.1468976319, 47.8531023681], rel=1e-11)


def test_each_kind_of_chart_saves_and_every_table_has_its_file(open_report, runs, tmp_path):
    page = open_report(runs)
    for chart in ("share-hard", "seconds", "change", "kl-hard", "pass-at-k-0"):
        assert page.text_content(f"#figure-{chart} h3") in "".join(saved_svg(page, chart).itertext())
    assert page.locator("figure a[download]").count() == page.locator(".plot").count() > 15
    assert page.locator(".of-table a[download$='.csv']").count() == page.locator("table").count() > 4
    assert download(page, "a[download='scores.tex']")[1] == report(runs, output=tmp_path / "t.tex").path.read_bytes()


@pytest.mark.parametrize("runs", [UNDRAWN | {"kl": 0.001}], indirect=True)
def test_a_link_brings_back_the_view(open_report, runs):
    page = open_report(runs)
    assert len(texts(page, "#chart-kl + .legend li")) == 2
    page.check("#single-runs")
    page.fill("[name=search]", "fox")
    page.select_option("[name=run]", "2")
    page.uncheck("[name=marks]")
    assert texts(page, "#count") == ["30 of 240 rewrites"]
    page.locator(".next").first.click()
    shown, link = texts(page, ".rewrite"), "#" + page.url.partition("#")[2]
    assert shown == [f"Fox {number}" for number in range(41, 60, 2)]

    page = open_report(link=link)
    assert texts(page, ".rewrite") == shown and texts(page, "del, ins") == [] and page.is_checked("#single-runs")
    assert (
        texts(page, "#chart-kl + .legend li")[2:] == ["grpo-1", "grpo-2"]
        and len(texts(page, "#scores th[scope=col]")) == 5
    )
    assert 0 <= page.locator("#browser").bounding_box()["y"] < 100

    page.click("#figure-kl a:text('Link')")
    page = open_report(link="#" + page.url.partition("#")[2])
    assert 0 <= page.locator("#figure-kl").bounding_box()["y"] < 100 and texts(page, ".rewrite") == shown
    page.uncheck("#single-runs")
    page.wait_for_selector("[data-charts=ready]")
    assert page.locator("#chart-kl .scatterlayer .trace:has(.js-line)").count() == 2 and "single" not in page.url


def test_every_link_leads_somewhere_a_foreign_one_does_no_harm_and_terms_are_explained(open_report, runs):
    page = open_report(runs, link="#settings?order=none&run=9&page=x&search=<img src=x>")
    assert page.locator("#settings").is_visible() and page.locator("#no-match").is_visible()
    targets = page.eval_on_selector_all("a[href^='#']", "links => links.map(a => a.hash.slice(1).split('?')[0])")
    assert len(targets) > 30 and [name for name in targets if page.locator(f"#{name}").count() != 1] == []
    explained = " ".join(texts(page, "#terms dt")).lower()
    terms = ("hard", "medium", "easy", "rollout", "rewrite", "pass@k", "kl", "entropy", "cut off", "seed", "baseline")
    assert [term for term in terms if term not in explained] == []


CLIPPED = """() => {
  const page = document.documentElement.clientWidth, beyond = (box, edge) => box.right > edge + 1;
  const wide = [...document.querySelectorAll("main *:not(svg *, .katex-mathml *)")]
    .filter(one => beyond(one.getBoundingClientRect(), page));
  const scrolled = [...document.querySelectorAll(".scroller, .passage, .plot, td, th")]
    .filter(one => one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 4);
  const labels = [...document.querySelectorAll(".plot text")]
    .filter(one => beyond(one.getBoundingClientRect(), one.closest("figure").getBoundingClientRect().right));
  return [...wide, ...scrolled, ...labels].map(one => one.outerHTML.slice(0, 80));
}"""


def test_the_page_prints_whole(open_report, runs, tmp_path):
    long = rewrite("word " * 2000 + "$$" + "x + " * 90 + "1$$")
    more = [write_evaluation(tmp_path / f"model-{n}", {"aime24": {"1": 1}}) for n in range(10)]
    page = open_report(write_run(tmp_path / "first", [[long]]), runs, *more)
    assert page.evaluate(CLIPPED) != []
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    assert page.evaluate(CLIPPED) == [] and page.locator("#settings").is_visible()
    assert page.pdf().count(b"/Type /Page\n") > 5


def test_single_runs_keep_the_readers_place_and_a_saved_figure_says_what_it_shows(open_report, tmp_path):
    for seed in range(7):
        noisy = {number: UNDRAWN | {"kl": (number * (seed + 3)) % 7, "tokens/solve": 1000} for number in range(41)}
        write_run(tmp_path / "runs" / f"a{seed}", [()] * 40, metrics=noisy, settings={"seed": seed, "processes": seed})
    page = open_report(tmp_path / "runs")
    caption = " ".join(saved_svg(page, "kl").itertext())
    assert "band is the 95% interval of a mean over seeds" in caption and "average over 9" in caption

    page.click("summary")
    for ticked, place in ((True, "#figure-kl"), (False, "#terms"), (True, "#figure-tokens")):
        page.locator(place).evaluate("element => scrollBy(0, element.getBoundingClientRect().top - 90)")
        before = page.locator(place).bounding_box()["y"]
        page.focus("#single-runs")
        page.keyboard.press("Space")
        page.wait_for_selector("[data-charts=ready]")
        assert page.is_checked("#single-runs") == ticked and page.locator("#settings").is_visible()
        assert page.locator(place).bounding_box()["y"] == pytest.approx(before, abs=2)

    looks = page.evaluate("document.getElementById('chart-tokens').data.map(bar => JSON.stringify(bar.marker))")
    assert len(set(looks)) == 7
    page.evaluate("Plotly.relayout('chart-tokens', {'xaxis.range': [3000, 5000]})")
    ticks = [int(tick.text) for tick in saved_svg(page, "tokens").iterfind(".//{*}g[@class='xtick']/{*}text")]
    assert (min(ticks), max(ticks)) == (3000, 5000)
