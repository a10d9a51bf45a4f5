"""Comparisons that need no algebra. Each takes normalised text and returns None where its rule does not apply."""

import re
from typing import NamedTuple

from clpo_trl._grading.normalisation import squeeze
from clpo_trl._grading.wording import HEDGE, count_words

_OPTION = re.compile(
    r"(?:(?i:option|choice) |选项?)?(?:[(\[] ?([A-Ja-j]) ?[)\]](.*)|([A-Ja-j])(?:[.):](.*)| (\(.*\)))?)",
)
_SMALL_LETTER_ALGEBRA = re.compile(r"\([a-j]\)[^ .:,]|[a-j](?::[^ ]| \()")
_ANOTHER_OPTION = re.compile(r"(?<![\w)])\(?[A-Ja-j]\)|^\W*+(?:and )?[A-J]\b(?! [a-z])|\b(?:wrong|incorrect)\b")
_TRUTH = {"true": True, "yes": True, "正确": True, "false": False, "no": False, "错误": False}
_TRUTH_WITH_REASON = re.compile(r"(yes|no), (.*)")


class Option(NamedTuple):
    letter: str
    text: str  # Empty if the letter stands alone.


def read_option(text: str) -> Option | None:
    """One multiple-choice letter, with or without brackets or the option's text. `(a)(b+1)` and `a:b` are algebra."""
    option = _OPTION.fullmatch(text)
    if not option or _SMALL_LETTER_ALGEBRA.match(text):
        return None
    rest = option[2] or option[4] or option[5] or ""
    if HEDGE.search(rest) or _ANOTHER_OPTION.search(rest):
        return None
    return Option((option[1] or option[3]).lower(), rest.strip())


def match_truth(answer: str, gold: str) -> bool | None:
    """True or false, which may be said as yes or no."""
    wanted = _TRUTH.get(gold.lower())
    if wanted is None:
        return None
    answer = answer.lower()
    reasoned = _TRUTH_WITH_REASON.fullmatch(answer)
    if reasoned and not HEDGE.search(answer) and not _TRUTH.keys() & re.findall(r"\w+", reasoned[2]):
        answer = reasoned[1]
    return _TRUTH.get(answer) is wanted


def match_words(answer: str, gold: str) -> bool | None:
    """Prose matches only itself. As algebra, `Lena` would equal `Neal`."""
    capitals = gold.isalpha() and gold.isupper() and len(gold) > 1
    if not (capitals or count_words(answer) or count_words(gold)):
        return None
    return _spelling(answer) == _spelling(gold)


def _spelling(text: str) -> str:
    return squeeze(re.sub(r"^(?:an?|the) (?=[a-z]{3})", "", text.lower().strip("\"'“”")))
