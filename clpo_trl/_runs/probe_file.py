"""`probe.json`, and its figures as lines that a terminal or a page can show."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._files import replacing, writing

FILE_NAME = "probe.json"
FORMAT = "clpo-probe"
VERSION = 1

TITLES = {"problems": "Problems", "rewrites": "Rewrites", "rescued": "Unsolved problems that were solved"}
_LABELS = {
    "unscorable": "not scored",
    "unsolved": "unsolved (among the hard)",
    "cut_off": "cut off",
    "rewriting": "by a rewrite",
    "resampling": "by sampling again",
}


class Finding(NamedTuple):
    label: str
    counted: str
    share: float
    interval: str
    note: str


def write_probe(results: dict[str, Any], folder: Path) -> dict[str, Any]:
    stored = {"format": FORMAT, "version": VERSION, **results}
    with writing(folder / FILE_NAME), replacing(folder / FILE_NAME) as file:
        file.write(json.dumps(stored, indent=1, default=str).encode() + b"\n")
    return stored


def figures(findings: dict[str, Any], section: str) -> Iterator[Finding]:
    for name, entry in findings[section].items():
        if entry["count"] or name != "unscorable":
            low, high = entry["interval"]
            label = name if section == "rewrites" else _LABELS.get(name, name)
            note = f"{entry['tokens']:,} tokens" if "tokens" in entry else ""
            counted, share = f"{entry['count']:,} of {entry['of']:,}", float(entry["share"])
            yield Finding(label, counted, share, f"{low:.0%} to {high:.0%}", note)


def remarks(results: dict[str, Any]) -> list[str]:
    lines = []
    if gain := results["findings"]["gain"]:
        share, low, high = (round(100 * value) for value in (gain["share"], *gain["interval"]))
        lines.append(f"A rewrite's lead over sampling again is {share:+} points ({low:+} to {high:+}).")
    if teacher := results["teacher"]:
        lines.append(f"The teacher also wrote {teacher['completion_tokens']:,} tokens, which the control did not get.")
    return [*lines, "The brackets hold 95% intervals."]


def as_text(results: dict[str, Any]) -> str:
    lines = []
    for section, title in TITLES.items():
        rows = list(figures(results["findings"], section))
        lines += [title] * bool(rows)
        lines += [f"  {r.label:<26}{r.counted:>12}{r.share:>6.0%}  ({r.interval})  {r.note}".rstrip() for r in rows]
    return "\n".join([*lines, *remarks(results), "", results["advice"]])
