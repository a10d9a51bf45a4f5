"""Find the value in a sentence that states one: drop the words before it and the words after it."""

import re

from clpo_trl._grading.units import known_unit, split_unit
from clpo_trl._grading.wording import HEDGE, NUMBER_WORDS, QUALIFIER, SUPPOSITION, count_words

DECORATION = " \t\r\n*_`"

MATHS = re.compile(r"[-−+(\[]*+(?:\.?\d|[$\\√π€£¥])|\b[a-zA-Z] ?=")
_COPULA = re.compile(r"\b(?:is|are|equals|ist|es|est)\b(?: equal to)?:?|[是为]|等于")
_HAS_MATHS = re.compile(r"[\d$\\=^]")
_FILLER = re.compile(
    r"(?i:\b(?:after|at|by|for|in|on) [a-z ]++,|\b(?:so|thus|hence|then|therefore|th(?:is|at) means|indeed|just|about"
    r"|around|approx|(?:on|exact|approximate|rough|simp|clear|precise)ly|a total of|usd|rs)\b[,.]?)|大?约"
)
_VERB = re.compile(
    r"(?:(?:\b(?:[Ss]?[Hh]e|[Tt]hey|[Ww]e|[Yy]ou)| (?:will|can|must|should|would|(?:needs?|ha[sd]|have) to)) [a-z]++"
    r"|(?<!The)(?<!\bof) (?:[a-z]{2,}(?:s to|s|ed|ught)|is|are|were|ha(?:ve|d)|got|made|cost))\b"
)
_PREPOSITION = re.compile(r"\b(?:(after|before|on|from|at|the|first|last|next|other|these)|in|into|of|for|by|with)\Z")
_RESULT = re.compile(r"(?:I|We|This|That) (?:get|got|obtain|find|count|gives|yields|leaves)", re.IGNORECASE)
# A sentence about the one who answers, or about the task, reports no result.
_ASIDE = re.compile(
    r"\b(?:I|[Mm][ey]|tr(?:y|ie[sd])|attempt\w*|fails|refers|g[ia]ves? up|(?<!\w )(?:Please|This|That)"
    r"|The (?:problem|question|task|solution|proof|answer))\b|我(?!们)|尝试|试了|放弃"
)
_SOLUTION = re.compile(
    r" (?:is|are) (?:correct|(?:the|our|my) (?:final |only |correct )?(?:answer|solution|result)s?)\.?\Z"
)


def drop_lead_in(sentence: str) -> str:
    """`The area is 18` and `She has 18` state 18. `It is not 18`, `Half of 18` and `Chapter 18` do not."""
    sentence = _SOLUTION.sub("", sentence)
    lead, *rests = _COPULA.split(sentence)
    # After "12 is ..." or an earlier "is", the last clause is not the only claim.
    opens_with_words = count_words(lead[:8]) or not re.search(r"\d", lead)
    doubted = HEDGE.search(_HARMLESS.sub("", lead)) or lead.endswith(("不", "not ")) or lead.strip().isupper()
    if len(rests) != 1 or not opens_with_words or doubted or not could_be_value(rests[0]):
        return _amount(sentence) or sentence
    one_number = re.search(r"\d", sentence) and not (re.search(r"\d", lead) and _HAS_MATHS.search(rests[0]))
    return _amount(rests[0]) or (one_number and _amount(sentence)) or rests[0]


def _amount(sentence: str) -> str | None:
    """The sentence from its number on, if that is a verb's object, a measure or a count. Any other is a name."""
    maths = MATHS.search(sentence)
    if not maths:
        return None
    lead, rest = sentence[: maths.start()], sentence[maths.start() :]
    words = " ".join(_FILLER.sub("", lead.strip(DECORATION)).split())
    if _is_doubted(lead) or _NUMBER_WORD.search(lead) or re.search("[()<>≠≤≥]", lead):
        return None
    if not words or (_RESULT.fullmatch(words) and not count_words(rest)):
        return rest
    if _ASIDE.search(words):
        return None
    if not words[-1].isalpha():
        return rest if words[-1] in ":：=" and count_words(words) else None
    if words[-1] >= "一":  # In Chinese, a count has a measure word.
        return rest if re.match(r"[有共要了][\d.]++\W*\Z|[^第图例][\d./]++ ?[^\W\d]", words[-1] + rest) else None
    verbs, preposition = [verb.end() for verb in _VERB.finditer(words)], _PREPOSITION.search(words)
    noun = re.split("[^a-z ]", re.sub(r"^[\d.,/$* ]*+(?:more |fewer )?", "", rest))[0]
    measured = rest.count("$") % 2 or re.search("[€£¥%°]|^.?[a-z] ?=", rest) or known_unit(noun.partition(" ")[0])
    counted = re.match(r"(?:\w+ ){0,2}(?!this)(?:\w{2,}s|people|children|\w*men)\b(?! this$| it\b| the )", noun)
    counted = None if preposition and preposition[1] else counted
    if measured and re.fullmatch(r"After|In|At|An? (?!m..imum)\w+ of", words):
        return rest
    is_clause = verbs if preposition else " " in words
    return rest if len(words) in verbs or (is_clause and (measured or counted)) else None


