"""`interrupt_at`, with real sampling: what is inserted, what is trained on and counted, and where it holds."""

import copy
import json
import math
import statistics
from itertools import product

import pytest
import torch
from transformers import AutoModelForCausalLM

from clpo_trl import CLPOConfig, CLPOTrainer, InputError, evaluate, report
from clpo_trl._grading import grade
from clpo_trl._prompts import token_ids
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._sampling.engine import Output, Request
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.reader import Reader
from clpo_trl.methods._choice import built_in, options_of
from tests.cli import clpo, small_run
from tests.report.logs import figures_of
from tests.rewards import coin
from tests.rig.chat_server import chat_server, completion
from tests.scripted import G, dataset, move_off_reference, relative_error, settings, weights
from tests.tiny import tiny_tokenizer
from tests.trainer.test_templates import ASKED, MARKS, TEMPLATES, of_family, tokenizer_for

pytestmark = pytest.mark.filterwarnings("ignore:Unfeasible length")

AT, LIMIT, TEXT = 3, 12, "</think>So:"
INTERRUPTED = {"interrupt_at": AT, "interrupt_text": TEXT, "max_completion_length": LIMIT}
QUESTIONS = [f"What is {n} + 100?" for n in range(6)]
SO = tiny_tokenizer().encode("So:")
OPEN, CLOSE = tiny_tokenizer().encode("<think></think>")


def inserted_in(ids):
    """A random model seldom opens its thinking, and only then is there any to close."""
    marks = [token for token in ids[:AT] if token in (OPEN, CLOSE)]
    return [] if len(ids) <= AT else [CLOSE, *SO] if marks[-1:] == [OPEN] else SO


def logged(folder, kind):
    return [record for record in read_records(folder / FILE_NAME) if record["type"] == kind]


class Watching:
    __name__ = "coin"

    def __init__(self):
        self.seen = []

    def __call__(self, prompts, completion_ids, completion_truncated, **columns):
        rewards = coin(completion_ids)
        self.seen += zip(prompts, completion_ids, rewards, completion_truncated, strict=True)
        return rewards


def by_hand(policy, reference, tokenizer, seen, loss):
    """Two updates of one rollout in float64. The model reads the inserted tokens, and no term is about them."""
    policy, reference = copy.deepcopy(policy).double(), copy.deepcopy(reference).double()
    sampler, groups = copy.deepcopy(policy), [seen[start : start + G] for start in range(0, len(seen), G)]
    groups = [group for group in groups if len({reward for _, _, reward, _ in group}) > 1]

    def own(model, chat, ids):
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        logs = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        return torch.stack([logs[t, token] for t, token in enumerate(ids) if not AT <= t < AT + len(inserted_in(ids))])

    def terms(group):
        rewards = [reward for _, _, reward, _ in group]
        spread = statistics.stdev([its[2] for one in groups for its in one] if loss == "cispo" else rewards)
        for chat, ids, reward, _ in group:
            advantage, now = (reward - statistics.mean(rewards)) / (spread + 1e-4), own(policy, chat, ids)
            ratio, gap = (now - own(sampler, chat, ids).detach()).exp(), own(reference, chat, ids).detach() - now
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            gain = ratio.detach().clamp(max=1.1) * advantage * now if loss == "cispo" else gain
            yield gain - 0.5 * (gap.exp() - gap - 1)

    for _ in range(2):
        rows = [list(terms(group)) for group in groups]
        parts = {
            "dapo": [torch.cat([row for group in rows for row in group])],
            "grpo": [row for group in rows for row in group],
            "cispo": [torch.cat(group) for group in rows],
        }
        objective = torch.stack([part.mean() for part in parts[loss]]).mean()
        for weight, gradient in zip(
            policy.parameters(), torch.autograd.grad(objective, policy.parameters()), strict=True
        ):
            weight.data += 0.1 * gradient
    return weights(policy)


SCALERL = {"epsilon_high": 1.1, "scale_rewards": "batch", "average_by_prompt": True}


