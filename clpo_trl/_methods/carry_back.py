"""Carry a right solution of a rewrite back to its unsolved original. This is not the paper's."""

from collections import Counter

from clpo_trl._grading import extract_answer
from clpo_trl._methods.guests import in_place_of_one
from clpo_trl._methods.records import Completion, Group

_ENDING = 1024
"""How many characters of a completion are read for its answer. Every process reads all the candidates."""


def carried_back(original: Group, rewrite: Group) -> Group | None:
    """The original with a right completion of the rewrite in place of one of its own, or None."""
    right = fit_to_carry(rewrite) if original.accuracy == 0 else []
    return in_place_of_one(original, right[0]) if right else None


def fit_to_carry(rewrite: Group) -> list[Completion]:
    """Its completions that are right and whole, or none if it seems to have drifted."""
    right = [c for c in rewrite.completions if c.correct and not c.sample.truncated]
    return [] if not right or is_outvoted(rewrite) else right


def is_outvoted(rewrite: Group) -> bool:
    """Whether completions agree on another answer more often than on the gold: a sign that the rewrite has drifted."""
    others = [c.sample for c in rewrite.completions if not c.correct and not c.sample.truncated]
    rivals = Counter(filter(None, (extract_answer(sample.text[-_ENDING:], lenient=True) for sample in others)))
    return max(rivals.values(), default=0) > max(1, sum(bool(c.correct) for c in rewrite.completions))
