"""The command in this process, on the tiny model with transformers, or on a script in place of the engine."""

import errno
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clpo_trl._commands.eval import main
from clpo_trl._errors import InputError
from clpo_trl._evaluation.run import evaluate
from clpo_trl._evaluation.samples import claim
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._text import problem_id
from tests.evaluation.outputs import completions, results, sample_rows


@pytest.fixture
def script(monkeypatch):
    """Replaces the engine by `script.reply(right_answer, call)`, and keeps the prompts and limits it was sent."""
    from clpo_trl._evaluation.sampling import draw
    from clpo_trl._sampling.engine import Output
    from tests.tiny import tiny_tokenizer

    tokenizer = tiny_tokenizer()

    def generate(job, requests):
        for place, request in enumerate(requests):
            prompt = tokenizer.decode(request.prompt_ids)
            text = generate.reply(int(re.search(r"(\d+) \+ 1", prompt)[1]) + 1, len(generate.calls))
            generate.calls.append((prompt, request.max_tokens))
            yield place, Output(tokenizer.encode(text))

    generate.calls, generate.reply = [], lambda answer, call: f"Answer: {answer}<|im_end|>"
    monkeypatch.setattr(draw, "with_transformers", generate)
    return generate


@pytest.fixture
def model_copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def test_results_and_regrading(run_eval, script, tmp_path, capsys):
    forms = ["Answer: {}<|im_end|>", "Answer: 7<|im_end|>", "Answer: {}", "It makes {} in all<|im_end|>"]
    script.reply = lambda answer, call: forms[call % 4].format(answer)
    folder = run_eval("-n", 4)
    found = results(folder)
    entry = found["benchmarks"]["sums"]
    assert (found["format"], found["version"], entry["problems"], entry["samples"]) == ("clpo-eval", 1, 3, 4)
    assert [entry[f"pass@{k}"] for k in (1, 2, 3, 4)] == [0.25, 0.5, 0.75, 1]
    assert (entry["cut_off"], entry["unanswered"], list(entry["right_by_problem"].values())) == (0.25, 0.25, [1, 1, 1])
    assert re.search(r"sums +3 +4 +25.0 \[[\d.]+, [\d.]+\] +50.0 +100.0 .* 25.0 +25.0\n", capsys.readouterr().out)
    grades = [json.loads(line)["verdict"] for line in (folder / "grades.jsonl").read_text().splitlines()]
    assert grades == ["right", "wrong", "cut_off", "unanswered"] * 3

    main(["--samples", str(folder / "samples.jsonl"), "--output_dir", str(tmp_path / "again")])
    assert results(tmp_path / "again") == found
    main(["--samples", str(folder), "--output_dir", str(tmp_path / "again"), "--lenient"])
    assert results(tmp_path / "again")["benchmarks"]["sums"]["pass@1"] == 0.5
    with pytest.raises(InputError, match="holds another evaluation"):
        main(["--samples", str(folder), "--output_dir", str(run_eval(folder="other"))])


def test_the_model_is_prompted_and_graded_as_in_training(run_eval, script, model_copy, sums, tmp_path):
    ModelSettings("Be brief.", "You add.", True, True, {"enable_thinking": False}, 33).save(model_copy)
    script.reply = lambda answer, call: f"It makes {answer} in all<|im_end|>"
    main(
        [
            "--model",
            str(model_copy),
            "--benchmarks",
            sums,
            "--output_dir",
            str(tmp_path / "a"),
            "--backend",
            "transformers",
        ]
    )
    assert script.calls[0] == (
        "<|im_start|>system\nYou add.<|im_end|>\n<|im_start|>user\nWhat is 1 + 1?\n\nBe brief.<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n",
        33,
    )
    assert results(tmp_path / "a")["benchmarks"]["sums"]["pass@8"] == 1

    thinking = '{"enable_thinking": true}'
    folder = run_eval(
        "--model",
        model_copy,
        "--instruction",
        "",
        "--system_prompt",
        "",
        "--no-lenient",
        "--chat_template_kwargs",
        thinking,
    )
    assert script.calls[-1] == ("<|im_start|>user\nWhat is 100 + 1?<|im_end|>\n<|im_start|>assistant\n", 8)
    assert results(folder)["benchmarks"]["sums"]["unanswered"] == 1


def test_a_model_without_a_chat_template(run_eval, script, model_copy):
    (model_copy / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match="--no-chat"):
        run_eval("--model", model_copy)
    run_eval("--model", model_copy, "--no-chat", "--instruction", "Answer:")
    assert script.calls[0][0] == "What is 1 + 1?\n\nAnswer:\n\n"  # as `clpo train` writes it