@pytest.mark.parametrize(("loss", "options"), [("dapo", {}), ("grpo", {}), ("cispo", SCALERL)])
def test_the_update_is_its_equation_and_only_the_models_tokens_count(
    terse_model, tmp_path, either_passes, loss, options
):
    options = options | {"loss_type": loss, "restructure": "none", "hard_kl_scale": 1.0, "num_iterations": 2}
    config = CLPOConfig(**settings(tmp_path, len(QUESTIONS), max_steps=2, **INTERRUPTED, **options))
    trainer = CLPOTrainer(terse_model, reward := Watching(), config, dataset(QUESTIONS))
    move_off_reference(trainer.model)
    policy, reference = (AutoModelForCausalLM.from_pretrained(terse_model) for _ in range(2))
    move_off_reference(policy)
    trainer.train()
    expected = by_hand(policy, reference, trainer.processing_class, reward.seen, loss)
    assert relative_error(weights(policy), weights(trainer.model), expected) < 2e-5

    forced = [(ids, reward) for _, ids, reward, _ in reward.seen if len(ids) > AT]
    assert 0 < len(forced) < len(reward.seen)
    texts = [inserted_in(ids) for ids, _ in forced]
    assert all(ids[AT:-1][: len(its)] == its and len(ids) <= LIMIT for (ids, _), its in zip(forced, texts, strict=True))
    (metrics,) = (record["metrics"] for record in logged(tmp_path, "rollout"))
    assert metrics["generated_tokens"] == sum(len(its[1]) for its in reward.seen) - sum(map(len, texts))
    right = sum(reward > 0 for _, reward in forced)
    assert (metrics["forced/answers"], metrics["forced/right"]) == (len(forced), right)
    assert metrics["failed/cut_off"] == len(forced) - right
    assert metrics["failed/wrong"] == sum(len(ids) <= AT and reward < 0 for _, ids, reward, _ in reward.seen)


@pytest.mark.parametrize("method", built_in())
def test_every_method_forces_its_solutions_alone_and_trains_on_no_inserted_token(terse_model, tmp_path, method):
    class Watched(CLPOTrainer):
        def compute_loss(self, model, batch, **options):
            for row, mask in zip(batch.rows, batch.mask, strict=True):
                start, inserted = len(row.sample.prompt_ids) - 1, row.sample.inserted
                assert mask.sum() == row.sample.length and not mask[start:][list(inserted)].any()
                trained.append(bool(inserted))
            return super().compute_loss(model, batch, **options)

    short = {"critique_max_completion_length": 8, "rewrite_max_completion_length": 8}
    short = {name: value for name, value in short.items() if name in options_of(built_in()[method])}
    short |= {"critique_show_answer": False} if "critique_show_answer" in options_of(built_in()[method]) else {}
    rows, trained = dataset(QUESTIONS).add_column("trace", [f"So {n}" for n in range(6)]), []
    with chat_server(lambda text: completion("No.")) as (teacher, _):
        options = settings(tmp_path, 6, method=method, max_steps=2, **INTERRUPTED, **short, **teacher)
        trainer = Watched(terse_model, coin, CLPOConfig(**options), rows)
        sample, written = trainer._sampler.sample, []
        trainer._sampler.sample = lambda orders: [
            written.extend(its * (not order.is_solution)) or its
            for order, its in zip(orders, sample(orders), strict=True)
        ]
        trainer.train()
    assert logged(tmp_path, "rollout")[0]["metrics"]["forced/answers"] > 0
    assert trained and any(trained) == (method != "critique_ft"), "which trains on the teacher's words"
    assert not any(its.inserted for its in written)


def test_replay_keeps_no_forced_answer(terse_model, tmp_path):
    config = CLPOConfig(**settings(tmp_path, 6, method="raft", replay=True, **INTERRUPTED))
    trainer = CLPOTrainer(terse_model, lambda prompts, **_: [1.0] * len(prompts), config, dataset(QUESTIONS))
    trainer.train()
    (kept,) = trainer._run.replay.rollouts
    assert kept and all(len(row.sample.token_ids) <= AT for row in kept)


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_familys_thinking_is_closed_once_and_only_if_it_is_open(name):
    tokenizer, (opener, closer, _) = tokenizer_for(name), of_family(MARKS, name)
    reader, (prompt,) = Reader(tokenizer, []), token_ids(tokenizer, [ASKED], None)
    thought = ("" if tokenizer.decode(prompt).rstrip().endswith(opener.strip()) else opener) + "Answer: 5, or"
    texts = (None, " Answer:", "Enough.</think>", "Enough.</think>Answer:")
    for text, begun in product(texts, (thought, f"{thought}{closer}Well,")):
        ids = tokenizer.encode(begun, add_special_tokens=False)
        ids += Interruption(reader, 1, text, None).inserted_after(prompt, ids)
        answer = " 4" if tokenizer.decode(ids).endswith(":") else "Answer: 4"
        read = reader.text(prompt, ids + tokenizer.encode(answer, add_special_tokens=False))
        assert grade(read, "4").right and read.count("</think>") == 1


def engine_of(calls, end):
    """It writes sevens, and ends a prompt that starts with 0 at once."""

    def generate(requests):
        calls.append(list(requests))
        tokens = [[7] * one.max_tokens if one.prompt_ids[0] else [end] for one in requests]
        return reversed(list(enumerate(Output(ids, [-1.0] * len(ids), [[7]] * len(ids)) for ids in tokens)))

    return generate


