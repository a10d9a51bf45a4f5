"""Carry a right solution of a rewrite back to its unsolved original. This is ours, not the paper's."""

from collections import Counter
from dataclasses import replace

from clpo_trl._grading import extract_answer
from clpo_trl._methods.records import Completion, Group

_ENDING = 1024
"""How many characters of a completion are read for its answer. Every process reads all the candidates."""


def carried_back(original: Group, rewrite: Group) -> Group | None:
    """The original with a right completion of the rewrite in place of one of its own, or None."""
    right = next((c for c in rewrite.completions if c.correct and not c.sample.truncated), None)
    if original.accuracy != 0 or right is None or is_outvoted(rewrite):
        return None
    return with_guest(original, right)


def with_guest(group: Group, guest: Completion) -> Group:
    """The group with a completion that was sampled under another prompt, in place of one of its own."""
    # One that the verifier could not judge goes first, so that a wrong one always stays.
    kept = sorted(group.completions, key=lambda completion: completion.correct is None)[:-1]
    # The sampler's log-probabilities belong to the other prompt. A correction by them would mute the very tokens on
    # which the two prompts disagree, and those are the ones to be learnt.
    moved = replace(guest.sample, prompt_ids=kept[0].sample.prompt_ids, log_probs=None)
    return Group(group.problem, (*kept, replace(guest, sample=moved)))


def is_outvoted(rewrite: Group) -> bool:
    """Whether completions agree on another answer more often than on the gold: a sign that the rewrite has drifted."""
    others = [c.sample for c in rewrite.completions if not c.correct and not c.sample.truncated]
    rivals = Counter(filter(None, (extract_answer(sample.text[-_ENDING:], lenient=True) for sample in others)))
    return max(rivals.values(), default=0) > max(1, sum(bool(c.correct) for c in rewrite.completions))
