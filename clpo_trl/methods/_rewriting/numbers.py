"""The numbers that a text mentions, however they are spelled, and whether a rewrite keeps them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import takewhile

from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.units import split_unit
from clpo_trl._grading.wording import NUMBER_WORDS
from clpo_trl._text import without_thousands
from clpo_trl.methods._rewriting.words import is_content, stem, tokens

_SMALL, _TENS = [*NUMBER_WORDS][:20], [*NUMBER_WORDS][20:]
_DIGITS = r"\d+(?:\.\d+)?|(?<![\w.])\.\d+"
"""A number in a text that has been through `without_thousands`."""
_MENTION = re.compile(
    rf"(?P<digits>{_DIGITS})"
    rf"|\b(?:{'|'.join(_TENS)})[- ](?:{'|'.join(_SMALL[1:10])})\b"
    rf"|\b(?:{'|'.join(NUMBER_WORDS)})\b",
    re.IGNORECASE,
)


def mentions(text: str, *, words: bool = True) -> Iterator[tuple[Decimal, int, int]]:
    """Each magnitude, with its start and end. Signs are left out: in prose a dash is as often a subtraction."""
    for match in _MENTION.finditer(text):
        if match["digits"]:
            yield Decimal(match["digits"]), *match.span()
        elif words:
            yield Decimal(sum(NUMBER_WORDS.get(word, 0) for word in re.split("[- ]", match[0].lower()))), *match.span()


def numbers_in(text: str, *, words: bool = True) -> Counter[Decimal]:
    return Counter(value for value, _, _ in mentions(without_thousands(text), words=words))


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


def _counters(text: str) -> defaultdict[str, set[Decimal]]:
    """The numbers that count each word."""
    text, counters = without_thousands(text), defaultdict(set)
    for value, _, end in mentions(text, words=False):
        for word in takewhile(is_content, tokens(text[end : end + 40])):
            counters[stem(word)].add(value)
    return counters


def as_magnitude(gold: str) -> Decimal | None:
    """The magnitude of a gold that the verifier reads as one number, whatever its markup, unit or name."""
    name, _, value = normalise(without_thousands(gold)).rpartition("=")
    number = read_number(split_unit(value.strip()).value) if len(name.strip()) <= 1 else None
    if isinstance(number, Fraction):
        number = Decimal(number.numerator) / number.denominator
    return None if number is None else number.copy_abs()
