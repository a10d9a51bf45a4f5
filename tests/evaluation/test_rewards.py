"""The user's own data is asked and graded as in the model's run, or by the reward functions that the user names."""

import json
import re
import shutil
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from importlib import import_module

import pytest
from datasets import Dataset

import clpo_trl
from clpo_trl import InputError, evaluate, math_reward
from clpo_trl._commands.functions import reward_names
from clpo_trl._commands.run_options import RunOptions
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.reward_names import of_script
from tests import released
from tests.cli import SAVING, clpo
from tests.evaluation import rewards
from tests.evaluation.outputs import results
from tests.scripted import scripted_trainer

OURS = "tests.evaluation.rewards"
WORDS = [{"problem": "Name an animal.", "word": "cat"}, {"problem": "Name a colour.", "word": "red"}]
SUMS = [{"problem": "What is 3 + 4?", "answer": 7}, {"problem": "What is 4 + 4?", "answer": 8}]
QUICK = {"backend": "transformers", "num_samples": 2}


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    """Gives `engine.reply` to everything, and keeps the prompts."""
    from clpo_trl._evaluation.sampling import draw
    from clpo_trl._sampling.engine import Output

    def generate(job, requests):
        for place, request in enumerate(requests):
            generate.prompts.append(job.tokenizer.decode(request.prompt_ids))
            yield place, Output(job.tokenizer.encode(generate.reply))

    generate.prompts, generate.reply = [], "<think>red</think>A cat.\nAnswer: 7<|im_end|>"
    monkeypatch.setattr(draw, "with_transformers", generate)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return generate


@pytest.fixture
def scored(tiny, write_rows, tmp_path):
    def run(rows=WORDS, model=tiny, folder="out", **options):
        where = {"benchmarks": [write_rows("mine.jsonl", rows)], "output_dir": tmp_path / folder}
        return evaluate(model, **QUICK | where | options)["benchmarks"]["mine"]

    return run


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    """Of the command, on two tasks, with a reward for the format and a bonus, and two checkpoints."""
    folder = tmp_path_factory.mktemp("trained")
    rows = [{"ask": f"Add {n} and 1.", "answer": n + 1} for n in range(6)]
    rows += [{"ask": f"Say word {n}.", "word": "cat"} for n in range(2)]
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    names = [f"{OURS}.nice_format", "math_reward", f"{OURS}.always", f"{OURS}.says_word"]
    options = {
        "reward_weights": [5, 0.1, 2, 0.1],
        "instruction": "Go.",
        "system_prompt": "Hi.",
        "problem_column": "ask",
    }
    options |= {"dataset_name": folder / "data.jsonl", "model_name_or_path": tiny, "output_dir": folder / "run"}
    options |= {"max_steps": 2, "generation_batch_size": 32, "gradient_accumulation_steps": 8, "bf16": False}
    options |= {"chat_template_kwargs": {"enable_thinking": False}, "max_completion_length": 3, "benchmarks": []}
    clpo_trl.train("demo/grpo", reward_funcs=names, **options, **SAVING)
    return folder / "run"


def saved_by_script(tiny, folder, functions, **options):
    scripted_trainer(tiny, folder, trainer={"reward_funcs": functions}, **options).save_model()
    return folder


def test_the_command_grades_by_a_named_reward_without_a_gold(tiny, write_rows, tmp_path, capsys):
    flags = ["--model", tiny, "--benchmarks", write_rows("mine.jsonl", WORDS), "--output_dir", tmp_path / "out"]
    assert clpo(capsys, "eval", *flags)[0] == 2
    code, out, _ = clpo(capsys, "eval", *flags, "--backend", "transformers", "--reward_funcs", f"{OURS}.says_word")
    entry = results(tmp_path / "out")["benchmarks"]["mine"]
    assert code == 0 and f"Graded by {OURS}.says_word: mine." in out and entry["grader"] == f"{OURS}.says_word"
    assert re.search(r"\] +0.0\n\n", out), "only the verifier knows what is unanswered"
    assert list(entry["right_by_problem"].values()) == [8, 0], "red was only thought"
    grades = map(json.loads, (tmp_path / "out" / "grades.jsonl").read_text().splitlines())
    assert [(its["reward"], its["verdict"]) for its in grades] == [(1, "right")] * 8 + [(0, "wrong")] * 8


