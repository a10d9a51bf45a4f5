"""A guest is a completion in a group that was not sampled under the group's prompt."""

from collections.abc import Sequence
from dataclasses import replace

from clpo_trl._methods.records import Completion, Group


def moved(guests: Sequence[Completion], prompt_ids: Sequence[int]) -> tuple[Completion, ...]:
    """The completions as guests under this prompt."""
    # The sampler's log-probabilities belong to the other prompt. A correction by them would mute the very tokens on
    # which the two prompts disagree, and those are the ones to be learnt.
    return tuple(
        replace(guest, sample=replace(guest.sample, prompt_ids=prompt_ids, log_probs=None), is_guest=True)
        for guest in guests
    )


def with_guests(group: Group, guests: Sequence[Completion]) -> Group:
    return Group(group.problem, group.completions + moved(guests, group.completions[0].sample.prompt_ids))


def in_place_of_one(group: Group, guest: Completion) -> Group:
    """The group at its own size, with the guest in the last place."""
    # One that the verifier could not judge goes first, so that a wrong one always stays.
    kept = sorted(group.completions, key=lambda completion: completion.correct is None)[:-1]
    return with_guests(Group(group.problem, tuple(kept)), [guest])
