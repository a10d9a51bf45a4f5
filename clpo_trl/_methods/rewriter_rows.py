"""Train the rewriter on what its rewrites gain. The design is ours."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from clpo_trl._methods.records import Difficulty, Rewrite, Row, Sample

_LEAST = -1.0
"""No accepted rewrite earns less. Leaking the answer would gain the most, so to be caught must cost the most."""


def rewriter_rows(rewrites: Sequence[Rewrite]) -> list[Row]:
    """Gains are centred within a difficulty, since a problem that was picked for a low score gains by chance alone."""
    credited: dict[Difficulty, list[tuple[Sample, float]]] = defaultdict(list)
    for rewrite in rewrites:
        credited[rewrite.request.difficulty] += _credits(rewrite)
    rows = []
    for pairs in filter(None, credited.values()):
        mean = fmean(credit for _, credit in pairs)
        if len({credit for _, credit in pairs}) > 1:
            rows += [Row(sample, credit - mean) for sample, credit in pairs]
    return rows


def _credits(rewrite: Rewrite) -> Iterator[tuple[Sample, float]]:
    for attempt in rewrite.draft.attempts:
        if attempt.sample is None or attempt.rejection == "not_judged":  # no fault of the rewriter's
            continue
        if attempt.rejection:
            yield attempt.sample, _LEAST
        elif rewrite.group and rewrite.group.accuracy is not None:
            yield attempt.sample, rewrite.group.accuracy - (rewrite.original.accuracy or 0.0)
