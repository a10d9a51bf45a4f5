"""The benchmark of checks and judges, on pairs of our own."""

import json

from benchmarks.rewrites import __main__ as benchmark
from benchmarks.rewrites import sample
from benchmarks.rewrites.pairs import Pair
from tests.cli import small_run
from tests.rig.chat_server import chat_server, completion
from tests.tiny import save_tiny_judge


def pairs(folder):
    for n in range(20, 40):
        question = f"Ann has {n} figs and eats 7. How many figs are left?"
        yield Pair("ours", question, f"Ann eats 7 of her {n} figs. How many are left?", str(n - 7), True)
        yield Pair("ours", question, f"Ann eats 6 of her {n} figs. How many are left?", str(n - 7), False)


def test_each_check_and_judge_gets_its_two_error_rates(tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "word_problems", pairs)
    judge = ["--entailment_models", str(save_tiny_judge(tmp_path / "judge", 512)), "--entailment_threshold", "1e-30"]
    with chat_server(lambda body: completion("no")) as (teacher, _):
        asked = ["--policy", str(tiny_model), "--teacher", *teacher.values()]
        benchmark.main([str(tmp_path), "--kinds", "word", "--limit", "3", *judge, *asked])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "%" in line]
    rates = [(rejected.split()[0], accepted.split()[0]) for _, rejected, accepted, _ in rows]
    assert rates[:3] == [("0.0%", "0.0%"), ("0.0%", "100.0%"), ("0.0%", "0.0%")]
    assert rates[3:] == [("0.0%", "100.0%"), ("100.0%", "0.0%"), ("100.0%", "0.0%")]


def test_the_sample_has_a_verdict_for_each_problem(tiny_model, tmp_path):
    sample.main([str(word) for word in small_run(tiny_model, tmp_path / "sample", limit=5)])
    lines = [json.loads(line) for line in (tmp_path / "sample" / "rewrites.jsonl").read_text().splitlines()]
    assert len({line["question"] for line in lines}) == 5 and all(line["verdict"] for line in lines)
