"""Tables as plain text, for the page to escape, and as the numbers that they save as."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.runs import Run
from clpo_trl._report.wording import Record, in_cells, setting_text
from clpo_trl._runs.settings import On, bears


class Cell(NamedTuple):
    text: str
    details: Sequence[str] = ()
    key: Key | None = None
    strong: bool = False


class Table(NamedTuple):
    id: str
    head: list[Cell]
    rows: list[list[Cell]]
    notes: Sequence[str] = ()
    title: str = ""
    records: Sequence[Record] = ()


ABSENT = Cell("–")


def seed_list(runs: Sequence[Run]) -> list[str]:
    """A detail of a setup's cell, unless it has only one."""
    seeds = ", ".join(setting_text(run.settings.get("seed")) for run in runs)
    return [f"{len(runs)} seeds: {seeds}"] if runs[1:] else []


def differing_settings(table_id: str, settings: Mapping[Key, Mapping[str, Mapping[str, Any]]]) -> Table:
    """Given by the name of each seed. Where those of one setup differ, its cell lists each value."""
    rows = []
    for name in sorted({name for seeds in settings.values() for values in seeds.values() for name in values}):
        texts = [
            dict.fromkeys(setting_text(one[name]) for one in seeds.values() if name in one)
            for seeds in settings.values()
        ]
        cells = [Cell(", ".join(its)) if its else ABSENT for its in texts]
        if bears(name, On.RECORD) and (len(set(cells)) > 1 or (len(texts[0]) > 1 and name != "seed")):
            rows.append([Cell(name), *cells])
    records = [
        {"Name": key.name, "Folder": folder, **in_cells({row[0].text: one.get(row[0].text) for row in rows})}
        for key, seeds in settings.items()
        for folder, one in seeds.items()
    ]
    return Table(table_id, [Cell("Setting"), *(Cell(key.name, key=key) for key in settings)], rows, records=records)