def test_a_base_models_samples_are_not_mixed_with_those_of_the_earlier_prompt(run_eval, script, model_copy):
    (model_copy / "chat_template.jinja").unlink()
    path = run_eval("--model", model_copy, "--no-chat") / "samples.jsonl"
    run_eval("--model", model_copy, "--no-chat", "-n", 3)
    path.write_text(path.read_text().replace(', "prompt_ending": "\\n\\n"', ""))
    with pytest.raises(InputError, match=r"(?s)prompt_ending was ''.*as it does in training"):
        run_eval("--model", model_copy, "--no-chat")
    assert evaluate(samples=path)["benchmarks"]["sums"]["pass@1"] == 1


def test_python_can_do_what_the_command_does(run_eval, script, tiny, sums, tmp_path, capsys):
    options = {"backend": "transformers", "num_samples": 2, "max_completion_length": 8, "limit": None}
    found = evaluate(Path(tiny), benchmarks=Path(sums), output_dir=tmp_path / "python", **options)
    assert not capsys.readouterr().out
    assert found == results(tmp_path / "python") == results(run_eval()) == evaluate(samples=tmp_path / "python")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_sample": 2}, "no option 'num_sample'. .*num_samples"),
        ({"merge_adapter": True}, "no option 'merge_adapter'"),
        ({"num_samples": 2.5}, "whole number, not 2.5"),
        ({"limit": True}, "whole number, not true"),
        ({"chat": "maybe"}, "true or false"),
        ({"backend": "tgi"}, "'auto', 'vllm' or 'transformers'"),
        ({"benchmarks": [{}]}, "benchmarks must be text"),
        ({"chat_template_kwargs": {"tools": {1}}}, "JSON object"),
        ({"output_dir": None}, "Give --output_dir"),
        ({"output_dir": Path(__file__) / "out"}, "cannot be written"),
    ],
)
def test_bad_options_in_python(options, message, tiny, sums, tmp_path):
    with pytest.raises(InputError, match=message):
        evaluate(tiny, **{"benchmarks": [sums], "output_dir": tmp_path / "out"} | options)


def test_a_file_system_without_locks_is_used(run_eval, script, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    assert results(run_eval())["benchmarks"]


def test_thinking_that_the_template_opens_must_be_closed(run_eval, script, model_copy):
    (model_copy / "chat_template.jinja").write_text("{{ messages[-1].content }}<think>\n")
    forms = ["Answer: {}<|im_end|>", "Answer: 7</think>Answer: {}<|im_end|>"]
    script.reply = lambda answer, call: forms[call % 2].format(answer)
    entry = results(run_eval("--model", model_copy))["benchmarks"]["sums"]
    assert (entry["pass@1"], entry["unanswered"]) == (0.5, 0.5)


def test_every_end_token_ends_a_completion(run_eval, script, model_copy):
    from tests.tiny import tiny_tokenizer

    (model_copy / "generation_config.json").write_text(json.dumps({"eos_token_id": [tiny_tokenizer().pad_token_id]}))
    script.reply = lambda answer, call: f"Answer: {answer}" + ["<|im_end|>", "<|endoftext|>"][call % 2]
    assert results(run_eval("--model", model_copy))["benchmarks"]["sums"]["pass@1"] == 1


def test_a_prompt_that_fills_the_context_counts_as_cut_off(run_eval, script, model_copy, write_rows):
    config = json.loads((model_copy / "config.json").read_text())
    (model_copy / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 20}))
    rows = [{"problem": "What is 1 + 1?" + padding, "answer": 2} for padding in ("", " Take all the time you need.")]
    folder = run_eval("--model", model_copy, "--no-chat", "--instruction", "", benchmarks=[write_rows("b.jsonl", rows)])
    assert script.calls == [("What is 1 + 1?", 6)] * 2
    assert results(folder)["benchmarks"]["b"]["cut_off"] == 0.5


def test_a_folder_takes_more_samples_problems_and_benchmarks(run_eval, script, sums):
    run_eval("--limit", 1)
    run_eval("-n", 3)
    folder = run_eval("-n", 1, benchmarks=[f"more={sums}"])
    assert len(script.calls) == len(completions(folder)) == 9 + 3
    assert {name: entry["samples"] for name, entry in results(folder)["benchmarks"].items()} == {"sums": 3, "more": 1}
    entry = results(run_eval("--limit", 2))["benchmarks"]["sums"]
    assert (len(script.calls), entry["problems"], entry["samples"]) == (12, 2, 2)


