"""Draw the pictures in this folder. Needs chromium on PATH.

python -m docs.images.draw learning                        # from benchmarks/results/learning.json
python -m docs.images.draw report runs/demo/report.html    # it shows problems, so use a run on the demo's own

small.png is saved from the page that docs/reproducing.md makes at the demo's size.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import fmean

from playwright.sync_api import Page, sync_playwright
from plotly.subplots import make_subplots

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
COLOURS = "#000000 #d55e00 #e69f00 #999999 #7b3294 #cc79a7 #0072b2 #009e73 #56b4e9 #8c510a"
LEFT_OUT = "#accuracy, #cost, #stability, #benchmarks, #terms, footer, .pager, article:nth-child(n+4)"


def learning(page: Page, output: Path) -> None:
    results = json.loads(Path("benchmarks/results/learning.json").read_text())
    titles = [f"{regime.title()} regime" for regime in results["curves"]]
    figure = make_subplots(cols=len(titles), shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.03)
    for column, methods in enumerate(results["curves"].values(), start=1):
        for (method, curves), colour in zip(methods.items(), COLOURS.split(), strict=True):
            line = {"color": colour, "width": 3.5 if method in ("grpo", "rewrite-first") else 1.5}
            style = {"name": method, "mode": "lines", "line": line, "showlegend": column == 1}
            figure.add_scatter(
                x=results["marks"], y=list(map(fmean, zip(*curves, strict=True))), **style, row=1, col=column
            )
        target = fmean(curve[-1] for curve in methods["grpo"])
        figure.add_hline(target, line={"dash": "dot", "color": "#888888"}, row=1, col=column)
    figure.update_xaxes(range=[0, 1], title="Share of 200,000 generated tokens")
    figure.update_yaxes(rangemode="tozero", tickformat=".0%")
    figure.update_layout(template="plotly_white", width=1200, height=420, margin={"t": 40}, yaxis_title="pass@1")
    page.set_content(figure.to_html(config={"staticPlot": True}))
    page.locator(".main-svg").first.screenshot(path=output)


def report(page: Page, output: Path, source: Path) -> None:
    """The first sections of a report, and its first accepted rewrites."""
    page.goto(source.resolve().as_uri())
    page.wait_for_selector("[data-charts=ready]")
    page.wait_for_selector("#cards[aria-busy=false]")
    page.select_option("[name=fate]", "accepted")
    page.wait_for_selector("#cards[aria-busy=false]", state="attached")
    page.add_style_tag(content=f"{LEFT_OUT} {{ display: none }}")
    page.evaluate("scrollTo(0, 0)")
    page.screenshot(path=output, full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    pictures = parser.add_subparsers(required=True)
    pictures.add_parser("learning").set_defaults(draw=learning)
    from_report = pictures.add_parser("report")
    from_report.add_argument("source", type=Path)
    from_report.set_defaults(draw=report)
    options = vars(parser.parse_args())
    draw = options.pop("draw")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        draw(page, Path(__file__).with_name(f"{draw.__name__}.png"), **options)


if __name__ == "__main__":
    main()
