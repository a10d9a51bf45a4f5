"""How many formulas in some data sets' problems and answers the report's page cannot set, and so shows as source.

    python -m benchmarks.formulas DATA... [--show]

The problems are loaded as `clpo train` loads them, but none is left out as a repeat. It needs chromium on PATH.
"""

import argparse
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.markdown import table
from clpo_trl._data import DataOptions, Needs, read_rows
from clpo_trl._data.cleaning import rebuild
from clpo_trl._data.problem_set import ProblemSet
from clpo_trl._report.formulas import split_answer, split_formulas
from clpo_trl._report.page import asset

HEAD = ["Texts", "Number", "Formulas", "Not set", "Texts with one not set", "Texts with a command outside any formula"]
DIAGRAM = re.compile(r"\[asy\].*?\[/asy\]", re.DOTALL)


def every_row(source: str) -> list[dict[str, str]]:
    """Each is cleaned by itself, or the repeats and the conflicts would be dropped."""
    loaded = ProblemSet(source)
    for row in read_rows(source, split="all"):
        rebuild([row], DataOptions(solution_form="text"), Needs(None, own=True, verifier=False), loaded)
    return loaded.rows


def measure(page: Page, texts: Sequence[str], split: Callable[[str], list[str]], show: bool) -> list[str]:
    pieces = [split(text) for text in texts]
    formulas = Counter(formula for its in pieces for formula in its[1::2])
    failed = set(page.evaluate("formulas => formulas.filter(formula => !typeset(formula))", list(formulas)))
    missed = [found for its in pieces if (found := re.findall(r"\\[A-Za-z]{2,}", DIAGRAM.sub("", " ".join(its[::2]))))]
    if show:
        print(*map(repr, sorted(failed)), Counter(name for found in missed for name in found), sep="\n")
    counts = [len(texts), formulas.total(), sum(formulas[formula] for formula in failed)]
    counts += [sum(not failed.isdisjoint(its[1::2]) for its in pieces), len(missed)]
    return [f"{count:,}" for count in counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", metavar="DATA", help="a file, a folder or a Hub id")
    parser.add_argument("--show", action="store_true", help="also print each formula that is not set")
    args = parser.parse_args()
    rows = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content("<!DOCTYPE html>")
        for script in ("katex/katex.min.js", "maths.js"):
            page.add_script_tag(content=asset(script))
        for source in args.sources:
            loaded, name = every_row(source), Path(source).stem
            for kind, column, split in (("problems", "problem", split_formulas), ("answers", "solution", split_answer)):
                rows.append([f"{name}, {kind}", *measure(page, [row[column] for row in loaded], split, args.show)])
    print(table(HEAD, rows))


if __name__ == "__main__":
    main()
