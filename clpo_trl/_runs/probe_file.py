"""`probe.json`, and its figures as lines that a terminal or a page can show."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clpo_trl._files import replacing, writing

FILE_NAME = "probe.json"
FORMAT = "clpo-probe"
VERSION = 1

TITLES = {
    "problems": "Problems",
    "failures": "Completions that failed",
    "rewrites": "Rewrites",
    "rescued": "Unsolved problems that were solved",
}
_LABELS = {
    "unscorable": "not scored",
    "unsolved": "unsolved (among the hard)",
    "cut_off": "cut off",
    "rewriting": "by a rewrite",
    "resampling": "by sampling again",
    "interruption": "by forcing an answer",
}


class Finding(NamedTuple):
    label: str
    part: int
    whole: int
    share: float
    ends: tuple[float, float]
    tokens: int | None

    @property
    def texts(self) -> tuple[str, str, str]:
        """The count, the interval and the tokens."""
        tokens = "" if self.tokens is None else f"{self.tokens:,} tokens"
        return f"{self.part:,} of {self.whole:,}", "{:.0%} to {:.0%}".format(*self.ends), tokens


def write_probe(results: dict[str, Any], folder: Path) -> dict[str, Any]:
    stored = {"format": FORMAT, "version": VERSION, **results}
    with writing(folder / FILE_NAME), replacing(folder / FILE_NAME) as file:
        file.write(json.dumps(stored, indent=1, default=str).encode() + b"\n")
    return stored


def figures(findings: dict[str, Any], section: str) -> Iterator[Finding]:
    for name, entry in ({"failures": {}} | findings)[section].items():
        if entry["count"] or name != "unscorable":
            low, high = map(float, entry["interval"])
            label = name if section == "rewrites" else _LABELS.get(name, name)
            tokens = int(entry["tokens"]) if "tokens" in entry else None
            yield Finding(label, int(entry["count"]), int(entry["of"]), float(entry["share"]), (low, high), tokens)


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
        lines += [
            "  {0:<26}{2:>12}{1:>6.0%}  ({3})  {4}".format(row.label, row.share, *row.texts).rstrip() for row in rows
        ]
    return "\n".join([*lines, *remarks(results), "", results["advice"]])
