"""Write the table of results as CSV, Markdown or LaTeX. In each, a name is only ever text."""

import csv
import html
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from clpo_trl._report.charts import Key
from clpo_trl._report.results import TITLES, Results, Score
from clpo_trl._report.wording import Record, distinct, percent
from clpo_trl._statistics import seed_margin
from clpo_trl._text import printable

_STARTS_A_FORMULA = re.compile(r"\s*[-+=@＝＋－＠]|[\t\r\n]")
_SIGNS = "alpha beta gamma delta varepsilon eta theta kappa lambda mu pi rho sigma tau phi omega leq geq approx"
_IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # After the end of a row, LaTeX would take the first two for its options. The others form ligatures.
    **{sign: f"{{{sign}}}" for sign in "[*`'\""},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # pdfLaTeX stops at these, and an ablation may well be named by one.
    **{sign: f"$\\{name}$" for sign, name in zip("αβγδεηθκλμπρστφω≤≥≈", _SIGNS.split(), strict=True)},
}
_LEGEND = "pass@1 in percent. The best of each column is bold."
_MARGIN = "is the margin of a 95% interval over seeds."
_PARTIAL = "Rests on only a part of the problems, seeds or benchmarks."


def csv_text(records: Sequence[Record]) -> str:
    """With a column for each key."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    return _csv(keys, [[record.get(key) for key in keys] for record in records])


def _csv(head: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if _STARTS_A_FORMULA.match(value) else value
        if value is None or not math.isfinite(value):
            return ""
        rounded = value if isinstance(value, int) else float(f"{value:.15g}")  # all but the noise of binary fractions
        return int(rounded) if rounded == int(rounded) else rounded

    text = io.StringIO()
    cells = [distinct(map(cell, head)), *(map(cell, row) for row in rows)]
    # All text is quoted, or a spreadsheet that splits at semicolons would find a formula inside a name.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(cells)
    return text.getvalue()


def _columns(results: Results) -> dict[str, dict[Key, Score]]:
    ours = "Method", "Seeds", "Mean", "Mean low", "Mean high", "Partial"
    titles = distinct([*ours, *(TITLES.get(name, name) for name in results.benchmarks)])[len(ours) :]
    columns = dict(zip(titles, results.scores.values(), strict=True))
    return columns | {"Mean": results.means} if titles[1:] and results.means else columns


def as_csv(results: Results) -> str:
    """The scores come first, as in the other formats. Remarks have no place in it."""
    columns = _columns(results)
    head = ["Method", "Seeds", *columns, *(f"{title} {end}" for title in columns for end in ("low", "high")), "Partial"]
    rows = []
    for key, seeds in results.entries.items():
        scores = [column.get(key) for column in columns.values()]
        spreads = [score and score.interval for score in scores]
        shares = [score and score.value for score in scores]
        shares += [end for spread in spreads for end in (spread[1:] if spread else (None, None))]
        partial = [title for title, score in zip(columns, scores, strict=True) if score and score.partial]
        rows.append([key.name, len(seeds), *map(percent, shares), ", ".join(partial)])
    return _csv(head, rows)


def _grid(results: Results, escape: Callable[[str], str], bold: str, margin: str, mark: str) -> list[list[str]]:
    """The head and the rows. `bold` and `margin` are templates, and `mark` follows a partial score."""

    def cell(key: Key, column: dict[Key, Score]) -> str:
        if not (score := column.get(key)):
            return "--"
        shown = [round(100 * rival.value, 2) for rival in column.values()]
        text = f"{100 * score.value:.2f}"
        text = bold.format(text) if shown[1:] and float(text) == max(shown) else text
        text += mark * score.partial
        return text + margin.format(f"{100 * seed_margin(score.seeds):.2f}") if score.seeds[1:] else text

    columns = [["Method", *(escape(printable(key.name)) for key in results.entries)]]
    if any(seeds[1:] for seeds in results.entries.values()):
        columns.append(["Seeds", *(str(len(seeds)) for seeds in results.entries.values())])
    for title, column in _columns(results).items():
        columns.append([escape(printable(title)), *(cell(key, column) for key in results.entries)])
    return [list(row) for row in zip(*columns, strict=True)]


def _has(results: Results, test: Callable[[Score], object]) -> bool:
    return any(test(score) for column in _columns(results).values() for score in column.values())


def as_markdown(results: Results) -> str:
    head, *rows = _grid(results, _markdown, "**{}**", " ± {}", "†")
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---", *["---:"] * len(head[1:])], *rows)]
    notes = [_LEGEND + f" ± {_MARGIN}" * _has(results, lambda score: score.seeds[1:])]
    notes += [f"† {_PARTIAL}"] * _has(results, lambda score: score.partial)
    notes += [f"Note: {_markdown(printable(remark))}" for remark in results.remarks]
    return "\n\n".join(["\n".join(lines), *notes]) + "\n"


def _markdown(text: str) -> str:
    """Also what GitHub would make a link, an emoji or mathematics of."""
    return html.escape(re.sub(r"[\\`*_\[\]|~$:@#!]|(?<=www)\.", r"\\\g<0>", text), quote=False)


def as_latex(results: Results) -> str:
    head, *rows = _grid(results, _latex, r"\textbf{{{}}}", r" {{\scriptsize $\pm$ {}}}", r"$^\dagger$")
    notes = [r"Needs \usepackage{booktabs}.", _LEGEND + f" +- {_MARGIN}" * _has(results, lambda score: score.seeds[1:])]
    lines = [f"% {printable(note)}" for note in (*notes, *map(_latex, results.remarks))]
    lines += [rf"\begin{{tabular}}{{l{'c' * len(head[1:])}}}", r"\toprule", rf"{' & '.join(head)} \\", r"\midrule"]
    lines += [*(rf"{' & '.join(row)} \\" for row in rows), r"\bottomrule"]
    if _has(results, lambda score: score.partial):
        lines.append(rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize $^\dagger$ {_PARTIAL}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _latex(text: str) -> str:
    return re.sub(r"(?<=-)(?=-)|(?<=,)(?=,)", "{}", text.translate(str.maketrans(_IN_LATEX)))


WRITERS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}
