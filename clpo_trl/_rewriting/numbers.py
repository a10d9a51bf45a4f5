"""The numbers that a text mentions, however they are spelled."""

import re
from collections import Counter
from decimal import Decimal

from clpo_trl._text import without_thousands

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 20 + 10 * index for index, word in enumerate(_TENS.split())
}
DIGITS = r"\d+(?:\.\d+)?|(?<![\w.])\.\d+"
"""A number in a text that has been through `without_thousands`."""
_MENTION = re.compile(
    rf"(?P<digits>{DIGITS})"
    rf"|\b(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_SMALL.split()[1:10])})\b"
    rf"|\b(?:{'|'.join(_WORDS)})\b"
)


def numbers_in(text: str, *, words: bool = True) -> Counter[Decimal]:
    """How often each magnitude occurs. Signs are left out: in prose a dash is as often a subtraction."""
    found: Counter[Decimal] = Counter()
    for match in _MENTION.finditer(without_thousands(text.lower())):
        if match["digits"]:
            found[Decimal(match["digits"])] += 1
        elif words:
            found[Decimal(sum(_WORDS[word] for word in re.split("[- ]", match[0])))] += 1
    return found


def as_magnitude(text: str) -> Decimal | None:
    """The magnitude of a text that is one plain number, with or without a sign, currency or unit."""
    text = without_thousands(text.strip())
    match = re.fullmatch(rf"[-−+\\$ ]*({DIGITS})(?:\\?%|\^\{{?\\circ\}}?|°| ?\\text\{{[^{{}}]*\}}|\$)?", text)
    return Decimal(match[1]) if match else None
