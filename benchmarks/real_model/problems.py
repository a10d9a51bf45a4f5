"""The demo's model on MAWPS: before training, and after each demo recipe at one budget of generated tokens.

python benchmarks/real_model.py --data FOLDER    # holds mawps_*.jsonl; goes on where it stopped
"""

import argparse
import hashlib
import itertools
import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

from clpo_trl._data import DataOptions, load_problems
from clpo_trl._jobs.output_folder import is_finished
from clpo_trl._jobs.recipes import read_recipe
from clpo_trl._report.charts import points
from clpo_trl._report.evaluations import BenchmarkScore, Estimate, paired_difference, read_evaluation
from clpo_trl._report.sources import find_sources
from clpo_trl._rewriting.numbers import numbers_in
from clpo_trl._runs.log import FILE_NAME, read_records
from clpo_trl._text import problem_key

RECIPES = ("grpo", "clpo", "carry-back")
LONG_RUN = {"generation_batch_size": 16, "gradient_accumulation_steps": 4, "max_steps": 100_000}
LONG_RUN |= {"save_strategy": "steps", "save_steps": 5, "save_total_limit": 1}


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


def split(files: list[Path], held_out: int) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """Training and held-out problems, with no wording or twin on both sides."""
    rows = [row for file in files for row in load_problems(DataOptions(dataset_name=str(file))).rows]
    distinct = {problem_key(row["problem"]): {"problem": row["problem"], "answer": row["solution"]} for row in rows}
    ordered = sorted(distinct.values(), key=lambda row: wording(row["problem"]))
    train: list[dict[str, str]] = []
    test: list[dict[str, str]] = []
    for _, alike in itertools.groupby(ordered, key=lambda row: wording(row["problem"])):
        if len(test) < held_out:
            test.append(next(alike))  # one of each, since the intervals take problems as independent
        else:
            train += alike
    return without_twins(train, test), test


def clpo(command: str, *flags: str, **options: Any) -> None:
    pairs = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    subprocess.run([sys.executable, "-m", "clpo_trl", command, *flags, *pairs], check=True)


def train(model: str, recipe: str, problems: Path, run: Path, tokens: int) -> str:
    """Returns what the run took, as the cells of a table."""
    if not is_finished(run):
        options = {"model_name_or_path": model, "dataset_name": problems, "max_generated_tokens": tokens}
        clpo("train", config=f"demo/{recipe}", output_dir=run, **options, **LONG_RUN)
    last = [record for record in read_records(run / FILE_NAME) if record["type"] == "rollout"][-1]
    return f"{last['rollout']} | {last['metrics']['generated_tokens']:,.0f}"


def evaluate(model: str | Path, name: str, folder: Path, samples: int) -> BenchmarkScore:
    recipe, output = read_recipe("demo/clpo"), folder / f"eval-{name}"
    options = {key: recipe[key] for key in ("instruction", "system_prompt", "max_completion_length", "temperature")}
    benchmark = f"mawps={folder / 'held_out.jsonl'}"
    clpo("eval", "--lenient", model=model, benchmarks=benchmark, num_samples=samples, output_dir=output, **options)
    return read_evaluation(find_sources([output]).results[0]).benchmarks["mawps"]


def with_interval(estimate: Estimate, signed: bool = False) -> str:
    return "{} ({} to {})".format(*(points(fraction, signed) for fraction in estimate))


def gain(scores: BenchmarkScore, baseline: BenchmarkScore) -> str:
    paired = paired_difference(scores, baseline)
    assert paired is not None
    return "" if scores is baseline else with_interval(paired[0], signed=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=read_recipe("demo/clpo")["model_name_or_path"])
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-real-model"))
    parser.add_argument("--tokens", type=int, default=20_000, help="Each run's budget.")
    parser.add_argument("--held_out", type=int, default=200)
    parser.add_argument("--samples", type=int, default=2, help="Of each held-out problem.")
    args = parser.parse_args()
    files = sorted(args.data.glob("mawps_*.jsonl"))
    if not files:
        parser.error(f"{args.data} holds no mawps_*.jsonl")

    args.folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(("train", "held_out"), split(files, args.held_out), strict=True):
        path, text = args.folder / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows)
        if path.exists() and path.read_text() != text:
            parser.error(f"The runs in {args.folder} used another split of the problems. Choose another --folder.")
        path.write_text(text)
    scores = {"before": evaluate(args.model, "before", args.folder, args.samples)}
    costs = {"before": "0 | 0"}
    for recipe in RECIPES:
        run = args.folder / f"{recipe}-{args.tokens}"
        costs[recipe] = train(args.model, recipe, args.folder / "train.jsonl", run, args.tokens)
        scores[recipe] = evaluate(run, run.name, args.folder, args.samples)

    print("| Recipe | Rollouts | Tokens | pass@1 | Cut off | Over before | Over `grpo` |\n|---|" + "---:|" * 6)
    for name, its in scores.items():
        passed = with_interval(its.pass_at[1])
        gains = [gain(its, scores["before"]), gain(its, scores["grpo"]) if name != "before" else ""]
        print(f"| {' | '.join([name, costs[name], passed, f'{its.cut_off:.1%}', *gains])} |")


if __name__ == "__main__":
    main()