@pytest.mark.parametrize(
    "change",
    [
        *(["--seed", "1"], ["--temperature", "0.5"], ["--top_p", "0.9"], ["--top_k", "5"], ["--dtype", "bfloat16"]),
        *(["--max_completion_length", "9"], ["--instruction", "Go."], ["--system_prompt", "Hi."], ["--no-chat"]),
        ["--chat_template_kwargs", '{"enable_thinking": false}'],
    ],
)
def test_other_settings_are_refused(change, run_eval, script):
    folder = run_eval()
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=change[0].removeprefix("--").removeprefix("no-") + " was "):
        run_eval(*change)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_other_weights_or_golds_under_the_same_name_are_refused(run_eval, script, model_copy, write_rows):
    from tests.tiny import save_tiny_model

    run_eval("--model", model_copy)
    run_eval()  # The same weights in another place.
    save_tiny_model(model_copy, seed=1)
    with pytest.raises(InputError, match="model's files"):
        run_eval("--model", model_copy)
    with pytest.raises(InputError, match="another wording"):
        run_eval(benchmarks=[write_rows("sums.jsonl", [{"problem": "What is 1 + 1?", "answer": 3}])])


def test_two_runs_cannot_share_a_folder(run_eval, tmp_path):
    with claim(str(tmp_path / "out")), pytest.raises(InputError, match="Another evaluation is running"):
        run_eval()


def test_samples_differ_by_index_and_seed_but_not_by_batch(run_eval):
    first = completions(run_eval())
    assert len(set(first.values())) == 6
    assert not set(first.values()) & set(completions(run_eval("--seed", 1, folder="b")).values())
    assert completions(run_eval("--batch_size", 1, folder="c")) == first


def test_the_models_own_sampling_defaults_are_not_used(run_eval, model_copy):
    from tests.tiny import add_sampling_defaults

    add_sampling_defaults(model_copy)
    assert completions(run_eval("--model", model_copy)) == completions(run_eval(folder="plain"))