@pytest.mark.parametrize("batch", [0, 1, 2, 9])
def test_the_parts_of_a_sample_are_joined_in_whatever_batches_they_are_drawn(batch):
    reader, calls = Reader(tokenizer := tiny_tokenizer(), []), []
    usual = Request([1], LIMIT, 1.0, 5)
    requests = [usual, usual._replace(prompt_ids=[0]), usual._replace(is_solution=False), usual._replace(max_tokens=5)]
    found = dict(
        Interruption(reader, AT, TEXT, LIMIT).generate(engine_of(calls, tokenizer.eos_token_id), requests, batch)
    )
    forced, ended, reply, cramped = (found[place] for place in range(4))
    assert forced.token_ids == [7] * AT + SO + [7] * 6 and forced.inserted == range(AT, AT + len(SO))
    assert [math.isnan(its) for its in forced.log_probs] == [not its for its in forced.candidates]
    assert [t for t, its in enumerate(forced.candidates) if not its] == list(forced.inserted)
    assert [(len(its.token_ids), bool(its.inserted)) for its in (ended, reply, cramped)] == [(1, 0), (12, 0), (5, 0)]
    rests = [one for call in calls for one in call if len(one.prompt_ids) > 1]
    assert len(rests) == 2 and usual.seed not in {one.seed for one in rests}


def test_an_engine_that_takes_up_new_requests_gives_each_answer_before_it_starts_many_more_samples():
    def generate(requests):
        for place, request in enumerate(requests):
            started.append(request)
            yield place, Output([7] * request.max_tokens)

    started, interruption = [], Interruption(Reader(tiny_tokenizer(), []), AT, TEXT, LIMIT)
    ended = [(place, len(started)) for place, _ in interruption.generate(generate, [Request([1], LIMIT, 1, 0)] * 6, 2)]
    assert ended == [(0, 3), (1, 4), (2, 7), (3, 8), (4, 11), (5, 12)]


def test_after_a_prefix_the_answer_keeps_its_room():
    interruption = Interruption(Reader(tiny_tokenizer(), []), 6, TEXT, LIMIT)
    ((_, output),) = interruption.generate(engine_of([], 0), [Request([1], LIMIT - 4, 1.0, 0)])
    assert output.inserted == range(2, 2 + len(SO)) and len(output.token_ids) == LIMIT - 4


@pytest.mark.parametrize(
    ("begun", "rest", "right"),
    [
        ("So.\nAnswer: 4", "2", True),
        ("So \\boxed{4", "2}", True),
        ("So.\nAnswer:", " 42", True),
        ("Answer: 41\nNo, since 6 x", " 42", True),
        ("6 x 7 = 42, and then we", "", False),
        ("6 x 7 = 42, and then we", " .", False),
        ("6 x 7 = 42, and then we", "\n\n**Answer:** …", False),
    ],
)
def test_an_interruption_neither_spoils_an_answer_nor_makes_one(begun, rest, right):
    def generate(requests):
        return [(0, Output(tokenizer.encode(texts.pop(0))))]

    reader, texts = Reader(tokenizer := tiny_tokenizer(), []), [begun, f"{rest}<|im_end|>"]
    ((_, output),) = Interruption(reader, len(begun), None, 99).generate(generate, [Request([1], 99, 1.0, 0)])
    text, cut_off = reader.text([1], output.token_ids), reader.is_cut_off(output, ())
    assert grade(text, "42", lenient=True, truncated=cut_off).right == right


@pytest.mark.parametrize("shown", [True, False])
def test_a_forced_refinement_could_copy_the_gold_that_its_critic_saw(terse_model, tmp_path, shown):
    options = {"method": "refinement_ft", "critic": "fixed", "critique_show_answer": shown, "log_completions": True}
    CLPOTrainer(
        terse_model, coin, CLPOConfig(**settings(tmp_path, 6, **INTERRUPTED, **options)), dataset(QUESTIONS)
    ).train()
    fates = {guest["fate"] for guest in logged(tmp_path, "rollout")[0]["guests"] if "So:" in guest["text"]}
    assert fates == ({"rejected/cut_off"} if shown else {"trained", "wrong"})


