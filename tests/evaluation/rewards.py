"""Reward functions for evaluations to name."""

import sys

SEEN = []


def says_word(completion_reply, word, **kwargs):
    """None for a row that has no word."""
    return [float(its in reply) if its else None for reply, its in zip(completion_reply, word, strict=True)]


async def says_word_later(**kwargs):
    return says_word(**kwargs)


def share_of_letters(completion_reply, word, **kwargs):
    return [sum(letter in reply for letter in its) / 10 for reply, its in zip(completion_reply, word, strict=True)]


def always(completions, **kwargs):
    return [1.0] * len(completions)


def nice_format(**kwargs):
    return always(**kwargs)


def never_scores(completions, **kwargs):
    return [float("nan")] * len(completions)


def recorded(**kwargs):
    SEEN.append(kwargs)
    return [float(sum(ids) % 2) for ids in kwargs["completion_ids"]]


def without_kwargs(completions):
    return always(completions)


def too_few(**kwargs):
    return [1.0]


def endless(completions, **kwargs):
    return [float("inf")] * len(completions)


def exits(**kwargs):
    sys.exit(0)
