"""Which solutions of a rewrite may be carried back to its original. This is not the paper's."""

from collections import Counter

from clpo_trl._grading import extract_answer
from clpo_trl.methods._records import Completion, Group

_ENDING = 1024
"""How many characters of a completion are read for its answer. Every process reads all the candidates."""


def fit_to_carry(rewrite: Group) -> list[Completion]:
    """Its completions that are right and whole, or none if it seems to have drifted."""
    right = [c for c in rewrite.completions if c.correct and not c.sample.was_stopped]
    return [] if not right or is_outvoted(rewrite) else right


def is_outvoted(rewrite: Group) -> bool:
    """Whether completions agree on another answer more often than on the gold: a sign that the rewrite has drifted."""
    others = [c.sample for c in rewrite.completions if not c.correct and not c.sample.was_stopped]
    rivals = Counter(filter(None, (extract_answer(sample.text[-_ENDING:], lenient=True) for sample in others)))
    return max(rivals.values(), default=0) > max(1, sum(bool(c.correct) for c in rewrite.completions))
