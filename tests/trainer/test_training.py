"""What `train()` does besides the gradient."""

import json
from collections import Counter
from functools import partial

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM

from clpo_trl import CLPOConfig, CLPOTrainer, math_reward
from clpo_trl._runs.log import read_records
from tests.oracle import expected_groups
from tests.scripted import (
    MIXED,
    G,
    ScriptedTrainer,
    Snapshots,
    dataset,
    move_off_reference,
    scripted_trainer,
    settings,
    text_of,
    verdict,
)
from tests.tiny import save_tiny_model

ADAM = {"optim": "adamw_torch", "learning_rate": 1e-3, "weight_decay": 0.1, "lr_scheduler_type": "linear"}
TWO = {"a/RWWW": "ra/RRWW", "c/RRWW": None}


def rollouts(folder):
    return [record for record in read_records(folder / "_run_log.jsonl") if record["type"] == "rollout"]


@pytest.mark.usefixtures("plain_passes")
def test_dropped_groups_cost_no_pass(tiny_model, tmp_path):
    trainer = scripted_trainer(tiny_model, tmp_path)
    rows = Counter()
    for name, model in (("policy", trainer.model), ("reference", trainer.ref_model)):
        model.model.embed_tokens.register_forward_hook(lambda _, ids, out, name=name: rows.update({name: len(out)}))
    trainer.train()
    kept = len(expected_groups(MIXED)) * G
    assert rows == {"policy": kept, "reference": kept}


@pytest.mark.parametrize("max_grad_norm", [0.0, 1.0])
def test_an_empty_batch_or_a_non_finite_gradient_moves_nothing(tiny_model, tmp_path, max_grad_norm):
    script = dict.fromkeys(["a/RRRW", "b/RRRR", "c/WRRR", "d/RWRR"])
    seen = Snapshots()
    options = ADAM | {"problems": 1, "max_steps": 4, "max_grad_norm": max_grad_norm}
    trainer = scripted_trainer(tiny_model, tmp_path, script, trainer={"callbacks": [seen]}, **options)
    trainer.model.lm_head.weight.register_hook(
        lambda grad: grad * torch.inf if trainer.state.global_step == 2 else grad
    )
    with pytest.warns(UserWarning, match="Rollout 3: a gradient was not finite"):
        trainer.train()
    assert seen.same(0, 1) and seen.same(0, 2) and not seen.same(0, 3)
    assert seen.steps[3][0].isfinite().all() and seen.steps[3][1] == 2
    outcomes = [
        [r["metrics"][f"updates/{kind}"] for kind in ("applied", "empty", "non_finite")] for r in rollouts(tmp_path)
    ]
    assert outcomes == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_a_run_that_never_mixes_warns_and_keeps_its_weights(tiny_model, tmp_path):
    trainer = scripted_trainer(tiny_model, tmp_path, {"a/WWWW": "ra/WWWW"}, max_steps=3, **ADAM)
    with pytest.warns(UserWarning, match="solves almost nothing"):
        trainer.train()
    start = AutoModelForCausalLM.from_pretrained(tiny_model).state_dict()
    assert all(torch.equal(start[name], value) for name, value in trainer.model.state_dict().items())
    assert not trainer.optimizer.state


@pytest.mark.usefixtures("plain_passes")
def test_metrics_reach_trls_logging_and_the_run_log(tiny_model, tmp_path):
    trainer = scripted_trainer(move_off_reference(AutoModelForCausalLM.from_pretrained(tiny_model)), tmp_path)
    trainer.train()
    logged, (record,) = trainer.state.log_history[0], rollouts(tmp_path)
    assert {f"clpo/{name}": value for name, value in record["metrics"].items()}.items() <= logged.items()
    assert logged["reward"] == pytest.approx((13 - 19) / 32), "TRL's own metrics are of the originals alone"
    assert (logged["clpo/rollout"], logged["clpo/rewrites/rescued"], logged["clpo/batch/groups"]) == (1, 2, 9)
    by_level = [logged[f"clpo/kl/{level}"] for level in ("hard", "medium", "easy")]
    assert 0 < min(by_level) < logged["clpo/kl"] < max(by_level)
    assert all(logged[f"clpo/seconds/{name}"] > 0 for name in ("solve", "rewrite", "solve_rewrites", "train"))
    assert 0 < logged["clpo/batch/padding"] < 0.5
    assert record["rewrites"][1] == {
        "difficulty": "hard",
        "question": "b/WWWW",
        "solution": "77",
        "rewrite": "rb/WRWW",
        "verdict": "accepted",
        "accuracy": 0.0,
        "rewrite_accuracy": 0.25,
        "trained": True,
        "carried_back": False,
    }
    assert [rewrite["verdict"] for rewrite in record["rewrites"]].count("empty") == 1


def test_a_rewrite_is_logged_with_its_system_message(tiny_model, tmp_path):
    trainer = scripted_trainer(tiny_model, tmp_path)
    system = [{"role": "system", "content": "Modulo 7."}]
    trainer.train_dataset = trainer.train_dataset.map(lambda row: {"prompt": system + row["prompt"]})
    trainer.train()
    assert {rewrite["system"] for rewrite in rollouts(tmp_path)[0]["rewrites"]} == {"Modulo 7."}


