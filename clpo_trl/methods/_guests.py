"""A guest is a completion in a group that was not sampled under the group's prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from clpo_trl._questions import Problem, question_of
from clpo_trl.methods._context import Context
from clpo_trl.methods._records import Completion, Group

_REJECTIONS = ("request_failed", "empty", "cut_off", "too_long", "mentions_critique", "copies_gold")
_FATES = ("trained", "spare", "wrong", *(f"rejected/{reason}" for reason in _REJECTIONS))
GUEST_COUNTS = tuple(f"guests/{name}" for name in ("asked", *_FATES))


@dataclass(frozen=True)
class Guest:
    """What came of asking for a trace, a refinement or a critique to train on."""

    text: str = ""
    completion: Completion | None = None
    """None if it was rejected."""
    rejection: str | None = None
    critique: str = ""
    """What a refinement was written after."""

    def report(self, problem: Problem, ctx: Context, trained: bool) -> None:
        fate = f"rejected/{self.rejection}"
        if self.completion:
            fate = "wrong" if not self.completion.correct else "trained" if trained else "spare"
        ctx.count("guests/asked")
        ctx.count(f"guests/{fate}")
        if ctx.args.log_completions:
            ctx.record("guests", question=question_of(problem), critique=self.critique, text=self.text, fate=fate)


def reported(guests: Sequence[Guest], problem: Problem, ctx: Context) -> tuple[Completion, ...]:
    """Those that were not rejected, for a method that trains on each that is right."""
    for guest in guests:
        guest.report(problem, ctx, trained=True)
    return tuple(guest.completion for guest in guests if guest.completion)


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
