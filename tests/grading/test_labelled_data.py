"""Real completions and real golds."""

import contextlib
import json
import re
from fractions import Fraction

import pyarrow.parquet
import pytest

from clpo_trl import InputError
from clpo_trl._grading import Outcome, grade
from clpo_trl._grading.golds import gold_text
from tests.shared_data import shared_file


def rows(relative):
    with shared_file(relative).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("name", "lenient", "floor"),
    [
        ("boxed_groups_of_8_math", False, 799),
        ("think_math", False, 154),
        ("answer_line_math", False, 480),
        ("gsm8k_gpt3", True, 400),
    ],
)
def test_agreement_with_the_sources_labels(name, lenient, floor):
    labelled = rows(f"completions/{name}.jsonl")
    agreed = sum(grade(row["completion"], row["gold"], lenient=lenient).right == row["correct"] for row in labelled)
    assert agreed >= floor


def test_runaway_thinking_is_unanswered():
    for row in rows("completions/think_unfinished.jsonl"):
        assert grade("<think>" + row["completion"], "1", lenient=True).outcome is Outcome.UNANSWERED


def dapo_golds():
    table = pyarrow.parquet.read_table(shared_file("dapo/dapo-math-17k.parquet"), columns=["reward_model"])
    return {cell["ground_truth"] for cell in table["reward_model"].to_pylist()}


def math500_golds():
    return {row["answer"] for row in rows("eval/math500.jsonl")}


@pytest.mark.parametrize("golds", [dapo_golds, math500_golds])
@pytest.mark.parametrize("form", ["So $\\boxed{%s}$.", "Answer: %s", "**Answer:** $%s$"])
def test_every_gold_matches_itself(golds, form):
    assert [gold for gold in golds() if not grade(form % gold, gold).right] == []


@pytest.mark.parametrize("golds", [dapo_golds, pytest.param(math500_golds, marks=pytest.mark.slow)])
def test_every_gold_rejects_a_changed_digit(golds):
    def changed(gold):
        last = max(map(gold.rfind, "0123456789"))
        return gold[:last] + str((int(gold[last]) + 1) % 10) + gold[last + 1 :]

    numeric = [gold for gold in golds() if any(map(str.isdigit, gold))]
    assert [gold for gold in numeric if grade(f"\\boxed{{{changed(gold)}}}", gold).right] == []


def loaded_golds(folder):
    golds = set()
    for path in shared_file(folder).glob("*.json*"):
        for row in json.loads(path.read_bytes()) if path.suffix == ".json" else rows(f"{folder}/{path.name}"):
            names = ("answer", "Answer", "final_answer", "target", "solution")
            with contextlib.suppress(InputError):
                golds.add(gold_text(next(row[name] for name in names if name in row), strict=True))
    return golds


@pytest.mark.parametrize("folder", ["dapo", "eval", "easy"])
def test_a_public_gold_wins_for_itself_and_for_no_two_numbers(folder):
    """The rivals are the numbers that the gold holds, and their hundredths. `Fraction` says which of them differ."""
    golds = dapo_golds() if folder == "dapo" else loaded_golds(folder)
    assert len(golds) > 500
    assert [gold for gold in golds if not grade(f"Answer: {gold}", gold).right] == []
    # A formula costs algebra for each rival.
    for gold in (gold for gold in golds if not re.search(r"\\(?!text|%|circ)|[\^_+]|\d[a-z]", gold)):
        numbers = {Fraction(number) for number in re.findall(r"-?\d+(?:\.\d+)?", gold)[:3]}
        rivals = numbers | {number / 100 for number in numbers}
        assert sum(grade(f"Answer: {gold}", str(rival)).right for rival in rivals) <= 1, gold
