"""Whether a rewrite brings a number that its problem lacks.

Numbers are compared by value. One that the problem does not write may still spell out what it says, and is let
through unless it stands in the place of a number that was lost.
"""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from clpo_trl.methods._rewriting.implied import all_amounts, amounts, ends_and_steps, named_amounts, named_numbers
from clpo_trl.methods._rewriting.numbers import as_magnitude
from clpo_trl.methods._rewriting.parts import MARK, Parts
from clpo_trl.methods._rewriting.quantities import Quantity, quantities
from clpo_trl.methods._rewriting.words import asked_for, is_content, leading_stems, stem, tokens

_FORMULA = re.compile(r"\\[A-Za-z(\[]|[\^=<>]|\$ ?[A-Za-z(]|(?<!\S)\$[^$\s]+\$")
_LABEL = re.compile(r"(?:_\{?|第)\Z")
_ORDINAL = re.compile(r"(?:first|second|third|th)\Z")
_POINTS_BACK = re.compile(r"(?:\b(?:the|these|those|all|other|both|any|no|each|every|first|last) |[这那每])\Z")
_ONE_OF = re.compile(r"\ban? ([a-z]+)")
_ADDED = re.compile(r"(?:(?<![a-z]{2})-|[−+]|\b(?:plus|minus|add|subtract)|[加减][上去]?)[ {$]*\Z")
_MULTIPLIED = re.compile(r"(?:[*/×÷]|\\times|\\cdot|\bby|[乘除]以?)[ {$]*\Z")
_OPERATES = re.compile(
    r"[ $]*(?:[−+*/×÷倍]|-(?![a-z]{2})|\\times|\\cdot(?!s)|(?:plus|minus|times(?! in )|more|less|fewer|short)\b)"
)
_SCALES_BY = re.compile(r"(?:[*/×÷]|\\cdot|\btimes|\b(?:multiplied|divided) by|[乘除]以)[ {$]*\Z")
_MULTIPLE = re.compile(r"twice|thrice|(?:doub|trip|quadrup)le|\S+ times (?:its|their|the|as)\b")
_PRICE = re.compile(r"\$[\d.]+[.,;?]?(?: [a-z]{2}|\Z)|.?\S+ dollars")
_DOES = re.compile(r"(?:[a-z]{2}(?<!ha)(?<!wa)s|ed|\b(?:ate|gave|lost|got|bought|sold|away)) \Z|了\Z")
_EXAMPLE = re.compile(r"(?:for (?:example|instance)|such as|[,(] ?like|e\.g\.|例如)(?:(?![.?] ).)*\Z")


def brings_a_number(parts: Parts, rewrite: str) -> bool:
    """`rewrite` is the new wording, without options or code."""
    question = MARK.sub(" ", parts.wording)
    old, new = quantities(question), quantities(MARK.sub(" ", rewrite))
    if not (brought := _unmatched(new, old)):
        return False
    problem = _Problem(question, old, parts)
    lost = [one for one in _unmatched(old, new) if one.spelling not in ("one", "first", "second")]
    facts = [one for one in brought if problem.hints(one) or problem.counts(one) or not _EXAMPLE.search(one.before)]
    return any(not problem.implies(one) or any(_replaces(one, other) for other in lost) for one in facts)


