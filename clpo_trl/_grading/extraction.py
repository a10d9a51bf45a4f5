"""Decide which of a reply's declarations is its answer."""

import re
from collections import Counter

from clpo_trl._grading.choices import OR, read_option
from clpo_trl._grading.declarations import CLAUSE_END, FINAL, Declaration, Form, find_declarations
from clpo_trl._grading.normalisation import normalise
from clpo_trl._grading.sentences import leaves_open
from clpo_trl._grading.wording import CORRECTION, HEDGE, WITHDRAWAL, count_words

# How far from a declaration a hedge or a denial is looked for, in characters.
_REACH = 200
_KEPT = 16  # Declarations at the end of a flood.
_ONE_WORD = "\ue000"  # A character for private use.

_THINKING_TAG = re.compile(r"<(/?)think(?:ing)?>")
_NUMBER = re.compile(
    r"(?:(?<![\w)])[-−])?\\?\$?"
    r"(?:\d*+\\[dt]?frac\{-?\d++\}\{\d++\}"
    r"|(?:\d{1,3}+(?:,\d{3}(?!\d))++|\d++|(?<![\w.])(?=\.\d))"
    r"(?:\.\d++)?(?:/\d++|[eE][-+]?\d++)?)"
)
_DECLARES = re.compile(r"((?:Ans|answer|ANSWER|答|\\boxed|\\fbox|\\framebox|####)\D{0,20})")
_SENTENCE_END = re.compile(r"[.!?]\s|[。！？]|\n\n")
_FILLER = re.compile(r"\b(?:and|answer|option|candidate|guess|possibility)\b|[和与及]|答案", re.IGNORECASE)
_OR_NEXT = re.compile(r"[\W_]*+or\b(?!,? (?:rather|actually|equivalently))", re.IGNORECASE)
_AND = re.compile(r"\band\b(?! (?:so|then|thus|hence|therefore))")
_OPENING = r"(?:[\s$*(\[]|\\[(\[,; ]|\\q?quad|\\text\{|\})*+"
_DENIED = re.compile(
    r"(?:\bnot|n't|\bnever|不是|不等于|\\neq?|≠|\bexceeds|\bis (?:between|(?:greater|less|more|larger|smaller) than))"
    rf"(?: be| equal(?: to)?)?{_OPENING}\Z"
)
_LISTED_BEFORE = re.compile(r"[:,] ?(-?\d++|[A-J]), ?(?:\$|\\\()?\Z")
_LISTED_AFTER = re.compile(r"(?:\$|\\\))?, ?\$?(-?\d++|[A-J])\$?(?:[,.\n]|\Z)")
_NEXT_ITEM = re.compile(r"[^\n]*+\n *+(?:[-*•] |(?:Case|Option) \w++)[^\n]*+")
_OFFERED_BEFORE = re.compile(
    r"(?:^|[\s$(是为])(-?\d[\d./]{0,20}+|[A-J])(?:\$|\\\))?,? ?(?:\\text\{ ?)?"
    rf"(?:{HEDGE.pattern}[ 者]?)++{_OPENING}\Z"
)
_CANDIDATE = re.compile(rf"{_NUMBER.pattern}|(?<![\w'])[A-H](?![\w']| [a-z])")
_ANOTHER_METHOD = re.compile(r"\b(?:we|use|using|check|verify|note|method|approach)\b")
_BARE_LINE = re.compile(r"[ *$]*+\n(?:[-*•] )?[ *$]*+(-?\d[\d./]*+|[A-J])[ *$]*+(?:\n|\Z)")
_NEW_SUBJECT = re.compile(r"\n\W*+(?:Explanation|Check|Note|Reason(?:ing)?|Verification)\W++\d")
_COMMENT = re.compile(
    r"(?i:[<\[]?(?:your )?(?:final )?(?:answer|number|value)[>\]]?|[NX])"
    r"(?:(?: ?\((?!not )[a-z]{2}|[,;:]? (?:- )?(?:where|with|without|as|in|is the)\b).*)?"
)
_SECOND_THOUGHT = re.compile(
    r"(?:\A|[\n.!?,;(—-])[\W_]{0,8}+(?:no(?=[,.!:—-])|nope|wait|hmm++|actually|(?:but )?really|oops|sorry|correction"
    r"|on (?:second thought|reflection)s?|make (?:that|it)|(?:it|that) should (?:be|read)|i mean)\b"
    r"(?:[^\d\n=]{0,40}?(?:\b(?:is|be|get|got|that|it|meant?|say)|['’]s))?[ ,:.!$*—-]{0,6}?(?:\\\()?"
    r"(?:(?<=no, )[a-z] ?= ?)?"
    rf"({_NUMBER.pattern})(?:[$*]|\\\))*+(?: [a-z]++)?(?:[.!)]|,? not\b| *+(?:\n|\Z))",
    re.IGNORECASE,
)
_NAMED_OPTION = re.compile(r"(?<=[Cc]orrect )(?:option|choice)(?: is\b|:)|故选")
# Between two numbers, this makes the later a part of a list, a range or a formula.
_JOINT = re.compile(r"(?:[^\w=:>]|and|to|vs|\\[a-z]++|[和到至])*+")
_BOUND = re.compile(r"(?:(?<!>)>(?!>)|[<≤≥^√]|!=|\\[lg]eq?|\\sqrt)[\W_]*+\Z")


