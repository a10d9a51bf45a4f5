"""A benchmark's problem, and how each benchmark's rows become problems. A reader gives None if a picture is needed."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any, Literal

from clpo_trl._data import SourceRow, bare_problem, read_gold
from clpo_trl._data.choices import TEXT, Choices
from clpo_trl._data.cleaning import require_whole_characters
from clpo_trl._data.columns import recognise
from clpo_trl._errors import InputError
from clpo_trl._grading import last_boxed
from clpo_trl._prompts import Prompt
from clpo_trl._text import problem_id, tidy

RuleKind = Literal["math", "choice", "minerva", "olympiad", "integers", "floats"]


@dataclass(frozen=True)
class Rule:
    """How an answer is compared with the gold. Saved with each sample, so that regrading needs no data set."""

    kind: RuleKind = "math"
    unit: str | None = None
    error: float | None = None
    """An absolute tolerance."""


@dataclass(frozen=True)
class BenchmarkProblem:
    id: str
    question: str
    """As the benchmark words it, without options."""
    text: str
    """What the model is asked: the question, its options, and the form that the answer must take."""
    gold: str
    rule: Rule = Rule()
    prompt: Prompt | None = None
    """The whole prompt, where the user's row has more to say in it than `text`."""
    row: dict[str, Any] = field(default_factory=dict, compare=False)
    """The columns of the user's row, for reward functions."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    source: str
    problems: list[BenchmarkProblem]
    left_out: dict[str, int]
    as_is: bool = False
    """Whether each problem brought its own prompt."""


def number_repeats(problems: Iterable[BenchmarkProblem]) -> list[BenchmarkProblem]:
    """A benchmark that asks a question twice counts it twice, so the second copy needs an id of its own."""
    seen: Counter[str] = Counter()
    numbered = []
    for problem in problems:
        seen[problem.id] += 1
        numbered.append(problem if seen[problem.id] == 1 else replace(problem, id=f"{problem.id}-{seen[problem.id]}"))
    return numbered


def choose(problems: list[BenchmarkProblem], limit: int | None) -> list[BenchmarkProblem]:
    """Those with the lowest ids. The first rows would be no fair sample: several benchmarks are sorted by subject."""
    chosen = set(sorted(problem.id for problem in problems)[:limit])
    return [problem for problem in problems if problem.id in chosen]


# The integer is the evaluation's seed.
Reader = Callable[[SourceRow, int], BenchmarkProblem | None]

_LETTER = "Answer with the letter of the right option."
_LIST = "Answer with a list of numbers, in square brackets."
_THEOREM_TYPES = {
    "integer": (Rule("integers"), ""),
    "float": (Rule("floats"), ""),
    "list of integer": (Rule("integers"), _LIST),
    "list of float": (Rule("floats"), _LIST),
    "bool": (Rule("math"), "Answer True or False."),
    "option": (Rule("choice"), _LETTER),
}


def read_math(row: SourceRow, seed: int) -> BenchmarkProblem:
    return _problem(_question(row), _gold(row))


def read_minerva(row: SourceRow, seed: int) -> BenchmarkProblem:
    value = recognise(row).draft(row).gold
    written = (last_boxed(value) or value).strip() if isinstance(value, str) else ""
    # A number stays as written, because the digits of 0.10 or 4.5e33 say how far it was rounded.
    gold = written if re.fullmatch(r"-?\d[\d.]*(?:e[-+]?\d+)?", written) else _gold(row)
    return _problem(_question(row), gold, Rule("minerva"))


def read_olympiad(row: SourceRow, seed: int) -> BenchmarkProblem | None:
    question = _question(row)
    if recognise(row).needs_picture(row) or re.search(r"<img_\d+>|<image_\d+>", question):
        return None
    unit = str(row.values.get("unit") or "").strip("$ ") or None
    try:
        error = float(row.values.get("error") or 0) or None
    except (TypeError, ValueError):
        raise InputError(f"the tolerance {row.values['error']!r} in 'error' is not one number. Correct it.") from None
    several = str(row.values.get("is_multiple_answer")).lower() == "true"
    hints = ["Give every answer, separated by commas."] if several else []
    if unit:
        hints.append("Give the answer in {}.".format("degrees" if "\\circ" in unit else unit))
    return _problem(question, _gold(row), Rule("olympiad", unit, error), " ".join(hints))


def read_theorem(row: SourceRow, seed: int) -> BenchmarkProblem | None:
    if recognise(row).needs_picture(row):
        return None
    answer_type = _cell(row, "Answer_type")
    if answer_type not in _THEOREM_TYPES:
        raise InputError(f"Answer_type is {answer_type!r}. Use one of: {', '.join(_THEOREM_TYPES)}.")
    return _problem(_question(row), _gold(row), *_THEOREM_TYPES[answer_type])


def read_mmlu_pro(row: SourceRow, seed: int) -> BenchmarkProblem:
    options, letter = _cell(row, "options"), _cell(row, "answer")
    if not isinstance(options, list) or letter not in list(ascii_uppercase[: len(options)]) or len(options) > 10:
        raise InputError("'options' must be a list of up to 10, and 'answer' the letter of one of them. Correct them.")
    return _choice(bare_problem(str(_cell(row, "question"))), list(map(_option, options)), letter)


def read_gpqa(row: SourceRow, seed: int) -> BenchmarkProblem:
    question = bare_problem(str(_cell(row, "Question")))
    names = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")
    options = [_option(_cell(row, name)) for name in names]
    # Seeded for each problem, so that its order does not depend on the rows before it.
    order = random.Random(f"{seed} {problem_id(question, options)}").sample(range(4), 4)
    return _choice(question, [options[index] for index in order], ascii_uppercase[order.index(0)])


def _problem(question: str, gold: str, rule: Rule | None = None, hint: str = "") -> BenchmarkProblem:
    return BenchmarkProblem(problem_id(question), question, f"{question}\n\n{hint}".strip(), gold, rule or Rule())


def _choice(question: str, options: list[str], letter: str) -> BenchmarkProblem:
    text = f"{Choices(tuple(options)).posed(question)}\n\n{_LETTER}"
    return BenchmarkProblem(problem_id(question, options), question, text, letter, Rule("choice"))


def _option(cell: Any) -> str:
    require_whole_characters(str(cell))
    return tidy(str(cell))


def _question(row: SourceRow) -> str:
    draft = recognise(row).draft(row)
    return bare_problem(draft.choices.settled(draft.text, draft.gold, TEXT, False)[0] if draft.choices else draft.text)


def _gold(row: SourceRow) -> str:
    return read_gold(recognise(row).draft(row).gold)


def _cell(row: SourceRow, name: str) -> Any:
    value = row.values.get(name)
    if value is None or value == "":
        raise InputError(
            f"'{name}' is missing or empty. This benchmark needs it; the row has: {', '.join(row.values)}."
        )
    return value
