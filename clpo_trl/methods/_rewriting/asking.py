"""Where a problem asks for something."""

import re

from clpo_trl.methods._rewriting.words import is_function_word, tokens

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
        not is_function_word(first) and (first not in known or second in ("the", "a", "an", "all"))
        for first, second in openings
    )