def test_a_run_is_asked_and_graded_as_it_was_trained(run, scored, engine):
    rows = [{"ask": row["problem"], "title": "Any", **row, "problem": "Not this."} for row in WORDS + SUMS]
    entry = scored(rows, run)
    assert entry["grader"] == f"math_reward + {OURS}.says_word", "neither the format nor the bonus judges"
    assert list(entry["right_by_problem"].values()) == [2, 0, 2, 0]
    assert engine.prompts[0] == (
        "<|im_start|>system\nHi.<|im_end|>\n<|im_start|>user\nName an animal.\n\nGo.<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    # Each task alone, in a file that lacks the other's columns and the run's problem_column.
    assert scored(WORDS, run, "words")["pass@1"] == scored(SUMS, run, "sums")["pass@1"] == 0.5
    recipes = ModelSettings.load(run / "clpo_settings.json").reward_funcs
    assert scored(rows, run, "named", reward_funcs=recipes)["grader"] == entry["grader"]


def test_a_task_names_only_the_rewards_that_could_grade_it(run, scored, tmp_path):
    assert scored(WORDS, run, "words")["grader"] == f"{OURS}.says_word"
    assert scored(SUMS, run, "evals/run")["grader"] == "math_reward" != scored(SUMS, folder="evals/base")["grader"]
    assert evaluate(samples=tmp_path / "evals/run")["benchmarks"]["mine"]["grader"] == "math_reward"
    assert "| Method | mine |\n" in clpo_trl.report(tmp_path / "evals", output=tmp_path / "t.md").path.read_text()


def test_the_instruction_is_put_where_training_puts_it(scored, engine):
    scored([{"system": "Sys.\nGo.", "problem": "Add.\nGo."}], instruction="Go.", reward_funcs=rewards.recorded)
    assert engine.prompts[0].startswith("<|im_start|>system\nSys.<|im_end|>\n<|im_start|>user\nAdd.\n\nGo.<|im_end|>")
    assert rewards.SEEN[-1]["problem"] == ["Add."] * 2
    numbers = [{"problem": "3, 4", "answer": 7}]
    with pytest.raises(InputError, match="only numbers"):
        scored(numbers, folder="numbers")
    assert scored(numbers, folder="numbers", instruction="Add them.")["pass@1"] == 1


def test_a_chat_without_a_text_is_refused(scored):
    with pytest.raises(InputError, match="line 1: the prompt has no text"):
        scored([{"prompt": [{"role": "user", "content": None}]}], reward_funcs=rewards.always)


def test_a_gold_has_the_form_that_all_of_the_runs_rewards_gave_it(tiny, scored, tmp_path):
    from trl.rewards import accuracy_reward

    functions = [rewards.recorded, accuracy_reward]
    scored(SUMS[:1], saved_by_script(tiny, tmp_path / "run", functions, accuracy_reward_func="recorded"))
    assert rewards.SEEN[-1]["solution"] == ["$7$"] * 2


@pytest.mark.parametrize("gold", ["St. Louis", "No, since x is odd"])
def test_a_gold_that_is_a_sentence_is_graded_as_in_training(gold, scored, engine):
    engine.reply = f"Answer: {gold}<|im_end|>"
    assert math_reward([f"Answer: {gold}"], [gold]) == [1]
    assert scored([{"problem": "Which is it?", "answer": gold}])["pass@1"] == 1


def test_a_column_that_a_reward_names_is_not_in_doubt(scored, write_rows, capsys):
    rows = [row | dict.fromkeys(("word", "hint"), f"assert f({n}) == 1 + {n}") for n, row in enumerate(WORDS)]
    scored(rows, reward_funcs=rewards.says_word)
    clpo_trl.load_problems(write_rows("a.jsonl", rows), reward_funcs=[lambda: 0, rewards.says_word], benchmarks=[])
    assert capsys.readouterr().err.count("may belong there: 'hint'\n  For your own functions: 'word'\n") == 2


def test_regrading_gives_a_reward_the_same_values(tiny, tmp_path):
    cells = {"day": date(2020, 1, 2), "at": datetime(2020, 1, 2, 3), "cost": Decimal("1.5"), "blob": b"\xff'"}
    Dataset.from_list([WORDS[0] | cells]).to_parquet(file := tmp_path / "mine.parquet")
    evaluate(tiny, benchmarks=file, reward_funcs=rewards.recorded, output_dir=tmp_path / "out", **QUICK)
    evaluate(samples=tmp_path / "out")
    assert [{name: given[name][0] for name in cells} for given in rewards.SEEN[-2:]] == [cells] * 2


def test_a_built_in_benchmark_keeps_its_protocol(run, tiny, write_rows, tmp_path, caplog):
    copy = "minerva=" + write_rows("copy.jsonl", [{"problem": f"Near {n}?", "answer": n} for n in ("7.01", "9")])
    both = [copy, write_rows("mine.jsonl", SUMS)]
    found = evaluate(tiny, benchmarks=both, reward_funcs=rewards.always, output_dir=tmp_path / "a", **QUICK)
    assert [(its["pass@1"], its["grader"]) for its in found["benchmarks"].values()] == [
        (0.5, "the built-in verifier"),
        (1, f"{OURS}.always"),
    ]
    evaluate(tiny, benchmarks=[copy], reward_funcs=rewards.always, output_dir=tmp_path / "b", **QUICK)
    assert "keeps its own grading" in caplog.text
    downloaded = shutil.copytree(run, tmp_path / "downloaded")  # whose reward is not needed
    assert evaluate(downloaded, benchmarks=[copy], output_dir=tmp_path / "c", **QUICK)["benchmarks"]


def test_one_call_scores_all_checkpoints_for_a_report(run, write_rows, capsys):
    flags = ["--benchmarks", write_rows("mine.jsonl", WORDS), "--backend", "transformers", "-n", 2, "--checkpoints"]
    (run / "checkpoint-3").mkdir()  # a save that was cut short
    code, out, _ = clpo(capsys, "eval", "--model", run, *flags, "--output_dir", run / "eval")
    assert code == 0 and re.findall(r"^(\S+)\nbenchmark", out, re.M) == ["checkpoint-1", "checkpoint-2", "final"]
    each = {name: results(run / "eval" / name) for name in ("checkpoint-1", "checkpoint-2")}
    assert [its["model"] for its in each.values()] == [str(run / name) for name in each]
    again = evaluate(run, checkpoints=True, benchmarks=flags[1], output_dir=run / "eval", **QUICK)
    assert again == each | {"final": results(run / "eval")}
    table = clpo_trl.report(run, output=run / "table.md").path.read_text()
    assert re.findall(r"^\| (run\S*) \|.*50\.00", table, re.M) == ["run", "run/checkpoint-1", "run/checkpoint-2"]
    assert "into the checkpoints" in clpo(capsys, "eval", "--model", run, *flags, "--output_dir", run)[2]
    assert "has no checkpoint" in clpo(capsys, "eval", "--model", run / "checkpoint-1", *flags, "--output_dir", run)[2]


@pytest.mark.parametrize("place", ["folder", "hub", "samples"])
def test_nothing_is_imported_on_a_downloads_word(place, run, scored, tmp_path, monkeypatch, engine):
    """The download has all files of a run. Its module lies in the working folder, and leaves a trace if imported."""
    from huggingface_hub import constants

    monkeypatch.chdir(tmp_path)
    module = f"theirs_in_{place}"
    (tmp_path / f"{module}.py").write_text(f"open('imported', 'w').close()\nfrom {OURS} import says_word")
    if place == "samples":
        scored(model=run, folder="first")
        file = shutil.copytree(tmp_path / "first", tmp_path / "copy") / "samples.jsonl"
        act = lambda **options: evaluate(samples=file, **options)["benchmarks"]["mine"]  # noqa: E731
    else:
        repository = tmp_path / "cache" / "models--them--model"
        copy = shutil.copytree(run, repository / "snapshots" / ("a" * 40) if place == "hub" else tmp_path / "copy")
        (repository / "refs").mkdir(parents=True)
        (repository / "refs" / "main").write_text("a" * 40)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        file, act = copy / "clpo_settings.json", partial(scored, model="them/model" if place == "hub" else copy)
    file.write_text(file.read_text().replace(f"{OURS}.says_word", f"{module}.says_word"))
    engine.prompts.clear()
    with pytest.raises(InputError, match=f"add --reward_funcs math_reward {module}.says_word$"):
        act()
    assert not (tmp_path / "imported").exists() and not engine.prompts
    assert act(reward_funcs=["math_reward", f"{module}.says_word"])["pass@1"] == 0.5
    assert (tmp_path / "imported").exists()


def test_a_built_in_reward_is_not_looked_for_in_a_download(tmp_path):
    (tmp_path / "trl.py").write_text("open('imported', 'w').close()")
    code = (
        "from clpo_trl._evaluation.rewards import _called, function_named; name = 'accuracy_reward'; "
        "print(_called(function_named(name), name, "
        "dict(prompts=[''], completions=[[{'content': r'\\boxed{7}'}]], solution=['$7$'])))"
    )
    found = subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert found.stdout == "[1.0]\n" and not (tmp_path / "imported").exists()


def test_another_module_of_the_same_name_is_announced(tiny, scored, tmp_path, monkeypatch, caplog):
    def work_in(folder, reward):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "namesake.py").write_text(f"def f(prompts, **kwargs): return [{reward}] * len(prompts)")
        monkeypatch.syspath_prepend(tmp_path / folder)
        sys.modules.pop("namesake", None)

    work_in("first", 0)
    run = saved_by_script(tiny, tmp_path / "run", [import_module("namesake").f])
    assert scored(model=run)["pass@1"] == 0 and "is not as it was" not in caplog.text
    work_in("second", 1)
    evaluate(samples=tmp_path / "out")
    assert scored(model=run, folder="again")["pass@1"] == 1
    assert caplog.text.count("The file of namesake.f is not as it was") == 2


