"""What a rollout says about the curriculum, as numbers and as warnings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from clpo_trl._errors import InputError
from clpo_trl._processes.ranks import together
from clpo_trl._sampling.driver import Rollout
from clpo_trl.methods import Difficulty, Group, Needs
from clpo_trl.methods._advantages import classify
from clpo_trl.methods._records import PATIENCE, Settings
from clpo_trl.methods._rewriting.rewriter import REWRITE_COUNTS

_IN_VAIN = 1024
"""Problems. If none of so many has taught anything, fewer than 3 in 1,000 would, with 95% confidence."""
_FEW = 0.02
_OF_THE_RUN = (
    *("rollout", "generated_tokens", "problems", "refills", "accuracy", "length", "truncated", "kl", "entropy"),
    *("share", "batch", "updates", "tokens", "seconds", "teacher", "sampler_gap", "failed", "forced", "reward"),
)
"""A method's own metric may not have one of these names, or begin with it and a slash."""


def rollout_metrics(rollout: Rollout, needs: Needs, settings: Settings) -> dict[str, float]:
    """Shares and counts are always present. A mean is absent when there is nothing to average."""
    originals, batch = rollout.originals, rollout.batch
    difficulties = [classify(group.accuracy, settings) for group in originals]
    shares = {level.value: difficulties.count(level) for level in Difficulty}
    shares |= {"unsolved": sum(group.accuracy == 0 for group in originals), "unscorable": difficulties.count(None)}
    rounds = dict.fromkeys(("solve", "rewrite", "solve_rewrites", *needs.rounds), 0)
    metrics: dict[str, float] = {
        "problems": len(originals),
        "refills": rollout.refills,
        **{f"share/{name}": count / max(len(originals), 1) for name, count in shares.items()},
        **dict.fromkeys((*REWRITE_COUNTS, *needs.counts), 0),
        **_of_the_method(rollout),
        "batch/groups": len(batch),
        "batch/originals": sum(not lot.is_rewrite for lot in batch),
        "batch/rewrites": sum(lot.is_rewrite for lot in batch),
        **{f"batch/{level}": sum(lot.difficulty is level for lot in batch) for level in Difficulty},
        **{f"tokens/{name}": count for name, count in (rounds | rollout.tokens).items()},
        **{f"seconds/{name}": seconds for name, seconds in (rounds | rollout.seconds).items()},
    }
    if needs.writing:
        metrics["rewrites/credited"] = sum(len(lot.rows) for lot in rollout.lots if not lot.group)
    if scored := [group.accuracy for group in originals if group.accuracy is not None]:
        metrics["accuracy"] = fmean(scored)
    if rewards := [c.reward for group in originals for c in group.completions if c.reward is not None]:
        metrics["reward"] = fmean(rewards)
    if originals:
        metrics["length"] = fmean(c.sample.length for group in originals for c in group.completions)
        metrics["truncated"] = _truncated(originals)
        wrong, cut_off = map(sum, zip(*(group.failures for group in originals), strict=True))
        metrics |= {"failed/wrong": wrong, "failed/cut_off": cut_off}
    if settings.interrupt_at:
        forced = [bool(c.correct) for group in originals for c in group.completions if c.sample.inserted]
        metrics |= {"forced/answers": len(forced), "forced/right": sum(forced)}
    for level in Difficulty:
        if members := [group for group, its in zip(originals, difficulties, strict=True) if its is level]:
            metrics[f"truncated/{level}"] = _truncated(members)
    return metrics


def _of_the_method(rollout: Rollout) -> dict[str, float]:
    counts, values = Counter[str](), defaultdict[str, list[float]](list)
    for notes in rollout.notes:
        counts.update(notes.counts)
        for name, its in notes.values.items():
            values[name] += its
    with together():
        for name in (*counts, *values):
            if name.partition("/")[0] in _OF_THE_RUN:
                raise InputError(f"The run logs {name!r} itself. Give the method's metric another name.")
    return {**counts, **{name: fmean(its) for name, its in values.items()}}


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

    def warnings(self, rollout: Rollout, metrics: Mapping[str, float]) -> list[str]:
        if self.in_vain is not None:
            teaches = any(row.advantage for lot in rollout.batch for row in lot.rows)
            self.in_vain = None if teaches else self.in_vain + len(rollout.originals)
        fates = Counter(
            {name.removeprefix("guests/"): int(n) for name, n in metrics.items() if "guests/" in name and n}
        )
        has_guests = bool(fates.pop("asked", 0))
        found, truncated = self._about_guests(fates), metrics.get("truncated", 0)
        if truncated > 0.5:
            self._truncating += 1
            if self._truncating.bit_count() == 1:
                found.append(
                    f"{truncated:.0%} of this rollout's completions were cut off, which makes problems look hard. "
                    "Raise max_completion_length, set interrupt_at, or check that the model writes its end token."
                )
        if any(lot.is_imitated or (lot.group and lot.group.ranked) for lot in rollout.batch):
            self._unmixed.clear()
            return found
        if has_guests and any(group.mixed for group in rollout.originals):  # only the guests are to blame
            return found
        if not rollout.originals:  # the method has skipped them all
            return found
        self._unmixed.append((metrics.get("accuracy"), truncated))
        if _is_due(len(self._unmixed)):
            found.append(
                f"No group had both right and wrong completions in the last {len(self._unmixed)} rollouts, so the "
                f"verifier has taught the model nothing. {self._likely_cause()}{_dropped_credit(rollout)}"
            )
        return found

    def _about_guests(self, fates: Counter[str]) -> list[str]:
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
