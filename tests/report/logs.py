"""Run folders and evaluation folders, written by the code that writes the real ones."""

import base64
import csv
import io
import json
import re
import zlib
from html import unescape

from clpo_trl._evaluation.results import Verdict, make_results, summarise, write_results
from clpo_trl._runs.log import RunLog

METRICS = {
    "problems": 10,
    "share/hard": 0.5,
    "share/medium": 0.3,
    "share/easy": 0.2,
    "accuracy": 0.4,
    "rewrites/asked": 4,
    "rewrites/accepted": 3,
    "batch/groups": 5,
    "batch/tokens": 7777,
    "tokens/solve": 1000,
    "tokens/rewrite": 100,
    "tokens/solve_rewrites": 400,
    "seconds/solve": 8.0,
    "seconds/rewrite": 2.0,
    "seconds/solve_rewrites": 4.0,
    "seconds/train": 6.0,
    "kl": 0.001,
    "kl/hard": 0.002,
    "entropy": 0.9,
    "length": 120.0,
    "truncated": 0.1,
}

UNDRAWN = dict.fromkeys(METRICS)
"""A rollout's metrics for a page whose charts do not matter, since a browser is slow to draw each."""


def rewrite(text="Add 2 and 3.", question="What is 2 plus 3?", **changes):
    record = {
        "difficulty": "hard",
        "question": question,
        "solution": "5",
        "rewrite": text,
        "verdict": "accepted",
        "accuracy": 0.25,
        "rewrite_accuracy": 0.5,
        "trained": True,
    }
    if changes.get("verdict", "accepted") != "accepted":
        record |= {"rewrite_accuracy": None, "trained": False}
    return record | changes


def write_run(folder, rollouts=((),), *, metrics=None, validations=None, settings=None, finished=True, steps=1):
    """`rollouts`: each one's rewrites. `metrics`: changes by rollout. `validations`: pass@1 by step."""
    log = RunLog(folder)
    log.start({"model": "org/model", "rollouts": len(rollouts) or 9, "settings": settings or {}}, 0, 0)
    for step in range(len(rollouts) * steps + 1):
        number = step // steps
        if step and step % steps == 0:
            values = METRICS | (metrics or {}).get(number, {})
            log.append("rollout", rollout=number, step=step, metrics=values, rewrites=rollouts[number - 1])
        if step in (validations or {}):
            scores = {"pass@1": validations[step], "pass@4": validations[step] ** 0.5}
            log.append("validation", rollout=number, step=step, name="eval", problems=8, metrics=scores)
    if finished:
        log.append("end", rollout=len(rollouts), step=len(rollouts) * steps)
    return folder


def write_evaluation(folder, benchmarks, *, samples=4, model=None, settings=None):
    """`benchmarks` maps a name to the number of right samples by problem id. In a run, the model is the run's."""
    model = model or (str(folder.parent) if RunLog(folder.parent).path.exists() else "org/trained")
    entries = {
        name: summarise({id: [Verdict.RIGHT] * n + [Verdict.WRONG] * (samples - n) for id, n in right.items()})
        for name, right in benchmarks.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_results(make_results(model, settings or {}, entries), folder)
    return folder


def figures_of(html):
    return json.loads(re.search(r'<script type="application/json" id="figures">(.*?)</script>', html)[1])


def rows_of(html):
    blocks = re.findall(r'<script type="text/plain" class="rows" data-run="(\d+)"[^>]*>(.*?)</script>', html)
    unpacked = [(int(run), json.loads(zlib.decompress(base64.b64decode(block)))) for run, block in blocks]
    return [row | {"run": run} for run, rows in unpacked for row in rows]


def series(html, chart, *fields):
    """Of each method's line, which is drawn after its band."""
    traces = {trace["name"]: trace for trace in figures_of(html)[f"chart-{chart}"]["data"]}
    return {name: [trace[field] for field in fields] for name, trace in traces.items()}


def table(html, table_id):
    """The text of each cell, by the first word of its row."""
    rows = re.findall(r"<tr>(.*?)</tr>", re.search(rf'<table id="{table_id}">(.*?)</table>', html, re.S)[1])
    cells = [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows]
    texts = [[unescape(" ".join(re.sub("<[^>]+>", " ", cell).split())) for cell in row] for row in cells]
    return {row[0].split()[0]: row[1:] for row in texts}


def saved(html, name):
    """The rows of a CSV file that the page offers."""
    text = base64.b64decode(re.search(rf'download="{name}" href="data:[^,]*,([^"]*)"', html)[1]).decode()
    return list(csv.reader(io.StringIO(text)))
