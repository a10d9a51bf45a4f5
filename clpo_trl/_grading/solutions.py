"""Read the final answer out of a worked solution, which may close with several boxes."""

import re
from itertools import pairwise

from clpo_trl._grading.declarations import LONGEST_ANSWER, Box, find_boxes
from clpo_trl._grading.normalisation import normalise, squeeze
from clpo_trl._grading.numerals import read_number, ungroup
from clpo_trl._grading.structures import INEQUALITY
from clpo_trl._grading.wording import CORRECTION

_LONGEST_GAP = 100
_MOST_BOXES = 100

# The later box follows from the earlier one, restates it or denies it.
_INFERENCE = re.compile(
    r"\b(?:so|then|thus|hence|therefore|consequently|now|which|whence|since|because|but|not|instead|equivalently"
    r"|simply|approximately|about|words|i\.e|that is|we(?! also)|answer|gives?|yields?|implies|means)\b"
    r"|(?:\b(?:and|or),?|,) (?:by )?[a-z]{2,}ing\b|\bfor an? [a-z]{3}"
    r"|\\(?:Rightarrow|Longrightarrow|implies|therefore|to|approx)(?![a-z])|所以|因此|则|即|故",
    re.IGNORECASE,
)
_NEXT_CLAUSE = re.compile(r"\b(?:and|or|as well as|while|whereas)\b|[,;或和与及]")
_SENTENCE_END = re.compile(r"[.!?](?: |$)")
_NEXT_OF_A_KIND = re.compile(
    r"\b(?:the (?:other|second|third|fourth|m(?:ax|in)imum|\w{2,6}est)|another|also|case \w++)\b|^\W*+\d[.)](?: |$)",
    re.IGNORECASE,
)
# A new part of the question, or a new case, has an answer of its own, whatever reasoning leads to it.
_NEXT_PART = re.compile(
    r"(?:[a-z ]{0,20}?[.,;] ?| ?)(?:and |but )?"
    r"(?:(?:[Pp]art |\* ?)?\(?(?:[b-h]|ii|iii|iv)\)(?! ?=)|(?:if|If(?! we)|[Oo]therwise)\b)"
)
# What may stand between two items of a list: punctuation, a bullet, and a name that is given the next value.
_LIST_GAP = re.compile(r"[ ,;&\\]*+(?:[-•] ?)?(?:\\?[A-Za-z]++(?:_\{?\w++\}?)? ?&?= ?|\([a-z, ]++\) ?= ?)?")
# Blanks and the parts of a question keep their order.
_PARTED = re.compile(r"(?<=\})[$ ]*+[;；][$ ]*+\Z|(?:\s\(?|[Pp]art \(?)(?:b|ii)\)(?! ?=)")
_NAMED = re.compile(r"(?<![\w\\}^+*/-])(?<![-+*/] )([A-Za-z]) ?= ?\Z")


def boxed_answer(text: str) -> str | None:
    """The last box, with any beside it that are parts of the same answer. None if there is no whole box."""
    boxes = find_boxes(text)
    if not boxes or boxes[-1].content is None:
        return None
    closing = boxes[-1:]
    for later, earlier in pairwise(reversed(boxes[-_MOST_BOXES:])):
        if not _side_by_side(text, earlier, later):
            break
        closing.insert(0, earlier)
    return _join(text, closing) if len(closing) > 1 else boxes[-1].content


def _side_by_side(text: str, earlier: Box, later: Box) -> bool:
    if later.end - earlier.start > LONGEST_ANSWER:
        return False
    # The letters keep the punctuation at either end, which `normalise` drops.
    gap = normalise(f"a {text[earlier.end : later.start]} a")[1:-1].strip()
    if CORRECTION.search(gap):
        return False
    if _NEXT_PART.match(gap):
        return True
    if later.start - earlier.end > _LONGEST_GAP or _INFERENCE.search(gap):
        return False
    if _LIST_GAP.fullmatch(gap) or _NEXT_OF_A_KIND.search(gap):
        return True
    return bool(_NEXT_CLAUSE.search(gap)) and not _SENTENCE_END.search(gap)


def _join(text: str, boxes: list[Box]) -> str:
    """A list of the values. Where different variables take them, the names stay, since the order then counts."""
    # In a list, the comma of 1,200 would part two members.
    written = [ungroup(box.content or "") for box in boxes]
    names = [_NAMED.search(text, max(0, box.start - 8), box.start) for box in boxes]
    letters = [name[1] for name in names if name]
    if len(set(letters)) == len(boxes):
        return ", ".join(f"{letter}={value}" for letter, value in zip(letters, written, strict=True))
    if _PARTED.search(text, boxes[0].end, boxes[1].start):
        return "; ".join(written)
    values = list({read_number(plain := normalise(its)) or squeeze(plain): its for its in written}.values())
    conditions = all(INEQUALITY.search(normalise(value)) for value in values)
    either = re.search(r"\bor\b|或", text[boxes[-2].end : boxes[-1].start])
    return (r" \text{ or } " if conditions and either else ", ").join(values)
