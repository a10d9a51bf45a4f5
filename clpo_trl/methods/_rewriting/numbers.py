"""The numbers that a text mentions, however they are spelled, and whether a rewrite keeps them."""

import re
from collections import Counter, defaultdict
from decimal import Decimal
from fractions import Fraction
from itertools import chain

from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.numerals import Number, read_number
from clpo_trl._grading.units import split_unit
from clpo_trl._text import without_thousands
from clpo_trl.methods._rewriting.quantities import quantities
from clpo_trl.methods._rewriting.words import leading_stems


def numbers_in(text: str, *, words: bool = True) -> Counter[Number]:
    """Each magnitude. A fraction or a multiple of a million counts as the numbers that it is made of."""
    chosen = (one for one in quantities(text) if one.in_digits or (words and one.is_cardinal))
    made_of = (one.pieces if one.pieces and not one.before.endswith("^") else [one.value] for one in chosen)
    return Counter(chain.from_iterable(made_of))


def changes_numbers(question: str, rewrite: str) -> bool:
    """Whether a number that one text has in digits is absent from the other, or the story has lost a use of one."""
    story = re.split(r"\b[Hh]ow m(?:any|uch)\b", question)[0]
    pairs = ((question, rewrite), (rewrite, question))
    absent = any(numbers_in(one, words=False).keys() - numbers_in(other).keys() for one, other in pairs)
    return absent or bool(numbers_in(story, words=False) - numbers_in(rewrite))


def swaps_numbers(question: str, rewrite: str) -> bool:
    """Whether two numbers have each taken over what the other counted."""
    before, after = _counters(question), _counters(rewrite)
    moves = {(*before[word], *after[word]) for word in before if len(before[word]) == len(after[word]) == 1}
    return any(source != target and (target, source) in moves for source, target in moves)


def _counters(text: str) -> defaultdict[str, set[Fraction]]:
    """The numbers that count each word."""
    counters = defaultdict(set)
    for one in quantities(text):
        for word in leading_stems(one.after[:40]) if one.in_digits else ():
            counters[word].add(one.value)
    return counters


def as_magnitude(gold: str) -> Number | None:
    """The magnitude of a gold that the verifier reads as one number, whatever its markup, unit or name."""
    name, _, value = normalise(without_thousands(gold)).rpartition("=")
    number = read_number(split_unit(value.strip()).value) if len(name.strip()) <= 1 else None
    return number.copy_abs() if isinstance(number, Decimal) else number and abs(number)
