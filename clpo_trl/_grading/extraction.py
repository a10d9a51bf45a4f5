"""Decide which of a reply's declarations is its answer."""

import re

from clpo_trl._grading import deadline
from clpo_trl._grading.choices import OR, read_option
from clpo_trl._grading.declarations import Declaration, Form, find_declarations
from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.wording import CORRECTION, HEDGE, WITHDRAWAL, count_words

# How far from a declaration a hedge or a denial is looked for, in characters.
_REACH = 200
_ONE_WORD = "\ue000"

_THINKING_TAG = re.compile(r"<(/?)think(?:ing)?>")
_SENTENCE_END = re.compile(r"[.!?]\s|[。！？]|\n\n")
_FILLER = re.compile(r"\b(?:and|answer|option|candidate|guess|possibility)\b|[和与及]|答案", re.IGNORECASE)
_OR_NEXT = re.compile(r"[\W_]*+or\b(?!,? (?:rather|actually|equivalently))", re.IGNORECASE)
_AND = re.compile(r"\band\b(?! (?:so|then|thus|hence|therefore))")
_FINAL = re.compile(r"final|correct|revised|最终|最后|正确", re.IGNORECASE)
_OPENING = r"(?:[\s$*(\[]|\\[(\[,; ]|\\q?quad|\\text\{|\})*+"
_DENIED = re.compile(
    r"(?:\bnot|n't|\bnever|不是|不等于|\\neq?|≠|\bexceeds|\bis (?:between|(?:greater|less|more|larger|smaller) than))"
    rf"(?: be| equal(?: to)?)?{_OPENING}\Z"
)
_LISTED_BEFORE = re.compile(r"[:,] ?(-?\d++|[A-J]), ?(?:\$|\\\()?\Z")
_LISTED_AFTER = re.compile(r"(?:\$|\\\))?, ?\$?(-?\d++|[A-J])\$?(?:[,.\n]|\Z)")
_NEXT_ITEM = re.compile(r"[^\n]*+\n *+(?:[-*•] |(?:Case|Option) \w++)[^\n]*+")
_OFFERED_BEFORE = re.compile(
    r"(?:^|[\s$(是为])(-?\d[\d./]{0,20}+)(?:\$|\\\))?,? ?(?:\\text\{ ?)?(?:or|或者?)(?: maybe| perhaps| possibly)?"
    rf"{_OPENING}\Z"
)
_CANDIDATE = re.compile(r"\\[dt]?frac\{\d++\}\{\d++\}|-?\d++(?:[.,/]\d++)*+|(?<![\w'])[A-H](?![\w']| [a-z])")
_ANOTHER_METHOD = re.compile(r"\b(?:we|use|using|check|verify|note|method|approach)\b")
_BARE_LINE = re.compile(r"[ *$]*+\n(?:[-*•] )?[ *$]*+(-?\d[\d./]*+|[A-J])[ *$]*+(?:\n|\Z)")
_NEW_SUBJECT = re.compile(r"\n\W*+(?:Explanation|Check|Note|Reason(?:ing)?|Verification)\W++\d")
_PLACEHOLDER = re.compile(r"[<\[]?(?:your )?(?:final )?(?:answer|number|value)[>\]]?|[NX]\b", re.IGNORECASE)
_REMARK_START = re.compile(r" ?\((?!not )[a-z]{2}|[,;:]? (?:- )?(?:where|with|without|as|in|is the)\b")
_SECOND_THOUGHT = re.compile(
    r"(?:\A|[\n.!?,;(—-])[\W_]{0,8}+(?:no(?=[,.!:—-])|nope|wait|hmm++|actually|(?:but )?really|oops|sorry|correction"
    r"|on (?:second thought|reflection)s?|make (?:that|it)|(?:it|that) should (?:be|read)|i mean)\b"
    r"(?:[^\d\n=]{0,40}?(?:\b(?:is|be|get|got|that|it|meant?|say)|['’]s))?[ ,:.!$*—-]{0,6}?(?:\\\()?"
    r"(?:(?<=no, )[a-z] ?= ?)?"
    r"(-?\d++(?:[.,/]\d++)*+|\\[dt]?frac\{\d++\}\{\d++\})(?:[$*]|\\\))*+(?: [a-z]++)?(?:[.!)]|,? not\b| *+(?:\n|\Z))",
    re.IGNORECASE,
)
_NAMED_OPTION = re.compile(r"(?<=[Cc]orrect )(?:option|choice)(?: is\b|:)|故选")
_REVERSED_NUMBER = re.compile(r"[0-9][0-9.,/]*+")
_NUMBER = re.compile(
    r"(?:(?<![\w)])[-−])?\\?\$?"
    r"(?:[0-9]*+\\[dt]?frac\{-?[0-9]++\}\{[0-9]++\}"
    r"|(?:[0-9]{1,3}+(?:,[0-9]{3}(?![0-9]))++|[0-9]++|(?<![\w.])(?=\.[0-9]))"
    r"(?:\.[0-9]++)?(?:/[0-9]++|[eE][-+]?[0-9]++)?)"
)


