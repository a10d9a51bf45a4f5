"""From a probe's rollouts to its figures, each with an interval, and to advice."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from clpo_trl._statistics import gain_interval, interval
from clpo_trl.methods import Completion, Difficulty, Group
from clpo_trl.methods._rewriting.records import ACCEPTED, Rewrite

Json = dict[str, Any]

_BREAKDOWNS = {
    "request_failed": "got no reply. Check the rewriter's server and teacher_timeout.",
    "not_judged": "got no verdict. Use a judge that takes texts of this length and answers yes or no.",
}


def findings(
    groups: Sequence[Group],
    levels: Sequence[Difficulty | None],
    verdicts: Sequence[str],
    unsolved: Sequence[Rewrite],
    further: Sequence[Sequence[Completion]],
    forced: Sequence[Sequence[Completion]],
) -> Json:
    """For the original of each of `unsolved`, `further` holds the control's completions, and `forced` its answers."""
    by_rewrite = [bool(rewrite.group and rewrite.group.accuracy) for rewrite in unsolved]
    by_sampling = _solved(further)
    gains = [ours - control for ours, control in zip(by_rewrite, by_sampling, strict=True)]
    kinds = dict.fromkeys([ACCEPTED, *(verdict for verdict, _ in Counter(verdicts).most_common())])
    rescued = {}
    if unsolved:
        rescued["rewriting"] = _share(by_rewrite) | {"tokens": sum(rewrite.tokens for rewrite in unsolved)}
        for name, its in ({"resampling": further} | ({"interruption": forced} if any(forced) else {})).items():
            rescued[name] = _share(_solved(its)) | {"tokens": sum(c.sample.length for group in its for c in group)}
    failed = [group.failures for group in groups if any(group.failures)]
    return {
        "problems": {
            **{level.value: _share([its is level for its in levels]) for level in Difficulty},
            "unscorable": _share([level is None for level in levels]),
            "unsolved": _share([group.accuracy == 0 for group in groups]),
            "cut_off": _share([fmean(c.sample.truncated for c in group.completions) >= 0.5 for group in groups]),
        },
        "failures": {name: _of_failures(failed, n) for n, name in enumerate(("wrong", "cut_off")) if failed},
        "forced": [c.correct for its in forced for c in its].count(True) / max(sum(map(len, forced)), 1),
        "rewrites": {kind: _share([verdict == kind for verdict in verdicts]) for kind in kinds if verdicts},
        "rescued": rescued,
        "gain": {"share": fmean(gains), "interval": list(gain_interval(gains))} if gains else None,
    }


def _solved(groups: Sequence[Sequence[Completion]]) -> list[bool]:
    return [any(completion.correct for completion in its) for its in groups]


def _of_failures(failed: Sequence[tuple[int, int]], kind: int) -> Json:
    """A problem's completions tend to fail alike, so the interval takes each problem as one."""
    count, total = sum(its[kind] for its in failed), sum(map(sum, failed))
    marks = [1.0] * (ones := round(len(failed) * count / total)) + [0.0] * (len(failed) - ones)
    return {"count": count, "of": total, "share": count / total, "interval": list(interval(marks))}


def _share(marks: Sequence[bool]) -> Json:
    return {"count": sum(marks), "of": len(marks), "share": fmean(marks), "interval": list(interval(marks))}


def advice(found: Json, judged: bool) -> str:
    """What the comparison says, and then what stands most in the way."""
    shares = {name: entry["share"] for name, entry in found["problems"].items()}
    if shares["unscorable"] > 0.5:
        return "The verifier could not score most problems. Check the `solution` column and accuracy_reward_func."
    for reason, cause in _BREAKDOWNS.items():
        if (share := found["rewrites"].get(reason, {"share": 0})["share"]) > 0.25:
            return f"This probe shows little, since {share:.0%} of rewrites {cause}"
    if found["gain"] is None:
        verdict = "No problem was unsolved, so a rewrite has nothing to rescue, and CLPO should gain little over GRPO."
    elif found["gain"]["interval"][0] > 0:
        verdict = "Rewriting rescues more problems than sampling again does, so restructure: both is likely to help."
    elif found["gain"]["interval"][1] < 0:
        verdict = "Sampling again rescues more problems than rewriting does, so prefer GRPO with more num_generations."
    else:
        verdict = "These problems do not show that rewriting beats sampling again; a larger --limit would say more."
    said = [verdict, *_obstacles(found, shares, judged)[:1]]
    if _interruption_leads(found["rescued"]):
        said.append(
            f"Forcing an answer rescues the most for its tokens, so also try interrupt_at: {found['interrupt_at']}. "
            f"{found['forced']:.0%} of forced answers were right, so check that a guess would do worse. "
            f"It would also interrupt {found['right_but_longer']:.0%} of the completions that are now right."
        )
    return " ".join(said)


def _interruption_leads(rescued: Json) -> bool:
    """Whether its interval of rescues for a token lies above the others'. It is so cheap that it must also matter."""
    if not (ours := rescued.get("interruption")) or ours["interval"][0] < 0.05:
        return False
    others = (rescued["rewriting"], rescued["resampling"])
    return all(ours["interval"][0] * its["tokens"] > its["interval"][1] * ours["tokens"] for its in others)


def _obstacles(found: Json, shares: dict[str, float], judged: bool) -> list[str]:
    obstacles, rewrites = [], found["rewrites"]
    if shares["cut_off"] > 0.3:
        fix = "Raise max_completion_length first, or set restructure_cut_off: false"
        obstacles.append(f"{fix}, since {shares['cut_off']:.0%} of problems are cut off.")
    if shares["unsolved"] > 0.95:
        obstacles.append("The model solves almost nothing, so use easier problems or a stronger model.")
    if shares["easy"] > 0.8:
        obstacles.append("Most problems are easy, so use harder ones.")
    if rewrites and rewrites[ACCEPTED]["share"] < 0.5:
        reason = list(rewrites)[1]
        fix = "raise the rewriter's length limit" if reason == "cut_off" else "try a stronger rewriter"
        obstacles.append(f"Only {rewrites[ACCEPTED]['share']:.0%} of rewrites pass (most often {reason}), so {fix}.")
    if not judged and found["rescued"] and found["rescued"]["rewriting"]["count"]:
        obstacles.append(
            "Read the rewrites or set rewrite_judge, since one that changes its problem counts as a rescue."
        )
    return obstacles