def could_be_value(text: str) -> bool:
    return bool(text.strip(DECORATION)) and bool(_HAS_MATHS.search(text) or count_words(text) <= 2)


def leaves_open(lead: str, tail: str) -> bool:
    """Whether the words of its clause make a number a guess, a bound or a denial."""
    predicate = re.split(rf"{_COPULA.pattern}|=", lead)[-1]
    return bool(SUPPOSITION.search(lead)) or _is_doubted(f"{predicate} {_without_difference(tail.lstrip(' $*'))}")


def _is_doubted(words: str) -> bool:
    return any(kind.search(_HARMLESS.sub(" ", words)) for kind in (HEDGE, QUALIFIER, SUPPOSITION))


_NUMBERS = "|".join(NUMBER_WORDS)
# "The two trains" and "a zero matrix" name no amount.
_NUMBER_WORD = re.compile(rf"(?<!\bthe )(?<!\ba )\b(?:{_NUMBERS})\b", re.IGNORECASE)
# Uses of a qualifying word that leave the number as it is.
_HARMLESS = re.compile(
    r"\b(?:over|under|above|below|between|within) (?=(?:the|his|her|their|its|them|all|both)\b)|\bleft over\b"
    r"|\btimes(?= (?:an?|per|each|every|in|during|this|last|to)\b|\Z)|(?<=[a-z] )(?:that|which|who) (?:could|might) ",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"((?:[-\d.,/ $€£¥{}%°]|\\(?:\$|frac|sqrt|pi)(?![a-z]))++)(?<= )([A-Za-z][A-Za-z ,/'’-]*+)!?")
# "9 more chairs" and "9 more than Ann" are 9, but "9 more than the square" is not.
_DIFFERENCE = re.compile(
    r"\A((?:(?!(?:or|and|at|no|not) )[a-z]++ ){0,2}?)(?:more|fewer|less|[a-z]{2,12}er(?= than))\b"
    r"(?:(?= than (?:[A-Z][a-z]|(?:he|she|they|him|her|his|their|before|last)\b))|(?! than))"
)
_OPEN_ENDED = re.compile(
    rf"\b(?:{_NUMBERS}|too|bound|minimum|maximum|guess|fails?|rejected|excluded|invalid|extraneous"
    r"|(?:and|with|as) (?:all|any|every|so on|also|others?|up|larger|greater|higher|smaller|lower))\b|\Aand\b",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"(?<![\w/'’])[b-z](?![\w/])")


def drop_tail(text: str) -> str:
    """Normalised text without the prose that follows its only number. The unit stays: `23 more stamps to go`."""
    amount = _AMOUNT.fullmatch(text)
    if not amount or not re.search(r"\d", amount[1]) or _is_quantity(text):
        return text
    number, tail = amount[1].strip(), _without_difference(amount[2])
    words = _HARMLESS.sub(" ", tail)
    if _is_doubted(words) or _OPEN_ENDED.search(words) or _ASIDE.search(words):
        return text
    if not count_words(amount[2]) or _VARIABLE.search(words.partition(" ")[2]):
        return text
    unit = _HARMLESS.sub(",", tail).partition(",")[0].split()[:5]
    quantities = (" ".join([number, *unit[:length]]) for length in range(len(unit), 0, -1))
    has_no_unit = not unit or re.fullmatch("an?|is|at|on|to|of|by", unit[0])
    return next(filter(_is_quantity, quantities), number if has_no_unit else text)


def _without_difference(tail: str) -> str:
    tail, compared = _DIFFERENCE.subn(r"\1", tail)
    return re.sub(r"\bthan\b", ",", tail) if compared else tail


def _is_quantity(text: str) -> bool:
    return not _AMOUNT.fullmatch(split_unit(text).value)
