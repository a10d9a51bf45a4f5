"""Read what `clpo probe` found, and draw it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from clpo_trl._errors import InputError
from clpo_trl._files import reading, require_known_version
from clpo_trl._report.charts import Chart, Key, bar_figure, percent_axis
from clpo_trl._report.runs import Take, cause, logged_rewrite
from clpo_trl._report.sources import Source
from clpo_trl._report.tables import ABSENT, Cell, Table
from clpo_trl._runs.probe_file import FORMAT, TITLES, VERSION, Figure, figures, remarks

_NOTES = {
    "problems": "By the accuracy of their first completions. A problem is cut off if at least half of those were.",
    "rewrites": "Those that passed every check, and the first check that each other one failed.",
    "rescued": "At least once, for the same number of the policy's tokens.",
}


@dataclass(frozen=True)
class Probe:
    model: str
    advice: str
    remarks: list[str]
    sections: dict[str, dict[str, Figure]]
    fates: set[str]
    group_size: int
    packed: str


def read_probe(source: Source, take: Take) -> Probe:
    try:
        with reading(source.file):
            stored = json.loads(source.file.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        require_known_version(stored, VERSION, source.file)
        sections = {name: {row.label: row for row in figures(stored["findings"], name)} for name in TITLES}
        rewrites = [logged_rewrite(int(values["rollout"]), values) for values in stored["rewrites"]]
        fates, size = {rewrite.fate for rewrite in rewrites}, int(stored.get("settings", {}).get("num_generations", 0))
        packed = take(rewrites) if rewrites else ""
        return Probe(str(stored["model"]), str(stored["advice"]), remarks(stored), sections, fates, size, packed)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{source.file} is damaged: {cause(error)}. Run `clpo probe` again.") from None


def probe_charts(probes: Mapping[Key, Probe]) -> list[Chart]:
    charts = []
    for name, title in TITLES.items():
        bars = {
            key: {label: (row.share, f"{row.share:.0%} ({row.counted})") for label, row in probe.sections[name].items()}
            for key, probe in probes.items()
            if probe.sections[name]
        }
        figure = bar_figure(bars, _labels(probes, name), percent_axis("Share")) if bars else None
        charts.append(Chart(f"probe-{name}", title, _NOTES[name] if bars else "There were none.", list(bars), figure))
    return charts


def probe_table(probes: Mapping[Key, Probe]) -> Table:
    def cell(row: Figure | None) -> Cell:
        return Cell(row.counted, [f"{row.share:.0%} ({row.interval})", *filter(None, [row.note])]) if row else ABSENT

    rows = [
        [Cell(label, [title]), *(cell(probe.sections[name].get(label)) for probe in probes.values())]
        for name, title in TITLES.items()
        for label in _labels(probes, name)
    ]
    return Table("probe-table", [Cell(""), *(Cell(key.name, [one.model], key) for key, one in probes.items())], rows)


def _labels(probes: Mapping[Key, Probe], section: str) -> list[str]:
    return list(dict.fromkeys(label for probe in probes.values() for label in probe.sections[section]))
