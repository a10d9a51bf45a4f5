"""Find the training problems that are copies of test problems, however either is typeset."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from clpo_trl._grading.golds import gold_key, usable_gold
from clpo_trl._prompts import strip_instructions
from clpo_trl._questions import question_of
from clpo_trl._text import bare_words, in_plain_digits, loose_key

SHORTEST_PART = 40
"""A shorter text, such as "What is the value of x?", is inside many others by chance. It must match whole."""
_MANY = 20
"""What more problems than this have in common is their template, and marks none of them out."""
_LEAST_SHARED, _FEWEST_PAIRS = 0.5, 4
_SAMPLED = 4000
_COMMANDS = {"≤": "le", "⩽": "le", "≥": "ge", "⩾": "ge", "≠": "ne", "×": "times", "·": "cdot", "⋅": "cdot", "÷": "div"}
_COMMANDS |= {"√": "sqrt", "∞": "infty", "±": "pm", "∠": "angle", "△": "triangle", "∈": "in", "∑": "sum", "∫": "int"}
_GREEK = {
    chr(code): unicodedata.name(chr(code)).split()[-1].lower().replace("lamda", "lambda") for code in range(945, 970)
}
# One spelling for what has both a sign and a command.
_IN_LATEX = str.maketrans({sign: f"\\{name} " for sign, name in (_COMMANDS | _GREEK).items()} | {"°": "^\\circ "})

Match = tuple[int, int]  # the places of a training problem and of the test problem that it copies


class Wording(NamedTuple):
    question: str
    gold: Any = None
    prompt: str = ""  # all that the model is shown, where that is known


def wording_of(row: Mapping[str, Any]) -> Wording:
    return Wording(strip_instructions(question_of(row), None), row.get("solution"), repr(row["prompt"]))


def find_copies(training: Sequence[Wording], tests: Sequence[Wording]) -> set[Match]:
    """One holds the other's whole text, or the two have the same gold and numbers, and half of their wording."""
    found: dict[int, set[int]] = defaultdict(set)
    for index, test in (*_holding(training, tests), *_reworded(training, tests)) if tests else ():
        found[test].add(index)
    for test, indices in found.items():
        if len({training[index].prompt or training[index].question for index in indices}) > _MANY:
            found[test] = {index for index in indices if _is_the_same(training[index], tests[test])}
    return {(index, test) for test, indices in found.items() for index in indices}


def is_meant(copies: int, problems: int, keeps_best: bool) -> bool:
    """Whether a run validates on what it trains on by design: on all of it, with no checkpoint chosen by the score."""
    return copies == problems and not keeps_best


def _is_the_same(problem: Wording, test: Wording) -> bool:
    """For problems such as mazes, which differ only in their punctuation."""
    return problem.prompt == test.prompt if test.prompt else problem.question == test.question


def _holding(training: Sequence[Wording], tests: Sequence[Wording]) -> Iterator[Match]:
    ours, theirs = _by_key(training), _by_key(tests)
    keys = {(key, key) for key in ours.keys() & theirs.keys()}
    keys.update(_inside(list(ours), list(theirs)))
    keys.update((whole, part) for part, whole in _inside(list(theirs), list(ours)))
    return ((index, test) for one, other in keys for index in ours[one] for test in theirs[other])


def _by_key(problems: Sequence[Wording]) -> dict[str, list[int]]:
    places, key_of = defaultdict(list), cache(_key)
    for index, problem in enumerate(problems):
        places[key_of(problem.question)].append(index)
    return places


