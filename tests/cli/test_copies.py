"""No copy of a validation problem or of a benchmark's is trained on."""

import json

import pytest
from datasets import Dataset

from clpo_trl import InputError, evaluate, load_problems, report
from clpo_trl._commands.selection import hold_out, without_copies
from clpo_trl._data.copies import Wording, find_copies, is_copy_of, wording_of
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._text import loose_key
from tests.cli import SAVING
from tests.scripted import MIXED, dataset, scripted_trainer
from tests.shared_data import shared_file

FROG = r"Flora starts at $0$ and makes jumps of $\frac{1}{2}$ or $3$ units. How many ways lead to $x \le 1{,}000$?"
FILLERS = [{"problem": f"What is {n} + 50?", "answer": n + 50} for n in range(8)]


@pytest.mark.parametrize(
    ("test", "other", "gold", "is_copy"),
    [
        (
            FROG,
            r"flora starts at 0 and makes jumps of \(\dfrac12\) or 3 units. How many ways lead to x \leq 1,000",
            9,
            True,
        ),
        (FROG, "Flora starts at 0 and makes jumps of 1/2 or 3 units. How many ways lead to x ≤ 1000?", "7.0", True),
        (
            FROG,
            "Flora starts at 0 and makes jumps of ½ or 3 units. Count the ways that lead to x <= 1000.",
            "$7$",
            True,
        ),
        (FROG, f"{FROG} Give m + n.", 9, True),
        (FROG, FROG.replace("$3$", "$4$"), 7, False),
        (FROG, FROG.replace(r"\le", r"\ge"), 9, False),
        (r"What is $6 \times x^{2}$?", "What is 6 × x²?", 7, True),
        ("What is 3 + 4?", "What is 4 + 3?", 7, False),
        ("What is 9 - 2?", "What is 9 + 2?", 11, False),
        ("已知 $f(x)$ 是二次函数, 且 $f(-2)=0$, 则 $f(10)=$", "已知f(x)是二次函数，且f(-2)=0，求f(10)的值。", 7, True),
    ],
)
def test_what_is_a_copy(test, other, gold, is_copy):
    assert bool(find_copies([Wording(other, gold)], [Wording(test, 7)])) == is_copy


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Wording(r"Find $\sqrt{x^2}$ if $x \le \pi$ and $A = 30^\circ$."), Wording("Find √x² if x ≤ π and A = 30°.")),
        (Wording(r"Add $\frac{1}{2}$ to 1{,}000."), Wording("Add ½ to 1000.")),
        *(
            (Wording(FROG, first), Wording(FROG.replace("How many ways", "Count the ways that"), second))
            for first, second in ((r"\frac{1}{2}", 0.5), ("024", 24), (r"36\pi", "36π"), (r"So it is \boxed{9}.", 9))
        ),
    ],
)
def test_signs_and_golds_may_be_spelt_either_way(one, other):
    assert find_copies([one], [other])


@pytest.mark.parametrize("count", [12, 64])
def test_problems_from_one_template_are_not_copies(count):
    words = ["".join(chr(97 + int(digit)) for digit in f"{n:03}") for n in range(count)]
    problems = [
        Wording(f"Does the word {word} read the same backwards? Answer with yes or no.", "no") for word in words
    ]
    assert find_copies(problems[:-2], problems[-3:]) == {(count - 3, 0)}


def test_mazes_that_differ_only_in_their_punctuation_are_not_copies():
    mazes = [
        wording_of({"prompt": f"Find the way out:\n{n:06b}".replace("0", ".").replace("1", "#")}) for n in range(64)
    ]
    assert find_copies(mazes[:-1], mazes[-2:]) == {(62, 0)}
    assert list(map(is_copy_of(mazes[-2:]), ({"prompt": maze.question} for maze in mazes))) == [False] * 62 + [True] * 2


def test_the_papers_holdout_has_no_copy_left_in_dapo():
    rows = load_problems(shared_file("dapo/dapo-math-17k.parquet"), drop_benchmark_overlap=False).to_list()
    before, held_out = hold_out(rows, 0.015)
    after, _, _ = without_copies(before, {"holdout": held_out}, drop=True)
    keys = {loose_key(row["problem"]) for row in held_out}
    assert len(keys & {loose_key(row["problem"]) for row in before}) >= 28
    assert not keys & {loose_key(row["problem"]) for row in after} and 80 < len(before) - len(after) < 120


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def files(tmp_path):
    """Nine problems to train on, of which the last is in the test file too."""
    write(tmp_path / "data" / "train.jsonl", [*FILLERS, {"problem": FROG.replace("$", ""), "answer": 7}])
    return tmp_path / "data", write(tmp_path / "data" / "test.jsonl", [{"problem": FROG, "answer": 7}])


