"""Find every place where a reply declares an answer: boxes, `Answer:` and `####` lines, and "the answer is" phrases."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from clpo_trl._grading.sentences import DECORATION, MATHS, could_be_value, drop_lead_in
from clpo_trl._grading.wording import CORRECTION, HEDGE, QUALIFIER, SUPPOSITION, count_words

# Longer than any answer but a plain number, which needs none of the sentence rules.
LONGEST_ANSWER = 1000

_COMMAND = r"\\(?:boxed|fbox|framebox)"
_BOX = re.compile(rf"{_COMMAND}(?:\s*+\{{| ++(?P<braceless>[^\s${{}}]*[^\s${{}}.,]))")
_BRACE = re.compile(rf"{_COMMAND}\s*+\{{|\\.|\{{|\}}")


class Form(Enum):
    BOX = auto()
    LINE = auto()  # A label with its value on the same line.
    HEADING = auto()  # A label with its value further down.
    PHRASE = auto()


class Declaration(NamedTuple):
    start: int
    end: int
    value: str | None  # None: the text ends before the value does.
    form: Form = Form.BOX


def find_boxes(text: str) -> list[Declaration]:
    r"""The outermost boxes, in order and in one pass. An empty one only echoes a prompt's "put it in \boxed{}"."""
    closed: list[tuple[int, int, slice]] = []
    stack: list[re.Match[str]] = []
    position = 0
    while token := (_BRACE if stack else _BOX).search(text, position):
        position = token.end()
        if token.lastgroup == "braceless":
            closed.append((token.start(), position, slice(*token.span("braceless"))))
        elif token[0] == "{" or len(token[0]) > 2:
            stack.append(token)
        elif token[0] == "}" and (opened := stack.pop())[0] != "{":
            while closed and closed[-1][0] > opened.start():
                closed.pop()
            closed.append((opened.start(), position, slice(opened.end(), token.start())))
    boxes = [Declaration(start, end, value) for start, end, inside in closed if (value := text[inside].strip())]
    cut_off = [Declaration(opened.start(), len(text), None) for opened in stack if opened[0] != "{"][-1:]
    return boxes + [box for box in cut_off if not closed or box.start > closed[-1][0]]


def last_boxed(text: str) -> str | None:
    """The content of the last box, or None if there is none or it never closes."""
    boxes = find_boxes(text)
    return boxes[-1].value if boxes else None


