"""Columns and files whose names suggest a part that they do not play."""

import pytest

from clpo_trl import InputError, load_problems

OWN = {"reward_funcs": "mine.reward"}


def chat(reply):
    return [{"role": "user", "content": "3 + 4?"}, {"role": "assistant", "content": reply}]


def test_rows_without_a_split_are_for_training_alone(write, pairs):
    path = write([{"problem": f"{n}?", "answer": 1, "split": s} for n, s in enumerate(["test", None, "", "test"])])
    assert [text for text, _ in pairs(path)] == ["1?", "2?"]
    assert [text for text, _ in pairs(path, dataset_train_split="test")] == ["0?", "3?"]


def test_a_slice_of_a_file_is_refused(write, pairs):
    with pytest.raises(InputError, match="is a slice"):
        pairs(write([{"problem": "Q?", "answer": 1}]), dataset_train_split="train[:2]")


def test_a_mixture_keeps_all_of_its_parts(write):
    files = [write([{"prompt": f"{name}?", "split": name}], f"{name}.jsonl") for name in ("train", "aops")]
    parts = [{"path": "json", "data_files": str(file)} for file in files]
    assert list(load_problems(datasets=parts, **OWN)["prompt"]) == ["train?", "aops?"]


@pytest.mark.parametrize(
    ("row", "problem", "gold"),
    [
        ({"question": "1*1+1*2?", "a": 1, "b": 1, "c": 1, "d": 2, "answer": 3}, "1*1+1*2?", "3"),
        ({"question": "Q?", "A": "red", "B": "tan", "C": "blue", "answer": "tan"}, "Q?\n\n- red\n- tan\n- blue", "tan"),
        ({"question": "Q?", "(A)": "x", "(B)": "y", "answer": "B"}, "Q?\n\nA. x\nB. y", "B"),
        ({"question": "Q?", "option1": "x", "option2": "y", "answer": 1}, "Q?\n\nA. x\nB. y", "A"),
        ({"question": "Q?", "options": [1, 2, 3], "answer_index": "1"}, "Q?\n\nA. 1\nB. 2\nC. 3", "B"),
        ({"instruction": "Double it.", "prompt": "21", "answer": 42}, "Double it.\n\n21", "42"),
        ({"question": "Double it.", "input": "21", "answer": 42}, "Double it.\n\n21", "42"),
        ({"question": "Why?", "input": "Think, and then say: Why?", "answer": 42}, "Why?", "42"),
        ({"context": ["Al is 3.", "Bo is 4."], "problem": "Sum?", "answer": 7}, "Al is 3.\nBo is 4. Sum?", "7"),
        ({"table": "arith_v2", "question": "Q?", "answer": 7}, "Q?", "7"),
        ({"messages": chat("It is 7."), "label": "7"}, "3 + 4?", "7"),
    ],
)
def test_each_column_plays_its_part(write, pairs, row, problem, gold):
    assert pairs(write([row])) == [(problem, gold)]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (
            [{"messages": chat("\\boxed{7}"), "correct": True}],
            "a.jsonl",
            "--solution_column correct or --solution_column messages",
        ),
        ([{"instruction": "Q?", "output": "7", "label": "sums"}], "a.jsonl", "in 'label' or '7' in 'output'"),
        ([{"question": "Q?", "options": "A) 21 B) 29", "answer": 1}], "a.jsonl", "position or text of an option"),
        ("question,A,B,C,D,answer\n1+1?,1,2,3,4,1\n", "a.csv", "--solution_form"),
    ],
)
def test_an_ambiguous_gold_is_refused(write, pairs, content, name, message):
    with pytest.raises(InputError, match=message):
        pairs(write(content, name))


def test_a_topic_does_not_stand_in_for_a_missing_answer(write, pairs):
    rows = [{"problem": "One?", "answer": 1, "label": "algebra"}, {"problem": "Two?", "label": "algebra"}]
    assert pairs(write(rows)) == [("One?", "1")]


@pytest.mark.parametrize(
    "date", ["2-January", "2. Januar", "Jan 2, 2024", "Jan. 2", "2-Sept", "2-1-24", "2024年1月2日"]
)
def test_a_date_is_a_gold_only_for_a_problem_about_dates(write, pairs, date):
    with pytest.raises(InputError, match="turned into a date"):
        pairs(write([{"problem": "April eats half a pie. What share is left?", "answer": date}]))
    assert len(pairs(write([{"problem": "What comes 276 days after April 1st?", "answer": date}]))) == 1


def test_a_gold_that_we_add_is_one_that_trl_can_read(write):
    def gold(**row):
        return load_problems(write([{"prompt": "Root?"} | row]), reward_funcs="accuracy_reward")["solution"][0]

    assert (gold(answer="2\\sqrt{2}"), gold(solution="2\\sqrt{2}")) == ("$2\\sqrt{2}$", "2\\sqrt{2}")


def test_a_prompt_may_look_like_json(write):
    prompts = ['{"task": "sort"}', '["b", "a"]']
    assert list(load_problems(write([{"prompt": text} for text in prompts]), **OWN)["prompt"]) == prompts


def test_a_mixture_reads_a_folder_as_datasets_does(write, tmp_path):
    for part in ("part1", "part2"):
        write([{"prompt": part}], f"{part}/x.jsonl")
    assert list(load_problems(datasets=[str(tmp_path)], **OWN)["prompt"]) == ["part1", "part2"]
    with pytest.raises(InputError, match="several configurations"):
        load_problems(tmp_path, **OWN)


def test_held_out_prompts_are_not_trained_on(write):
    with pytest.raises(InputError, match="no file of the split 'train'"):
        load_problems(write([{"prompt": "Q?"}], "heldout.jsonl").parent, **OWN)


def test_without_a_gold_the_other_columns_tell_problems_apart(write):
    rows = [{"question": "Write f.", "tests": tests, "options": {"timeout": 5}} for tests in ("a", "b", "a")]
    loaded = load_problems(write(rows), **OWN)
    assert (list(loaded["problem"]), list(loaded["tests"])) == (["Write f."] * 2, ["a", "b"])