def test_a_torn_file_resumes_to_the_same_samples(run_eval, capsys, tmp_path):
    folder = run_eval()
    whole, expected = completions(folder), results(folder)
    lines = (folder / "samples.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "samples.jsonl").write_bytes(b"".join(lines[:4]) + lines[4][:30])
    main(["--samples", str(folder), "--output_dir", str(tmp_path / "part")])
    assert results(tmp_path / "part")["benchmarks"]["sums"]["left_out"] == {"unfinished": 2}
    run_eval()
    assert "3 of 6 samples are already saved" in capsys.readouterr().err
    assert (completions(folder), results(folder)) == (whole, expected)


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        (b'"gold"', b'"gol', "line 2: not a sample"),
        (b'"version": 1', b'"version": 2', "Upgrade"),
        (b"clpo-", b"", "not written by"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(pattern, damage, message, run_eval, script):
    path = run_eval() / "samples.jsonl"
    path.write_bytes(path.read_bytes().replace(pattern, damage, 1))
    with pytest.raises(InputError, match=message):
        run_eval()


def test_greedy_completions_are_those_of_the_model_and_of_its_adapter(run_eval, tiny, adapter):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, found = AutoTokenizer.from_pretrained(tiny), []
    for name, loader in ((tiny, AutoModelForCausalLM), (adapter, AutoPeftModelForCausalLM)):
        greedy = ("--model", name, "--temperature", 0, "-n", 1, "--no-chat", "--instruction", "")
        row = sample_rows(run_eval(*greedy, folder=f"greedy{len(found)}"))[0]
        prompt = tokenizer(row["problem"], return_tensors="pt")
        output = loader.from_pretrained(name).generate(**prompt, max_new_tokens=8, do_sample=False)
        assert row["completion"] == tokenizer.decode(output[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        found.append(row["completion"])
    assert found[0] != found[1]


def test_a_hub_adapter_brings_its_settings_and_its_base(run_eval, script, tiny, adapter, tmp_path, monkeypatch):
    from huggingface_hub import constants

    for name, folder in (("base", tiny), ("tuned", adapter)):
        repository = tmp_path / "cache" / f"models--me--{name}"
        snapshot = shutil.copytree(folder, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40)
    config = json.loads((snapshot / "adapter_config.json").read_text())
    (snapshot / "adapter_config.json").write_text(json.dumps({**config, "base_model_name_or_path": "me/base"}))
    ModelSettings(instruction="As trained.").save(snapshot)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert results(run_eval("--model", "me/tuned"))["model"] == "me/tuned"
    assert "As trained." in script.calls[0][0]
    shutil.rmtree(tmp_path / "cache" / "models--me--base")
    with pytest.raises(InputError, match="its base model is missing"):
        run_eval("--model", "me/tuned")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-n", "0"], "greater than 0"),
        (["--temperature", "nan"], "a finite number"),
        (["--temperature", "0"], "all samples of a problem are the same"),
        (["--top_p", "1.5"], "less than or equal to 1"),
        (["--chat_template_kwargs", "[1]"], "JSON object"),
        (["--samples", "8"], "--num_samples"),
        (["--model", "./no/such/folder"], "not a folder or a Hub id"),
        (["--model", "."], "no config.json"),
        (["--benchmarks", "one.jsonl", "two.jsonl"], "(?s)one.jsonl.*two.jsonl"),
        (["--tensor_parallel_size", "2"], "needs vLLM"),
    ],
)
def test_bad_input(options, message, run_eval, script):
    with pytest.raises(InputError, match=message):
        run_eval(*options)
    assert not script.calls


def test_a_broken_model_is_one_message(run_eval, model_copy):
    (model_copy / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(InputError, match="cannot be loaded"):
        run_eval("--model", model_copy)
    (model_copy / "chat_template.jinja").write_text("{{ raise_exception('no system role') }}")
    with pytest.raises(InputError, match="no system role"):
        run_eval("--model", model_copy)


def test_other_tools_samples(write_rows, tmp_path):
    rows = [
        {"problem_id": key, "gold": 4, "completion": f"\\boxed{{{n}}}"}
        for key, n in ((0, 4), (1, 5), (0, 3), (1, 4), (1, 4))
    ]
    rows[3]["truncated"] = True
    main(["--samples", write_rows("theirs.jsonl", rows), "--output_dir", str(tmp_path)])
    entry = results(tmp_path)["benchmarks"]["theirs"]
    assert (entry["samples"], entry["right_by_problem"], entry["cut_off"]) == (2, {"0": 1, "1": 0}, 0.25)
    with pytest.raises(InputError, match="line 1: a sample needs"):
        main(["--samples", write_rows("bad.jsonl", [{"completion": "4"}])])


def test_other_tools_samples_from_a_spreadsheet(tmp_path):
    table = tmp_path / "theirs.csv"
    text = "Problem;Gold;Completion;Truncated\nHalve 5.;2,5;Answer: 2.5;0\nHalve 5.;2,5;Answer: 2.5;1.0\n"
    table.write_text(text)
    main(["--samples", str(table), "--output_dir", str(tmp_path)])
    entry = results(tmp_path)["benchmarks"]["theirs"]
    assert (entry["pass@1"], entry["cut_off"]) == (0.5, 0.5)
    table.write_text(text + "Total;5;;\n")
    with pytest.raises(InputError, match="line 4: 'Total' is a total"):
        main(["--samples", str(table)])


def test_other_tools_problems_get_the_ids_of_ours(write_rows, tmp_path):
    asked = "Halve 8.\nPlease reason step by step, and put your final answer within \\boxed{}."
    theirs = write_rows("theirs.jsonl", [{"problem": asked, "gold": 4, "completion": "Answer: 4"}])
    main(["--samples", theirs, "--output_dir", str(tmp_path)])
    assert results(tmp_path)["benchmarks"]["theirs"]["right_by_problem"] == {problem_id("Halve 8."): 1}


def test_help_refusals_and_regrading_do_not_import_torch(tiny, write_rows, tmp_path):
    theirs = write_rows("theirs.jsonl", [{"problem": "Q", "gold": "x+1", "completion": "Answer: 1+x"}])
    bad_data = ["--model", tiny, "--output_dir", str(tmp_path), "--benchmarks", write_rows("bad.jsonl", [{"a": 1}])]
    code = f"""
import sys
from clpo_trl._commands.main import main
for arguments, code in {[(["--help"], 0), (["--limit", "0"], 2), (bad_data, 2)]!r}:
    try:
        main(["eval", *arguments])
    except SystemExit as end:
        assert end.code == code
main(["eval", "--samples", {theirs!r}])
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "100.0" in done.stdout and "Traceback" not in done.stderr, done.stderr