_MARKER = re.compile(r"(?:answers?|Answers?|ANSWERS?|Ans(?=:)|答案|答(?=[:：]))")
_LINK = re.compile(
    r"(?P<tag>>)"
    r"|[*_} ]{0,6}+(?:(?P<colon>[:：]|】[:：]?|[=—](?= ))|(?P<heading>(?=\r?\n))"
    r"|(?P<verb>(?:to (?:the|this) (?:problem|question) )?(?:is|are|(?:should|must|would|will) be)\b"
    r"|(?:应该|应|就)?[是为])[*_} ]{0,6}?(?:[:：]|(?![*_} ]{0,6}[:：])))"
)
_LINE_START = re.compile(r"(?:\A|\n|[.!。] |\\(?:text|math|mbox)[a-z]{0,6}\{)[\W\d_]*+\Z")
FINAL = re.compile(r"(?i:final|correct(?:ed)?|revised|最终|最后|正确)的?[ *_]{0,3}")
_DISOWNED = re.compile(r"(?:wrong|incorrect|mistaken|错误的?)[ *_]{0,3}\Z", re.IGNORECASE)
_OPENS_WORK = re.compile(r"\W{0,4}+(?:let|suppose|consider|see|first,|we first|step \d++)(?!\w)", re.IGNORECASE)
_FIRST_ITEM = re.compile(r"1[.)] [*_]{0,2}[A-Za-z]")
_SECOND_ITEM = re.compile(r"\n *+2[.)] ")
_HEADING_START = re.compile(r"(?:\A|\n)[\W\d_]*+(?:final |最终)?\Z", re.IGNORECASE)
_LABEL_IN_BOX = re.compile(
    r"\A(?:\\text(?:bf)?\{)?(?:the )?(?:final )?(?:answer|答案)(?:[ }]{0,2}[:：]| is\b:?)[ }]*+", re.IGNORECASE
)
CLAUSE_END = re.compile(r"[,.;:\n，。；]|\b(?:so|then|thus|hence|therefore)\b")
_BLANK = re.compile(r"(?:[\s}]|[*_]++(?=\s|\Z))*+")
_BLOCKS = {"\\[": "\\]", "$$": "$$", "\\begin{": "\\end{", "```": "```"}
_VALUE_END = re.compile(
    r"(?<!\.)(?<!\b(?:Mr|Ms|Dr))(?<!\bMrs)(?<![.)] [A-Z])\.[*$]{0,3} (?=[^\d\\])| #++ *+\Z"
    r"|。|[；，](?:解析|理由)|</answer>|<\||</s>| [—–-] (?=[a-zA-Z]{4})"
    r"|[,;，；]? ?\(?(?:\b(?:because|since|which|i\.e\.|as (?:shown|required|desired|expected))(?![a-z])|因为)"
    r"|(?<=[\d$)}]),? \(?(?:and )?not \$?-?\d"
)
_OPTION_LABEL = re.compile(
    r"(?:[\s*_$]|\\text\w*+\{)*+(?:(?i:option|choice) )?(?:\(?[A-Ja-j](?:[*)]*+[.):：]| [—–-])|[A-J](?= \())[*$]*+ ?"
    r"(?:.{0,200}(?:[,;]| and) [A-J]\. )?"
)
_REMARK = re.compile(r" \((?=[a-z]{2,}+[ )])[^()]*+\)[.*$ ]*+\Z|, the [a-z ]++\.?\Z")
# `9 (without quotes) where 9 is the answer` is a prompt's instruction with the value filled in.
_ECHO = re.compile(r"([*$]*+(.{1,80}?)[*$]*+)(?: \([a-z ,]++\))?,? where [*$]*+\2[*$]*+ is .*")
_HASHES = re.compile(r"####(?<!#####)(?!#)(?P<value>[^\n#]*+)")
_HASH_VALUE = re.compile(rf"\{{?(?:{MATHS.pattern})|(?:\(?[A-J]\)?|(?i:yes|no|true|false))\.?\Z")
_NUMBERED_TITLE = re.compile(r"\(?\d[\d.]*+(?:(?<=\.)|[):]| [-–—]) ?[*_]*+[^\W\d]")


def find_declarations(text: str) -> list[Declaration]:
    """All declarations, in order and without overlap."""
    boxes = [box._replace(value=box.value and _LABEL_IN_BOX.sub("", box.value)) for box in find_boxes(text)]
    markers = _with_hash_lines(text, list(_find_markers(text)))
    found = []
    for (start, label_end, form), (limit, _, _) in pairwise([*markers, (len(text), len(text), Form.LINE)]):
        following = sum(box.start < start for box in boxes)
        if following and boxes[following - 1].end > start:
            continue
        value_start, end = _value_lines(text, label_end, limit)
        if following < len(boxes) and boxes[following].start < end:
            boxes[following] = boxes[following]._replace(form=Form.LINE if form is Form.LINE else Form.BOX)
            continue
        below = "\n" in text[label_end:value_start]
        if _opens_work(text, value_start, limit, below):
            continue
        value, length = _read_value(text[value_start:end])
        if form is Form.PHRASE and not (could_be_value(value) or _OPTION_LABEL.match(value)):
            continue
        form = Form.HEADING if form is Form.LINE and below else form
        if value.strip("$<") not in ("", "Answer", "The") or limit == len(text):
            found.append(Declaration(start, value_start + length, value or None, form))
    return sorted(found + boxes, key=lambda its: its.start)


