import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest
from huggingface_hub import constants

from clpo_trl import _hub as hub
from clpo_trl._data.copies import Wording
from clpo_trl._errors import InputError
from clpo_trl._evaluation.benchmarks import load_benchmark, parse_specs
from clpo_trl._evaluation.options import SourceOptions
from clpo_trl._evaluation.overlap import find_overlap
from clpo_trl._evaluation.problems import choose
from clpo_trl._evaluation.results import Verdict
from clpo_trl._evaluation.rules import judge


def gpqa_row(number):
    wrong = {f"Incorrect Answer {n}": f"not {n} of {number}" for n in (1, 2, 3)}
    return {"Question": f"Which of these is item {number}?", "Correct Answer": f"item {number}\n", **wrong}


def theorem(answer, answer_type, picture=None):
    return {"Question": f"What is {answer}?", "Answer": answer, "Answer_type": answer_type, "Picture": picture}


OLYMPIAD = {"question": "How long?", "final_answer": ["$45$"], "context": None, "image_1": None, "error": None}
# Rows of our own in the Hub's columns and types, each with an answer that is right.
ON_THE_HUB = {
    "math500": (
        ("HuggingFaceH4/MATH-500", None, "test"),
        [({"problem": "Q", "solution": "\\boxed{1}", "answer": "1"}, "1")],
    ),
    "minerva": (
        ("knoveleng/Minerva-Math", None, "train"),
        [({"problem": "Q", "solution": "So \\boxed{2e5} m"}, "2.03e5")],
    ),
    "olympiadbench": (
        ("Hothan/OlympiadBench", "OE_TO_maths_en_COMP", "train"),
        [({**OLYMPIAD, "unit": "minute", "is_multiple_answer": False}, "45 minutes")],
    ),
    "amc23": (("math-ai/amc23", None, "test"), [({"id": 0, "question": "Q", "answer": 27.0}, "27")]),
    "aime24": (
        ("HuggingFaceH4/aime_2024", None, "train"),
        [({"problem": "Q", "solution": "So.", "answer": "025"}, "25")],
    ),
    "mmlu_pro": (
        ("TIGER-Lab/MMLU-Pro", None, "test"),
        [({"question": "Q", "options": list("zyxwvutsrq"), "answer": "J", "answer_index": 9}, "(J)")],
    ),
    "theoremqa": (
        ("TIGER-Lab/TheoremQA", None, "test"),
        [
            (theorem("True", "bool"), "yes"),
            (theorem("[1.5, 2e-05]", "list of float"), "[1.52, 0.00002]"),
            (theorem("[1, 2]", "list of integer"), "1, 2"),
            (theorem("1.0", "float"), "1.03"),
            (theorem("12", "integer"), "12"),
            (theorem("(b)", "option"), "B"),
            (theorem("3", "integer", {"bytes": b"png", "path": None}), None),
        ],
    ),
    "gpqa_diamond": (("Idavidrein/gpqa", "gpqa_diamond", "train"), [(gpqa_row(1), "its own letter")]),
    "aime25": (("math-ai/aime25", None, "test"), [({"problem": "Q", "answer": "70", "id": "0"}, "70")]),
    "gsm8k": (("openai/gsm8k", "main", "test"), [({"question": "Q", "answer": "Add them.\n#### 1,200"}, "1200")]),
}


def load(word, **options):
    (spec,) = parse_specs([word])
    return load_benchmark(spec, seed=options.pop("seed", 0), options=SourceOptions(**options))


@pytest.mark.parametrize("name", ON_THE_HUB)
def test_each_benchmark_is_read_from_its_place_on_the_hub(name, monkeypatch):
    place, rows = ON_THE_HUB[name]

    def load_dataset(hub_id, config, split, streaming):
        assert (hub_id, config, split) == place
        return datasets.Dataset.from_list([row for row, _ in rows])

    monkeypatch.setattr(hub, "_answers", lambda endpoint: True)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    benchmark = load(name)
    answers = [answer for _, answer in rows if answer]
    assert benchmark.left_out == ({"pictures": 1} if name == "theoremqa" else {})
    for problem, answer in zip(benchmark.problems, answers, strict=True):
        answer = problem.text.partition(". item 1")[0][-1] if name == "gpqa_diamond" else answer
        assert judge(f"Answer: {answer}", problem.gold, problem.rule).verdict is Verdict.RIGHT


class Refusing(BaseHTTPRequestHandler):
    def refuse(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_POST = refuse

    def log_message(self, *_):
        pass


def point_the_hub_at(port, monkeypatch, tmp_path):
    for module, name in ((constants, "ENDPOINT"), (datasets.config, "HF_ENDPOINT")):
        monkeypatch.setattr(module, name, f"http://127.0.0.1:{port}")
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))


