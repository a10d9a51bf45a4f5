"""One HTML file that needs nothing else."""

import base64
import hashlib
import json
import re
import zlib
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from itertools import chain
from typing import BinaryIO

import jinja2
from plotly.offline import get_plotlyjs

from clpo_trl._report import benchmarks, training_charts
from clpo_trl._report.charts import Json, Key
from clpo_trl._report.comparison import comparison_tables
from clpo_trl._report.formats import WRITERS, csv_text
from clpo_trl._report.formulas import split_answer, split_formulas
from clpo_trl._report.overview import overview, resume_table
from clpo_trl._report.probes import probe_charts, probe_table
from clpo_trl._report.results import Results
from clpo_trl._report.runs import LoggedRewrite, fates_of
from clpo_trl._report.study import Study, View
from clpo_trl._report.tables import differing_settings

_ASSETS = files("clpo_trl._report") / "assets"
_FOR_REWRITES = ("katex/katex.min.js", "maths.js", "changes.js", "cards.js", "rewrites.js")


def write_page(study: Study, view: View, file: BinaryIO) -> None:
    packed = {key: [one.packed for one in run.rollouts] for key, (run,) in study.by_run.setups.items()}
    packed |= {key: [probe.packed] for key, probe in study.probes.items()}
    blocks = [(index, block) for index, its in enumerate(packed.values()) for block in its if block]
    views_differ = (len(view.setups), len(view.entries)) != (len(study.by_run.setups), len(study.by_run.entries))
    scripts = [get_plotlyjs(), *map(asset, ("links.js", "charts.js", *(_FOR_REWRITES if blocks else ())))]
    contents = {
        "title": ", ".join(key.name for key in view.setups or study.probes or view.entries),
        "view": _contents(study, view),
        "single_view": _contents(study, study.by_run) if views_differ else None,
        "probes": study.probes,
        "probe_table": probe_table(study.probes),
        "run_keys": [key._asdict() for key in packed],
        "fates": sorted(set().union(fates_of(study.by_run.runs), *(one.fates for one in study.probes.values()))),
        "blocks": blocks,
        "style": asset("page.css") + (_katex_style() if blocks else ""),
        "scripts": scripts,
        # The page's policy lets these scripts run, and no other.
        "script_hashes": " ".join(map(_hash, scripts)),
        "version": version("clpo-trl"),
        "written": datetime.now().astimezone().strftime("%Y-%m-%d at %H:%M %Z"),
    }
    loader = jinja2.FunctionLoader(asset)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"csv": csv_text, "as_file": _as_file}
    # A folder's name may hold bytes that are no UTF-8.
    environment.get_template("page.html").stream(contents).dump(file, "utf-8", errors="replace")


def _contents(study: Study, view: View) -> Json:
    """The part of the page that differs between setups and single runs."""
    setups, results = view.setups, Results(view)
    sections = {name: drawn for name, draw in training_charts.SECTIONS.items() if setups and (drawn := [*draw(view)])}
    curves, previews = benchmarks.pass_at_k_charts(results), probe_charts(study.probes) if study.probes else []
    charts = list(chain(*sections.values(), curves, previews))
    unfinished = ", ".join(key.name for key, runs in setups.items() if not runs[0].finished)
    warnings = [f"Unfinished: {unfinished}."] * bool(unfinished)
    settings = {key: {run.source.name: run.settings for run in its} for key, its in setups.items()}
    return {
        "notes": view.notes,
        "overview": overview(setups) if setups else None,
        "resumes": resume_table(setups),
        "settings": differing_settings("settings", settings),
        "comparisons": comparison_tables(view),
        "captions": dict.fromkeys(text for chart in charts if chart.figure for text in chart.figure.caption),
        "has_rivals": len(setups) > 1,
        "sections": sections,
        "probe_charts": previews,
        "curves": curves,
        "figures": {f"chart-{chart.id}": chart.drawn(warnings) for chart in charts if chart.figure},
        "benchmarks": view.baseline_entry and _benchmarks(results, view.baseline_entry),
    }


def _benchmarks(results: Results, baseline: Key) -> Json:
    return {
        "scores": benchmarks.score_table(results),
        "files": {suffix: write(results) for suffix, write in WRITERS.items()},
        "differences": benchmarks.difference_table(results, baseline),
        "settings": results.settings,
    }


def pack(rewrites: list[LoggedRewrite]) -> str:
    """A rollout's, for `assets/rewrites.js`, which unpacks them and reads these names."""
    rows = [
        {
            "rollout": rewrite.rollout,
            "difficulty": rewrite.difficulty,
            "fate": rewrite.fate,
            "group": rewrite.group_size,
            "before": rewrite.accuracy,
            "after": rewrite.rewrite_accuracy,
            "original": split_formulas(rewrite.question),
            "rewrite": split_formulas(rewrite.text),
            "solution": None if rewrite.solution is None else split_answer(rewrite.solution),
        }
        for rewrite in rewrites
    ]
    return base64.b64encode(zlib.compress(json.dumps(rows, separators=(",", ":")).encode())).decode()


def asset(name: str) -> str:
    return _ASSETS.joinpath(name).read_text(encoding="utf-8")


def _katex_style() -> str:
    """With each font inside it, in the first of the three formats that it names."""

    def inside(source: re.Match[str]) -> str:
        font = base64.b64encode(_ASSETS.joinpath(f"katex/{source[1]}").read_bytes()).decode()
        return f"src:url(data:font/woff2;base64,{font})"

    return re.sub(r"src:url\(([^)]+)\)[^;}]*", inside, asset("katex/katex.min.css"))


def _as_file(text: str) -> str:
    return f"data:application/octet-stream;base64,{base64.b64encode(text.encode(errors='replace')).decode()}"


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
