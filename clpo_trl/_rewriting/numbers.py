"""The numbers that a text mentions, however they are spelled."""

import re
from collections import Counter
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 20 + 10 * index for index, word in enumerate(_TENS.split())
}
_SEPARATOR = r"\{,\}|,\\!|\\,|,"
_GROUPED = re.compile(rf"(?<!\d)(?<!\d\.)\d{{1,3}}(?:(?:{_SEPARATOR})\d{{3}})+(?!\d)")
DIGITS = r"\d+(?:\.\d+)?|(?<![\w.])\.\d+"
"""A number in a text that has been through `ungrouped`."""
_MENTION = re.compile(
    rf"(?P<digits>{DIGITS})"
    rf"|\b(?P<tens>{_TENS.replace(' ', '|')})[- ](?P<unit>{'|'.join(_SMALL.split()[1:10])})\b"
    rf"|\b(?P<word>{'|'.join(_WORDS)})\b"
)


def ungrouped(text: str) -> str:
    """The text without separators of thousands, plain or LaTeX."""
    return _GROUPED.sub(lambda number: re.sub(_SEPARATOR, "", number[0]), text)


def numbers_in(text: str, *, words: bool = True) -> Counter[Decimal]:
    """How often each magnitude occurs. Signs are left out: in prose a dash is as often a subtraction."""
    found: Counter[Decimal] = Counter()
    for match in _MENTION.finditer(ungrouped(text.lower())):
        if match["digits"]:
            found[Decimal(match["digits"])] += 1
        elif words:
            found[
                Decimal(_WORDS[match["word"]] if match["word"] else _WORDS[match["tens"]] + _WORDS[match["unit"]])
            ] += 1
    return found


def as_magnitude(text: str) -> Decimal | None:
    """The magnitude of a text that is one plain number, with or without a sign, currency or unit."""
    text = ungrouped(text.strip())
    match = re.fullmatch(rf"[-−+\\$ ]*({DIGITS})(?:\\?%|\^\{{?\\circ\}}?|°| ?\\text\{{[^{{}}]*\}}|\$)?", text)
    return Decimal(match[1]) if match else None
