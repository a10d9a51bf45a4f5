"""Read what `clpo probe` found, and draw it."""

from collections.abc import Mapping
from typing import NamedTuple

from clpo_trl._report.charts import Chart, Key, bar_figure, percent_axis, share_bar
from clpo_trl._report.runs import Take, logged_rewrite
from clpo_trl._report.sources import Source, written_by
from clpo_trl._report.tables import ABSENT, Cell, Table
from clpo_trl._report.wording import Record, ends
from clpo_trl._runs.probe_file import FORMAT, TITLES, VERSION, Finding, figures, remarks

_NOTES = {
    "problems": "By the accuracy of their first completions. A problem is cut off if at least half of those were.",
    "failures": "Of the first completions.",
    "rewrites": "Those that passed every check, and the first check that each other one failed.",
    "rescued": "At least once. Sampling again got as many tokens as rewriting took. Forcing takes far fewer.",
}


class Probe(NamedTuple):
    model: str
    advice: str
    remarks: list[str]
    sections: dict[str, dict[str, Finding]]
    fates: set[str]
    packed: str


def read_probe(source: Source, take: Take) -> Probe:
    with written_by("clpo probe", source.file, FORMAT, VERSION) as stored:
        sections = {name: {row.label: row for row in figures(stored["findings"], name)} for name in TITLES}
        size = int(stored.get("settings", {}).get("num_generations", 0))
        rewrites = [logged_rewrite(int(values["rollout"]), size, values) for values in stored["rewrites"]]
        fates, packed = {rewrite.fate for rewrite in rewrites}, take(rewrites) if take and rewrites else ""
        return Probe(str(stored["model"]), str(stored["advice"]), remarks(stored), sections, fates, packed)


def probe_charts(probes: Mapping[Key, Probe]) -> list[Chart]:
    charts = []
    for name, title in TITLES.items():
        bars = {
            key: {label: share_bar(row.part, row.whole) for label, row in probe.sections[name].items()}
            for key, probe in probes.items()
        }
        figure = bar_figure(bars, percent_axis("Share"))
        charts.append(Chart(f"probe-{name}", title, _NOTES[name], figure, "None was recorded."))
    return charts


def probe_table(probes: Mapping[Key, Probe]) -> Table:
    def cell(row: Finding | None) -> Cell:
        if row is None:
            return ABSENT
        counted, interval, tokens = row.texts
        return Cell(counted, [f"{row.share:.0%} ({interval})", *filter(None, [tokens])])

    rows = [
        [Cell(label, [title]), *(cell(probe.sections[name].get(label)) for probe in probes.values())]
        for name, title in TITLES.items()
        for label in dict.fromkeys(label for probe in probes.values() for label in probe.sections[name])
    ]
    records: list[Record] = [
        {
            **{"Probe": key.name, "Section": TITLES[name], "Finding": row.label},
            **{"Count": row.part, "Out of": row.whole},
            **{"Share (%)": 100 * row.share, **ends("Share, {} (%)", row.ends), "Tokens": row.tokens},
        }
        for key, probe in probes.items()
        for name, section in probe.sections.items()
        for row in section.values()
    ]
    head = [Cell(""), *(Cell(key.name, [one.model], key) for key, one in probes.items())]
    return Table("probe-table", head, rows, records=records)