def test_a_failure_of_the_final_score_leaves_a_finished_run(capsys, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(CLPOTrainer, "score_with_room", lambda self: 1 / 0)
    code, _, err = clpo(capsys, "train", *small_run(tiny_model, tmp_path, validation_size=0.1, **INTERRUPTED))
    assert code == 0 and "could not be scored" in err
    assert all((tmp_path / name).exists() for name in ("_finished", "README.md", "model.safetensors"))


def test_a_process_that_leaves_the_server_to_another_makes_as_many_calls():
    calls, interruption = [[], []], Interruption(Reader(tiny_tokenizer(), []), AT, TEXT, LIMIT)
    assert not list(interruption.generate(lambda _: calls.pop(), [Request([1], LIMIT, 1.0, 0)])) and not calls


def test_a_forced_answer_may_be_a_symbol():
    reader = Reader(tokenizer := tiny_tokenizer(), [])
    assert not reader.says_nothing(SO, tokenizer.encode(" ∞")) and reader.says_nothing(SO, tokenizer.encode("So: ?"))


def test_a_process_with_no_request_makes_as_many_calls_as_the_others():
    calls = []
    assert not list(Interruption(Reader(tiny_tokenizer(), []), AT, TEXT, LIMIT).generate(engine_of(calls, 0), []))
    assert calls == [[], []]


def test_a_stop_string_in_the_inserted_text_does_not_end_the_answer(tiny_model, tmp_path):
    options = INTERRUPTED | {"max_completion_length": 9, "generation_kwargs": {"stop": ["So:"], "min_new_tokens": 9}}
    config = CLPOConfig(**settings(tmp_path, 6, restructure="none", **options))
    CLPOTrainer(tiny_model, reward := Watching(), config, dataset(QUESTIONS)).train()
    assert {(len(ids), cut_off) for _, ids, _, cut_off in reward.seen} == {(9, True)}


def test_validation_is_interrupted_and_the_final_score_has_room(tiny_model, tmp_path):
    options = {"generation_kwargs": {"min_new_tokens": 99}, "per_device_eval_batch_size": 8, "restructure": "none"}
    config = CLPOConfig(**settings(tmp_path, 6, drop_validation_copies=False, **INTERRUPTED, **options))
    trainer = CLPOTrainer(tiny_model, reward := Watching(), config, dataset(QUESTIONS), {"some": dataset("abc")})
    trainer.evaluate()
    assert {(len(ids), ids[AT:][: len(SO)] == SO) for _, ids, *_ in reward.seen} == {(LIMIT, True)}
    reward.seen.clear()
    scores = trainer.score_with_room()
    assert {(len(ids), ids[AT:][: len(SO)] == SO) for _, ids, *_ in reward.seen} == {(2 * LIMIT, False)}
    assert scores["some_pass@1"] == pytest.approx(statistics.mean(its[2] > 0 for its in reward.seen))


def test_a_command_goes_from_training_to_an_evaluation_and_a_report(capsys, tiny_model, tmp_path):
    run = tmp_path / "run"
    code, out, err = clpo(capsys, "train", *small_run(tiny_model, run, validation_size=0.1, **INTERRUPTED))
    assert code == 0, err
    (final,) = logged(run, "with_room")
    assert f"no interruption: pass@1 {final['metrics']['pass@1']:.1%}" in out and "| forced answers " in out
    assert "with room to finish" in (run / "README.md").read_text()
    figures, first = figures_of(report(run).path.read_text()), logged(run, "rollout")[0]["metrics"]
    assert figures["chart-forced"]["data"][0]["y"][0] == pytest.approx(first["forced/right"] / first["forced/answers"])
    share = first["failed/cut_off"] / (first["failed/cut_off"] + first["failed/wrong"])
    assert figures["chart-failed"]["data"][0]["y"][0] == pytest.approx(share)

    (data := tmp_path / "sums.jsonl").write_text(json.dumps({"problem": "What is 1 + 1?", "answer": 2}))

    def scored(folder, **options):
        found = evaluate(run, benchmarks=[str(data)], output_dir=tmp_path / folder, backend="transformers", **options)
        samples = list(map(json.loads, (tmp_path / folder / "samples.jsonl").read_text().splitlines()[1:]))
        return found["benchmarks"]["sums"].get("forced"), [its for its in samples if its["forced"]]

    count, forced = scored("as trained")
    assert count == len(forced) > 0
    assert all("So:" in its["completion"] and its["tokens"] <= LIMIT - len(SO) for its in forced)
    assert scored("never", interrupt_at=0) == scored("with room", max_completion_length=24) == (None, [])
    assert scored("later", max_completion_length=24, interrupt_at=9)[0]
    with pytest.raises(InputError, match="interrupt_at was 3, and is now None"):
        scored("as trained", interrupt_at=0)
    with pytest.raises(InputError, match="leaves no room"):
        scored("too late", interrupt_at=11)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interrupt_at": 0}, "interrupt_at must"),
        ({"interrupt_text": "So:"}, "interrupt_at tokens, which is not set"),
        (INTERRUPTED | {"interrupt_at": 7}, "4 tokens are inserted. Lower it to 6"),
        (INTERRUPTED | {"vllm_structured_outputs_regex": "[0-9]+"}, "grammar"),
        ({"average_by_prompt": True, "loss_type": "grpo"}, "an average of its own"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(capsys, tiny_model, tmp_path, options, message):
    code, out, err = clpo(capsys, "train", *small_run(tiny_model, tmp_path, **options))
    assert code == 2 and message in err and "Loading" not in out
