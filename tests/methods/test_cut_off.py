"""Long is not hard: `restructure_cut_off`, and `method: prefix`."""

import ast
import statistics

import pytest
import torch
from transformers import AutoModelForCausalLM

from clpo_trl import CLPOConfig, CLPOTrainer, InputError
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl.methods import prefix
from tests.oracle import log_probs
from tests.rig.chat_server import chat_server, completion
from tests.scripted import G, dataset, relative_error, scripted_trainer, settings, weights

SCRIPT = dict.fromkeys(("a/CCCC", "b/RCCC", "c/CCWC", "d/WWWW", "e/RRCC", "f/NCCC"), "r/RWWW")


@pytest.mark.parametrize(("cut_off", "rewritten"), [(True, "abcdef"), (False, "cd")])
def test_a_problem_whose_only_failures_were_cut_off(tiny_model, tmp_path, cut_off, rewritten):
    scripted_trainer(tiny_model, tmp_path, SCRIPT, restructure_cut_off=cut_off).train()
    record = list(read_records(tmp_path / FILE_NAME))[1]
    assert "".join(its["question"][0] for its in record["rewrites"]) == rewritten
    assert (record["metrics"]["failed/wrong"], record["metrics"]["failed/cut_off"]) == (5, 15)


TRACES = {"solved": "Right", "helped": "Right 6789", "misled": "Wrong 6789", "bare": None, "long": "Right" * 9}


@pytest.mark.parametrize("source", ["column", "teacher"])
def test_an_unsolved_problem_goes_on_from_a_right_trace_which_is_not_trained_on(tiny_model, tmp_path, source):
    def reward(problem, prompts, completions, completion_ids, **columns):
        texts = [its[0]["content"] for its in completions]
        rewards = [
            float(text == TRACES[name] != TRACES["misled"] or (n % 2 and (name == "solved" or text[:5] == "Right")))
            for n, (name, text) in enumerate(zip(problem, texts, strict=True))
        ]
        seen.extend(zip(problem, prompts, texts, completion_ids, rewards, strict=True))
        return rewards

    seen, rows = [], dataset(TRACES)
    rows = rows.add_column("trace", list(TRACES.values())) if source == "column" else rows
    with chat_server(lambda text: completion(TRACES.get(text[3:-2]) or "")) as (teacher, _):
        options = {"method": "prefix", "trace_source": source, "max_completion_length": 12, "beta": 0.0}
        config = CLPOConfig(**settings(tmp_path, 5, hard_kl_scale=1.0, **options, **teacher))
        trainer = CLPOTrainer(tiny_model, reward, config, rows)
        policy, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_model).double(), trainer.processing_class
        start = weights(policy)
        trainer.train()
    helped = seen[-G:]
    assert [(name, text[:5]) for name, _, text, *_ in helped] == [("helped", "Right")] * G
    assert max(len(its[3]) for its in helped) == 12, "the prefix counts towards the limit"
    metrics = list(read_records(tmp_path / FILE_NAME))[1]["metrics"]
    assert [metrics[f"prefixes/{name}"] for name in ("asked", "given", "rescued")] == [4, 1, 1]
    assert metrics["tokens/solve_prefixes"] == sum(len(its[3]) - 5 for its in helped)

    terms = []
    for group, given in ((seen[:G], 0), (helped, 5)):
        rewards = [its[4] for its in group]
        for _, chat, _, ids, value in group:
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            advantage = (value - statistics.mean(rewards)) / (statistics.stdev(rewards) + 1e-4)
            terms.append(advantage * log_probs(policy, prompt + ids[:given], ids[given:]))
    torch.cat(terms).mean().backward()
    expected = {name: weight.detach() + 0.1 * weight.grad for name, weight in policy.named_parameters()}
    assert relative_error(start, weights(trainer.model), expected) < 2e-5


@pytest.mark.parametrize("options", [{"prefix_share": 1.0}, {"prefix_share": 0}, {"trace_source": "file"}])
def test_its_options_are_checked(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        CLPOConfig(**settings(tmp_path, method="prefix", **options))


def test_it_needs_only_the_public_interface():
    with open(prefix.__file__) as file:
        modules = {node.module for node in ast.walk(ast.parse(file.read())) if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("clpo")} == {"clpo_trl", "clpo_trl.methods"}
