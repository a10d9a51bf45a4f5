"""The gold as text, from whatever a column holds. The loader, the verifier and the leak check all read it here."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from numbers import Integral, Real

from clpo_trl._errors import InputError
from clpo_trl._grading.choices import OR
from clpo_trl._grading.declarations import LONGEST_ANSWER, Declaration, find_boxes
from clpo_trl._grading.normalisation import normalise, squeeze
from clpo_trl._grading.numerals import read_number, ungroup
from clpo_trl._grading.structures import INEQUALITY
from clpo_trl._grading.units import is_unit_label, known_unit
from clpo_trl._grading.wording import CORRECTION, count_words
from clpo_trl._text import excerpt, problem_key, repair_latex, tidy

_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,4})?", re.ASCII)
FULL_WIDTH = str.maketrans("０１２３４５６７８９．－−", "0123456789.--")
_GSM8K_ENDING = re.compile(r"(?:(?:^|\s)####|#### )[ \t]*+([^\n#]++)$")
_NO_VALUE = re.compile(r"nan|n/a|null|<na>|not[ _]?found|proof|\?++|-|#(?:N/A|NAME\?|[A-Z/0]+!)|#+", re.IGNORECASE)
_PROSE_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")
_LABELLED_NUMBER = re.compile(r"([-+]?[\d.][\d.,/: ]{0,100}+)[(（]([^()（）]{1,60}+)[)）]\.?")
_LETTERED = re.compile(r"\([A-J]\) ")
_FLOAT_DIGITS = 15
# A gold with more prose than this is a worked solution, which no answer could match.
_MOST_GOLD_WORDS = 20
_RATIONAL = re.compile(r"-?\d{1,1000}(?:\.\d{1,1000}|/[1-9]\d{0,1000})?")
_FRACTION = re.compile(r"^(-?)\\frac\{(\d+)\}\{(\d+)\}$")


def gold_text(value: object, *, strict: bool = False) -> str:
    """The gold in a value, or an `InputError` that says why it holds none.

    `strict` is for files, which can be corrected before a run. It also refuses what is more often a slip than a gold.
    """
    if isinstance(value, str):
        # Of several spellings, one that is no gold is passed over.
        spellings = [usable_gold(spelling) for spelling in value.split(OR)] if OR in value else []
        return OR.join(dict.fromkeys(filter(None, spellings))) or _from_text(value.partition(OR)[0], strict)
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, Integral):
        return str(Decimal(int(value)))  # `str` refuses an int of more than 4,300 digits.
    if isinstance(value, Decimal) and value.is_finite():
        return _plain_number(str(value))
    if isinstance(value, Real | Decimal):
        return _from_float(float(value), strict)
    if value is None or (isinstance(value, list) and not value):
        return _from_text("", strict)
    if isinstance(value, list) and len(value) == 1:
        return gold_text(value[0], strict=strict)
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return f"[{', '.join(gold_text(item, strict=strict) for item in value)}]"
    raise InputError(
        f"the answer {excerpt(value)} is not one text or number. Write it as one, or point at the part that is "
        "meant with --solution_column (such as answer.0 or answer.value)."
    )


def usable_gold(value: object) -> str | None:
    """The gold's text, or None if there is none that an answer could match."""
    try:
        text = gold_text(value)
    except InputError:
        return None
    return text if OR in text or _can_be_matched(text) else None


def gold_key(gold: str) -> Fraction | str:
    """Equal for golds that are one number, or one text. No algebra: a doubt only costs a dropped problem."""
    if OR in gold:
        return OR.join(sorted({str(gold_key(spelling)) for spelling in gold.split(OR)}))
    text = re.sub(r"\\[dt]frac", r"\\frac", problem_key(gold.strip("$")))
    text = _FRACTION.sub(r"\1\2/\3", ungroup(text))
    return Fraction(text) if _RATIONAL.fullmatch(text) else text


def _can_be_matched(text: str) -> bool:
    plain = normalise(text[:3] if _LETTERED.match(text) else text)
    if len(plain) > LONGEST_ANSWER:
        return read_number(plain) is not None
    return bool(plain) and count_words(plain) <= _MOST_GOLD_WORDS


