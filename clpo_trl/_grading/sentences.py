"""Find the value in a sentence that states one: drop the words before it and the words after it."""

import re

from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.numerals import read_number
from clpo_trl._grading.units import split_unit
from clpo_trl._grading.wording import HEDGE, NUMBER_WORDS, QUALIFIER, SUPPOSITION, count_words

DECORATION = " \t\r\n*_`"

_FIRST_MATHS = re.compile(r"[-−+(\[]*+(?:\.?\d|[$\\√π€£¥])|\b[a-zA-Z] ?=")
_COPULA = re.compile(r"\b(?:is|are|equals)\b(?: equal to)?:?|[是为]|等于")
_HAS_MATHS = re.compile(r"[\d$\\=^]")
_PREPOSITION = re.compile(r"(?<!total )\b(?:of|after|before|in|at|with|for|on|from|when)\b")
_RELATIVE_CLAUSE = re.compile(r"(?<=[a-z] )(?:that|which|who) (?:could|might|may) ")
_DETERMINER = re.compile(r"\b(?:the|of (?:his|her|their|its)|these|those) (?:first |last |next )?\Z", re.IGNORECASE)
_THE_ANSWER = re.compile(r" (?:the|our|my) ")


def drop_lead_in(sentence: str) -> str:
    """`The area is 18` and `She has 18` state 18; `It is not 18` and `Half of 18` do not."""
    copulas = list(_COPULA.finditer(sentence))
    if copulas:
        lead, rest = sentence[: copulas[-1].start()], sentence[copulas[-1].end() :]
        # After "12 is ..." or an earlier "is", the last clause is not the only claim.
        opens_with_words = count_words(lead[:8]) or not re.search(r"\d", lead)
        hedged = HEDGE.search(_RELATIVE_CLAUSE.sub("", lead))
        if len(copulas) == 1 and opens_with_words and not hedged and not lead.endswith(("不", "not ")):
            is_value = could_be_value(rest) and not lead.strip().isupper() and not _subject_is_value(lead, rest)
            sentence = rest if is_value else sentence
    maths = _FIRST_MATHS.search(sentence)
    lead = sentence[: maths.start()] if maths else ""
    words = _HARMLESS.sub(" ", lead)
    is_prose = count_words(lead) or lead in ("So ", "So, ")
    if not is_prose or re.search(r"[()<>≠≤≥]", lead) or HEDGE.search(lead) or QUALIFIER.search(words):
        return sentence
    if SUPPOSITION.search(lead) or _NUMBER_WORD.search(words) or _is_mentioned(lead, sentence[len(lead) :]):
        return sentence
    return sentence if re.match(r"\W*+(?:[A-J][.):]|[Oo]ption|[Cc]hoice)", lead) else sentence[len(lead) :]


def _is_mentioned(lead: str, rest: str) -> bool:
    """`the first 17 primes` and `the number after 17` use 17 to name something else. `after 17 days` is an amount."""
    if _DETERMINER.search(lead) and re.match(r"\W*+\d[\d$]*+ [a-z]{3}", rest):
        return True
    is_money = rest.count("$") % 2 == 1
    last_words = lead.lower().rstrip()
    governed = any(word.end() == len(last_words) for word in _PREPOSITION.finditer(last_words))
    return governed and not is_money and read_number(normalise(rest)) is not None


def could_be_value(text: str) -> bool:
    return bool(text.strip(DECORATION)) and bool(_HAS_MATHS.search(text) or count_words(text) <= 2)


def _subject_is_value(lead: str, rest: str) -> bool:
    """`17 pens are left` states 17, but `Ball 3 is red` and `The day after 3 weeks is Monday` do not state 3."""
    maths = _FIRST_MATHS.search(lead)
    if _NUMBER_WORD.match(lead.strip(DECORATION)) and re.match(r" [a-z]{3}", rest):
        return True
    if not maths or _HAS_MATHS.search(rest) or not re.search(r"\d", lead) or not count_words(rest):
        return False
    if _PREPOSITION.search(lead[: maths.start()].rpartition(",")[2].lower()):
        return False
    return bool(count_words(lead[maths.end() :]) or _THE_ANSWER.match(rest))


_NUMBERS = "|".join(NUMBER_WORDS)
# "The two trains" and "a zero matrix" name no amount.
_NUMBER_WORD = re.compile(rf"(?<!\bthe )(?<!\ba )\b(?:{_NUMBERS})\b", re.IGNORECASE)
# Uses of a qualifying word that leave the number as it is.
_HARMLESS = re.compile(
    r"\b(?:over|under|above|below|between|within) (?=(?:the|his|her|their|its|them|all|both)\b)|\bleft over\b"
    r"|\btimes (?=(?:a|an|per|each|every|in|during|this|last)\b)",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"((?:[-\d.,/ $€£¥{}%°]|\\(?:\$|frac|sqrt|pi)(?![a-z]))++)(?<= )([A-Za-z][A-Za-z ,/'’-]*+)!?")
_SOLUTION = re.compile(r" (?:is|are) (?:the|our|my) (?:final |only |correct )?(?:answer|solution|result)s?\Z")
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
_END_OF_UNIT = re.compile(
    r",|\b(?:an?|is|are|was|were|will|would|can|has|have|had|at|on|to|for|of|from|by|with|that|and|than|left|remains?)\b"
    r"|\bin(?= [a-z])"
)


def drop_tail(text: str) -> str:
    """Normalised text without the prose that follows its only number. The unit stays: `23 more stamps to go`."""
    text = _SOLUTION.sub("", text)
    amount = _AMOUNT.fullmatch(text)
    if not amount or not re.search(r"\d", amount[1]) or _is_quantity(text):
        return text
    number, (tail, compared) = amount[1].strip(), _DIFFERENCE.subn(r"\1", amount[2])
    words = _HARMLESS.sub(" ", re.sub(r"\bthan\b", "", tail) if compared else tail)
    if HEDGE.search(words) or QUALIFIER.search(words) or _OPEN_ENDED.search(words):
        return text
    if not count_words(amount[2]) or _VARIABLE.search(words.partition(" ")[2]):
        return text
    unit = _END_OF_UNIT.split(_HARMLESS.sub(",", tail))[0].split()
    for length in range(min(len(unit), 5), 0, -1):
        if _is_quantity(quantity := " ".join([number, *unit[:length]])):
            return quantity
    return text if unit else number


def _is_quantity(text: str) -> bool:
    return not _AMOUNT.fullmatch(split_unit(text).value)
