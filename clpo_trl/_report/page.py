"""From runs and evaluations to one HTML file that needs nothing else."""

import base64
import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from clpo_trl._report import tables, training_charts
from clpo_trl._report.charts import DASHES, SMOOTH_FROM, SMOOTH_RADIUS, Json, Key, key_for
from clpo_trl._report.evaluations import Evaluation, difference_table, pass_at_k_charts, read_evaluation, score_table
from clpo_trl._report.formulas import split_formulas, to_mathml
from clpo_trl._report.probes import Probe, probe_charts, probe_table, read_probe
from clpo_trl._report.runs import LoggedRewrite, Run, read_run
from clpo_trl._report.sources import AnyPath, as_path, find_sources, output_file

DEFAULT_NAME = "report.html"
BLOCK_SIZE = 256


class CardBlocks:
    """The rewrites in compressed blocks, so that neither we nor the browser hold every formula at once.

    A block's rows are unpacked when the page opens, for search and filters, and its MathML only when a row is shown.
    """

    def __init__(self) -> None:
        self.blocks: list[tuple[str, str]] = []
        self._rows: list[dict[str, Any]] = []
        self._formulas: dict[str, Any] = {}

    def add(self, run: int, rewrite: LoggedRewrite) -> None:
        """`assets/rewrites.js` reads these names."""
        self._rows.append(
            {
                "run": run,
                "rollout": rewrite.rollout,
                "difficulty": rewrite.difficulty,
                "fate": rewrite.fate,
                "before": rewrite.accuracy,
                "after": rewrite.rewrite_accuracy,
                "original": self._pieces(rewrite.question),
                "rewrite": self._pieces(rewrite.text),
                "solution": None if rewrite.solution is None else self._answer_pieces(rewrite.solution),
            }
        )
        if len(self._rows) == BLOCK_SIZE:
            self.close_block()

    def close_block(self) -> None:
        if self._rows:
            self.blocks.append((_packed(self._rows), _packed(self._formulas)))
            self._rows, self._formulas = [], {}

    def _pieces(self, text: str) -> list[str]:
        pieces = split_formulas(text)
        for formula in pieces[1::2]:
            if formula not in self._formulas:
                self._formulas[formula] = to_mathml(formula)
        return pieces

    def _answer_pieces(self, answer: str) -> list[str]:
        """An answer is LaTeX with no delimiters."""
        is_bare_latex = any(sign in answer for sign in "\\^") and len(split_formulas(answer)) == 1
        return self._pieces(rf"\({answer}\)" if is_bare_latex else answer)


@dataclass(frozen=True)
class Report:
    path: Path


def report(*runs: AnyPath, output: AnyPath | None = None) -> Report:
    """Draw one HTML page, as `clpo report` does. A bad run or output raises `InputError`.

    Args:
        *runs: The `output_dir` of each run, evaluation or probe, the baseline first.
        output: The file to write. By default it is `report.html` in the first run's folder.
    """
    sources = find_sources(runs)
    path = sources.files[0].parent / DEFAULT_NAME if output is None else as_path(output)
    with output_file(path, sources) as file:
        evaluations = [read_evaluation(source) for source in sources.results]
        cards = CardBlocks()
        logs = {
            key_for(source.name, index): read_run(source, partial(cards.add, index))
            for index, source in enumerate(sources.logs)
        }
        probes = {
            key_for(source.name, index): read_probe(source, partial(cards.add, index))
            for index, source in enumerate(sources.probes, start=len(logs))
        }
        cards.close_block()
        contents = _contents(logs, _keyed(evaluations, logs), probes, cards.blocks)
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        # A folder's name may hold bytes that are no UTF-8.
        environment.from_string(_asset("page.html")).stream(contents).dump(file, "utf-8", errors="replace")
    return Report(path)


def _keyed(evaluations: Sequence[Evaluation], runs: Mapping[Key, Run]) -> dict[Key, Evaluation]:
    """An evaluation takes the colour of the run that holds it or its model. Dashes tell those of one run apart."""
    owners = {run.source.file.parent.resolve(): key for key, run in runs.items()}
    keyed: dict[Key, Evaluation] = {}
    seen: Counter[Key | None] = Counter()
    for evaluation in evaluations:
        folder = evaluation.source.file.parent
        places = [folder, folder.parent]
        if evaluation.model:
            places[:0] = [Path(evaluation.model), Path(evaluation.model).parent]
        owner = next((owners[place.resolve()] for place in places if place.resolve() in owners), None)
        if owner is None:
            key = key_for(evaluation.source.name, len(runs) + seen[None])
        else:
            key = Key(evaluation.source.name, owner.colour, DASHES[seen[owner] % len(DASHES)])
        seen[owner] += 1
        keyed[key] = evaluation
    return keyed


def _contents(
    runs: Mapping[Key, Run],
    evaluations: Mapping[Key, Evaluation],
    probes: Mapping[Key, Probe],
    blocks: list[tuple[str, str]],
) -> Json:
    sections = {name: drawn for name, draw in training_charts.SECTIONS.items() if runs and (drawn := draw(runs))}
    curves = pass_at_k_charts(evaluations)
    previews = probe_charts(probes) if probes else []
    charts = chain(*sections.values(), curves, previews)
    scripts = [get_plotlyjs(), _asset("charts.js")]
    if blocks:
        scripts += map(_asset, ("changes.js", "cards.js", "rewrites.js"))
    return {
        "title": ", ".join(key.name for key in runs or probes or evaluations),
        "runs": runs,
        "run_keys": [key._asdict() for key in (*runs, *probes)],
        "probes": probes,
        "probe_charts": previews,
        "probe_table": probe_table(probes),
        "overview": tables.overview(runs),
        "settings": tables.differing_settings("settings", {key: run.settings for key, run in runs.items()}),
        "sections": sections,
        "figures": {f"chart-{chart.id}": chart.figure for chart in charts if chart.figure},
        "smoothed": any(len(run.rollouts) >= SMOOTH_FROM for run in runs.values()) and 2 * SMOOTH_RADIUS + 1,
        "scores": score_table(evaluations) if evaluations else None,
        "differences": difference_table(evaluations),
        "evaluation_settings": tables.differing_settings(
            "evaluation-settings", {key: evaluation.settings for key, evaluation in evaluations.items()}
        ),
        "curves": curves,
        "fates": sorted(set().union(*(run.fates for run in runs.values()), *(one.fates for one in probes.values()))),
        "blocks": blocks,
        "style": _asset("page.css"),
        "scripts": scripts,
        # The page's policy lets these scripts run, and no other.
        "script_hashes": " ".join(map(_hash, scripts)),
        "version": version("clpo-trl"),
        "written": datetime.now().astimezone().strftime("%Y-%m-%d at %H:%M %Z"),
    }


def _asset(name: str) -> str:
    return files("clpo_trl._report").joinpath("assets", name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _packed(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()
