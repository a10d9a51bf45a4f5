"""Every real row of every benchmark: its gold, stated as an answer, is right, and a changed one is wrong."""

import json
import re
from collections import defaultdict
from functools import cache

import pytest

from clpo_trl._data import DataOptions, load_problems
from clpo_trl._data.copies import wording_of
from clpo_trl._evaluation.benchmarks import load_benchmark, parse_specs
from clpo_trl._evaluation.overlap import find_overlap
from clpo_trl._evaluation.results import Verdict
from clpo_trl._evaluation.rules import judge
from clpo_trl._evaluation.run import evaluate
from tests.shared_data import shared_file

# The file, how many problems it has without a picture, and the gold as the file itself gives it.
BENCHMARKS = {
    "math500": ("eval/math500.jsonl", 500, lambda row: row["answer"]),
    "minerva": ("eval/minerva_math.jsonl", 272, lambda row: boxed(row["solution"])),
    "olympiadbench": ("eval/olympiadbench_OE_TO_maths_en_COMP.jsonl", 674, lambda row: row["final_answer"][0]),
    "amc23": ("eval/amc23.jsonl", 40, lambda row: row["answer"]),
    "aime24": ("eval/aime24.jsonl", 30, lambda row: int(row["answer"])),
    "aime25": ("eval/aime25.jsonl", 30, lambda row: row["answer"]),
    "mmlu_pro": ("eval/mmlu_pro_sample.jsonl", 300, lambda row: "ABCDEFGHIJ"[row["answer_index"]]),
    "theoremqa": ("eval/theoremqa_test.json", 747, lambda row: row["Answer"]),
    "gsm8k": ("easy/gsm8k_test.jsonl", 1319, lambda row: row["answer"].split("#### ")[1]),
}


def boxed(solution):
    rest, depth = solution.split("\\boxed{")[1], 1
    for index, character in enumerate(rest):
        depth += (character == "{") - (character == "}")
        if not depth:
            return rest[:index]


def spec(name):
    return f"{name}={shared_file(BENCHMARKS[name][0])}"


@cache
def real(name):
    path, count, gold = shared_file(BENCHMARKS[name][0]), *BENCHMARKS[name][1:]
    text = path.read_text(encoding="utf-8")
    rows = json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.split("\n") if line]
    rows = [row for row in rows if not row.get("Picture")]
    problems = load_benchmark(*parse_specs([spec(name)])).problems
    assert len(problems) == len({problem.id for problem in problems}) == count
    return [(row, problem, str(gold(row)).strip()) for row, problem in zip(rows, problems, strict=True)]


def changed(gold):
    """Another answer of the same form, outside any tolerance."""
    if gold in ("True", "False"):
        return str(gold == "False")
    if re.fullmatch(r"[A-J]|\([a-d]\)", gold):
        return "B" if "a" in gold.lower() else "A"
    # The first number that is not a subscript, doubled and then some.
    other, found = re.subn(r"(?<![_\d])(?<!_\{)\d+", lambda number: str(2 * int(number[0]) + 3), gold, count=1)
    return other if found else f"7 + 2({gold.strip('$')})"


def verdict(problem, completion):
    return judge(completion, problem.gold, problem.rule, problem=problem.text).verdict


@pytest.mark.parametrize("form", ["So we get\n\\boxed{%s}", "That settles it.\nAnswer: %s"])
@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_gold_is_right(name, form):
    assert [gold for _, problem, gold in real(name) if verdict(problem, form % gold) is not Verdict.RIGHT] == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.slow) if n in ("math500", "minerva", "olympiadbench") else n
        for n in BENCHMARKS
    ],
)
def test_each_changed_gold_is_wrong(name):
    found = [(gold, verdict(problem, f"\\boxed{{{changed(gold)}}}")) for _, problem, gold in real(name)]
    assert [pair for pair in found if pair[1] is not Verdict.WRONG] == []


@pytest.mark.parametrize("name", ["math500", "minerva"])
def test_the_reference_solutions_are_right(name):
    found = [(gold, verdict(problem, row["solution"])) for row, problem, gold in real(name)]
    # A few state their result in several boxes, or go on after the box with an "or".
    assert sum(result is Verdict.RIGHT for _, result in found) >= 0.98 * len(found)


def test_regrading_matches_the_labels_of_a_published_file():
    path = shared_file("completions/boxed_groups_of_8_math.jsonl")
    labels = defaultdict(list)
    with path.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            labels[row["problem_id"]].append(row["correct"])
    (entry,) = evaluate(samples=path)["benchmarks"].values()
    assert (entry["problems"], entry["samples"]) == (100, 8)
    assert entry["pass@1"] == pytest.approx(sum(map(sum, labels.values())) / 800, abs=0.02)
    assert entry["pass@8"] == pytest.approx(sum(map(any, labels.values())) / 100, abs=0.02)


@pytest.mark.slow
def test_the_known_overlaps_with_dapo_are_found():
    known = {
        "amc23": ("id", [3, 15, 16, 19, 30, 32]),
        "olympiadbench": ("id", [1843, 1887, 2021, 2712]),
        "math500": (
            "unique_id",
            ["test/algebra/1282.json", *(f"test/intermediate_algebra/{n}.json" for n in (1411, 1849, 2146))],
        ),
    }
    rows = load_problems(DataOptions(str(shared_file("dapo/dapo-math-17k.parquet")))).rows
    overlap = find_overlap(list(map(wording_of, rows)), [spec(name) for name in (*known, "aime24", "minerva")])
    for name, (column, ids) in known.items():
        found = {row[column] for row, problem, _ in real(name) if problem.id in overlap.benchmarks[name].found}
        assert found >= set(ids)
    assert not overlap.benchmarks["aime24"].indices and not overlap.benchmarks["minerva"].indices
    assert len(overlap.benchmarks["amc23"].found) >= 24 and len(overlap.indices) < 150
