"""Have wrong samples criticised, and their problems solved again in the light of the critique."""

import re
from collections.abc import Sequence

from clpo_trl._grading.golds import usable_gold
from clpo_trl._methods.questions import question_of
from clpo_trl._methods.records import Attempt, Completion, Critique, Group, Guest, Problem
from clpo_trl._methods.rounds import Rounds
from clpo_trl._rewriting.numbers import as_magnitude, numbers_in
from clpo_trl._rewriting.words import is_content, tokens

_OF_THE_CRITIQUE = re.compile(
    r"critiqu|\bcritic(?:s|ism)?\b|feedback|apolog|ground.truth|\b(?:the|that|my|your) attempt"
    r"|\b(?:earlier|previous|prior|initial|your) (?:attempt|solution|answer|response)"
    r"|\b(?:given|provided|stated|reference) answer\b(?! (?:choice|option))|批评|点评|反馈|之前的(?:解答|回答|尝试)",
    re.IGNORECASE,
)
_LEAST_WORDS = 8


def refinements(groups: Sequence[Group], rounds: Rounds, only_unsolved: bool = False) -> list[list[Guest]]:
    """For each group, what came of each of its wrong samples."""
    wrong = [
        [c.sample for c in group.completions if c.correct is False and not (only_unsolved and group.accuracy)]
        for group in groups
    ]
    attempts = [Attempt(group.problem, sample) for group, its in zip(groups, wrong, strict=True) for sample in its]
    critiques = list(zip((attempt.problem for attempt in attempts), rounds.critique(attempts), strict=True))
    asked = [(problem, critique.follow_up) for problem, critique in critiques if critique.follow_up]
    refined = iter(rounds.solve([problem for problem, _ in asked], "refine", 1, [prompt for _, prompt in asked]))
    guests = iter(
        _checked(problem, critique, next(refined).completions[0])
        if critique.follow_up
        else Guest(problem, rejection=critique.fault, critique=critique.text)
        for problem, critique in critiques
    )
    return [[next(guests) for _ in its] for its in wrong]


def _checked(problem: Problem, critique: Critique, completion: Completion) -> Guest:
    text, question, rejection = completion.sample.text, question_of(problem), None
    if speaks_of_the_critique(question, text):
        rejection = "mentions_critique"
    elif completion.correct and only_copies(question, text, usable_gold(problem.get("solution"))):
        rejection = "copies_gold"
    return Guest(problem, text, None if rejection else completion, rejection, critique.text)


def speaks_of_the_critique(question: str, refinement: str) -> bool:
    """Under the bare question, that would teach the model to cite what is not there. The question's words are fair."""
    return any(found[0].lower() not in question.lower() for found in _OF_THE_CRITIQUE.finditer(refinement))


def only_copies(question: str, refinement: str, gold: str | None) -> bool:
    """Whether it states the gold and uses no number of the question. If the question has none, few words count."""
    if gold is None:
        return False
    of_gold, used = numbers_in(gold).keys() | {as_magnitude(gold)}, numbers_in(refinement).keys()
    if of_gold.isdisjoint(used) and gold.lower() not in refinement.lower():
        return False
    if given := numbers_in(question).keys() - of_gold - {1}:  # "one" is mostly a pronoun
        return given.isdisjoint(used)
    said = tokens(refinement)
    return not (used - of_gold and "=" in said) and len({*filter(is_content, said)} - {*tokens(gold)}) < _LEAST_WORDS