def test_one_lambda_does_not_regrade_the_benchmark_of_another(scored, write_rows):
    assert scored(reward_funcs=lambda **kwargs: rewards.says_word(**kwargs))["pass@1"] == 0.5
    with pytest.raises(InputError, match="also holds mine"):
        scored(benchmarks=write_rows("b.jsonl", SUMS), reward_funcs=lambda **kwargs: rewards.always(**kwargs))


def test_a_download_in_the_place_of_ones_own_run_cannot_name_another_function(tiny, scored, tmp_path):
    file = saved_by_script(tiny, tmp_path / "run", [rewards.says_word]) / "clpo_settings.json"
    assert scored(model=file.parent)["pass@1"] == 0.5
    file.write_text(file.read_text().replace("says_word", "always"))
    with pytest.raises(InputError, match="nothing is imported"):
        scored(model=file.parent, folder="other")
    file.write_text(json.dumps({"version": 1, "reward_funcs": ["math_reward"], "judges": [1]}))
    with pytest.raises(InputError, match="is damaged"):
        scored(model=file.parent, folder="other")


def test_a_reward_that_cannot_be_imported_is_asked_for(tiny, scored, tmp_path, monkeypatch, engine):
    def accuracy_reward(key, **kwargs):  # not TRL's
        return rewards.share_of_letters(**kwargs)

    reward, rows = partial(accuracy_reward, key=f"{tmp_path}/secret"), [row | SUMS[0] for row in WORDS[:1]]
    folder = saved_by_script(tiny, tmp_path / "run", [reward], accuracy_threshold=0.4)
    assert "secret" not in (folder / "clpo_settings.json").read_text()
    with pytest.raises(InputError, match=r"<accuracy_reward>, to which no import path leads.*--reward_funcs"):
        scored(rows, folder)
    assert not engine.prompts
    entry = scored(rows, folder, reward_funcs=reward)
    assert (entry["grader"], entry["pass@1"]) == ("<accuracy_reward>, right from 0.4", 0)

    folder = saved_by_script(tiny, tmp_path / "gone", [rewards.says_word])
    monkeypatch.delattr(rewards, "says_word")
    with pytest.raises(InputError, match=r"(?s)Name the reward with --reward_funcs.*cannot import"):
        scored(rows, folder, "gone")


