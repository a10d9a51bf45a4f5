"""Measure the verifier's agreement and speed, beside bare math-verify.

    python benchmarks/grading.py [--data FOLDER]

FOLDER holds the labelled `completions/`; without it, only the project's own cases and the integers are measured.
"""

import argparse
import itertools
import json
import logging
import time
from collections.abc import Callable
from pathlib import Path

from math_verify import parse, verify

from clpo_trl._grading import grade, math_reward, self_check, worker
from clpo_trl._grading.golds import gold_key, gold_text

ROOT = Path(__file__).resolve().parents[1]
BATCH, LENGTH = 256, 30_000
BARE_SAMPLE = 4  # Bare math-verify is timed on this many of each batch, and scaled up.
LABELLED = {"boxed_groups_of_8_math": False, "think_math": False, "answer_line_math": False, "gsm8k_gpt3": True}


def bare(completion: str, gold: str) -> bool:
    return verify(parse(f"${gold}$"), parse(completion))


def timed(function: Callable[[str, str], bool], pairs: list[tuple[str, str]]) -> tuple[list[bool], float]:
    start = time.perf_counter()
    verdicts = [function(*pair) for pair in pairs]
    return verdicts, time.perf_counter() - start


def measure_integers() -> None:
    step = "We have $\\frac{12}{4} + 3^{2} = 12$, so the next term is larger.\n"
    working = (step * (LENGTH // len(step) + 1))[:LENGTH]
    numbers = [str(n) for n in range(100, 100 + BATCH)]
    long_numbers = [number * (LENGTH // 3) for number in numbers]
    batches = {
        "30,000 characters, then an answer line": [(f"{working}\nAnswer: {n}", n) for n in numbers],
        "30,000 characters, then a box": [(f"{working}\n$\\boxed{{{n}}}$", n) for n in numbers],
        "30,000 digits on an answer line": [(f"Answer: {n}", n) for n in long_numbers],
        "30,000 digits in a box, wrong": [(f"$\\boxed{{{n}}}$", "8") for n in long_numbers],
    }
    print(f"{BATCH} integer answers\n{'':42}{'right':>6}{'seconds':>9}{'bare (scaled)':>15}{'ratio':>7}")
    for name, pairs in batches.items():
        start = time.perf_counter()
        rewards = math_reward(*zip(*pairs, strict=True))
        seconds = time.perf_counter() - start
        bare_seconds = timed(bare, pairs[:BARE_SAMPLE])[1] * BATCH / BARE_SAMPLE
        print(f"{name:42}{rewards.count(1.0):6}{seconds:9.3f}{bare_seconds:15.2f}{bare_seconds / seconds:6.0f}x")
    print("Worker started:", "yes" if worker.shared.process else "no")


def measure_loops() -> dict[str, float]:
    """The processor seconds of each kind of rollout."""
    seconds = {}
    forms = {"answer lines": "Answer: %d\n", "boxes": "$\\boxed{%d}$\n", "sentences": "Answer: She has %d pens.\n"}
    steps = {"one value": lambda line: 0, "seven in turn": lambda line: line % 7, "counting up": lambda line: line}
    print(f"{BATCH} loops of {LENGTH:,} characters\n{'':42}{'right':>6}{'processor seconds':>19}")
    for (name, form), (kind, step) in itertools.product(forms.items(), steps.items()):
        golds = range(BATCH)
        loops = ["".join(form % (gold + step(line)) for line in range(LENGTH // 10)) for gold in golds]
        loops = [loop[:LENGTH].rpartition("\n")[0] for loop in loops]
        start = time.process_time()
        rewards = math_reward(loops, golds)
        seconds[key := f"{name}, {kind}"] = time.process_time() - start
        print(f"{key:42}{rewards.count(1.0):6}{seconds[key]:19.2f}")
    return seconds


def measure_deadline() -> None:
    def listed(template: str, numbers: range) -> str:
        return ", ".join(template.replace("@", str(n)) for n in numbers)

    up, down = range(2, 26), range(25, 1, -1)
    crafted = {
        "A tower of powers": (r"\boxed{9^{9^{9^{9}}}}", "81"),
        "24 members that each need algebra": (
            "Answer: " + listed(r"(x+@)^{40}(x-@)^{40}", down),
            listed(r"(x^2-@^2)^{40}", up),
        ),
        "24 ways to say one value": (
            "Answer: " + listed(r"(\sin^2 @x+\cos^2 @x)^{9}", up).replace(",", " or"),
            "1",
        ),
    }
    print(f"Crafted answers, with a deadline of {worker.shared.limits.cpu_seconds:g} s of processor time")
    for name, (completion, gold) in crafted.items():
        self_check()  # The last answer may have cost the worker its life.
        start = time.perf_counter()
        outcome = grade(completion, gold).outcome
        print(f"{name:42}{outcome.value:>9}{time.perf_counter() - start:7.2f} s")


def measure_golds() -> None:
    print(f"Loading a gold{'100,000':>37}{'1,000,000 characters':>22}")
    for piece in ("1", "1,", " ", "{", "\\", "\\boxed{", "\\boxed{1}, "):
        seconds = []
        for length in (100_000, 1_000_000):
            gold = f"2{piece * (length // len(piece))}x"
            start = time.perf_counter()
            gold_key(gold_text(gold))
            seconds.append(time.perf_counter() - start)
        print(f"A run of {piece!r:33}{seconds[0]:7.2f} s{seconds[1]:9.2f} s")


def measure_agreement(path: Path, *, lenient: bool = False) -> None:
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    # Unguarded, the `slow` kind can hang this process or take all its memory.
    safe = [row for row in rows if row.get("kind") != "slow"]
    marked = {row["completion"] for row in rows if row.get("lenient")}

    def ours(completion: str, gold: str) -> bool:
        return grade(completion, gold, lenient=lenient or completion in marked).right

    print(path.stem + (" (lenient)" if lenient else ""))
    runs = [("ours", ours, safe), ("bare math-verify", bare, safe)]
    if len(safe) < len(rows):
        runs.append(("ours, with the slow kind", ours, rows))
    for name, function, subset in runs:
        verdicts, seconds = timed(function, [(row["completion"], row["gold"]) for row in subset])
        pairs = [
            (verdict, row.get("expected", row.get("correct"))) for verdict, row in zip(verdicts, subset, strict=True)
        ]
        agreed = sum(verdict == label for verdict, label in pairs)
        print(
            f"  {name:26}{agreed:4}/{len(subset):<4}{agreed / len(subset):7.1%}"
            f"{pairs.count((True, False)):4} accepted against the label{seconds:7.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", metavar="FOLDER")
    data = parser.parse_args().data
    logging.disable()
    bare(r"$\boxed{\sqrt{4}}$", "2")  # Neither side is charged for its start-up.
    measure_integers()
    for measure in (measure_loops, measure_deadline, measure_golds):
        print()
        measure()
    self_check()
    print()
    for name, lenient in LABELLED.items():
        path = data / "completions" / f"{name}.jsonl"
        if path.exists():
            measure_agreement(path, lenient=lenient)
        else:
            print(f"{name}: skipped, {path} is absent")
    for path in sorted((ROOT / "tests" / "grading").glob("*.jsonl")):
        measure_agreement(path)


if __name__ == "__main__":
    main()
