"""From the verdicts on a benchmark's samples to its figures and their intervals: in `results.json`, and as a table."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._files import replacing
from clpo_trl._statistics import interval, ks_up_to, pass_at_k

FILE_NAME = "results.json"
FORMAT = "clpo-eval"
VERSION = 1
BY_VERIFIER = "the built-in verifier"
UNSCREENED = (
    "The training data was not checked for overlap with this benchmark, so the model may have seen its problems."
)

_REASONS = {
    "pictures": "that need a picture",
    "repeats": "that repeat another",
    "conflicting": "with conflicting answers",
    "without_gold": "with no usable gold",
    "overlong": "of over a million characters",
    "unscored": "that no reward function scored",
    "unfinished": "that lack samples",
}


class Verdict(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    CUT_OFF = "cut_off"
    UNANSWERED = "unanswered"
    UNGRADED = "ungraded"  # The verifier ran out of time or failed, or no reward function scored it.


class Judgement(NamedTuple):
    verdict: Verdict
    answer: str | None = None
    reward: float | None = None


def reported_ks(samples: int) -> list[int]:
    return list(range(1, samples + 1)) if samples <= 16 else ks_up_to(samples)


def summarise(verdicts: Mapping[str, Sequence[Verdict]]) -> dict[str, Any]:
    """One benchmark's entry, from the same number of verdicts for each problem id."""
    (samples,) = {len(group) for group in verdicts.values()}
    right = {problem_id: group.count(Verdict.RIGHT) for problem_id, group in verdicts.items()}
    scores = {f"pass@{k}": [pass_at_k(samples, count, k) for count in right.values()] for k in reported_ks(samples)}
    totals = Counter(verdict for group in verdicts.values() for verdict in group)
    return {
        **{key: fmean(values) for key, values in scores.items()},
        "intervals": {key: list(interval(values)) for key, values in scores.items()},
        "problems": len(right),
        "samples": samples,
        **{v.value: totals[v] / totals.total() for v in (Verdict.CUT_OFF, Verdict.UNANSWERED, Verdict.UNGRADED)},
        "right_by_problem": right,
    }


def make_results(model: str, settings: Mapping[str, Any], benchmarks: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "model": model, "settings": settings, "benchmarks": benchmarks}


def write_results(results: Mapping[str, Any], folder: Path) -> None:
    with replacing(folder / FILE_NAME) as file:
        file.write(json.dumps(results, indent=2).encode() + b"\n")


def format_table(results: Mapping[str, Any]) -> str:
    benchmarks = results["benchmarks"]
    keys = [f"pass@{k}" for k in sorted({k for entry in benchmarks.values() for k in ks_up_to(entry["samples"])})]
    rows = [["benchmark", "problems", "n", *keys, "cut off", "unanswered"]]
    notes = ["Percentages, with 95% intervals over problems."]
    for grader in dict.fromkeys(entry["grader"] for entry in benchmarks.values()):
        notes.append(f"Graded by {grader}: {', '.join(n for n, its in benchmarks.items() if its['grader'] == grader)}.")
    for name, entry in benchmarks.items():
        shares = [_percent(entry["cut_off"]), _percent(entry["unanswered"]) if entry["grader"] == BY_VERIFIER else ""]
        scores = [_cell(entry, key) for key in keys]
        marked = name + "*" * entry.get("unscreened", False)
        rows.append([marked, f"{entry['problems']:,}", str(entry["samples"]), *scores, *shares])
        notes += [f"{name}: the mean reward is {entry['reward']:.4g}."] if "reward" in entry else []
        if left_out := {reason: count for reason, count in entry["left_out"].items() if reason != "limit"}:
            reasons = (f"{count:,} {_REASONS.get(reason, reason)}" for reason, count in left_out.items())
            notes.append(f"{name} leaves out {', '.join(reasons)}.")
        if "forced" in entry:
            notes.append(
                f"{name}: {entry['forced']:,} answers were forced, and {entry['forced_right']:,} of those right."
            )
        if entry["ungraded"]:
            notes.append(f"{name}: {_percent(entry['ungraded'])}% of samples could not be graded, and count as wrong.")
    if any(entry.get("unscreened") for entry in benchmarks.values()):
        notes.append(f"* {UNSCREENED}")
    if limited := [name for name, entry in benchmarks.items() if "limit" in entry["left_out"]]:
        notes.append(f"Only a part, because of --limit: {', '.join(limited)}.")
    if len(benchmarks) > 1:
        entries = benchmarks.values()
        means = [_percent(fmean(e[key] for e in entries)) if all(key in e for e in entries) else "" for key in keys]
        rows.append(["mean", "", "", *means, "", ""])
    if any(entry["unanswered"] > 0.25 for entry in benchmarks.values()) and not results["settings"]["lenient"]:
        notes.append("Many replies declare no answer. --lenient takes their last number, and needs no new samples.")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join([*lines, "", *notes])


def _cell(entry: Mapping[str, Any], key: str) -> str:
    if key not in entry:
        return ""
    # The other intervals are in results.json; here they would make the table too wide.
    if key not in ("pass@1", f"pass@{entry['samples']}"):
        return _percent(entry[key])
    low, high = entry["intervals"][key]
    return f"{_percent(entry[key])} [{_percent(low)}, {_percent(high)}]"


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"