def trained_on(folder):
    return int(next(read_records(folder / FILE_NAME))["settings"]["problems"].split()[0])


@pytest.mark.parametrize(
    ("flags", "way_back"),
    [
        (("--eval_strategy", "steps"), "drop_validation_copies"),
        (("--validation_sets", "{}"), "drop_validation_copies"),
        (("--validation_sets", "amc23={}"), "drop_validation_copies"),
        (("--benchmarks", "amc23={}"), "drop_benchmark_overlap"),
    ],
)
def test_the_command_leaves_copies_out(train, tmp_path, files, flags, way_back):
    flags, options = [flag.format(files[1]) for flag in flags], {"dataset_name": files[0], "max_steps": 1}
    assert train(*flags, **options)[0] == 0 and trained_on(tmp_path / "run") == 8
    assert train(*flags, "--overwrite_output_dir", **options, **{way_back: False})[0] == 0
    assert trained_on(tmp_path / "run") == 9


@pytest.mark.parametrize("stream", [False, True])
def test_the_trainer_leaves_them_out_too(tiny_model, tmp_path, stream, recwarn):
    rows = dataset(MIXED).to_iterable_dataset() if stream else dataset(MIXED)
    tests = Dataset.from_list([{"prompt": [{"role": "user", "content": "$A/RWWW$"}], "solution": "77"}])
    given = {"train_dataset": rows, "eval_dataset": {"mine": tests}}
    trainer = scripted_trainer(tiny_model, tmp_path, problems=4, drop_validation_copies=True, trainer=given)
    assert {row["problem"] for row in trainer.train_dataset} == set(list(MIXED)[1:])


def test_a_script_may_measure_its_training_set_but_not_choose_its_model_by_it(tiny_model, tmp_path):
    options = {"drop_validation_copies": True, "trainer": {"eval_dataset": dataset(MIXED)}, "eval_strategy": "epoch"}
    assert len(scripted_trainer(tiny_model, tmp_path, **options).train_dataset) == 8
    with pytest.raises(InputError, match=r"8 of the 8 problems .* drop_validation_copies=False"):
        scripted_trainer(str(tmp_path), tmp_path, save_strategy="best", **options)


def test_a_benchmark_that_could_not_be_read_is_marked_and_a_resume_keeps_its_problems(train, tmp_path, files):
    folder, (data, test), late = tmp_path / "run", files, tmp_path / "late.jsonl"
    flags, options = ["--benchmarks", f"amc23={test}", f"aime24={late}"], {"dataset_name": data, **SAVING}
    code, out, _ = train(*flags, **options, max_steps=1)
    assert code == 0 and "not checked: aime24" in out
    (folder / "_finished").unlink()
    hidden = test.rename(tmp_path / "hidden.jsonl")
    write(late, FILLERS[:3])
    assert "Resuming from" in train(*flags, **options)[1] and trained_on(folder) == 8

    results = evaluate(folder, benchmarks=[f"amc23={hidden}", f"aime24={late}"], output_dir=folder / "eval")
    assert [name for name, entry in results["benchmarks"].items() if entry.get("unscreened")] == ["aime24"]
    assert evaluate(samples=folder / "eval") == results
    for name in ("table.md", "page.html"):
        text = report(folder, output=tmp_path / name).path.read_text()
        assert "not checked for overlap with aime24." in text


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (["--validation_size", 2], ["--validation_size", 3]),
        ([], ["--validation_size", 2]),
        ([], ["--validation_sets", "{}"]),
    ],
)
def test_a_resume_cannot_validate_on_what_it_has_trained_on(train, files, first, then):
    options = {"dataset_name": files[0], **SAVING}
    assert train(*first, **options, max_steps=1)[0] == 0
    code, out, err = train(*[str(flag).format(files[1]) for flag in then], **options, resume_from_checkpoint=True)
    assert code == 2 and "may have trained on" in err and "Loading" not in out


def test_a_resume_on_other_data_is_refused_only_if_its_holdout_was_trained_on(train, tmp_path):
    options = {"validation_size": 2, **SAVING}
    assert train(**options, dataset_name=write(tmp_path / "first.jsonl", FILLERS), max_steps=1)[0] == 0
    trained = load_problems(tmp_path / "first.jsonl", validation_size=2)
    part = [{"problem": row["problem"], "answer": row["solution"]} for row in trained]
    options["resume_from_checkpoint"] = True
    assert "may have trained on" in train(**options, dataset_name=write(tmp_path / "part.jsonl", part))[2]
    more = [*FILLERS, *({"problem": f"What is {n} + 70?", "answer": n + 70} for n in range(40))]
    assert train(**options, dataset_name=write(tmp_path / "first.jsonl", more))[0] == 0
