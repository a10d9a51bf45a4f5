"""Whether a word problem's numbers still count the same things, and it still asks for the same one. English only."""

import re
from collections import defaultdict
from decimal import Decimal
from itertools import takewhile
from typing import NamedTuple

from clpo_trl._rewriting.numbers import DIGITS, numbers_in
from clpo_trl._text import without_thousands

_FILLERS = "more fewer less other new extra additional total of the his her their those these ones"
_GRAMMAR = (
    "a all an and are at by can could did do does each for from had has have he if in into is it left now on or out "
    "per she so than them then there they to was were will with would"
)
_SKIPPED, _ENDS_A_THING = frozenset(_FILLERS.split()), frozenset(_GRAMMAR.split())
_TOKEN = re.compile(rf"{DIGITS}|[a-z]+|[.,;:?!]")
_PLURAL = re.compile(r"\b(?:[a-z]{2,}s|people|children)\b")
_LONGEST_THING = 5


class _Mention(NamedTuple):
    neighbours: set[str]
    thing: list[str]


def changes_roles(question: str, rewrite: str) -> bool:
    checks = (_swaps_things, _counts_another_thing, _reuses_a_number, _drops_a_use, _asks_for_another_thing)
    question, rewrite = without_thousands(question.lower()), without_thousands(rewrite.lower())
    return any(check(question, rewrite) for check in checks)


def _swaps_things(question: str, rewrite: str) -> bool:
    """Whether two numbers have each lost a word to the other. One way is not enough: "17 got off" may gain a noun."""
    before, after = _counters(question), _counters(rewrite)
    moves = {(*before[word], *after[word]) for word in before if len(before[word]) == len(after[word]) == 1}
    return any(source != target and (target, source) in moves for source, target in moves)


def _counts_another_thing(question: str, rewrite: str) -> bool:
    """Whether a number went from one thing of the story to another, while both are still in it."""
    shared = set(map(_stem, _TOKEN.findall(question))) & set(map(_stem, _TOKEN.findall(rewrite)))
    # What follows a number need not be a thing, as in "ate 2 yesterday". A plural marks one.
    plurals = set(map(_stem, _PLURAL.findall(f"{question} {rewrite}")))
    before, after = _mentions(question), _mentions(rewrite)
    pairs = [(before[n][0].thing, after[n][0].thing) for n in before if len(before[n]) == len(after[n]) == 1]
    things = [(old, new) for old, new in pairs if plurals.intersection(old) and plurals.intersection(new)]
    return any({old[0], new[0]} <= shared and old[0] not in new and new[0] not in old for old, new in things)


def _reuses_a_number(question: str, rewrite: str) -> bool:
    """Whether the story states a number once more, between other words. Its question may well repeat one."""
    before, allowed = _mentions(question), numbers_in(question)
    for number, mentions in _mentions(_story(rewrite)).items():
        known = set().union(*(mention.neighbours for mention in before[number]))
        if known and len(mentions) > allowed[number] and any(not mention.neighbours & known for mention in mentions):
            return True
    return False


def _drops_a_use(question: str, rewrite: str) -> bool:
    """Whether a number that the story states several times, as in "3 cats and 3 dogs", is now stated less often."""
    return bool(numbers_in(_story(question), words=False) - numbers_in(rewrite))


def _asks_for_another_thing(question: str, rewrite: str) -> bool:
    """Whether a word of the question gave its place to another of the story. If it is gone, that may be a synonym."""
    asked = _asked(question)
    elsewhere = set(map(_stem, _TOKEN.findall(question))) - set(map(_stem, asked))
    kept = set(map(_stem, _TOKEN.findall(rewrite)))
    before, after = _things_after(asked), _things_after(_asked(rewrite))
    places = [(before[word][0], after[word]) for word in before.keys() & after]
    # "How many trees" may grow into "how many oak trees", or "how many rows of trees".
    return any(new[0] in elsewhere and old in kept and old not in new for old, new in places)


def _mentions(text: str) -> defaultdict[Decimal, list[_Mention]]:
    tokens, mentions = [".", *_TOKEN.findall(text), "."], defaultdict(list)
    for i, token in enumerate(tokens):
        if token[-1].isdigit():
            neighbours = {_stem(word) for word in (tokens[i - 1], tokens[i + 1]) if word.isalpha()}
            thing = _thing(tokens[i + 1 : i + 1 + _LONGEST_THING])
            mentions[Decimal(token)].append(_Mention(neighbours, thing))
    return mentions


def _counters(text: str) -> defaultdict[str, set[Decimal]]:
    """The numbers that count each word."""
    counters = defaultdict(set)
    for number, mentions in _mentions(text).items():
        for word in set().union(*(mention.thing for mention in mentions)):
            counters[word].add(number)
    return counters


def _story(text: str) -> str:
    return re.split(r"\bhow m(?:any|uch)\b", text)[0]


def _asked(text: str) -> list[str]:
    """The words of the last question, from its "how" or "what"."""
    sentences = re.findall(r"\b(?:how|what)\b[^?.]*", text)
    return [word for word in _TOKEN.findall(sentences[-1]) if word not in _SKIPPED] if sentences else []


def _things_after(words: list[str]) -> dict[str, list[str]]:
    """What follows each word, where that names something. Of a repeated word, the first place counts."""
    things = {word: _thing(words[i + 1 : i + 1 + _LONGEST_THING]) for i, word in reversed(list(enumerate(words)))}
    return {word: thing for word, thing in things.items() if thing}


def _thing(tokens: list[str]) -> list[str]:
    """The stems of the noun phrase with which the tokens start, roughly."""
    phrase = takewhile(lambda token: token.isalpha() and token not in _ENDS_A_THING, tokens)
    return [_stem(word) for word in phrase if word not in _SKIPPED]


def _stem(word: str) -> str:
    """One form for a singular and its plural."""
    return word[:2] + word[2:].rstrip("iesy")