def extract_answer(text: str, *, lenient: bool = False, gold: str = "") -> str | None:
    """The answer that the reply stands by, as written, or None.

    Candidates that the reply does not choose between come back joined by "or" or "and". They then match only a gold
    that lists them all. With `lenient`, a reply that declares nothing answers with its last number. Where the reply
    writes out a `gold` that would be cut short, such as a sentence, that is read as one word.
    """
    reply = strip_thinking(text)
    if reply is None:
        return None
    reply = _without_loops(reply)
    lower = "" if gold.isdigit() or _ONE_WORD in reply else reply.lower()
    for spelling in sorted(dict.fromkeys([gold, *gold.split(OR)]), key=len, reverse=True):
        words = re.sub(r"\A\([A-J]\) |(?<=\w)[.。]\Z", "", spelling)
        if words and words.lower() in lower and _read(f"Answer: {words}", False) != words:
            answer = _read(re.sub(f"(?im)(?!^Answer: ){re.escape(words)}", _ONE_WORD, reply), False)
            if answer and _ONE_WORD in answer:
                return answer.replace(_ONE_WORD, words)
    return _read(reply, lenient)


def _without_loops(reply: str) -> str:
    """Of a flood, keep the end. Of earlier declarations that differ only in digits, keep the last three."""
    opening, *parts = _DECLARES.split(reply)
    if len(parts) < 8 * _KEPT:
        return reply
    pieces = list(map(str.__add__, parts[::2], parts[1::2]))
    kept, seen = pieces[-_KEPT:], Counter[bytes]()
    for piece in dict.fromkeys(reversed(pieces[:-_KEPT])):
        shape = piece.encode(errors="ignore").translate(None, b"0123456789")
        seen[shape] += 1
        if seen[shape] <= 3:
            kept.insert(0, piece)
    return opening + "".join(kept)


def _read(reply: str, lenient: bool) -> str | None:
    declarations = _drop_asides(reply, find_declarations(reply))
    # Only as a last resort, since a letter often follows the value that was asked for.
    if not declarations and _NAMED_OPTION.search(reply):
        reply = _NAMED_OPTION.sub("answer is ", reply)
        declarations = find_declarations(reply)
    if not declarations:
        return _last_number(reply) if lenient else None
    last = declarations[-1]
    lenient = lenient and last.form is not Form.BOX
    if last.value is None:
        return _last_number(reply) if lenient and len(declarations) == 1 else None
    # Small models write "Answer:" and only then start to work.
    if lenient and count_words(last.value[:_REACH]) >= 4 and _NUMBER.search(reply, last.end):
        return _last_number(reply[last.end :])
    return _final_answer(reply, declarations)


def strip_thinking(text: str) -> str | None:
    """The text after the last closing tag, or None if the thinking never closes.

    No opening tag is required, because chat templates often put it in the prompt.
    """
    tags = list(_THINKING_TAG.finditer(text))
    if not tags:
        return text
    return text[tags[-1].end() :] if tags[-1][1] else None