def test_kl_is_filed_under_the_difficulty_of_the_original(tiny_model, tmp_path):
    policy = move_off_reference(AutoModelForCausalLM.from_pretrained(tiny_model))
    trainer = scripted_trainer(policy, tmp_path, {"b/WWWW": "rb/RRRW"})
    trainer.train()
    logged = trainer.state.log_history[0]
    assert logged["clpo/kl/hard"] == pytest.approx(logged["kl"], rel=1e-3)
    assert "clpo/kl/easy" not in logged


@pytest.mark.parametrize("chat", [True, False])
def test_reward_functions_get_each_rows_own_columns_in_both_rounds(tiny_model, tmp_path, chat):
    calls = []

    async def spy(prompts, problem, tag, solution, completion_truncated, **kwargs):
        calls.append(list(zip(map(text_of, prompts), problem, tag, solution, completion_truncated, strict=True)))
        return [5.0] * len(prompts)

    script = {"a/RWWC": "ra/RRWW", "e/RRRR": None}
    arguments = {"reward_funcs": [spy, verdict], "train_dataset": dataset(script, chat).add_column("tag", [1, 2])}
    trainer = scripted_trainer(
        tiny_model, tmp_path, script, trainer=arguments, accuracy_reward_func="verdict", log_completions=True
    )
    trainer.train()
    assert calls[0][2:5] == [("Q: a/RWWC !", "a/RWWC", 1, "77", cut) for cut in (False, True)] + [
        ("Q: e/RRRR !", "e/RRRR", 2, "77", False)
    ]
    assert calls[1] == [("Q: ra/RRWW !", "ra/RRWW", 1, "77", False)] * G
    assert trainer.state.log_history[0]["clpo/accuracy"] == 5 / 8, "accuracy is the named function's alone"
    assert len(trainer._logs["prompt"]) == 8 and "ra/" not in str(trainer._logs["prompt"])


@pytest.mark.parametrize(("show", "solutions"), [(True, ["77", "77"]), (False, [None, None])])
def test_rewrite_func_is_called_by_keyword(tiny_model, tmp_path, show, solutions):
    calls = []

    def rewrite(*, questions, solutions, difficulties, **kwargs):
        calls.append((questions, solutions, difficulties))
        return ["it is 77, x/RRWW", None]

    scripted_trainer(tiny_model, tmp_path, TWO, trainer={"rewrite_func": rewrite}, rewrite_show_answer=show).train()
    assert calls == [(list(TWO), solutions, ["hard", "medium"])]
    assert [rewrite["verdict"] for rewrite in rollouts(tmp_path)[0]["rewrites"]] == ["leak", "empty"]


@pytest.mark.parametrize("returned", [["one"], "ab", [1, 2], None])
def test_a_malformed_result_of_rewrite_func_is_named(tiny_model, tmp_path, returned):
    trainer = scripted_trainer(tiny_model, tmp_path, TWO, trainer={"rewrite_func": lambda **kwargs: returned})
    with pytest.raises(TypeError, match="rewrite_func must return a list"):
        trainer.train()


def test_rejected_rewrites_are_counted_and_never_solved(tmp_path):
    def no_vowel_names(rewrite, **kwargs):
        return not rewrite.startswith("o")

    script = {"a/WWWW": "x" * 200 + "/RRWW", "b/WWWW": "b/WWWW", "c/WWWW": "o/RRWW", "d/WWWW": "<|im_end|>k/RRWW"}
    model = save_tiny_model(tmp_path / "model", max_length=128)
    trainer = scripted_trainer(model, tmp_path, script, trainer={"rewrite_checks": [no_vowel_names]})
    trainer.train()
    logged = trainer.state.log_history[0]
    for reason in ("too_long", "unchanged", "no_vowel_names", "unparseable"):
        assert logged[f"clpo/rewrites/rejected/{reason}"] == 1
    assert logged["clpo/tokens/solve_rewrites"] == 0


@pytest.mark.parametrize("chat", [True, False])
def test_the_policy_rewrites_with_its_own_settings_and_without_thinking(tmp_path, chat):
    model = save_tiny_model(tmp_path / "model", chat=chat, terse=True, max_length=160)
    questions = ["one", "two", "x" * 120]
    options = settings(
        tmp_path,
        3,
        max_completion_length=5,
        rewrite_max_completion_length=40,
        rewrite_temperature=0.9,
        simplify_template="Reword {question}",
        diversify_template="Vary {question}",
        chat_template_kwargs={"enable_thinking": True},
    )
    trainer = CLPOTrainer(
        model, lambda prompts, **kwargs: [-1.0] * len(prompts), CLPOConfig(**options), dataset(questions, chat)
    )
    calls, generate = [], trainer._sampler.backend.generate

    def spy(requests):
        texts = trainer._tokenizer.batch_decode([one.prompt_ids for one in requests], skip_special_tokens=True)
        calls.append((texts, *{one.max_tokens for one in requests}, *{one.temperature for one in requests}))
        return generate(requests)

    trainer._sampler.backend.generate = spy
    trainer.train()
    first, second, third = calls
    assert (first[1:], second[1:], third[1:]) == ((5, 1.0), (40, 0.9), (5, 1.0))
    frame = "user\n{}\nassistant\n<think>\n\n</think>\n\n" if chat else "{}"
    assert second[0] == [frame.format("Reword one"), frame.format("Reword two")]
    assert "<think>" not in str(first[0] + third[0])
    (record,) = rollouts(tmp_path)
    assert record["rewrites"][2]["verdict"] == "too_long"
    accepted = [rewrite["rewrite"] for rewrite in record["rewrites"] if rewrite["verdict"] == "accepted"]
    assert accepted and len(third[0]) == G * len(accepted)
    assert all(f"Q: {text} !" in prompt for text, prompt in zip(accepted, third[0][::G], strict=True))
    assert record["metrics"]["tokens/rewrite"] > 0


