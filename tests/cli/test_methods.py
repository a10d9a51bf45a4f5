"""Each method's demo recipe through the command, with real sampling and a reward of the user's."""

import json
import re

import pytest

from clpo_trl import report
from clpo_trl._runs.folder import changed_settings
from clpo_trl._runs.log import FILE_NAME, read_records
from tests.by_hand import RECIPES
from tests.cli import SAVING, clpo, small_run
from tests.report.logs import figures_of
from tests.rig import ROOT
from tests.rig.chat_server import chat_server, completion

TEMPLATES = {"simplify_template": "Reword {question}", "diversify_template": "Vary {question}"}
RUNS = {name: {"config": f"demo/{name}"} for name in RECIPES} | {
    "resample": {"resample": True},
    "rewrite-first": {"config": "demo/rewrite-first", "max_steps": 5, "rewrite_max_completion_length": 6, **TEMPLATES},
    "prefix": {"config": "demo/prefix", "max_completion_length": 72},
    "scalerl": {"config": "demo/scalerl", "max_completion_length": 64, "interrupt_at": 2},
    "train_rewriter": {"train_rewriter": True, "rewrite_max_completion_length": 6, **TEMPLATES},
}


def history(folder):
    records = [record for record in read_records(folder / FILE_NAME) if record["type"] == "rollout"]
    return [{name: n for name, n in record["metrics"].items() if not name.startswith("seconds/")} for record in records]


@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_exactly_and_shows_in_the_report(capsys, terse_model, tmp_path, name):
    def train(folder, **changes):
        options = {"rewrite_func": None, "max_steps": 3, "learning_rate": 1e-2}
        options |= {"critique_max_completion_length": 8} if re.search("refinement|citl|critique", name) else {}
        options |= {"max_completion_length": 72 if name == "luffy" else 8}
        options |= SAVING | RUNS[name] | (teacher if name == "critique-ft" else {}) | changes
        code, out, err = clpo(capsys, "train", *small_run(terse_model, tmp_path / folder, **options))
        assert code == 0, err
        return out

    with chat_server(lambda text: completion(f"No {len(text)}")) as (teacher, _):
        out = train("unbroken")
        train("resumed", max_steps=1)
        train("resumed", resume_from_checkpoint=True)
    unbroken, resumed = (tmp_path / folder for folder in ("unbroken", "resumed"))
    assert history(resumed) == history(unbroken) and any(m["updates/applied"] for m in history(resumed)[1:])
    assert any(m.get("batch/replayed") for m in history(resumed)) == (name == "rewrite-first")
    assert (resumed / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()

    figures, has_guests = figures_of(report(unbroken).path.read_text()), name in RECIPES and name != "raft"
    assert ("chart-guest-fates" in figures) == (" guests: " in out) == has_guests
    assert not has_guests or "Trained on" in json.dumps(figures["chart-guest-fates"])
    assert ("chart-rewrites-leak_rate" in figures) == (name == "train_rewriter")
    phase = {"resample": "Sampling again", "citl-ft": "Writing critiques", "critique-grpo-simple": "after critiques"}
    assert phase.get(name, "Solving problems") in json.dumps(figures["chart-tokens"])


@pytest.mark.parametrize(("change", "kept"), [({"learning_rate": 1e-4}, True), ({"instruction": "Add."}, False)])
def test_a_resume_with_other_problems_forgets_what_replay_had_kept(capsys, terse_model, tmp_path, change, kept):
    options = SAVING | {"config": "demo/raft", "replay": True, "rewrite_func": None, "max_steps": 2}
    for more in ({}, {"max_steps": 3, "resume_from_checkpoint": True} | change):
        code, _, err = clpo(capsys, "train", *small_run(terse_model, tmp_path, **options | more))
        assert code == 0, err
    assert [metrics["batch/replayed"] > 0 for metrics in history(tmp_path)] == [False, True, kept]


def test_the_ledger_goes_on_from_the_checkpoint(capsys, terse_model, tmp_path):
    words = small_run(terse_model, tmp_path, config="demo/rewrite-first", **SAVING)
    code, out, _ = clpo(capsys, "train", *words)
    assert code == 0 and "Original (not sampled)" in out
    assert clpo(capsys, "train", *words, "--max_steps", 3, "--resume_from_checkpoint", True)[0] == 0
    first, second, third = (metrics["tokens/solve"] for metrics in history(tmp_path))
    ledger = json.loads((tmp_path / "checkpoint-3" / "clpo_checkpoint.json").read_text())["ledger"]
    assert ledger["tokens"]["original"] == pytest.approx(0.81 * first + 0.9 * second + third)


@pytest.mark.parametrize("recipe", ["critique-grpo-simple", "rewrite-first"])
def test_a_probe_takes_the_recipe_of_any_method(capsys, terse_model, tmp_path, recipe):
    assert clpo(capsys, "probe", *small_run(terse_model, tmp_path, config=f"demo/{recipe}", limit=4))[0] == 0


def test_check_warns_of_traces_that_would_be_left_out(capsys, tiny_model, tmp_path):
    for limit, warns in ((20, True), (80, False)):
        words = small_run(tiny_model, tmp_path, config="demo/luffy", rewrite_func=None, max_completion_length=limit)
        code, out, err = clpo(capsys, "check", *words)
        assert code == 0 and "64 of them have a trace" in out and ("100% of the traces are longer" in err) == warns


def test_a_run_of_the_first_release_does_not_go_on_under_another_method():
    run = ROOT / "tests" / "released" / "stored" / "run"
    now = {"method": "raft", "train_rewriter": False, "rewrite_attempts": 1, "rewrite_new_numbers": True}
    assert changed_settings(now, run / "checkpoint-4").keys() - {"origin"} == {"method"}
    assert "was 1, now 2" in changed_settings({"rewrite_attempts": 2}, run / "checkpoint-4")["rewrite_attempts"]


@pytest.mark.parametrize("recipe", ["demo/critique-ft", "qwen3-8b/critique-ft", "qwen3-8b/luffy"])
def test_a_recipe_that_needs_a_teacher_says_so_first(capsys, tmp_path, recipe):
    code, out, err = clpo(capsys, "train", "--config", recipe, "--model_name_or_path", tmp_path, "--bf16", False)
    assert (code, out) == (2, "") and "needs a teacher, named by teacher_model and teacher_base_url" in err


def test_a_resume_notices_other_traces(capsys, terse_model, tmp_path):
    data = tmp_path / "data.jsonl"
    words = small_run(
        terse_model, tmp_path / "run", config="demo/luffy", rewrite_func=None, dataset_name=data, max_steps=1, **SAVING
    )
    for trace, expected in (("A", 0), ("B", 2)):
        data.write_text(
            "\n".join(json.dumps({"problem": f"{n}+1?", "answer": n + 1, "trace": trace}) for n in range(4))
        )
        code, _, err = clpo(capsys, "train", *words)
        assert code == expected
        (tmp_path / "run" / "_finished").unlink(missing_ok=True)
    assert "traces was" in err