def test_a_reward_model_is_stored_without_its_path(tmp_path):
    run = RunOptions(["clpo_trl:math_reward", "mine:f"], overlong_buffer=1, reward_model_name_or_path=str(tmp_path))
    assert reward_names(run) == ["<reward model>", "math_reward", "mine:f", "<overlong penalty>"]
    assert of_script([str(tmp_path), lambda: 0]) == {"reward_funcs": ["<reward model>", "<lambda>"]}


def test_a_scripts_verifier_and_trls_rewards_need_no_naming(tiny, scored, tmp_path, engine):
    from trl.rewards import accuracy_reward, think_format_reward

    engine.reply = "It is 7 in all<|im_end|>"
    folder = saved_by_script(tiny, tmp_path / "run", [think_format_reward, partial(math_reward, lenient=True)])
    entry = scored(SUMS, shutil.copytree(folder, tmp_path / "a"))
    assert (entry["grader"], entry["pass@1"]) == ("the built-in verifier", 0.5)
    engine.reply = "\\boxed{8}<|im_end|>"
    entry = scored(SUMS, shutil.copytree(saved_by_script(tiny, folder, [accuracy_reward]), tmp_path / "b"), "trl")
    assert (entry["grader"], list(entry["right_by_problem"].values())) == ("accuracy_reward", [0, 2])