class _Problem:
    def __init__(self, question: str, numbers: Sequence[Quantity], parts: Parts) -> None:
        self._numbers = [*numbers, *quantities(" ".join(parts.code))]
        self._written = {value for one in self._numbers for value in one.readings | one.pieces}
        self._named, self._ends = named_numbers(question), set(ends_and_steps(numbers))
        self._amounts = named_amounts(question)
        self._counted = asked_for(question).union(*(_things(one) for one in numbers if one.value > 1))
        self._single = {"dice" if noun == "die" else f"{noun}s" for noun in _ONE_OF.findall(question.lower())}
        self._formulas = bool(_FORMULA.search(question))
        gold = as_magnitude(parts.gold or "")
        self._gold = Fraction(gold) if gold is not None and 4 < gold < 10**30 else None

    def hints(self, one: Quantity) -> bool:
        """Whether it is next to the gold. Small numbers are so by chance."""
        return self._gold is not None and abs(one.value - self._gold) <= 1

    def counts(self, one: Quantity) -> bool:
        """Whether, in a story, it counts what the problem counts, asks for or has just one of."""
        noun = "".join(tokens(one.after)[:1])
        return not self._formulas and bool(_things(one) & self._counted or noun in self._single)

    def implies(self, one: Quantity) -> bool:
        if one.readings & self._written or self._is_wording(one):
            return True
        if amounts(one) & self._amounts or (one.pieces and one.pieces <= {1, *_values(self._numbers)}):
            return True
        if self.hints(one) or self.counts(one):
            return False
        named = one.readings & self._named and (one.value == 1 or not _is_operand_or_price(one))
        return bool(named) or one.value in self._ends

    def _is_wording(self, one: Quantity) -> bool:
        """A label, a pronoun or a small count, as in "the second one" or "two lines l and m". It is no operand."""
        if _is_label(one):
            return True
        if _ADDED.search(one.before) or _MULTIPLIED.search(one.before) or _OPERATES.match(one.after):
            return False
        if one.spelling[-1].isdecimal():
            bounds = one.before.endswith(("from ", "between ", "than ")) or one.after.startswith((" to ", " through "))
            return one.value in (0, 1) and (self._formulas or bounds)
        if one.value not in range(13):
            return False
        if one.value == 0 or _POINTS_BACK.search(one.before):
            return True
        things = _things(one) - {stem("away")}
        if one.value == 1:  # in a story, "eats one" is a fact
            return self._formulas or not _DOES.search(one.before) or bool(things and not things & self._counted)
        describes = one.after.startswith("-") or not (things & self._counted or self.counts(one))
        return describes and (self._formulas or bool(things and not amounts(one)))


def _unmatched(these: Sequence[Quantity], others: Sequence[Quantity]) -> list[Quantity]:
    """Those that no other equals. The 3 and 4 of "3 out of 4" match 3/4, and the other way round."""
    own, theirs = _values(these), _values(others)
    known = theirs.union(all_amounts(others), *(other.pieces for other in others if other.pieces <= own - theirs))
    return [
        one
        for one in these
        if known.isdisjoint((*one.readings, *amounts(one))) and not (one.pieces and one.pieces <= theirs - own)
    ]


def _values(numbers: Sequence[Quantity]) -> set[object]:
    return {value for one in numbers for value in one.readings}


def _is_label(one: Quantity) -> bool:
    """An index, an item of a list or an ordinal. "A third point" has one, and "a third of it" has a fraction."""
    in_a_list = one.before.endswith("(") and one.after.startswith(") ") and one.before[-2:-1] in ("", " ", "$")
    ordinal = _ORDINAL.search(one.spelling) and (not one.pieces or (one.spelling.startswith("a ") and _things(one)))
    return in_a_list or bool(ordinal or _LABEL.search(one.before))


def _is_operand_or_price(one: Quantity) -> bool:
    """No word names these: a square has 4 sides, but does not divide its area by 4. Coins and bills have names."""
    onwards = one.spelling + one.after
    price = one.value > 20 and _PRICE.match(one.before[-1:] + onwards)
    return bool(price or _ADDED.search(one.before) or _SCALES_BY.search(one.before) or _MULTIPLE.match(onwards))


def _things(one: Quantity) -> set[str]:
    """What it counts."""
    return set(leading_stems(one.after.lstrip("$- "))[:2])


def _replaces(one: Quantity, lost: Quantity) -> bool:
    """Whether both are fractions, or stand beside the same word, `=` or `_`, or between the same two signs."""
    places = (_neighbours(its.before, its.after) for its in (one, lost))
    shared = [its for its, other in zip(*places, strict=True) if its == other]
    return (
        len(shared) == 2
        or any(is_content(its) or its.isdecimal() or its in ("=", "_") for its in shared)
        or (0 < one.value < 1 and 0 < lost.value < 1)
    )


@lru_cache(maxsize=1024)
def _neighbours(before: str, after: str) -> tuple[str, str]:
    after = re.sub(r"\A(?:st|nd|rd|th)\b", "", after)
    return "".join(tokens(before[-30:].rstrip("$ {"))[-1:]), "".join(tokens(after.lstrip("$- }"))[:1])
