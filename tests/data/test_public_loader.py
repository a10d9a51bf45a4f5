"""`clpo_trl.load_problems`, and what a reward other than ours is given."""

import json
from functools import partial

import datasets
import pytest

from clpo_trl import InputError, load_problems, math_reward
from tests.shared_data import ROOT

OWN = {"reward_funcs": "my.reward"}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "1 + 1?"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "Half of 1?  "},
]
CASES = ROOT.parent / "shared" / "cases" / "files"


@pytest.mark.skipif(not CASES.exists(), reason="needs the shared cases")
def test_the_shared_cases():
    expected = json.loads((CASES / "expected.json").read_text())
    found = {name: [[row["problem"], row["solution"]] for row in load_problems(CASES / name)] for name in expected}
    assert found == expected


def test_it_gives_the_commands_rows(write):
    path = write([{"task": "Half of 1?", "answer": 0.5, "level": 1}])
    prompt = [{"role": "system", "content": "S"}, {"role": "user", "content": "Half of 1?\n\nGo."}]
    loaded = load_problems(path, problem_column="task", instruction="Go.", system_prompt="S")
    assert loaded.to_list() == [{"prompt": prompt, "problem": "Half of 1?", "solution": "0.5"}]
    with pytest.raises(InputError, match=r"no option 'problem_colum'.*problem_column"):
        load_problems(path, problem_colum="task")


def test_a_model_and_validation_take_their_share(write, tiny_model):
    path = write([{"problem": "x" * n + "?", "answer": 1} for n in (1, 2, 3, 500)])
    assert len(load_problems(path, model_name_or_path=tiny_model, max_prompt_length=200)) == 3
    assert len(load_problems(path, validation_size=1)) == 3


def test_the_longest_prompt_is_found_wherever_it_stands(write, tiny_model):
    from clpo_trl._commands.options import parse_options
    from clpo_trl._commands.problems import prepare_problems
    from tests.tiny import tiny_tokenizer

    sizes = [50, *[1] * 600, 40, 100, 1]  # of three bytes, and so three tokens, each
    path = write([{"prompt": "数" * size} for size in sizes])
    flags = {"model_name_or_path": tiny_model, "dataset_name": path, "reward_funcs": "tests.rewards.coin"}
    for limit, longest, kept in ((300, 300, 604), (299, 150, 603), (149, 120, 602)):
        options = parse_options("check", "", flags | {"max_prompt_length": limit}, dry_run=True)
        problems = prepare_problems(options, tiny_tokenizer(), report_overlap=False)
        assert (problems.longest_prompt, len(problems.train)) == (longest, kept)


def test_rows_with_a_prompt_are_untouched(write):
    rows = [
        {"prompt": CHAT, "solution": "So $\\boxed{\\frac12}$.", "tests": {"a": [1]}, "extra": 1},
        {"prompt": CHAT, "solution": "", "tests": {"b": "x"}, "extra": "1"},
    ] * 2
    assert list(load_problems(write(rows), **OWN)) == [row | {"problem": "Half of 1?  "} for row in rows]


@pytest.mark.parametrize("form", ['after "####".', "within \\boxed{}."])
def test_verls_file_is_rebuilt_unless_it_is_taken_as_it_is(tmp_path, form):
    prompt = [{"role": "user", "content": f"Half of 1? Let's think step by step and output the final answer {form}"}]
    row = {"data_source": "mine", "prompt": prompt, "reward_model": {"style": "rule", "ground_truth": ".5"}}
    rows = [row | {"extra_info": {"split": "train", "index": index}} for index in range(2)]
    datasets.Dataset.from_list(rows).to_parquet(path := tmp_path / "train.parquet")
    added = {"problem": "Half of 1?", "solution": "0.5"}
    rebuilt = added | {"prompt": [{"role": "user", "content": "Half of 1?\n\nGo."}]}
    assert list(load_problems(path, instruction="Go.")) == [rebuilt]
    assert list(load_problems(path, dataset_as_is=True)) == [row | added for row in rows]


def test_a_row_without_solution_gains_the_gold_that_it_has(write):
    (row,) = load_problems(write([{"prompt": "Q?", "reward_model": {"ground_truth": 27.0}}]), **OWN)
    assert row == {"prompt": "Q?", "reward_model": {"ground_truth": 27.0}, "problem": "Q?", "solution": "27"}