def test_rows_are_asked_with_their_own_prompts_if_the_runs_were(tiny, scored, tmp_path, engine):
    chat = [{"role": "system", "content": "Sys."}, {"role": "user", "content": "Add 3 and 4."}]
    rows, folder = [{"prompt": chat, "solution": 7}], saved_by_script(tiny, tmp_path / "run", [math_reward])
    own = (
        "<|im_start|>system\nSys.<|im_end|>\n<|im_start|>user\nAdd 3 and 4.{}<|im_end|>\n<|im_start|>assistant\n".format
    )
    assert scored(rows, folder)["pass@1"] == 1 and engine.prompts[-1] == own("")
    assert results(tmp_path / "out")["settings"]["dataset_as_is"]
    with pytest.raises(InputError, match="another wording, prompt"):
        scored([{"prompt": chat[1:], "solution": 7}], folder)
    assert scored(rows, folder, "told", instruction="Go.") and engine.prompts[-1] == own("\n\nGo.")
    assert scored(rows, tiny, "base", dataset_as_is=True) and engine.prompts[-1] == own("")
    assert scored([{"prompt": "Add.", "solution": 7}], folder, "text") and "user\nAdd.\n\nReason" in engine.prompts[-1]


def test_a_reward_gets_what_it_gets_in_training(tiny, write_rows, tmp_path, engine):
    rows = [{"prompt": [{"role": "user", "content": "a/RRRR"}], "solution": "7", "tests": [{"a": 1}]}]
    arguments = {"reward_funcs": rewards.recorded, "train_dataset": Dataset.from_list(rows)}
    trainer = scripted_trainer(tiny, tmp_path / "run", {"a/RRRR": None}, trainer=arguments)
    trainer.train()
    trainer.save_model()
    trained = rewards.SEEN[-1]
    engine.reply = trainer.processing_class.decode(trained["completion_ids"][0])
    found = evaluate(tmp_path / "run", benchmarks=write_rows("b.jsonl", rows), output_dir=tmp_path / "out", **QUICK)
    assert found == evaluate(samples=tmp_path / "out")
    for given in rewards.SEEN[-2:]:
        assert given.keys() >= trained.keys() and given["tests"][0] is not given["tests"][1]
        assert all(given[key][0] == value[0] for key, value in trained.items() if isinstance(value, list))


def test_partial_credit_goes_by_the_threshold(tiny, scored, tmp_path, engine):
    with pytest.raises(InputError, match="Set accuracy_threshold"):
        scored(reward_funcs=rewards.share_of_letters)
    entry = scored(reward_funcs=rewards.share_of_letters, accuracy_threshold=0.3)
    assert (entry["pass@1"], entry["reward"], len(engine.prompts)) == (0.5, pytest.approx(0.25), 4)
    folder = saved_by_script(tiny, tmp_path / "run", [rewards.share_of_letters], accuracy_threshold=0.3)
    assert scored(model=folder, folder="run's")["pass@1"] == 0.5
    assert evaluate(samples=tmp_path / "run's", accuracy_threshold=0.2)["benchmarks"]["mine"]["pass@1"] == 1


