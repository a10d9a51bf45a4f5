"""MAWPS in three parts, with no wording or twin in two of them."""

import hashlib
import itertools
import re
from decimal import Decimal
from pathlib import Path

from clpo_trl._data import DataOptions, load_problems
from clpo_trl._text import problem_key
from clpo_trl.methods._rewriting.numbers import numbers_in


def wording(problem: str) -> str:
    """MAWPS repeats a wording with other names and numbers. Those get one key."""
    words = re.findall(r"\b[a-z]+\b", problem)
    return hashlib.sha256(" ".join(words).encode()).hexdigest()


def gist(row: dict[str, str]) -> tuple[set[str], set[Decimal], str]:
    return set(re.findall(r"[a-z]+", row["problem"].lower())), set(numbers_in(row["problem"])), row["answer"]


def without_twins(rows: list[dict[str, str]], others: list[dict[str, str]]) -> list[dict[str, str]]:
    """MAWPS also repeats a problem with a word changed. A twin shares 70% of the words, or the numbers and answer."""
    known = list(map(gist, others))
    return [
        row
        for row, (words, *sum_) in zip(rows, map(gist, rows), strict=True)
        if not any(sum_ == its_sum or len(words & its) >= 0.7 * len(words | its) for its, *its_sum in known)
    ]


def split(files: list[Path], held_out: int) -> dict[str, list[dict[str, str]]]:
    """The problems to score the `final` runs on, those for the `sweep`, and those to `train` on."""
    rows = [row for file in files for row in load_problems(DataOptions(dataset_name=str(file))).rows]
    distinct = {problem_key(row["problem"]): {"problem": row["problem"], "answer": row["solution"]} for row in rows}
    ordered = sorted(distinct.values(), key=lambda row: wording(row["problem"]))
    wordings = [list(alike) for _, alike in itertools.groupby(ordered, key=lambda row: wording(row["problem"]))]
    # One of each wording, since the intervals take problems as independent.
    final, sweep = ([alike[0] for alike in wordings[start : start + held_out]] for start in (0, held_out))
    train = [row for alike in wordings[2 * held_out :] for row in alike]
    return {"final": final, "sweep": without_twins(sweep, final), "train": without_twins(train, final + sweep)}