def test_gpqa_says_how_to_get_access(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        point_the_hub_at(server.server_port, monkeypatch, tmp_path)
        with pytest.raises(InputError, match=r"datasets/Idavidrein/gpqa and run `hf auth login`.*gpqa_diamond=FILE"):
            load("GPQA-Diamond")
        server.shutdown()


def test_an_unreachable_hub_is_asked_once_and_then_left_alone(monkeypatch, tmp_path, sums):
    real, offline = datasets.load_dataset, []

    def load_dataset(*arguments, **options):
        offline.append(constants.HF_HUB_OFFLINE and datasets.config.HF_HUB_OFFLINE)
        return real(*arguments, **options)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_the_hub_at(closed.getsockname()[1], monkeypatch, tmp_path)
        overlap = find_overlap([Wording("Other"), Wording("What is 10 + 1?")], ["paper", f"amc23={sums}"])
    assert offline == [True] * 7 and not constants.HF_HUB_OFFLINE and not datasets.config.HF_HUB_OFFLINE
    assert overlap.indices == {1} and len(overlap.unavailable) == 7
    assert "not checked: math500, minerva" in overlap.summary() and "amc23: 1 of its 3" in overlap.summary()


def test_gpqa_options_are_ordered_by_the_seed_alone(write_rows):
    rows = [gpqa_row(number) for number in range(80)]
    first = load("gpqa=" + write_rows("a.jsonl", rows)).problems
    assert load("gpqa=" + write_rows("b.jsonl", rows[::-1])).problems == first[::-1]
    other = load("gpqa=" + write_rows("a.jsonl", rows), seed=1).problems
    assert [p.id for p in other] == [p.id for p in first] and [p.gold for p in other] != [p.gold for p in first]
    assert all(f"\n{problem.gold}. item {number}\n" in problem.text for number, problem in enumerate(first))
    assert all(Counter(problem.gold for problem in first)[letter] >= 10 for letter in "ABCD")


def test_ids_hold_across_sources_and_limits(write_rows, tmp_path):
    line = "\nPlease reason step by step, and put your final answer within \\boxed{}."
    one = load("aime25=" + write_rows("a.jsonl", [{"prompt": f"Find {n}.{line}", "answer": n} for n in range(9)]))
    (tmp_path / "b.csv").write_text("Problem,Answer\n" + "".join(f"Find  {n}.,{n}\n" for n in range(8, -1, -1)))
    other = load(str(tmp_path / "b.csv"))
    assert other.name == "b" and {p.id: p.gold for p in one.problems} == {p.id: p.gold for p in other.problems}
    assert {p.id for p in choose(one.problems, 3)} < {p.id for p in choose(other.problems, 4)}


@pytest.mark.parametrize("name", ["mine", "math500"])
def test_a_file_is_read_in_the_encoding_that_is_named(name, tmp_path):
    (tmp_path / "a.csv").write_text("problem,answer\n6 × 7?,42\n", encoding="cp1250")
    assert load(f"{name}={tmp_path / 'a.csv'}", dataset_encoding="cp1250").problems[0].text == "6 × 7?"


def test_a_benchmark_keeps_its_repeats(write_rows):
    problems = load("math500=" + write_rows("a.jsonl", [{"problem": "Q", "answer": 1}] * 2)).problems
    assert len({problem.id for problem in problems}) == 2


def test_a_folder_gives_its_test_split_and_never_falls_back_to_training_data(tmp_path):
    def save(name, **splits):
        rows = {
            split: datasets.Dataset.from_list([{"question": "Q", "answer": gold}]) for split, gold in splits.items()
        }
        datasets.DatasetDict(rows).save_to_disk(tmp_path / name)
        return str(tmp_path / name)

    both = save("both", train="1", test="2")
    assert [load(both).problems[0].gold, load(both, dataset_split="train").problems[0].gold] == ["2", "1"]
    assert load("minerva=" + save("test_only", test="0.10")).problems[0].gold == "0.10"
    with pytest.raises(InputError, match="--dataset_split"):
        load("gsm8k=" + save("train_only", train="1"))


def test_specs():
    specs = parse_specs(["AIME_2025,GSM8K", "MATH-500=copy.jsonl", "paper"])
    assert [spec.name for spec in specs] == [
        *("aime25", "gsm8k", "math500", "minerva", "olympiadbench", "amc23", "aime24"),
        *("mmlu_pro", "theoremqa", "gpqa_diamond"),
    ]
    assert specs[2].source == "copy.jsonl"


@pytest.mark.parametrize(
    ("words", "message"),
    [(["minerv"], "Did you mean minerva"), (["aime24="], "NAME=FILE"), (["a/x.jsonl", "b/x.jsonl"], "both be called")],
)
def test_bad_specs(words, message):
    with pytest.raises(InputError, match=message):
        parse_specs(words)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("gpqa", {"Question": "Q", "Correct Answer": "a"}, "Incorrect Answer 1"),
        ("mmlu_pro", {"question": "Q", "options": ["a", "b"], "answer": "C"}, "letter of one"),
        ("mmlu_pro", {"question": "Q", "options": ["a", "\ud83d"], "answer": "A"}, "half of a"),
        ("theoremqa", theorem("1", "matrix"), "Answer_type"),
        ("theoremqa", {"Question": "Q", "Answer": 1}, "Answer_type"),
        ("minerva", {"problem": "Q", "solution": None}, "empty"),
    ],
)
def test_a_bad_row_is_named(name, row, message, write_rows):
    with pytest.raises(InputError, match=f"bad.jsonl, line 1: .*{message}"):
        load(f"{name}=" + write_rows("bad.jsonl", [row]))
