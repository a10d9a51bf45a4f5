"""The table of results, in each format."""

import csv
import io
import shutil
import subprocess

import pytest

import clpo_trl
from tests.cli import clpo
from tests.report.logs import saved, write_evaluation, write_run


def scored(folder, aime, math, **options):
    return write_evaluation(folder, {"aime24": {"1": aime}, "math500": {"1": math}}, samples=10, **options)


@pytest.fixture
def runs(tmp_path):
    for method, seeds in {"grpo": [(4, 8), (4, 9)], "clpo": [(5, 8), (6, 8)]}.items():
        for seed, rights in enumerate(seeds):
            run = write_run(
                tmp_path / f"{method}-{seed}",
                settings={"seed": seed, "restructure": method, "output_dir": str(tmp_path / f"{method}-{seed}")},
            )
            scored(run / "eval", *rights, model=str(run), settings={"seed": seed, "model_fingerprint": str(run)})
    return [*sorted(tmp_path.glob("grpo-*")), *sorted(tmp_path.glob("clpo-*"))]


def test_latex_has_the_papers_layout(runs, report):
    assert report(*runs, suffix=".tex").splitlines()[2:] == [
        "% The seeds are too few to separate clpo from grpo (2 seeds each).",
        "% An interval with no width means that the seeds tied, and not that the score is certain.",
        r"\begin{tabular}{lcccc}",
        r"\toprule",
        r"Method & Seeds & MATH-500 & AIME24 & Mean \\",
        r"\midrule",
        r"grpo & 2 & \textbf{85.00} {\scriptsize $\pm$ 63.53} & 40.00 {\scriptsize $\pm$ 0.00} & "
        r"62.50 {\scriptsize $\pm$ 31.77} \\",
        r"clpo & 2 & 80.00 {\scriptsize $\pm$ 0.00} & \textbf{55.00} {\scriptsize $\pm$ 63.53} & "
        r"\textbf{67.50} {\scriptsize $\pm$ 31.77} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_markdown_csv_the_page_and_python_hold_the_same(runs, report, tmp_path, caplog):
    assert report(*runs, suffix=".MD").splitlines()[:3] == [
        "| Method | Seeds | MATH-500 | AIME24 | Mean |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| grpo | 2 | **85.00** ± 63.53 | 40.00 ± 0.00 | 62.50 ± 31.77 |",
    ]
    assert "too few to separate clpo from grpo" in caplog.text
    text = report(*runs, suffix=".csv")
    assert saved(report(*runs), "scores.csv") == list(csv.reader(io.StringIO(text)))
    _, row = csv.DictReader(io.StringIO(text))
    shown = [row[name] for name in ("Method", "Seeds", "AIME24", "Mean", "Mean low", "Mean high", "Partial")]
    assert shown == ["clpo", "2", "55", "67.5", "35.7344881595633", "99.2655118404367", ""]
    _, row = clpo_trl.report(*runs, output=tmp_path / "t.md").results
    assert row["benchmarks"]["aime24"]["pass@1"] == pytest.approx(0.55) and not row["mean"]["partial"]
    assert row["mean"]["interval"] == pytest.approx([0.357345, 0.992655], abs=1e-6)


def test_evaluations_alone_are_still_seeds_of_their_methods(runs, report, tmp_path):
    whole = report(*runs, suffix=".tex")
    assert report(*(run / "eval" for run in runs), suffix=".tex") == whole
    moved = [shutil.move(run / "eval", tmp_path / f"scores-{number}") for number, run in enumerate(runs)]
    assert report(*moved, suffix=".tex") == whole
    for run in runs:
        shutil.rmtree(run)
    assert "| scores-3 | 80.00 | **60.00** | **70.00** |" in report(*moved, suffix=".md")


def test_a_copied_run_keeps_its_own_evaluation(runs, report, tmp_path):
    copy = shutil.copytree(runs[0], tmp_path / "archive" / runs[0].name)
    assert "No evaluation" not in report(copy, suffix=".md")


def test_other_evaluations_of_a_run_get_rows_of_their_own(runs, tmp_path):
    for run in runs[:2]:
        scored(run / "greedy", 1, 1, model=str(run), settings={"temperature": 0})
    rows = clpo_trl.report(*runs, output=tmp_path / "t.md").results
    assert [(row["method"], row["seeds"]) for row in rows] == [("grpo/eval", 2), ("grpo/greedy", 2), ("clpo", 2)]
    assert "The evaluations differ in temperature." in (tmp_path / "t.md").read_text()


def test_what_is_missing_is_marked_and_named(runs, report):
    shutil.rmtree(runs[0] / "eval")
    write_evaluation(runs[3] / "eval", {"aime24": {"1": 6}}, samples=10, settings={})
    text = report(*runs, suffix=".md")
    assert (
        "| grpo | 1 | **90.00** | 40.00 | 40.00† |\n| clpo | 2 | 80.00† | **55.00** ± 63.53 | **55.00**† ± 63.53 |"
        in text
    )
    assert all(note in text for note in ("† Rests on", "is over aime24 alone", "No evaluation was found for grpo-0."))


def test_a_table_needs_an_evaluation(tmp_path, capsys):
    code, _, err = clpo(capsys, "report", write_run(tmp_path / "a"), "--output", tmp_path / "t.csv")
    assert code == 2 and "Run `clpo eval`" in err and not (tmp_path / "t.csv").exists()


NAMES = ["=1+1", "+a", "-a", "@a", " =a", "a;=1", r"\input{x}%#&_$~^^5c", "[2em]*|<b>`a` www.a.b", "a\nb--c", "λ≥1"]


@pytest.fixture
def named(tmp_path):
    return [write_evaluation(tmp_path / name, {NAMES[0]: {"1": 1}, NAMES[6]: {"1": 1}}) for name in NAMES]


def test_no_name_is_a_formula_in_a_spreadsheet(named, report):
    text = report(*named, suffix=".csv")
    head, *rows = csv.reader(io.StringIO(text))
    assert [row[0] for row in rows] == [f"'{name}" for name in NAMES[:5]] + NAMES[5:]
    assert head[2] == "'=1+1" and '"a;=1"' in text


def test_no_name_is_markup_in_markdown(named, report):
    markdown = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    cells = [token.children for token in markdown.parse(report(*named, suffix=".md")) if token.type == "inline"]
    names = [[(part.type, part.content) for part in cell] for cell in cells[4 : 4 + 4 * len(NAMES) : 4]]
    assert names == [[("text", name.strip().replace("\n", " "))] for name in NAMES]


def test_no_name_is_a_command_in_latex(named, report):
    rows = report(*named, suffix=".tex").partition("\\midrule\n")[2].splitlines()
    assert [row.partition(" & ")[0] for row in rows[6:10]] == [
        r"\textbackslash{}input\{x\}\%\#\&\_\$\textasciitilde{}\textasciicircum{}\textasciicircum{}5c",
        r"{[}2em]{*}\textbar{}\textless{}b\textgreater{}{`}a{`} www.a.b",
        "a b-{}-c",
        r"$\lambda$$\geq$1",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs LaTeX and Poppler")
def test_latex_sets_the_table(named, runs, report, tmp_path):
    shutil.rmtree(runs[3] / "eval")
    write_evaluation(runs[3] / "eval", {"aime24": {"1": 6}}, samples=10)
    report(*runs, *named, suffix=".tex")
    start = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm\begin{document}"
    (tmp_path / "paper.tex").write_text(start + r"\input{page.tex}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], cwd=tmp_path, check=True, input=b"")
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert all(part in text for part in (r"\input{x}%#&", "[2em]*|<b>", "a b--c", "85.00", "Rests on only a part"))
