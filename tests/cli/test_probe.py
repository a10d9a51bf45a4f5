"""`clpo probe`, and its page."""

import json

import pytest
import torch

import clpo_trl
from clpo_trl._commands.findings import advice
from clpo_trl._sampling.transformers_engine import TransformersEngine
from clpo_trl._statistics import interval
from tests.cli import clpo, small_run
from tests.report.logs import figures_of


@pytest.fixture
def probe(capsys, tiny_model, tmp_path):
    def run(*flags, **changes):
        return clpo(capsys, "probe", *small_run(tiny_model, tmp_path / "probe", **{"limit": 30} | changes), *flags)

    return run


def test_a_probe_counts_what_it_sampled_and_writes_no_weights(probe, tmp_path):
    options = {"generation_kwargs": '{"min_new_tokens": 3}', "log_rewrite_completions": True}
    code, output, _ = probe(num_generations=2, push_to_hub=True, restructure="none", **options)
    assert code == 0 and [path.name for path in (tmp_path / "probe").iterdir()] == ["probe.json"]
    stored = json.loads((tmp_path / "probe" / "probe.json").read_text())
    found, rewrites = stored["findings"], stored["rewrites"]
    counts = {name: entry["count"] for name, entry in found["problems"].items()}
    assert counts["hard"] + counts["medium"] + counts["easy"] == 30 == counts["cut_off"]
    assert counts["hard"] + counts["medium"] == len(rewrites) == found["rewrites"]["accepted"]["of"]

    unsolved = [rewrite for rewrite in rewrites if rewrite["accuracy"] == 0]
    rescues = [any(one["correct"] for one in rewrite["completions"]) for rewrite in unsolved]
    rewriting, resampling = found["rescued"].values()
    assert (rewriting["count"], rewriting["interval"]) == (sum(rescues), list(interval(rescues)))
    assert rewriting["of"] == resampling["of"] == counts["unsolved"] > 5
    assert rewriting["tokens"] == resampling["tokens"] == len(unsolved) * 2 * 3
    assert output.count(stored["advice"]) == 1 and "by sampling again" in output


def test_a_probe_holds_the_model_as_the_run_would(probe, monkeypatch):
    """Without its adapter, an fp16 run's model would be widened, and its cache would take twice what was checked."""
    dtypes, generate = set(), TransformersEngine._generate

    def noting(self, model, batch):
        dtypes.add(model.get_input_embeddings().weight.dtype)
        return generate(self, model, batch)

    monkeypatch.setattr(TransformersEngine, "_generate", noting)
    assert probe(use_peft=True, fp16=True, dtype="float16", limit=2)[0] == 0
    assert dtypes == {torch.float16}


def test_the_tokens_of_rejected_rewrites_go_to_the_control(probe, tmp_path):
    assert probe(num_generations=2, rewrite_func=None, rewrite_max_completion_length=6, limit=16)[0] == 0
    found = json.loads((tmp_path / "probe" / "probe.json").read_text())["findings"]
    rewriting, resampling = found["rescued"].values()
    assert found["rewrites"]["accepted"]["count"] == rewriting["count"] == 0 < resampling["count"]
    assert rewriting["tokens"] == pytest.approx(resampling["tokens"], abs=2) and rewriting["tokens"] > 0


def test_a_probe_splits_the_failures_and_forces_the_long_ones_to_answer(probe, tmp_path):
    options = {"max_completion_length": 12, "interrupt_at": 6, "interrupt_text": "</think>So:", "num_generations": 2}
    code, output, _ = probe(generation_kwargs='{"min_new_tokens": 12}', **options)
    found = json.loads((tmp_path / "probe" / "probe.json").read_text())["findings"]
    unsolved, forcing = found["problems"]["unsolved"]["count"], found["rescued"]["interruption"]
    assert code == 0 and "by forcing an answer" in output and "Completions that failed" in output
    assert found["failures"]["wrong"]["count"] == 0 and found["failures"]["cut_off"]["count"] > 2 * unsolved
    assert 0 < forcing["count"] < forcing["of"] == unsolved
    assert unsolved * 2 * 2 < forcing["tokens"] <= unsolved * 2 * 3, "one fewer where thinking is closed"
    assert found["rescued"]["resampling"]["tokens"] == unsolved * 2 * 12, "nothing else was interrupted"
    assert found["right_but_longer"] == 1