def _find_markers(text: str) -> Iterator[tuple[int, int, Form]]:
    """For each marker: where it starts, where its value starts, and its form."""
    for marker in _MARKER.finditer(text):
        link = _LINK.match(text, marker.end())
        if not link:
            continue
        before = text[max(0, marker.start() - 24) : marker.start()]
        if marker.start() > 24:
            before = "x" + before  # The window's edge is not the start of a line.
        quoted = before.endswith(('"', "“"))  # The prompt's own instruction, echoed.
        stray_tag = link["tag"] and not before.endswith("<")
        stray_heading = link["heading"] is not None and not _HEADING_START.search(before)
        if quoted or stray_tag or stray_heading or _DISOWNED.search(before):
            continue
        final = re.search(rf"{FINAL.pattern}\Z", before)
        label = final or marker[0][0] != "a" or link["tag"] or _LINE_START.search(before)
        form = Form.LINE if label and not link["verb"] else Form.PHRASE
        clause = CLAUSE_END.split(text[max(0, marker.start() - 60) : marker.start()])[-1]
        if form is Form.LINE or not SUPPOSITION.search(clause):
            yield marker.start() - (len(final[0]) if final else 0), link.end(), form


def _with_hash_lines(text: str, markers: list[tuple[int, int, Form]]) -> list[tuple[int, int, Form]]:
    """Add GSM8K's `#### 46`. Unlike a Markdown heading, it holds a value, which nothing below it alters."""
    lines = list(_HASHES.finditer(text))
    starts = [marker[0] for marker in markers] + [line.start() for line in lines] + [len(text)]
    for line in lines:
        value = line["value"].strip(DECORATION)
        limit = min(start for start in starts if start >= line.start("value"))
        if limit < line.end() or not _HASH_VALUE.match(value) or _NUMBERED_TITLE.match(value):
            continue
        below = text[line.end() : limit]
        numbers = re.findall(r"\d++(?:[.,/]\d++)*+", below)
        if numbers[-1:] in ([], [value]) and not (below.strip() and count_words(value)):
            markers.append((line.start(), line.start("value"), Form.LINE))
    return sorted(markers, key=lambda marker: marker[0])


def _value_lines(text: str, start: int, limit: int) -> tuple[int, int]:
    """The first line after a marker that holds something, or the whole block that it opens."""
    while True:
        blank = _BLANK.match(text, start, max(start, limit))
        start = blank.end() if blank else start
        end = _line_end(text, start, limit)
        # "The area is:" only introduces the line below.
        if end == limit or not text[start:end].rstrip(DECORATION).endswith((":", "：")):
            break
        start = end
    for opener, closer in _BLOCKS.items():
        opened = text.find(opener, start, end)
        closed = text.find(closer, opened + len(opener), limit) if opened >= 0 else -1
        if closed > end:
            return start, _line_end(text, closed, limit)
    return start, end


def _opens_work(text: str, start: int, limit: int, below: bool) -> bool:
    """After some labels the working only begins: "Let x = 5", "Step 1", or a numbered list."""
    if _FIRST_ITEM.match(text, start):
        return below or bool(_SECOND_ITEM.search(text, start, limit))
    return bool(_OPENS_WORK.match(text, start))


def _line_end(text: str, start: int, limit: int) -> int:
    end = text.find("\n", start, limit)
    return limit if end < 0 else end


def _read_value(line: str) -> tuple[str, int]:
    """The value that a line states, and how much of the line it takes up."""
    label = _OPTION_LABEL.match(line)  # What follows a letter is the option's own text, which must be right too.
    if stop := _VALUE_END.search(line, label.end() if label else 0, LONGEST_ANSWER):
        line = line[: stop.start()] + ("$" if "$" in stop[0] else "")
    value = line.strip(DECORATION).removesuffix("</answer>")
    if len(value) <= LONGEST_ANSWER and not label:
        if (echo := _ECHO.fullmatch(value)) and not HEDGE.search(value) and not CORRECTION.search(value):
            value = echo[1]
        remark = _REMARK.search(value)
        if remark and count_words(remark[0]) and not HEDGE.search(remark[0]) and not QUALIFIER.search(remark[0]):
            value = value[: remark.start()]
        value = drop_lead_in(value)
    return value.rstrip("" if value.endswith("..") else DECORATION + ".。").strip(DECORATION), len(line)
