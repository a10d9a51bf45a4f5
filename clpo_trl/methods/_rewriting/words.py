"""What a text speaks of, roughly."""

import re

_OF_GRAMMAR = """
    a about after all also an and another any are as at be because been before being between both but by can could did
    do does each every for from had has have he her here hers him his how however i if in into is it its just many me
    more most much must my no not now of on once only or other our out over per she should since so some such than that
    the their them then there therefore these they this those through thus to under until up was we were what when where
    which while who whom whose why will with would you your
"""
_FUNCTION_WORDS = frozenset(_OF_GRAMMAR.split())
_OF_ANY_TASK = frozenset(
    ["answer", "calculate", "compute", "determine", "find", "given", "let", "python", "value", "write"]
)
_TOKEN = re.compile(r"\\[A-Za-z]+|[\u3400-\u9fff]|[^\W\d_\u3400-\u9fff]+|\d+(?:\.\d+)?|\S")


def tokens(text: str) -> list[str]:
    """Words, numbers, LaTeX commands and single signs. A Chinese character counts as a word."""
    return _TOKEN.findall(text.lower())


def is_content(token: str) -> bool:
    return token.isalpha() and token not in _FUNCTION_WORDS and (len(token) > 2 or not token.isascii())


def is_function_word(token: str) -> bool:
    return token in _FUNCTION_WORDS


def stem(word: str) -> str:
    """One form for `box` and `boxes`, and for `divide` and `divisor`."""
    return (word[:2] + word[2:].rstrip("iesy"))[:4]


def topics(text: str) -> set[str]:
    """The stems of its content words, and its LaTeX commands."""
    found = set(tokens(text)) - _OF_ANY_TASK
    commands = {token for token in found if token[0] == "\\" and token[1:2].isalpha()}
    return {stem(token) for token in found if is_content(token)} | commands