def extract_answer(text: str, *, lenient: bool = False, gold: str = "") -> str | None:
    """The answer that the reply stands by, as written, or None.

    Candidates that the reply does not choose between come back joined by "or" or "and". They then match only a gold
    that lists them all. With `lenient`, a reply that declares nothing answers with its last number. Where the reply
    writes out a `gold` that would be cut short, such as a sentence, that is read as one word.
    """
    reply = strip_thinking(text)
    if reply is None:
        return None
    lower = "" if gold.isdigit() or _ONE_WORD in reply else reply.lower()
    for spelling in sorted({gold, *gold.split(OR)}, key=lambda its: (-len(its), its)):
        words = re.sub(r"\A\([A-J]\) ", "", spelling).rstrip(".。")
        if words and words.lower() in lower and _read(f"Answer: {words}", False) != words:
            answer = _read(re.sub(re.escape(words), _ONE_WORD, reply, flags=re.IGNORECASE), False)
            if answer and _ONE_WORD in answer:
                return answer.replace(_ONE_WORD, words)
    return _read(reply, lenient)


def _read(reply: str, lenient: bool) -> str | None:
    declarations = _drop_asides(reply, find_declarations(reply))
    # Only as a last resort, since a letter often follows the value that was asked for.
    if not declarations and _NAMED_OPTION.search(reply):
        reply = _NAMED_OPTION.sub("answer is ", reply)
        declarations = find_declarations(reply)
    if not declarations:
        return last_number(reply) if lenient else None
    last = declarations[-1]
    if last.value is None:
        return last_number(reply) if lenient and len(declarations) == 1 and last.form is not Form.BOX else None
    # Small models write "Answer:" and only then start to work.
    if lenient and last.form is not Form.BOX and count_words(last.value[:_REACH]) >= 4:
        return last_number(reply[last.end :]) or last.value
    return _final_answer(reply, declarations)


def strip_thinking(text: str) -> str | None:
    """The text after the last closing tag, or None if the thinking never closes.

    No opening tag is required, because chat templates often put it in the prompt.
    """
    tags = list(_THINKING_TAG.finditer(text))
    if not tags:
        return text
    return text[tags[-1].end() :] if tags[-1][1] else None


def last_number(text: str) -> str | None:
    """The last integer, decimal or fraction in `text`, with its sign."""
    digits = _REVERSED_NUMBER.search(text[::-1])
    if not digits:
        return None
    start, end = len(text) - digits.end(), len(text) - digits.start()
    # The margins take in a sign, a mantissa or the rest of a \frac.
    numbers = _NUMBER.findall(text, max(0, start - 60), end + 1)
    return numbers[-1].replace("\\$", "").replace("$", "")


def _drop_asides(reply: str, declarations: list[Declaration]) -> list[Declaration]:
    """After a box or an answer line, a sentence about the answer is commentary unless it revises or doubts them."""
    kept: list[Declaration] = []
    for declaration in declarations:
        deadline.check()
        if declaration.form is Form.PHRASE and kept and kept[-1].form is not Form.PHRASE:
            gap = reply[max(kept[-1].end, declaration.start - _REACH) : declaration.start]
            if not (_FINAL.match(reply, declaration.start) or CORRECTION.search(gap) or HEDGE.search(gap)):
                continue
        if declaration.form is Form.HEADING and kept and _is_summary(declaration.value or ""):
            continue
        kept.append(declaration)
    return kept


def _is_summary(value: str) -> bool:
    """Whether this is a closing sentence from which no value could be read, and which casts no doubt."""
    value = value[:_REACH]
    return count_words(value) >= 3 and not any(words.search(value) for words in (HEDGE, CORRECTION, WITHDRAWAL))


