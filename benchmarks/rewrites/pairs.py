"""Public pairs of a problem and another wording, read from clones of their repositories."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

REPOSITORIES = (
    *("qtli/GSM-Plus", "lm-sys/llm-decontaminator", "openai/grade-school-math", "tianyi-lab/MiP-Overthinking"),
    *("tmlr-group/Co-rewarding", "Kaffaljidhmah2/MATH-Perturb"),
)
_CO_REWARDING = "Co-rewarding/Co-rewarding-II/data"


class Pair(NamedTuple):
    source: str
    question: str
    rewrite: str
    solution: str
    faithful: bool

    @property
    def held_out(self) -> bool:
        """The checks and the judge's settings were chosen on the other half. A problem is in one half only."""
        return _hash("".join(self.question.split()))[0] % 2 == 1


def in_random_order(pairs: list[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda pair: _hash(pair.rewrite))


def word_problems(folder: Path) -> Iterator[Pair]:
    for row in _lines(folder / "GSM-Plus/dataset/gsmplus_testmini.jsonl"):
        kind, same = row["perturbation_type"], row["answer"] == row["seed_answer"]
        # A distraction keeps the answer and adds to the problem, so it is neither.
        if (kind == "problem understanding") == same and kind != "distraction insertion":
            yield Pair(f"GSM-Plus: {kind}", row["seed_question"], row["question"], row["seed_answer"], same)
    originals = _lines(folder / "grade-school-math/grade_school_math/data/test.jsonl")
    rephrased = _lines(folder / "llm-decontaminator/data/rephrase/rephrase_gsm8k.jsonl")
    for row, other in zip(originals, rephrased, strict=True):
        text = other["text"].partition("\nAnswer:")[0].removeprefix("Question:").strip()
        if text:
            yield Pair("llm-decontaminator", row["question"], text, row["answer"], True)
    for row in json.loads((folder / "MiP-Overthinking/data/gsm8k.json").read_text()):
        yield Pair("MiP-Overthinking", row["question"], row["insufficient_question"], row["answer"], False)


def competition_problems(folder: Path) -> Iterator[Pair]:
    for name in ("math", "dapo", "open-rs"):
        originals = _prompts(folder / _CO_REWARDING / name / "train_original.parquet")
        rewrites = _prompts(folder / _CO_REWARDING / name / "train_rewrite_Qwen3-32B.parquet")
        for (question, gold), (rewrite, _) in zip(originals, rewrites, strict=True):
            if rewrite.strip() not in (question.strip(), "<rewritten question>"):  # where Qwen3 wrote no rewrite
                yield Pair(f"Co-rewarding: {name}", question, rewrite, gold, True)
    # MATH-Perturb does not name its originals. Each is the problem of MATH with the most words in common.
    math = [
        row for name in ("train_original", "test") for row in _prompts(folder / _CO_REWARDING / f"math/{name}.parquet")
    ]
    bags = [_bag(question) for question, _ in math]
    for name in ("simple", "hard"):
        for row in _lines(folder / f"MATH-Perturb/math_perturb/math_perturb_{name}.jsonl"):
            bag = _bag(row["problem"])
            share, (question, gold) = max(zip((len(bag & its) / len(bag | its) for its in bags), math, strict=True))
            if share >= 0.5 and gold != str(row["answer"]):
                yield Pair(f"MATH-Perturb: {name}", question, row["problem"], gold, False)


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _bag(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def _prompts(path: Path) -> list[tuple[str, str]]:
    rows = pq.read_table(path, columns=["prompt", "reward_model"]).to_pylist()
    return [(row["prompt"][-1]["content"], row["reward_model"]["ground_truth"]) for row in rows]
