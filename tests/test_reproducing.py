"""The commands of docs/reproducing.md, as Bash expands them."""

import re
import shlex
import subprocess
from contextlib import chdir
from xml.etree import ElementTree

import pytest

from clpo_trl._commands.eval import _parser
from clpo_trl._commands.main import main
from clpo_trl._evaluation.benchmarks import parse_specs
from clpo_trl._evaluation.options import checked_options
from tests.cli import clpo
from tests.report.browser import chromium  # noqa: F401
from tests.report.logs import series
from tests.rig import ROOT
from tests.tiny import save_shape_of_qwen3

PAGE = (ROOT / "docs" / "reproducing.md").read_text()
TABLE_1, BEFORE, COMMANDS, PASS_AT_K, ABLATIONS, DEMO = re.findall(r"```bash\n(.*?)```", PAGE, re.S)


def expanded(*blocks):
    script = "\n".join(["set -eu", 'clpo() { printf "%q " "$@"; echo; }', *blocks])
    return list(map(shlex.split, subprocess.check_output(["bash", "-c", script], text=True).splitlines()))


@pytest.fixture(scope="module")
def small(terse_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproducing")
    (folder / "examples").symlink_to(ROOT / "examples")
    tiny = ["--model_name_or_path", str(terse_model), "--max_steps", "5", "--max_completion_length", "3"]
    tiny += ["--rewrite_max_completion_length", "4", "--bf16", "false"]
    with chdir(folder):
        for words in expanded(DEMO, COMMANDS):
            main(words + tiny * (words[0] == "train"))
        assert [words[0] for words in expanded(DEMO, COMMANDS)] == ["eval"] * 4 + ["report"] * 2
    return folder / "runs" / "small"


def test_the_demos_size_gives_a_table_and_a_figure_of_two_methods_with_two_seeds(small):
    rows = [line.split(" & ") for line in (small / "table.tex").read_text().splitlines() if " & " in line]
    assert rows[0] == ["Method", "Seeds", r"my\_problems", r"held\_out", r"Mean \\"]
    assert [row[:2] for row in rows[1:]] == [["grpo", "2"], ["clpo", "2"]]
    assert all(re.search(r"\d\.\d\d.* \$\\pm\$ \d", cell) for row in rows[1:] for cell in row[2:])
    for number in range(2):
        lines = series((small / "report.html").read_text(), f"validation-{number}-tokens", "x")
        assert list(lines) == ["grpo", "clpo"] and 0 == lines["grpo"][0][0] < lines["grpo"][0][1] < lines["clpo"][0][1]


@pytest.mark.slow
def test_its_figure_saves(small, chromium):  # noqa: F811
    page = chromium.new_page()
    page.goto((small / "report.html").as_uri())
    page.wait_for_selector("[data-charts=ready]")
    with page.expect_download() as started:
        page.click("#figure-validation-1-tokens [data-format=svg]")
    texts = set(ElementTree.parse(started.value.path()).getroot().itertext())
    assert {"Validation on held_out, by generated tokens", "grpo", "clpo"} <= texts


@pytest.mark.parametrize(
    ("settings", "name", "evaluation"),
    [(TABLE_1, "Table 1", 10), (ABLATIONS, "The ablations", 1)],
    ids=["table", "ablations"],
)
def test_the_papers_size_passes_the_check_and_costs_what_the_page_says(
    settings, name, evaluation, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("clpo_trl._commands.check.teacher_faults", lambda *_, **__: [])
    (tmp_path / "data.csv").write_text(
        "problem,answer\n" + "".join(f"What is {n} + 1000?,{n + 1000}\n" for n in range(320))
    )
    local = ["--model_name_or_path", save_shape_of_qwen3(tmp_path / "shape"), "--dataset_name", "data.csv"]
    local += ["--benchmarks", ROOT / "examples" / "held_out.jsonl", "--validation_size", 250]
    stated = {
        recipe: int(hours)
        for recipes, hours in re.findall(r"^\| (`.*) \| (\d+) \|$", PAGE, re.M)
        for recipe in re.findall("`(.*?)`", recipes)
    }
    total = 0
    for command, *flags in expanded(settings, 'seeds="1"', BEFORE, COMMANDS, PASS_AT_K):
        if command == "train":
            code, out, err = clpo(capsys, "check", *flags, *local)
            assert code == 0, err
            hours = int(re.search(r"(\d+) GPU-hours", out)[1])
            assert hours == stated.get(flags[1].removeprefix("qwen3-8b/"), stated["ablations/both"]), flags[1]
            total += hours + evaluation
        elif command == "eval":
            assert all(spec.read for spec in parse_specs(checked_options(vars(_parser().parse_args(flags))).benchmarks))
    assert f"| {name} | {round(total, -2):,} | {round(3 * total, -2):,} |" in PAGE
