"""Whether a rewrite keeps the code inside its sentences, and the names by which its tests will call the answer."""

import builtins
import keyword
import re

from clpo_trl._questions import Problem

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_QUOTED = re.compile(r"(?<!`)`([^`\n]{1,200})`(?!`)")
_DOCTEST = re.compile(r"^[ \t]*>>> .*(?:\n[ \t]*(?![\"']{3})\S.*)?", re.MULTILINE)
_INTRODUCTION = r"\b(?:def|class|function|method|named|called) "
_ORDER = r"\b(?:[Ww]rite|[Ii]mplement|[Cc]omplete|[Cc]reate)"
_DEFINED = re.compile(
    rf"(?:\b(?:def|class)|{_ORDER}(?: an?| the)?(?: \w+)??(?: function| method)?) ({_NAME})(?<!\b.)\("
    rf"|\b(?:function|method|class) (?:named|called) ({_NAME})"
    rf"|(?:{_ORDER}|{_INTRODUCTION.strip()}) ([a-z]{{2,}}(?:_[a-z]{{2,}})+)\b"
)
_CALL = re.compile(rf"({_NAME})\(")
_OF_TESTS = re.compile("test|assert|entry_point|fn_name|func", re.IGNORECASE)
_OF_PYTHON = {*dir(builtins), *keyword.kwlist}


def _quoted_code(text: str) -> list[str]:
    """What stands between single backticks, unless it may be mathematics."""
    return [span for span in _QUOTED.findall(text) if "$" not in span]


def loses_code(question: str, rewrite: str) -> bool:
    """Of the code that the rewriter did see: expressions in backticks, and the doctests of a bare function."""
    inline = [code for code in _quoted_code(question) if re.search(r"\d.*[)\]]|[(\[].*\d", code)]
    kept = "".join(rewrite.split())
    return any("".join(code.split()) not in kept for code in (*inline, *_DOCTEST.findall(question)))


def loses_a_name(question: str, rewrite: str, row: Problem) -> bool:
    quoted = [span for span in _quoted_code(question) if re.match(_NAME, span)]
    called = {name for span in quoted for name in _CALL.findall(span)}
    called |= {"".join(names) for names in _DEFINED.findall(question)}
    words = {span for span in quoted if re.fullmatch(_NAME, span) and not keyword.iskeyword(span)}
    for column, cell in row.items():
        if _OF_TESTS.search(column):
            tested = {*_CALL.findall(str(cell)), str(cell)}.intersection(re.findall(_NAME, question))
            called |= {name for name in tested if _is_named(name, question)}
            words |= tested - _OF_PYTHON
    if not all(_is_named(name, rewrite) and _keeps_arguments(name, question, rewrite) for name in called):
        return True
    return not words <= set(re.findall(_NAME, rewrite))


def _is_named(name: str, text: str) -> bool:
    """As code, and not as the word that `add` also is."""
    unlike_a_word = bool(re.search("[_0-9]|[a-z][A-Z]", name))
    return bool(re.search(rf"\b{name}\b" if unlike_a_word else rf"(?:`|{_INTRODUCTION}){name}\b|\b{name}\(", text))


def _keeps_arguments(name: str, question: str, rewrite: str) -> bool:
    """Tests pass them by position, by name or not at all. Only the first call counts, which is the signature."""
    calls = [re.search(rf"\b{name}\(([^()]*)\)", text) for text in (question, rewrite)]
    listed = [
        re.findall(rf"(?:\A|,)\s*\**({_NAME})[^,=]*(?:= ?([^, ]*))?", re.sub(r"\[.*?\]+", "", call[1]))
        for call in calls
        if call
    ]
    return len(listed) < 2 or not listed[0] or listed[0] == listed[1]
