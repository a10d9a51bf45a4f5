"""Whether a rewrite of a programming task still gives the names by which its tests will call the answer."""

import re

from clpo_trl._methods.records import Problem

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_QUOTED = re.compile(r"(?<!`)`([^`\n]{1,200})`(?!`)")
_INTRODUCTION = r"\b(?:def|class|function|method|named|called) "
_DEFINED = re.compile(rf"{_INTRODUCTION}({_NAME})(?<!\b.)\(|\b(?:function|method|class) (?:named|called) ({_NAME})")
_CALL = re.compile(rf"({_NAME})\(")
_OF_TESTS = re.compile("test|assert|entry_point|fn_name|func", re.IGNORECASE)


def loses_a_name(question: str, rewrite: str, row: Problem) -> bool:
    quoted = [span for span in _QUOTED.findall(question) if re.match(_NAME, span) and "$" not in span]
    called = {name for span in quoted for name in _CALL.findall(span)}
    called |= {call or name for call, name in _DEFINED.findall(question)}
    for column, cell in row.items():
        if _OF_TESTS.search(column):
            tested = {*_CALL.findall(str(cell)), str(cell)}
            called |= {name for name in re.findall(_NAME, question) if name in tested and _is_named(name, question)}
    if not all(_is_named(name, rewrite) and _keeps_arguments(name, question, rewrite) for name in called):
        return True
    return not {span for span in quoted if re.fullmatch(_NAME, span)} <= set(re.findall(_NAME, rewrite))


def _is_named(name: str, text: str) -> bool:
    """As code, and not as the word that `add` also is."""
    unlike_a_word = bool(re.search("[_0-9]|[a-z][A-Z]", name))
    return bool(re.search(rf"\b{name}\b" if unlike_a_word else rf"(?:`|{_INTRODUCTION}){name}\b|\b{name}\(", text))


def _keeps_arguments(name: str, question: str, rewrite: str) -> bool:
    """Tests pass them by position or by name. Only the first call counts, which is the signature."""
    calls = [re.search(rf"\b{name}\(([^()]*)\)", text) for text in (question, rewrite)]
    listed = [re.findall(rf"(?:\A|,)\s*\**({_NAME})", re.sub(r"\[.*?\]+", "", call[1])) for call in calls if call]
    return len(listed) < 2 or not listed[0] or listed[0] == listed[1]