def _inside(parts: list[str], wholes: list[str]) -> Iterator[tuple[str, str]]:
    """Each part with each whole that holds it, by one look-up for each character of the wholes."""
    width = SHORTEST_PART
    starts = {part: [*range(0, len(part) - width, width), len(part) - width] for part in parts if len(part) >= width}
    uses = Counter(part[start : start + width] for part in starts for start in starts[part])
    anchors: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for part in starts:
        # Its rarest stretch, so that problems made from one template do not all wait behind one anchor.
        _, start = min((uses[part[start : start + width]], start) for start in starts[part])
        anchors[part[start : start + width]].append((part, start))
    for whole in wholes:
        for position in range(len(whole) - width + 1):
            for part, start in anchors.get(whole[position : position + width], ()):
                if position >= start and _stands_at(whole, part, position - start):
                    yield part, whole


def _stands_at(whole: str, part: str, start: int) -> bool:
    """A problem that ends in 12 is not inside one that ends in 125, nor in one that goes on with + 1."""
    following = whole[start + len(part) :][:1]
    return whole.startswith(part, start) and (not following or following.isalpha() or following in "([")


def _reworded(training: Sequence[Wording], tests: Sequence[Wording]) -> Iterator[Match]:
    """By pairs of neighbouring words, without signs or markup: the gold tells x + 1 from x - 1."""
    distinct: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, problem in enumerate(training):
        if problem.gold is not None:
            distinct[problem.question, _gold_key(str(problem.gold))].append(index)
    sample = [question for question, _ in distinct][:: len(distinct) // _SAMPLED + 1]
    uses = Counter(pair for question in sample for pair in set(pairwise(_words(question))))
    common = min(_MANY, max(_FEWEST_PAIRS, len(sample) // 2))

    def marks(question: str) -> tuple[tuple[str, ...], set[tuple[str, ...]], set[str]]:
        words = _words(question)
        return words, {pair for pair in pairwise(words) if uses[pair] <= common}, set(filter(str.isdigit, words))

    known = {place: marks(test.question) for place, test in enumerate(tests) if test.gold is not None}
    having: dict[str, dict[tuple[str, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, (words, pairs, _) in known.items():
        by_mark = having[_gold_key(str(tests[place].gold))]
        for mark in {words, *pairs}:
            by_mark[mark].append(place)
    for (question, gold), indices in distinct.items():
        if gold not in having:
            continue
        words, pairs, numbers = marks(question)
        for place in {place for mark in (words, *pairs) for place in having[gold].get(mark, ())}:
            its_words, its_pairs, its_numbers = known[place]
            enough = max(_FEWEST_PAIRS, _LEAST_SHARED * min(len(pairs), len(its_pairs)))
            alike = len(pairs & its_pairs) >= enough and (numbers <= its_numbers or its_numbers <= numbers)
            if alike or words == its_words:
                yield from ((index, place) for index in indices)


@lru_cache(2**16)
def _gold_key(gold: str) -> str:
    key = gold_key(usable_gold(gold) or gold)
    return _key(key).removesuffix("^circ") if isinstance(key, str) else str(key)


def _key(text: str) -> str:
    return loose_key(in_plain_digits(text).translate(_IN_LATEX)) or text


def _words(text: str) -> tuple[str, ...]:
    return tuple(bare_words(in_plain_digits(text).translate(_IN_LATEX)))


def marks_of(rows: Iterable[Mapping[str, Any]]) -> set[str]:
    """Short digests of the problems, which are equal for any typesetting. Checkpoints store them."""
    questions = {wording_of(row).question for row in rows}
    return {hashlib.sha256(_key(question).encode()).hexdigest()[:12] for question in questions}


def is_copy_of(tests: Iterable[Wording]) -> Callable[[Mapping[str, Any]], bool]:
    """For a stream, in which a template cannot be told from a problem: equal texts, with the same gold or prompt."""
    known = defaultdict(list)
    for test in tests:
        known[_key(test.question)].append(test)

    def is_copy(row: Mapping[str, Any]) -> bool:
        problem = wording_of(row)
        return any(
            problem.prompt == test.prompt
            or (problem.gold is not None and _gold_key(str(problem.gold)) == _gold_key(str(test.gold)))
            for test in known.get(_key(problem.question), ())
        )

    return is_copy
