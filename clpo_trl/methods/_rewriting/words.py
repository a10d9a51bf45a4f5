"""What a text speaks of and what it asks for, roughly."""

import re
from itertools import takewhile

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
_ASKS = re.compile(
    r"[?？]|_{3}|\\_|\\(?:underline|qquad)|[求问]|计算|多少|[=为是于]\W*$|\b(?:find|compute|determine|calculate|evaluate|"
    r"solve|simplify|express|identify|implement)\b(?! out)|(?<![a-z] )\bfind out"
    # These also occur in stories, so they must open a clause.
    r"|(?:(?<![a-z] )|\b(?:please|and|then) )\b(?:give|enter|state|write|count|report|list|how|what)\b(?! out)",
    re.IGNORECASE,
)
_CLAUSE_OPENING = re.compile(r"(?:\A|[.,;:\n]\$*\s*|\bplease )([A-Za-z]{2,})(?<!ing)(?<!ed)(?<![^s]s) ([^\s.,]+)")
# A title or an initial ends no sentence.
_BETWEEN_SENTENCES = re.compile(r"(?<!\b[A-Z])(?<!\b(?:M[rs]|Dr|St))(?<!\bMrs)[.?!][\"”]?(?=\s)|[。？！]")
_ASKED = re.compile(
    r"\b(?:how (?:many|much)|number of|what(?: is| was| are)?|find|compute|determine|calculate|solve for)"
    r"(?: (?:the|a|an|of|its|his|her|their|more|total|value|number))* \$?",
    re.IGNORECASE,
)


def tokens(text: str) -> list[str]:
    """Words, numbers, LaTeX commands and single signs. A Chinese character counts as a word."""
    return _TOKEN.findall(text.lower())


def is_content(token: str) -> bool:
    return token.isalpha() and token not in _FUNCTION_WORDS and (len(token) > 2 or not token.isascii())


def stem(word: str) -> str:
    """One form for `box` and `boxes`, and for `divide` and `divisor`."""
    return (word[:2] + word[2:].rstrip("iesy"))[:4]


def leading_stems(text: str) -> list[str]:
    """Of the content words with which it opens. After a number, they say what that counts."""
    return list(map(stem, takewhile(is_content, tokens(text))))


def topics(text: str) -> set[str]:
    """The stems of its content words, and its LaTeX commands."""
    found = set(tokens(text)) - _OF_ANY_TASK
    commands = {token for token in found if token[0] == "\\" and token[1:2].isalpha()}
    return {stem(token) for token in found if is_content(token)} | commands


def asks(text: str) -> bool:
    return bool(_ASKS.search(text))


def story_and_question(wording: str) -> tuple[str, str]:
    """Split before the first sentence that asks. With no story, or no question after it, all is the first part."""
    found = _ASKS.search(wording)
    ends = [end.end() for end in _BETWEEN_SENTENCES.finditer(wording, 0, found.start())] if found else []
    return (wording[: ends[-1]], wording[ends[-1] :]) if ends else (wording, "")


def stops_asking(question: str, rewrite: str) -> bool:
    """A small model's commonest fault is to stop before the question, or to answer it."""
    if not asks(question) or asks(rewrite):
        return False
    # Any verb can give an order. It opens a clause, and unlike a story's subject it is new, or has an object.
    known = set(tokens(question))
    openings = ((first.lower(), second) for first, second in _CLAUSE_OPENING.findall(rewrite))
    return not any(
        first not in _FUNCTION_WORDS and (first not in known or second in ("the", "a", "an", "all"))
        for first, second in openings
    )


def asked_for(text: str) -> set[str]:
    """The noun phrase, or the variable, that the text's last question asks for."""
    starts = [found.end() for found in _ASKED.finditer(text)]
    rest = text[starts[-1] : starts[-1] + 60] if starts else ""
    following = tokens(rest)
    if following and len(following[0]) == 1 and following[1:2] in ([], ["$"], ["."], ["?"]):
        return {following[0]}
    return set(leading_stems(rest)[:2])
