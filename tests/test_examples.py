"""Each example runs, with a tiny model in place of its own."""

import json
import re
import runpy

import pytest

from clpo_trl._runs.log import read_records
from tests.cli import clpo
from tests.rig import ROOT
from tests.tiny import save_tiny_judge

EXAMPLES = ROOT / "examples"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "runs"


def run_example(name, model):
    runpy.run_path(str(EXAMPLES / name))["main"](model, "1")


def rewrites(folder):
    assert (folder / "model.safetensors").exists()
    (rollout,) = (record for record in read_records(folder / "_run_log.jsonl") if record["type"] == "rollout")
    return rollout["rewrites"]


def test_python_script(terse_model, runs):
    run_example("python_script.py", terse_model)
    assert re.fullmatch(r"What is \d+ times 17\?", rewrites(runs / "times")[0]["question"])


def test_own_functions(terse_model, runs):
    run_example("own_functions.py", terse_model)
    (rewrite,) = rewrites(runs / "backwards")
    assert rewrite["verdict"] == "accepted" and rewrite["rewrite"].endswith(", ".join(rewrite["solution"][::-1]) + ".")


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_reasoning_gym_task(terse_model, runs):
    pytest.importorskip("reasoning_gym")
    run_example("reasoning_gym_task.py", terse_model)
    (rewrite,) = rewrites(runs / "word_sorting")
    assert all(word in rewrite["question"] for word in rewrite["solution"].split(", "))


def test_whole_experiment(terse_model, runs):
    run_example("whole_experiment.py", terse_model)
    assert rewrites(runs / "example-clpo") and not rewrites(runs / "example-grpo")
    assert json.loads((runs / "example-clpo" / "eval" / "results.json").read_text())["benchmarks"]
    assert all(name in (runs / "example.html").read_text() for name in ("example-grpo", "example-clpo"))


def test_my_recipe(terse_model, runs, capsys):
    flags = ["--config", EXAMPLES / "my_recipe.yaml", "--model_name_or_path", terse_model, "--max_steps", 1]
    assert clpo(capsys, "train", *flags, "--entailment_model", save_tiny_judge(runs.parent / "judge"))[0] == 0
    assert rewrites(runs / "mine")[0]["question"] in (EXAMPLES / "my_problems.csv").read_text()


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) <= 24_000


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^) ]+)\)", page.read_text())]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert len(links) > 50 and not broken