def _last_number(text: str) -> str | None:
    """The last integer, decimal or fraction, with its sign. It must stand as firmly as a declared answer."""
    numbers = list(_NUMBER.finditer(text))[-2:]
    if not numbers:
        return None
    earlier, (start, end) = numbers[0], numbers[-1].span()
    if earlier[0] != text[start:end] and _JOINT.fullmatch(text, earlier.end(), start):
        return None
    lead = _SENTENCE_END.split(text[max(0, start - _REACH) : start])[-1].rstrip().rpartition("\n")[2]
    tail = re.split(r"[.!\n。！]", text[end : end + _REACH])[0]
    worked_out = re.search(r"\d[^=,]*+=[^\w=]*+\Z", lead)  # The words around a sum speak of its parts.
    if HEDGE.search(f"{lead} {tail}") or _BOUND.search(lead) or re.search("[?？]", tail):
        return None
    if not worked_out and leaves_open(CLAUSE_END.split(lead)[-1].strip(" *$") or lead, tail):
        return None
    return _final_answer(text, [Declaration(start, end, re.sub(r"\\?\$", "", text[start:end]), Form.PHRASE)])


def _drop_asides(reply: str, declarations: list[Declaration]) -> list[Declaration]:
    """After a box or an answer line, a sentence about the answer is commentary unless it revises or doubts them."""
    kept: list[Declaration] = []
    for declaration in declarations:
        if declaration.form is Form.PHRASE and kept and kept[-1].form is not Form.PHRASE:
            gap = reply[max(kept[-1].end, declaration.start - _REACH) : declaration.start]
            if not (FINAL.match(reply, declaration.start) or CORRECTION.search(gap) or HEDGE.search(gap)):
                continue
        # Nor does a closing sentence count if no value could be read from it, and it casts no doubt.
        closing = (declaration.value or "") if declaration.form is Form.HEADING and kept else ""
        if count_words(closing) < 3 or any(words.search(closing) for words in (HEDGE, CORRECTION, WITHDRAWAL)):
            kept.append(declaration)
    return kept


def _final_answer(reply: str, declarations: list[Declaration]) -> str | None:
    first = len(declarations) - 1
    joint = " and "
    while first and (link := _link(reply, declarations[first - 1], declarations[first])):
        joint = link if link == " or " else joint
        first -= 1
    start, end = declarations[first].start, declarations[-1].end
    before = reply[max(start - _REACH, declarations[first - 1].end if first else 0) : start]
    after = reply[end : end + _REACH]
    # Once the commentary has moved on to another number, "which is wrong" is about that one.
    between, *withdrawn = WITHDRAWAL.split(after, 1)
    if _DENIED.search(before) or (withdrawn and (count_words(between) <= 3 or not re.search(r"\d", between))):
        return None
    values = [declaration.value or "" for declaration in declarations[first:]]
    values = [value for value in values[:-1] if not _only_comments(value, values[-1])] + values[-1:]
    if rivals := _rivals(before, after):
        values, joint = values + rivals, " or "
    return joint.join({normalise(value): value for value in values}.values())


def _only_comments(earlier: str, last: str) -> bool:
    """Whether an earlier declaration offers no other candidate: it is the last one, or a placeholder, with a remark."""
    if max(len(earlier), len(last)) > _REACH or HEDGE.search(earlier) or WITHDRAWAL.search(earlier):
        return False
    earlier, last = normalise(earlier), normalise(last)
    if option := read_option(earlier):
        return read_option(last) == (option.letter, "")
    remark = _COMMENT.fullmatch("N" + earlier[len(last) :] if earlier.startswith(last) else earlier)
    return bool(remark) and not re.search(r"\d", earlier.replace(last, "").partition("where")[0])


def _link(reply: str, earlier: Declaration, later: Declaration) -> str | None:
    """The word that joins two declarations that both stand, or None if the later one replaces the earlier."""
    gap = reply[earlier.end : later.start]
    if len(gap) > _REACH:
        return None
    if _OR_NEXT.match(gap):
        return " or "
    if CORRECTION.search(gap) or FINAL.match(reply, later.start):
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
    return " and " if not count_words(_FILLER.sub("", gap)) or (same_sentence and _AND.search(gap)) else None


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
