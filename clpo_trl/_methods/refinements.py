"""Have wrong samples criticised, and their problems solved again in the light of the critique."""

import re
from collections.abc import Sequence

from clpo_trl._grading.golds import usable_gold
from clpo_trl._methods.records import Attempt, Completion, Critique, Group, Guest, Problem
from clpo_trl._methods.rounds import Rounds
from clpo_trl._questions import question_of
from clpo_trl.methods._rewriting.numbers import as_magnitude, numbers_in
from clpo_trl.methods._rewriting.words import topics

_OF_THE_CRITIQUE = (
    r"critiqu|\bcritic(?:s|ism)?\b|feedback|apolog|\bI(?:'m| am) sorry|\A\W*sorry|\byou(?:'re| are) (?:right|correct)"
    r"|pointing (?:it |that |this )?out|ground.truth|</?attempt>|\b(?:the|this|that|my|your|first|original) attempt"
    r"|\b(?:earlier|previous|prior|your|corrected) (?:attempt|solution|response)|\b(?:earlier|prior|your) answer"
    r"|\b(?:given|provided|stated|reference) answer\b(?! (?:choice|option))|批评|点评|反馈|之前的(?:解答|回答|尝试)"
)
_HEARSAY = r"\b(?:told|user (?:says|said)|supposed to be|hint)\b[^.=\n]{0,30}"
_STEP_LABEL = re.compile(r"\bstep \d+|^\W{0,5}\d{1,2}[.)] ", re.IGNORECASE | re.MULTILINE)
_OPERATION = re.compile(
    r"[\d)}](?: [a-z/]{2,20}){0,3} ?(?:[-−+*/x×÷^]|\\times|\\cdot|\\div) ?[\d($\\]{1,9}"
    r"|\b(?:plus|minus|less|times|divided by)\b|\b(?:add|subtract|multiply|divid)\w* \$?\d",
    re.IGNORECASE,
)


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
    text, gold, rejection = completion.sample.text, usable_gold(problem.get("solution")), None
    if speaks_of_the_critique(str(problem["prompt"]), text, gold):
        rejection = "mentions_critique"
    elif completion.correct and only_copies(question_of(problem), text, gold):
        rejection = "copies_gold"
    return Guest(problem, text, None if rejection else completion, rejection, critique.text)


def speaks_of_the_critique(prompt: str, refinement: str, gold: str | None) -> bool:
    """Under the bare prompt, that would teach the model to cite what is not there. The prompt's own words are fair."""
    signs = _OF_THE_CRITIQUE + ("" if gold is None else rf"|{_HEARSAY}(?<![\w.]){re.escape(gold)}(?!\w)")
    return any(found[0].lower() not in prompt.lower() for found in re.finditer(signs, refinement, re.IGNORECASE))


def only_copies(question: str, refinement: str, gold: str | None) -> bool:
    """Whether it states the gold, and adds to the question no number, no operation and few words."""
    if gold is None:
        return False
    text, of_gold = _STEP_LABEL.sub(" ", refinement), numbers_in(gold).keys() | {as_magnitude(gold)}
    used, given = numbers_in(text).keys(), numbers_in(question).keys()
    if of_gold.isdisjoint(used) and gold.lower() not in text.lower():
        return False
    known = f"{question} {gold}"
    if used - given - of_gold - {1} or {*_OPERATION.findall(text)} - {*_OPERATION.findall(known)}:  # 1 is a pronoun
        return False
    return len(topics(text) - topics(known)) < (20 if given else 8)