def test_math_reward_is_an_ordinary_reward_function_and_a_missing_gold_is_unscorable(tiny_model, tmp_path):
    class Answering(ScriptedTrainer):
        def completions(self, prompt_ids, places):
            texts = ["Answer: 4<|im_end|>", "so 4<|im_end|>", "Answer: 5<|im_end|>", "Answer: 4"] * 2
            return [self._tokenizer.encode(text) for text in texts], None, None

    rows = Dataset.from_dict({"prompt": ["2+2", "3+3"], "solution": ["4", None]})
    for reward, accuracy in ((math_reward, 0.25), (partial(math_reward, lenient=True), 0.5)):
        trainer = Answering(tiny_model, reward, CLPOConfig(**settings(tmp_path, 2, restructure="none")), rows)
        trainer.train()
        logged = trainer.state.log_history[0]
        assert (logged["clpo/accuracy"], logged["clpo/share/unscorable"]) == (accuracy, 0.5)


def test_an_iterable_dataset(tiny_model, tmp_path):
    stream = {"train_dataset": dataset(MIXED).to_iterable_dataset()}
    scripted_trainer(
        tiny_model, tmp_path, trainer=stream, problems=4, gradient_accumulation_steps=2, max_steps=4
    ).train()
    assert [[r["question"][0] for r in record["rewrites"]] for record in rollouts(tmp_path)] == [[*"abc"], [*"fgh"]]


@pytest.mark.parametrize("metric", [None, "pass@1"])
def test_validation_gives_pass_at_k_with_no_rewriting_or_filtering(tiny_model, tmp_path, metric):
    held_out = {"eval_dataset": dataset(["v/RWWW", "w/WWWW", "x/RRRR", "y/NNNN", "z/RRWW"])}
    options = {"eval_strategy": "steps", "eval_steps": 1, "eval_on_start": True, "metric_for_best_model": metric}
    trainer = scripted_trainer(tiny_model, tmp_path, TWO, trainer=held_out, per_device_eval_batch_size=8, **options)
    trainer.train()
    expected = {"pass@1": 7 / 16, "pass@2": (1 / 2 + 0 + 1 + 5 / 6) / 4, "pass@4": 3 / 4}
    records = [r for r in read_records(tmp_path / "_run_log.jsonl") if r["type"] == "validation"]
    assert [(r["rollout"], r["problems"], r["metrics"]) for r in records] == [
        (n, 4, pytest.approx(expected)) for n in (0, 1)
    ]
    later = trainer.evaluate()
    assert later["eval_pass@2"] == pytest.approx(expected["pass@2"])
    assert ("eval_loss" in later) == (metric is None)


def test_the_best_checkpoint_is_the_result_and_the_card_gives_its_score(tiny_model, tmp_path):
    def best_at_step_two(completions, trainer_state, tag, **kwargs):
        scores = verdict(completions)
        return scores if not tag[0] else [float(trainer_state.global_step == 2)] * len(scores)

    arguments = {
        "reward_funcs": best_at_step_two,
        "train_dataset": dataset(TWO).add_column("tag", [False] * 2),
        "eval_dataset": dataset(["v/RWWW"]).add_column("tag", [True]),
    }
    options = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_total_limit": 1}
    trainer = scripted_trainer(
        tiny_model, tmp_path, TWO, trainer=arguments, max_steps=4, load_best_model_at_end=True, **options
    )
    trainer.train()
    best = AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2").state_dict()
    assert all(torch.equal(best[name], value) for name, value in trainer.model.state_dict().items())
    trainer.create_model_card()
    card = (tmp_path / "README.md").read_text()
    assert "| `after rollout` | `2` |" in card and "| `pass@1` | `1` |" in card
    assert json.loads((tmp_path / "checkpoint-2" / "clpo_settings.json").read_text())["version"] == 1


def test_a_validation_batch_that_splits_a_group_is_refused(tiny_model, tmp_path):
    with pytest.raises(ValueError, match="per_device_eval_batch_size"):
        scripted_trainer(tiny_model, tmp_path, per_device_eval_batch_size=2).evaluate(dataset(MIXED))