def test_the_choice_among_several_rewards_is_that_of_training(scored, tmp_path):
    several = [rewards.nice_format, rewards.says_word_later, rewards.always]
    entry = scored([*WORDS, SUMS[0]], reward_funcs=several)
    assert (entry["problems"], entry["pass@1"], entry["left_out"]) == (2, 0.5, {"unscored": 1})
    assert "50.00†" in clpo_trl.report(tmp_path / "out", output=tmp_path / "t.md").path.read_text().replace("*", "")
    entry = scored(
        [*WORDS, SUMS[0]], folder="b", reward_funcs=several, accuracy_reward_func=["says_word_later", "always"]
    )
    assert list(entry["right_by_problem"].values()) == [2, 0, 2]


def test_a_reward_judges_a_completion_that_was_cut_off(scored, engine):
    engine.reply = "A cat and"
    entry = scored(reward_funcs=rewards.says_word)
    assert (entry["pass@1"], entry["cut_off"]) == (0.5, 1)


def test_a_folder_keeps_its_grader(scored, tiny, write_rows, tmp_path, engine):
    rows = [row | SUMS[1] | {"problem": row["problem"]} for row in WORDS]
    before = scored(rows, reward_funcs=rewards.says_word)
    for other in (None, rewards.always):
        with pytest.raises(InputError, match="says_word graded, and the grader is now"):
            scored(rows, reward_funcs=other)
    more = evaluate(tiny, benchmarks="amc23=" + write_rows("b.jsonl", SUMS), output_dir=tmp_path / "out", **QUICK)
    assert more["benchmarks"]["mine"] == before and len(engine.prompts) == 8
    regraded = evaluate(samples=tmp_path / "out", reward_funcs=rewards.always)["benchmarks"]
    assert [its["pass@1"] for its in regraded.values()] == [1, 0.5]
    scored(rows, folder="maths")
    with pytest.raises(InputError, match="math_reward graded"):
        scored(rows, folder="maths", reward_funcs=rewards.says_word)
    with pytest.raises(InputError, match="lacks the columns"):
        evaluate(samples=tmp_path / "maths", reward_funcs=rewards.says_word)


def test_another_grader_than_the_runs_is_announced(run, scored, caplog):
    assert scored(SUMS, run, reward_funcs="math_reward")["grader"] == "the built-in verifier"
    assert f"trained with math_reward, {OURS}.says_word, but is graded by math_reward." in caplog.text


def test_a_run_of_an_earlier_release_says_that_its_reward_must_be_named(scored, caplog):
    model, name = released.STORED / "run" / "checkpoint-4", "tests.released.functions.starts_right"
    assert scored(SUMS, model)["pass@1"] == 0.5
    assert re.search(f"trained with {name}, but is graded by math_reward.*--reward_funcs", caplog.text)
    assert scored(SUMS, model, "named", reward_funcs=name)["pass@1"] == 0


@pytest.mark.parametrize(
    ("name", "message", "is_found_early"),
    [
        ("nonesuch", "cannot import", True),
        ("SEEN", "not a function", True),
        ("says_word", "has the columns problem, solution, answer, but .* needs word", True),
        ("without_kwargs", r"take \*\*kwargs", True),
        ("never_scores", "scored no problem", False),
        ("too_few", "4 rewards were expected", False),
        ("endless", "infinity", False),
        ("exits", "ended with SystemExit", False),
    ],
)
def test_a_faulty_reward_gives_no_score(name, message, is_found_early, scored, engine, tmp_path):
    with pytest.raises((InputError, RuntimeError), match=message):
        scored(SUMS, reward_funcs=f"{OURS}.{name}")
    assert bool(engine.prompts) != is_found_early and not (tmp_path / "out" / "results.json").exists()


def test_a_report_gives_each_grader_its_own_column(scored, tmp_path):
    scored(SUMS, folder="evals/a")
    scored(SUMS, folder="evals/b", reward_funcs=rewards.always)
    table = clpo_trl.report(tmp_path / "evals", output=tmp_path / "table.md").path.read_text()
    assert f"mine (the built-in verifier) | mine ({OURS}.always)" in table and "superseded" not in table
