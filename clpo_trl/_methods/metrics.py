"""What a rollout says about the curriculum, as numbers and as warnings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from clpo_trl._methods.carry_back import is_outvoted
from clpo_trl._methods.records import ACCEPTED, Difficulty, Group, Guest, Rollout

PATIENCE = 3
"""Rollouts in a row without a mixed group before we warn."""
_IN_VAIN = 1024
"""Problems. If none of so many has taught anything, fewer than 3 in 1,000 would, with 95% confidence."""
_FEW = 0.02
_DRIFT = ("unrelated", "parts_changed", "numbers_changed", "roles_changed", "meaning_changed")
GUEST_REJECTIONS = ("request_failed", "empty", "cut_off", "too_long", "mentions_critique", "copies_gold")


def curriculum_metrics(rollout: Rollout, reasons: Iterable[str]) -> dict[str, float]:
    """Shares and counts are always present. A mean is absent when there is nothing to average."""
    originals, rewrites, batch = rollout.originals, rollout.rewrites, rollout.batch
    solved = [rewrite.group for rewrite in rewrites if rewrite.group is not None]
    verdicts = Counter(rewrite.verdict for rewrite in rewrites)
    metrics: dict[str, float] = {
        "problems": len(originals),
        "refills": rollout.refills,
        **{f"share/{level}": rollout.difficulties.count(level) / len(originals) for level in Difficulty},
        "share/unsolved": fmean(group.accuracy == 0 for group in originals),
        "share/unscorable": fmean(group.accuracy is None for group in originals),
        "rewrites/asked": len(rewrites),
        "rewrites/accepted": verdicts[ACCEPTED],
        "rewrites/rejected": len(rewrites) - verdicts[ACCEPTED],
        **{f"rewrites/rejected/{reason}": verdicts[reason] for reason in reasons},
        "rewrites/kept": sum(rewrite.trained for rewrite in rewrites),
        "rewrites/rescued": sum(r.original.accuracy == 0 and r.group is not None and r.group.mixed for r in rewrites),
        "rewrites/carried_back": sum(rewrite.carried_back for rewrite in rewrites),
        "batch/groups": len(batch),
        "batch/originals": sum(not entry.is_rewrite for entry in batch),
        "batch/rewrites": sum(entry.is_rewrite for entry in batch),
        **{f"batch/{level}": sum(entry.difficulty is level for entry in batch) for level in Difficulty},
        "length": fmean(c.sample.length for group in originals for c in group.completions),
        "truncated": _truncated(originals),
    }
    if drafts := [draft for rewrite in rewrites for draft in rewrite.draft.attempts]:
        drifted = sum(draft.rejection in _DRIFT for draft in drafts) + sum(map(is_outvoted, solved))
        metrics["rewrites/leak_rate"] = fmean(draft.rejection == "leak" for draft in drafts)
        metrics["rewrites/drift_rate"] = drifted / len(drafts)
    for name, groups in (("accuracy", originals), ("rewrites/accuracy", solved)):
        if scored := [group.accuracy for group in groups if group.accuracy is not None]:
            metrics[name] = fmean(scored)
    for level in Difficulty:
        if members := [group for group, its in zip(originals, rollout.difficulties, strict=True) if its is level]:
            metrics[f"truncated/{level}"] = _truncated(members)
    return metrics


def resampling_metrics(rollout: Rollout) -> dict[str, float]:
    rescued = sum(first.accuracy == 0 and bool(again.accuracy) for first, again in rollout.resampled)
    return {"resampled/asked": len(rollout.resampled), "resampled/rescued": rescued}


def guest_metrics(guests: Sequence[Guest]) -> dict[str, float]:
    fates = Counter(guest.fate for guest in guests)
    names = ("trained", "spare", "wrong", *(f"rejected/{reason}" for reason in GUEST_REJECTIONS))
    return {"guests/asked": len(guests)} | {f"guests/{name}": fates[name] for name in names}


class Watchdog:
    """Warns when a run is spending tokens and learning nothing. A lasting fault repeats at doubling intervals."""

    def __init__(self, in_vain: int | None = 0) -> None:
        self.in_vain = in_vain if in_vain is not None and in_vain < _IN_VAIN else None
        """The run's problems so far. None once one has taught something, or the user has chosen to go on without."""
        self._unmixed: list[tuple[float | None, float]] = []
        self._truncating = 0
        self._unwelcome: list[Counter[str]] = []

    def stalled(self) -> str | None:
        """Why a run that has learnt nothing yet will not begin to."""
        if (self.in_vain or 0) < _IN_VAIN:
            return None
        cause = self._likely_cause() if self._unmixed else "No guest was trained on: set log_completions to read them."
        return f"None of the first {self.in_vain:,} problems has taught the model anything. {cause}"

    def warnings(self, rollout: Rollout) -> list[str]:
        if self.in_vain is not None:
            teaches = any(row.advantage for entry in rollout.batch for row in entry.rows)
            self.in_vain = None if teaches else self.in_vain + len(rollout.originals)
        found = self._about_guests(rollout)
        truncated = _truncated(rollout.originals)
        if truncated > 0.5:
            self._truncating += 1
            if self._truncating.bit_count() == 1:
                found.append(
                    f"{truncated:.0%} of this rollout's completions were cut off, which makes problems look hard. "
                    "Raise max_completion_length, or check that the model writes its end token."
                )
        if any(entry.group.ranked or entry.is_imitated for entry in rollout.batch):
            self._unmixed.clear()
            return found
        if rollout.guests and any(group.mixed for group in rollout.originals):  # only the guests are to blame
            return found
        scored = [group.accuracy for group in rollout.originals if group.accuracy is not None]
        self._unmixed.append((fmean(scored) if scored else None, truncated))
        if _is_due(len(self._unmixed)):
            found.append(
                f"No group had both right and wrong completions in the last {len(self._unmixed)} rollouts, so the "
                f"verifier has taught the model nothing. {self._likely_cause()}{_dropped_credit(rollout)}"
            )
        return found

    def _about_guests(self, rollout: Rollout) -> list[str]:
        fates = Counter(guest.fate for guest in rollout.guests)
        if not fates:
            return []
        self._unwelcome = [] if fates["trained"] >= _FEW * fates.total() else [*self._unwelcome, fates]
        if not _is_due(len(self._unwelcome)):
            return []
        total = sum(self._unwelcome, Counter[str]())
        ((fate, count),) = total.most_common(1)
        return [
            f"In the last {len(self._unwelcome)} rollouts, {total['trained']} of {total.total()} guests were right and "
            f"trained on, so the method adds little for its cost. {count} were {fate.replace('/', ' as ')}. Set "
            "log_completions to read them."
        ]

    def _likely_cause(self) -> str:
        scored = [accuracy for accuracy, _ in self._unmixed if accuracy is not None]
        if not scored:
            return "The verifier could score no problem: check the `solution` column and accuracy_reward_func."
        accuracy, truncated = fmean(scored), fmean(share for _, share in self._unmixed)
        if accuracy > 0.9:
            return f"The model solves almost everything ({accuracy:.0%}): use harder problems."
        if accuracy >= 0.1:
            return "Each problem is always right or always wrong: raise temperature or num_generations."
        if truncated > 0.5:
            return (
                f"The model solves almost nothing ({accuracy:.0%}) and {truncated:.0%} of its completions are cut "
                "off: raise max_completion_length, or use easier problems or a stronger model."
            )
        return (
            f"The model solves almost nothing ({accuracy:.0%}): use easier problems or a stronger model, and check "
            "that the verifier reads the answer format that the prompt asks for."
        )


def _is_due(rollouts: int) -> bool:
    times, remainder = divmod(rollouts, PATIENCE)
    return not remainder and times.bit_count() == 1


def _dropped_credit(rollout: Rollout) -> str:
    if not any(group.ranked and not group.mixed for group in rollout.originals):
        return ""
    return (
        " The filter also dropped groups whose rewards differ: to learn from partial credit, set accuracy_threshold "
        "among those rewards, or turn filter_groups off."
    )


def _truncated(groups: Sequence[Group]) -> float:
    return fmean(c.sample.truncated for group in groups for c in group.completions)
