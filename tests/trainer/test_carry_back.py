"""Carry-back: which completion is carried, and the update that it makes."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl import CLPOConfig, math_reward
from clpo_trl._runs.log import read_records
from tests.oracle import expected_groups, train_by_hand
from tests.scripted import (
    MIXED,
    G,
    Script,
    ScriptedTrainer,
    dataset,
    move_off_reference,
    relative_error,
    scripted_trainer,
    settings,
    weights,
)

SCRIPT = MIXED | {"i/WWWW": "ri/RRRR", "j/WWWW": "rj/WWWW"}
CARRIED = {"b/WWWW": "rb/WRWW", "h/WWWW": "rh/RRRW", "i/WWWW": "ri/RRRR"}


def as_under_vllm(trainer):
    """Report each sample's exact log-probabilities, as a perfect engine would."""

    @torch.no_grad()
    def generate(prompt_ids, places):
        completions, reported = Script.completions(trainer, prompt_ids, places)[0], []
        for prompt, ids in zip(prompt_ids, completions, strict=True):
            logits = trainer.model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
            reported.append(logits.log_softmax(-1)[range(len(ids)), ids].tolist())
        return completions, reported, None

    trainer.completions = generate


@pytest.mark.parametrize("vllm", [False, True])
def test_a_carried_completion_is_trained_under_the_originals_prompt_at_full_weight(tiny_model, tmp_path, vllm):
    reference, policy = (AutoModelForCausalLM.from_pretrained(tiny_model) for _ in range(2))
    start, groups = weights(move_off_reference(policy)), expected_groups(SCRIPT) + [(q, 0.3) for q in CARRIED]
    expected, _ = train_by_hand(policy, reference, AutoTokenizer.from_pretrained(tiny_model), [groups], carried=CARRIED)
    trainer = scripted_trainer(policy, tmp_path, SCRIPT, carry_back=True)
    if vllm:
        as_under_vllm(trainer)
    trainer.train()
    assert relative_error(start, weights(trainer.model), expected) < 1e-5
    assert ("sampling/importance_sampling_ratio/mean" in trainer.state.log_history[0]) == vllm

    rollout = list(read_records(tmp_path / "_run_log.jsonl"))[1]
    assert {r["question"]: r["rewrite"] for r in rollout["rewrites"] if r["carried_back"]} == CARRIED
    assert (rollout["metrics"]["rewrites/carried_back"], rollout["metrics"]["share/unsolved"]) == (3, 0.4)


@pytest.mark.parametrize(
    ("answers", "carried"),
    [("77 1 2 3", 1), ("77 5 5 3", 0), ("77 5 5 5", 0), ("77 77 5 5", 1), ("77 no no no", 1), ("1 2 3 4", 0)],
)
def test_a_rewrite_whose_completions_agree_on_another_answer_is_not_carried(tiny_model, tmp_path, answers, carried):
    class Answering(ScriptedTrainer):
        def completions(self, prompt_ids, places):
            given = answers.split() if "reworded" in self._tokenizer.decode(prompt_ids[0]) else ["0"] * G
            texts = ["No idea." if answer == "no" else f"Answer: {answer}" for answer in given]
            return [[*self._tokenizer.encode(text), self._tokenizer.eos_token_id] for text in texts], None, None

    config = CLPOConfig(**settings(tmp_path, 1, carry_back=True))
    trainer = Answering(tiny_model, math_reward, config, dataset(["q"]), rewrite_func=lambda **kwargs: ["reworded"])
    trainer.train()
    log = trainer.state.log_history[0]
    assert (log["clpo/rewrites/carried_back"], log["clpo/batch/originals"]) == (carried, carried)
