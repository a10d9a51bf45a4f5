"""The testbed's task: add up signed steps modulo 40, and ignore those marked `~`. It is fixed: change only the methods.

solve 17 +3 ~ -2 +5 =       17 +3 20 +5 25
simplify 17 +3 ~ -2 +5 =    17 +3 +5
diversify 17 +3 ~ -2 +5 =   17 ~ -2 +5 +3
"""

import random
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

MODULUS = 40
CHANGES = [*range(1, 10), *range(-1, -10, -1)]
WORDS = [*map(str, range(MODULUS)), *(f"{change:+}" for change in CHANGES), "~", "=", "solve", "simplify", "diversify"]

# The ranges of operations and of distractors.
PRETRAINING = (2, 8), (0, 4)
REGIMES = {"hard": ((6, 8), (4, 4)), "mixed": ((4, 8), (1, 4)), "plain": ((6, 8), (0, 0))}


@dataclass(frozen=True)
class Problem:
    start: int
    steps: tuple[tuple[int, bool], ...]
    """Each change, and whether it is a distractor."""

    @classmethod
    def drawn(cls, draw: random.Random, operations: tuple[int, int], distractors: tuple[int, int]) -> "Problem":
        marks = [False] * draw.randint(*operations) + [True] * draw.randint(*distractors)
        draw.shuffle(marks)
        return cls(draw.randrange(MODULUS), tuple(zip(draw.sample(CHANGES, len(marks)), marks, strict=True)))

    def __str__(self) -> str:
        return " ".join([str(self.start), *(f"{'~ ' * ignored}{change:+}" for change, ignored in self.steps)])

    @property
    def answer(self) -> int:
        return (self.start + sum(change for change, ignored in self.steps if not ignored)) % MODULUS


def rows(regime: str, seed: str, count: int, excluded: Collection[str] = ()) -> list[dict[str, str]]:
    """Distinct problems, as the trainer takes them."""
    draw, answers = random.Random(f"{regime}/{seed}"), {}
    while len(answers) < count:
        if str(problem := Problem.drawn(draw, *REGIMES[regime])) not in excluded:
            answers[str(problem)] = str(problem.answer)
    return [{"prompt": f"solve {text} =", "problem": text, "solution": answer} for text, answer in answers.items()]


def true_answer(text: str) -> int | None:
    """Of a problem that the policy wrote. None if it is not one."""
    if not re.fullmatch(r"\d+( (~ )?[-+]\d)+", text):
        return None
    return sum(map(int, real_steps(text))) % MODULUS


def with_trace(row: dict[str, str]) -> dict[str, str]:
    """A flawless solution, for LUFFY. No other method is given one."""
    value, *changes = real_steps(row["problem"])
    words = [value]
    for change in changes:
        words += [change, str((int(words[-1]) + int(change)) % MODULUS)]
    return row | {"trace": " ".join(words)}


def real_steps(text: str) -> list[str]:
    """The start, and the changes that are no distractors."""
    return re.sub(r" ~ \S+", "", text).split()


def last_value(completions: list[str], solution: list[str], completion_truncated: list[bool], **_: Any) -> list[float]:
    verdicts = zip(completions, solution, completion_truncated, strict=True)
    return [1.0 if text.split()[-1:] == [gold] and not cut else -1.0 for text, gold, cut in verdicts]


def pretraining_example(draw: random.Random) -> tuple[str, str]:
    problem, kind = Problem.drawn(draw, *PRETRAINING), draw.random()
    if kind < 0.70:
        return f"solve {problem} =", _sloppy_solution(problem, draw)
    if kind < 0.88:
        kept = tuple(step for step in problem.steps if not step[1] or draw.random() >= 0.92)
        return f"simplify {problem} =", str(Problem(problem.start, kept))
    first = next(step for step in problem.steps if not step[1])
    moved = (*(step for step in problem.steps if step != first), first)
    return f"diversify {problem} =", str(Problem(problem.start, moved))


def _sloppy_solution(problem: Problem, draw: random.Random) -> str:
    value, words = problem.start, [str(problem.start)]
    for change, ignored in problem.steps:
        if not ignored or draw.random() < 0.5:
            slip = draw.randrange(1, MODULUS) if draw.random() < 0.15 else 0
            value = (value + change + slip) % MODULUS
            words += [f"{change:+}", str(value)]
    return " ".join(words)