def _final_answer(reply: str, declarations: list[Declaration]) -> str | None:
    first = len(declarations) - 1
    joint = " and "
    while first and (link := _link(reply, declarations[first - 1], declarations[first])):
        deadline.check()
        joint = link if link == " or " else joint
        first -= 1
    start, end = declarations[first].start, declarations[-1].end
    before = reply[max(start - _REACH, declarations[first - 1].end if first else 0) : start]
    after = reply[end : end + _REACH]
    if _DENIED.search(before) or _withdraws(after):
        return None
    values = [declaration.value or "" for declaration in declarations[first:]]
    values = [value for value in values[:-1] if not _only_comments(value, values[-1])] + values[-1:]
    if rivals := _rivals(before, after):
        values, joint = values + rivals, " or "
    if len(values) == 1:
        return values[0]
    return joint.join({_spelling(value): value for value in values}.values())


def _spelling(value: str) -> str:
    deadline.check()
    return normalise(value)


def _only_comments(earlier: str, last: str) -> bool:
    """Whether an earlier declaration offers no other candidate: it is the last one, or a placeholder, with a remark."""
    if max(len(earlier), len(last)) > _REACH or HEDGE.search(earlier):
        return False
    earlier, last = _spelling(earlier), normalise(last)
    if (option := read_option(earlier)) and read_option(last) == (option.letter, ""):
        return True
    placeholder = _PLACEHOLDER.match(earlier)
    if not placeholder and not earlier.startswith(last):
        return False
    remark = earlier[placeholder.end() if placeholder else len(last) :]
    if placeholder and not remark:
        return True
    other_numbers = re.search(r"\d", remark.replace(last, "").partition("where")[0])
    return bool(_REMARK_START.match(remark)) and not other_numbers and not WITHDRAWAL.search(remark)


def _withdraws(after: str) -> bool:
    """Once the commentary has moved on to another number, "which is wrong" is about that one."""
    withdrawal = WITHDRAWAL.search(after)
    if not withdrawal:
        return False
    between = after[: withdrawal.start()]
    return count_words(between) <= 3 or not re.search(r"\d", between)


def _link(reply: str, earlier: Declaration, later: Declaration) -> str | None:
    """The word that joins two declarations that both stand, or None if the later one replaces the earlier."""
    gap = reply[earlier.end : later.start]
    if len(gap) > _REACH:
        return None
    if _OR_NEXT.match(gap):
        return " or "
    if CORRECTION.search(gap) or _FINAL.match(reply, later.start):
        return None
    sentences = [sentence for sentence in _SENTENCE_END.split(gap) if count_words(sentence) or HEDGE.search(sentence)]
    if sentences and (HEDGE.search(sentences[-1]) or sentences[-1].lstrip().startswith("If ")):
        return " or "
    # A label sums up the boxes before it, and a heading's sentence leads up to the box after it.
    if earlier.form is not later.form and (later.form in (Form.LINE, Form.HEADING) or earlier.form is Form.HEADING):
        return None
    if _NEXT_ITEM.fullmatch(gap):
        return " and "
    same_sentence = not _SENTENCE_END.search(gap) and "\n" not in gap
    if not count_words(_FILLER.sub("", gap)) or (same_sentence and _AND.search(gap)):
        return " and "
    return None


def _rivals(before: str, after: str) -> list[str]:
    r"""Undeclared candidates next to the answer: "12 or \boxed{15}", "\boxed{12}, or maybe 15"."""
    rivals = _OFFERED_BEFORE.findall(before[-60:]) + _LISTED_BEFORE.findall(before[-60:])
    if listed := _BARE_LINE.match(after) or _LISTED_AFTER.match(after):
        rivals.append(listed[1])
    if (second := _SECOND_THOUGHT.search(after)) and not re.search(r"\d", after[: second.start()]):
        rivals.append(second[1])
    hedge = next((word for word in HEDGE.finditer(after) if word[0].lower() != "either"), None)
    if hedge and hedge[0].lower() == "or" and _NEW_SUBJECT.search(after, 0, hedge.start()):
        return rivals  # "Check: 9 or 10 would not fit."
    # Further into the commentary, "or" is usually about something else.
    if hedge and count_words(after[: hedge.start()]) <= (1 if hedge[0].lower() == "or" else 4):
        clause = _SENTENCE_END.split(after[hedge.end() :])[0]
        candidate = _CANDIDATE.search(clause)
        if candidate and not _ANOTHER_METHOD.search(clause, 0, candidate.start()):
            rivals.append(candidate[0])
    return rivals