@pytest.mark.parametrize(
    ("options", "as_is"),
    [
        ({}, False),
        ({"reward_funcs": [partial(math_reward, lenient=True), len]}, False),
        ({"dataset_as_is": True}, True),
        ({"reward_funcs": len}, True),
        ({"reward_model_name_or_path": "judge"}, True),
        (OWN | {"dataset_as_is": False}, False),
        (OWN | {"instruction": "Go."}, False),
        (OWN | {"solution_column": "solution"}, False),
        (OWN | {"instruction": "Go.", "dataset_as_is": True}, True),
    ],
)
def test_when_rows_are_taken_as_they_are(write, options, as_is):
    (row,) = load_problems(write([{"prompt": "Q?", "solution": "\\boxed{1}"}]), **options)
    assert (row["prompt"] == "Q?", row["solution"]) == (as_is, "\\boxed{1}" if as_is else "1")


def test_only_a_limit_that_was_asked_for_drops_such_a_row(write, tiny_model):
    path = write([{"prompt": "x" * length} for length in (1, 3000)])
    assert len(load_problems(path, model_name_or_path=tiny_model, **OWN)) == 2
    assert len(load_problems(path, model_name_or_path=tiny_model, max_prompt_length=2048, **OWN)) == 1


def test_a_users_reward_needs_no_gold(write):
    (row,) = load_problems(write([{"question": "Write f.", "tests": ["assert f()"]}]), instruction="", **OWN)
    prompt = [{"role": "user", "content": "Write f."}]
    assert row == {"prompt": prompt, "problem": "Write f.", "question": "Write f.", "tests": ["assert f()"]}
    golds = ["$$", "It is any whole number that one cares to pick.", None]
    assert load_problems(write([{"problem": f"{g}?", "answer": g} for g in golds]), **OWN)["solution"] == golds


def test_trls_reward_can_read_a_rebuilt_gold(write):
    from trl.rewards import accuracy_reward

    golds = ["\\sqrt{2}", "(1, 2)", "7"]
    path = write([{"problem": f"{gold}?", "answer": gold} for gold in golds])
    solutions = list(load_problems(path, reward_funcs="accuracy_reward")["solution"])
    assert accuracy_reward([[{"content": f"\\boxed{{{gold}}}"}] for gold in golds], solutions) == [1, 1, 1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"prompt": None}, "`prompt` is None.*--dataset_as_is false"),
        ({"prompt": CHAT}, "some prompts are chats"),
        ({"prompt": "Q?", "image": "a.png"}, "it has a picture"),
        ({"prompt": "Q \ud83d"}, "the text holds half"),
    ],
)
def test_a_row_that_trl_would_fail_on_is_named(write, second, message):
    with pytest.raises(InputError, match=f"line 2: {message}"):
        load_problems(write([{"prompt": "Q?"}, second]), **OWN)


def test_a_folder_gives_what_datasets_gives(write, tmp_path):
    write("prompt,count\nQ?,3\n", "table/train.csv")
    write([{"prompt": "Q?", "meta": {"a": 1}}, {"prompt": "P?", "meta": {"b": [0.1]}}], "lines/train.jsonl")
    datasets.load_dataset(str(tmp_path / "lines")).save_to_disk(tmp_path / "saved")
    for name, original in (("table", "table"), ("saved", "lines")):
        theirs = datasets.load_dataset(str(tmp_path / original), split="train")
        assert list(load_problems(tmp_path / name, **OWN).remove_columns("problem")) == list(theirs)


def test_a_folder_of_tables_that_is_taken_as_it_is_has_its_encoding(write):
    folder = write("prompt,count\n6 × 7?,3\n".encode("cp1252"), "table/train.csv").parent
    (row,) = load_problems(folder, dataset_encoding="cp1252", **OWN)
    assert (row["prompt"], row["count"]) == ("6 × 7?", 3)


def test_a_mixture_may_join_two_schemas(write):
    first = write([{"problem": f"A{n}?", "answer": "1"} for n in range(8)], "a.jsonl")
    second = write([{"question": f"B{n}?", "target": "2"} for n in range(8)], "b.jsonl")
    parts = [{"path": "json", "data_files": str(path), "fraction": f} for path, f in ((first, 0.8), (second, 0.2))]
    assert load_problems(datasets=parts)["solution"] == ["1"] * 8 + ["2"] * 2
    train, again, test = (
        set(load_problems(datasets=parts, test_split_size=0.2, dataset_train_split=split)["problem"])
        for split in ("train", "train", "test")
    )
    assert train == again and len(test) == 2 and len(train | test) == 10
    for bad, message in [({"name": "x"}, "needs a `path`"), (parts[0] | {"weight": 1}, "weight")]:
        with pytest.raises(InputError, match=message):
            load_problems(datasets=[bad])