def _from_float(value: float, strict: bool) -> str:
    if not math.isfinite(value):
        raise InputError(f"the answer is {value}, not a number. Fill it in, or remove the row.")
    if value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    # Rounding removes the noise of arithmetic such as 0.1 + 0.2.
    rounded = f"{value:.{_FLOAT_DIGITS}g}"
    if strict and value.is_integer() and float(rounded) != value:
        raise InputError(f"the answer {value!r} is a float too large to hold all its digits. Store answers as text.")
    return _plain_number(repr(value) if value.is_integer() else rounded)


def _from_text(raw: str, strict: bool) -> str:
    if raw.isascii() and raw.encode().isdigit():  # Most golds, and the verifier reads one for each completion.
        return raw
    text = tidy(repair_latex(raw, is_formula=True)).translate(FULL_WIDTH)
    # In many data sets `solution` is a worked text that ends in a box or, as in GSM8K, in "#### n".
    if ending := _GSM8K_ENDING.search(text) if "\\boxed" not in text else None:
        text = ungroup(ending[1].strip())
    elif (boxed := _boxed_answer(text)) is not None:
        text = boxed.strip()
    elif (labelled := _LABELLED_NUMBER.fullmatch(text)) and is_unit_label(labelled[2].strip()):
        text = ungroup(labelled[1].strip())
        if unit := known_unit(labelled[2].strip()):
            return f"{_plain_number(text) if _NUMBER.fullmatch(text) else text} {unit}"
    elif strict and not _LETTERED.match(text) and _is_worked(text):
        raise InputError(
            f"the answer {excerpt(text)} reads as a worked solution with no \\boxed{{}} or '#### n'. "
            "Put its final answer in \\boxed{}, or choose the column of answers with --solution_column."
        )
    if not text:
        raise InputError("the answer is empty. Fill it in, or remove the row.")
    if _NO_VALUE.fullmatch(text):
        raise InputError(f"the answer {text!r} stands for a missing value. Fill it in, or remove the row.")
    if strict and not _can_be_matched(text):
        raise InputError(f"math_reward cannot read the answer {excerpt(text)}. Write it as a short text or a formula.")
    if strict and text.lower().lstrip("+-") == "inf":
        raise InputError(f"the answer {text!r} is what a division by zero leaves. Correct it, or write \\infty.")
    return _plain_number(text) if _NUMBER.fullmatch(text) else text


def _is_worked(text: str) -> bool:
    words = len(_PROSE_WORD.findall(re.sub(r"\\[a-z]+\{[^{}]*\}", "", text)))
    return "\\boxed" in text or words >= 8 or (words >= 3 and (text.endswith(".") or "\n" in text))


def _plain_number(text: str) -> str:
    """27.0 and 2.7E+01 become 27. Plain digits stay as they are: a leading zero may be part of the answer."""
    if text.removeprefix("-").isdigit():
        return text
    number = Decimal(text)
    if "e" in text.lower() and number and abs(number.adjusted()) > _FLOAT_DIGITS:
        return text.lower().replace("e+", "e")
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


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


def _boxed_answer(text: str) -> str | None:
    """A worked solution's last box, with any beside it that are parts of the same answer. None if no box is whole."""
    boxes = find_boxes(text)
    if not boxes or boxes[-1].value is None:
        return None
    closing = boxes[-1:]
    for later, earlier in pairwise(reversed(boxes[-_MOST_BOXES:])):
        if not _side_by_side(text, earlier, later):
            break
        closing.insert(0, earlier)
    return _join(text, closing) if len(closing) > 1 else boxes[-1].value


def _side_by_side(text: str, earlier: Declaration, later: Declaration) -> bool:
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


def _join(text: str, boxes: list[Declaration]) -> str:
    """A list of the values. Where different variables take them, the names stay, since the order then counts."""
    # In a list, the comma of 1,200 would part two members.
    written = [ungroup(box.value or "") for box in boxes]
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
