"""Every CSV file holds plain numbers, one in a cell, under headings that differ."""

import re

import pytest

from clpo_trl._runs.log import RunLog
from clpo_trl._runs.probe_file import write_probe
from clpo_trl._statistics import gain_interval
from tests.report.logs import rewrite, saved, write_evaluation, write_run

BENCHMARKS = ["aime24", "AIME24", "AIME24 low", "Mean", "Method", "=x", "'=x"]
NAMES = {"Method", "Minus", "Model", "Run", "Folder", "Probe", "Benchmark", "Category", "Section", "Finding", "Setting"}
NAMES |= {"Name", "method", "baseline", "set", "Validation set", "Partial", "problems.digest"}
NUMBER = r"(-?\d+(\.\d+)?(e-\d+)?)?"


@pytest.fixture
def page(tmp_path, report):
    for method, right in (("a", 3), ("=b", 1)):
        for seed in (1, 2):
            settings = {"seed": seed, "num_generations": 4, "method": method, "problems": f"{right}000 (a{right})"}
            settings |= {"reward_weights": [right, -0.5], "beta": -1e-7 * right}
            metrics = {
                number: {"tokens/solve": 3_500_001, "seconds/train": 1000.25, "gain": -seed} for number in range(41)
            }
            scores = {0: 0.1, 40: right / 7 + seed / 100}
            folder = tmp_path / "runs" / f"{method}-{seed}"
            log = RunLog(write_run(folder, [[rewrite()]] * 40, metrics=metrics, settings=settings, validations=scores))
            resume = {"step": 1, "rollout": 1, "checkpoint": "", "changes": {"reward_weights": [[1], [right, -0.5]]}}
            log.start(log.header() | {"resumes": [resume]}, 40, 40)
            log.append("end", rollout=40, step=40)
            rights = {name: {"1": right, "2": seed, "3": 0} for name in BENCHMARKS[: 6 + (method == "a")]}
            write_evaluation(folder / "eval", rights, settings={"temperature": right / 10})
    entry = {"count": 1200, "of": 3600, "share": 1 / 3, "interval": [0.3, 0.4], "tokens": 12_345}
    findings = {"problems": {"hard": entry}, "rewrites": {}, "rescued": {"rewriting": entry}, "gain": None}
    write_probe({"model": "m", "advice": "", "teacher": None, "rewrites": [], "findings": findings}, tmp_path / "runs")
    return report(tmp_path / "runs", "--baseline", "a")


def records(page, name):
    head, *rows = saved(page, f"{name}.csv")
    return [dict(zip(head, row, strict=True)) for row in rows]


def test_every_file_of_both_views_is_plain(page):
    files = re.findall(r'download="([^"]*\.csv)" href="[^"]*"', page)
    tables = {"run-table", "settings", "resumes", "comparison-0", "probe-table", "differences", "evaluation-settings"}
    assert {f"{name}.csv" for name in (*tables, "scores", "own-0", "fates", "probe-rescued")} < set(files)
    for link in re.finditer(r'download="([^"]*\.csv)" href="[^"]*"', page):
        head, *rows = saved(link[0], link[1])
        assert rows and all(head) and len(set(map(str.lower, head))) == len(head), link[1]
        for heading, *cells in zip(head, *rows, strict=True):
            wanted = r"(?![-+=@]).*" if heading in NAMES else NUMBER
            assert all(re.fullmatch(wanted, cell) for cell in cells), (link[1], heading, cells)


def test_the_numbers_are_whole(page):
    top = records(page, "run-table")[1]
    assert (top["Method"], top["Generated tokens"], top["Time (s)"]) == ("a", "140020040", "40570")
    assert float(top["Best pass@1 (%)"]) == pytest.approx(300 / 7 + 1.5, rel=1e-14)

    first, *_, missing, mean = records(page, "differences")
    assert [first[key] for key in ("Method", "Minus", "Benchmark", "Problems")] == ["'=b", "a", "aime24", "3"]
    shown = [
        float(first[key]) for key in ("Gain (points)", *(f"Over problems, {end} (points)" for end in ("low", "high")))
    ]
    assert shown == pytest.approx([-50 / 3, *(100 * end for end in gain_interval([-0.5, 0, 0]))], rel=1e-14)
    assert (missing["Gain (points)"], mean["Benchmark"], mean["Problems"], mean["Partial"]) == (
        "",
        "Mean (2)",
        "18",
        "1",
    )

    settings = records(page, "settings")[0]
    assert [settings[key] for key in ("beta", "problems.count", "reward_weights.0")] == ["-1e-07", "1000", "1"]
    assert [*records(page, "resumes")[1].values()] == ["'=b-1", "1", "3500501", "reward_weights.1", "", "-0.5"]
    assert [*records(page, "probe-table")[0].values()][3:] == ["1200", "3600", "33.3333333333333", "30", "40", "12345"]
    assert saved(page, "scores.csv")[0][2:7] == ["AIME24", "AIME24 (2)", "AIME24 low", "Mean (2)", "Method (2)"]
