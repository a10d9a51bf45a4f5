"""The methods of the paper's table, and the options past it: their updates, their requests and their records."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from clpo_trl import CLPOConfig, CLPOTrainer, InputError
from clpo_trl._runs.log import FILE_NAME, read_records
from tests import by_hand
from tests.by_hand import CASES, REFINED
from tests.distributed.launched import start_model
from tests.scripted import dataset, relative_error, settings, verdict, weights


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    done = {}

    def result(case):
        if case not in done:
            folder = tmp_path_factory.mktemp("method")
            trainer, asked = by_hand.train(case, start_model(tiny_model, lora=False), folder, log_completions=True)
            done[case] = trainer, asked, list(read_records(folder / FILE_NAME))[1]
        return done[case]

    return result


@pytest.mark.parametrize("case", CASES)
def test_the_update_is_the_methods_equation(tiny_model, trained, case):
    policy = start_model(tiny_model, lora=False)
    expected, outside = by_hand.expected_weights(case, policy, AutoTokenizer.from_pretrained(tiny_model))
    assert relative_error(weights(policy), weights(trained(case)[0].model), expected) < 2e-5
    assert outside > 0, "a clip, or the lack of one, would not show"


def test_cross_entropy_is_over_the_whole_vocabulary_whatever_the_sampler_left(tiny_model, trained, tmp_path):
    class Greedy(by_hand.Scripted):
        def completions(self, *arguments):
            texts = super().completions(*arguments)[0]
            return texts, [[0.0] * len(ids) for ids in texts], [[[token] for token in ids] for ids in texts]

    start = weights(policy := start_model(tiny_model, lora=False))
    trainer, _ = by_hand.train("citl-ft", policy, tmp_path, kind=Greedy)
    assert relative_error(start, weights(trainer.model), weights(trained("citl-ft")[0].model)) < 1e-6


@pytest.mark.parametrize("corrected", [False, True])
def test_cross_entropy_runs_the_sampling_policy_only_for_a_kl_term_that_reads_it(tiny_model, tmp_path, corrected):
    class Watched(by_hand.Scripted):
        def compute_loss(self, model, batch, **options):
            seen.add(batch.old_log_probs is not None)
            return super().compute_loss(model, batch, **options)

    seen = set()
    by_hand.train("raft", tiny_model, tmp_path, kind=Watched, beta=0.1, use_bias_correction_kl=corrected)
    assert seen == {corrected}


def test_a_mean_over_prompts_leaves_the_rewriters_own_mean_alone(tiny_model, tmp_path):
    class Rewriter(by_hand.Scripted):
        def compute_loss(self, model, batch, **options):
            return super().compute_loss(model, batch, **options) * batch.rewriting

    plain, by_prompt = (
        weights(
            by_hand.train("train the rewriter", tiny_model, tmp_path / str(its), kind=Rewriter, average_by_prompt=its)[
                0
            ].model
        )
        for its in (False, True)
    )
    assert relative_error(weights(AutoModelForCausalLM.from_pretrained(tiny_model)), by_prompt, plain) < 1e-6


def test_traces_outlast_remove_unused_columns(tiny_model, tmp_path):
    trainer, _ = by_hand.train("luffy", tiny_model, tmp_path, remove_unused_columns=True)
    assert trainer.state.log_history[1]["clpo/guests/trained"] == 3


def test_an_adapter_trains_its_rewriter_alike(tiny_model, tmp_path):
    policy, case = start_model(tiny_model, lora=True), "train the rewriter"
    start, (expected, _) = (
        weights(policy),
        by_hand.expected_weights(case, policy, AutoTokenizer.from_pretrained(tiny_model)),
    )
    assert relative_error(start, weights(by_hand.train(case, policy, tmp_path)[0].model), expected) < 2e-5


@pytest.mark.parametrize("case", CASES)
def test_the_budget_counts_each_token_that_the_policy_wrote(tiny_model, tmp_path, monkeypatch, case):
    generate, written = by_hand.Scripted.completions, []

    def counting(*arguments):
        result = generate(*arguments)
        written.extend(map(len, result[0]))
        return result

    monkeypatch.setattr(by_hand.Scripted, "completions", counting)
    sizes = {"per_device_train_batch_size": 24, "gradient_accumulation_steps": 1, "num_iterations": 1}
    trainer, _ = by_hand.train(case, tiny_model, tmp_path, max_generated_tokens=1, **sizes)
    metrics = list(read_records(tmp_path / FILE_NAME))[1]["metrics"]
    assert trainer.state.global_step == 1
    assert metrics["generated_tokens"] == sum(written) == sum(n for k, n in metrics.items() if k.startswith("tokens/"))


@pytest.mark.parametrize(
    ("case", "fates"),
    [
        ("luffy", {"trained": 3, "wrong": 1, "rejected/empty": 2}),
        ("critique-ft", {"trained": 20, "rejected/cut_off": 4}),
        ("refinement-ft", {"trained": 4, "wrong": 4, "rejected/copies_gold": 5, "rejected/mentions_critique": 3}),
        (
            "critique-grpo-simple",
            {"trained": 1, "spare": 1, "wrong": 3, "rejected/copies_gold": 4, "rejected/mentions_critique": 2},
        ),
    ],
)
def test_the_log_says_what_became_of_each_guest(trained, case, fates):
    record = trained(case)[2]
    logged = {name.removeprefix("guests/"): n for name, n in record["metrics"].items() if "guests/" in name and n}
    assert logged == fates | {"asked": sum(fates.values())}
    assert sorted(guest["fate"] for guest in record["guests"]) == sorted(f for f, n in fates.items() for _ in range(n))


def test_what_the_critic_and_the_refiner_are_told(trained):
    _, critiques, refinements = trained("critique-grpo-cot")[0].requests
    assert len(critiques) == len(refinements) == 11, "each wrong sample of the three unsolved problems"
    assert all("The answer is 77." in text and text.endswith("<think>\n\n</think>\n\n") for text in critiques)
    assert "<critique>Step 0 is bad.</critique>" in refinements[0] and "77" not in refinements[0]
    assert refinements[0].startswith("<|im_start|>user\nQ: b/WWWW\n") and refinements[0].endswith(
        " !<|im_end|>\n<|im_start|>assistant\n"
    )
    assert "<critique>The attempt is wrong. The answer is 77.</" in trained("critique-grpo-simple")[0].requests[1][0]
    assert "<critique>Step 0 of b is bad.</critique>" in trained("critique-grpo by the teacher")[0].requests[1][0]


def test_the_gold_is_kept_from_those_who_must_not_see_it(tiny_model, tmp_path, trained):
    assert not any("77" in str(messages) for messages in trained("critique-ft")[1])
    hidden, _ = by_hand.train("critique-grpo-cot", tiny_model, tmp_path, critique_show_answer=False)
    assert not any("77" in text for texts in hidden.requests for text in texts)
    config = CLPOConfig(**settings(tmp_path, 1, train_rewriter=True, rewrite_max_completion_length=2))
    trainer, sample = CLPOTrainer(tiny_model, lambda prompts, **_: [-1.0] * len(prompts), config, dataset(["q"])), []
    generate = trainer._sampler.backend.generate
    trainer._sampler.backend.generate = lambda asked: sample.extend(one.prompt_ids for one in asked) or generate(asked)
    trainer.train()
    request = trainer._tokenizer.decode(sample[-1])
    assert "Rewrite this problem" in request and "77" not in request


def test_the_teacher_is_given_each_problems_own_prompt_for_a_trace(trained):
    _, asked, record = trained("luffy by the teacher")
    assert sorted(messages[0]["content"] for messages in asked) == [f"Q: {question} !" for question in REFINED]
    assert (record["metrics"]["teacher/completion_tokens"], record["metrics"]["accuracy"]) == pytest.approx((18, 1 / 3))


def test_the_rates_of_leaks_and_drift_count_every_attempt(trained):
    metrics = trained("train the rewriter")[2]["metrics"]
    assert [metrics[f"rewrites/{name}"] for name in ("leak_rate", "drift_rate", "credited")] == [1 / 7, 0, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sft"}, "method='sft' is not a valid value"),
        ({"method": "critique_ft"}, "method=critique_ft needs a teacher"),
        ({"method": "luffy", "trace_source": "teacher"}, "trace_source=teacher needs a teacher"),
        ({"method": "citl_ft", "critic": "teacher"}, "critic=teacher needs a teacher"),
        ({"method": "luffy"}, "needs a `trace` column"),
        ({"method": "raft", "carry_back": True}, "carry_back=True would do nothing under method=raft"),
        ({"method": "rewrite_first", "restructure": "none"}, "restructure=none would do nothing under"),
        ({"method": "critique_ft", "critic": "fixed"}, "critic='fixed' is not a valid value"),
        ({"replay": True}, "replay needs a cross-entropy loss"),
        ({"critic": "fixed"}, "critic=fixed would do nothing under method=clpo"),
        ({"method": "luffy", "use_vllm": True, "top_k": 20}, "method=luffy does not work with top_p"),
        ({"resample": True, "restructure": "none"}, "restructure is none"),
        ({"resample": True, "carry_back": True}, "no resample"),
        ({"train_rewriter": True, "restructure": "none"}, "train_rewriter needs rewrites by the policy"),
        ({"train_rewriter": True, "simplify_template": "{question} {answer}"}, "would learn to leak"),
        ({"method": "citl_ft", "critique_max_completion_length": 0}, "must be above 0"),
    ],
)
def test_what_is_refused_before_any_model_loads(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        CLPOTrainer("no/such-model", verdict, CLPOConfig(**settings(tmp_path, 6, **options)), dataset(REFINED))