def test_a_forced_answer_without_a_word_rescues_nothing(probe, terse_model, tmp_path):
    options = {"max_completion_length": 12, "interrupt_at": 2, "interrupt_text": "</think>So:"}
    assert probe(model_name_or_path=terse_model, reward_funcs="tests.rewards.ends_at_so", **options)[0] == 0
    forcing = json.loads((tmp_path / "probe" / "probe.json").read_text())["findings"]["rescued"]["interruption"]
    assert forcing["count"] == 0 < forcing["tokens"]


@pytest.mark.parametrize(("count", "tokens", "leads"), [(12, 300, True), (12, 20_000, False), (3, 30, False)])
def test_the_advice_weighs_rescues_by_their_tokens(count, tokens, leads):
    def rescued(count, tokens):
        return {"count": count, "interval": interval([1] * count + [0] * (50 - count)), "tokens": tokens}

    found = {"problems": {name: {"share": 0.1} for name in ("easy", "cut_off", "unsolved", "unscorable")}}
    found |= {"rewrites": {}, "gain": {"interval": [0.1, 0.3]}, "interrupt_at": 52, "forced": 0.1}
    found |= {"right_but_longer": 0.25}
    ways = {"rewriting": (20, 20_000), "resampling": (9, 20_000), "interruption": (count, tokens)}
    said = advice(found | {"rescued": {name: rescued(*its) for name, its in ways.items()}}, judged=True)
    assert "restructure: both" in said and ("interrupt_at: 52" in said) == ("interrupt 25% of" in said) == leads


def test_the_report_draws_a_probe_and_keeps_its_text_as_text(tiny_model, tmp_path):
    options = {"model_name_or_path": tiny_model, "reward_funcs": "tests.rewards.coin", "max_completion_length": 3}
    options |= {"rewrite_func": "tests.rewards.politely", "bf16": False}
    stored = clpo_trl.probe("demo/clpo", output_dir=tmp_path, limit=12, **options)
    (tmp_path / "probe.json").write_text(json.dumps(stored | {"advice": "<b>Go</b>"}))
    page = clpo_trl.report(tmp_path).path.read_text()
    assert "&lt;b&gt;Go&lt;/b&gt;" in page and "<b>Go" not in page
    (bars,) = figures_of(page)["chart-probe-problems"]["data"]
    assert stored["findings"]["problems"]["hard"]["share"] in [*bars["x"], *bars["y"]]
    for damaged, message in (({"version": 99}, "version"), ({"findings": {}}, "damaged")):
        (tmp_path / "probe.json").write_text(json.dumps(stored | damaged))
        with pytest.raises(clpo_trl.InputError, match=message):
            clpo_trl.report(tmp_path)


def test_nothing_is_overwritten_unasked(probe, tmp_path):
    assert probe(limit=0)[0] == 2
    assert probe(limit=2)[0] == 0
    code, _, errors = probe(limit=2)
    assert code == 2 and "holds a probe" in errors
    assert probe("--overwrite_output_dir", limit=2)[0] == 0


@pytest.mark.parametrize(
    ("gain", "shares", "words"),
    [
        ([0.02, 0.3], {}, "likely to help"),
        ([-0.3, -0.02], {}, "prefer GRPO"),
        ([-0.1, 0.3], {}, "do not show"),
        (None, {"easy": 0.9}, "use harder ones"),
        ([-0.1, 0.1], {"cut_off": 0.5, "unsolved": 1.0}, "Raise max_completion_length"),
        (None, {"unscorable": 0.9}, "could not score"),
    ],
)
def test_the_advice_follows_the_interval_and_names_the_first_obstacle(gain, shares, words):
    shares = dict.fromkeys(("easy", "cut_off", "unsolved", "unscorable"), 0.1) | shares
    found = {"problems": {name: {"share": share} for name, share in shares.items()}, "rewrites": {}, "rescued": {}}
    said = advice(found | {"gain": gain and {"interval": gain}}, judged=True)
    assert words in said and said.count(". ") <= 1


@pytest.mark.parametrize(("reason", "words"), [("request_failed", "no reply"), ("not_judged", "no verdict")])
def test_a_broken_teacher_or_judge_is_not_taken_for_a_finding(reason, words):
    found = {"problems": {"unscorable": {"share": 0}}, "rewrites": {reason: {"share": 0.9}}}
    assert f"90% of rewrites got {words}" in advice(found | {"gain": {"interval": [-0.2, -0.1]}}, judged=True)
