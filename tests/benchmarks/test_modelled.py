"""The model of a rollout's seconds, against the sketch that fixes its constants."""

import importlib.util
import json
import random
import re
import sys

import pytest

from benchmarks import modelled, paired
from clpo_trl._commands.schedule import engines_of, row_seconds
from tests.shared_data import ROOT, shared_file


@pytest.mark.parametrize("name", ["clpo", "fast"])
def test_it_gives_the_sketchs_seconds(name, monkeypatch):
    shared_file("traces/qwen3-8b_competitions.jsonl")
    spec = importlib.util.spec_from_file_location("sketch", ROOT.parent / "shared" / "schedule_sketch.py")
    monkeypatch.setitem(sys.modules, "sketch", sketch := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sketch)
    levers = {"width": 2, "token": sketch.TOKEN // 2, "forwards": 5} if name == "fast" else {}
    setup, config = sketch.Setup(share=0.6, slots=1024, spread=True, **levers), modelled.recipe(name)
    lengths = [n for row in sketch.ROWS * 5 for n in sketch.group(random.Random(row["problem"]), row)[0]]
    seconds = engines_of(config, modelled.QWEN3_8B).round(lengths)
    assert seconds == pytest.approx(sketch.one_round(lengths, setup), rel=0.005)
    expected = 5150 * (sketch.WEIGHTS + 294_912 * 5150) * setup.forwards / sketch.PASS_FLOPS
    assert row_seconds(config, modelled.QWEN3_8B, False, 5000) == pytest.approx(expected, rel=0.005)


def test_the_replay_takes_the_drivers_own_calls(tiny_model, tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text(json.dumps({"set": "aime24", "tokens": [10], "right": "0"}))
    calls = {
        name: [len(its) for its in modelled.requests_of(modelled.recipe(name), tiny_model, trace, 2)[0].calls]
        for name in ("clpo", "fast")
    }
    first, rewrites, second, last = calls["clpo"]
    assert first == second == 256 > rewrites > 200 and calls["fast"] == [256, 256 + rewrites, last]


def test_only_a_forced_answer_makes_a_long_sample_right(tiny_model, tmp_path):
    row = {"set": "aime24", "tokens": [20_000] * 2, "right": "11", "right_if_stopped": ["0" * 40, "0" * 20 + "1" * 20]}
    (trace := tmp_path / "trace.jsonl").write_text(json.dumps(row))
    found = modelled.mixed_groups(tiny_model, trace, rollouts=1)
    assert found.pop("interrupted")["mixed"] == pytest.approx(64 * 7 / 8, abs=7)
    assert [its["mixed"] for its in found.values()] == [0, 0, 0, 0]


def test_the_page_gives_the_stored_results():
    page, results = (ROOT / "docs" / "benchmarks.md").read_text(), ROOT / "benchmarks" / "results"
    assert all(paired.table(study) in page for study in paired.STUDIES)
    assert modelled.mixed_table(json.loads((results / "speed.json").read_text())["parts"]["mixed_groups"]) in page
    for key, ratio in json.loads((results / "speed.json").read_text())["ratios"].items():
        assert re.search(rf"\*\*{ratio:.2f}\*\*" if "passes" in key else rf"`{key}` .* {ratio:.2f} \|", page), key
