"""Tables as plain text, for the page to escape, and as the numbers that they save as."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.runs import Run
from clpo_trl._report.wording import Record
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


def setup_cell(key: Key, runs: Sequence[Run], *details: str) -> Cell:
    seeds = f"{len(runs)} seeds: {', '.join(setting_text(run.settings.get('seed')) for run in runs)}"
    return Cell(key.name, [*details, seeds] if runs[1:] else details, key)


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


def in_cells(settings: Mapping[str, Any]) -> Record:
    """Each part of a list, of a mapping, or of a count with its digest, under a name such as reward_weights.0."""
    cells: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, str) and (found := re.fullmatch(r"(\d+) (\(\w+\))", value)):
            value = {"count": int(found[1]), "digest": found[2]}
        if value and isinstance(value, list | dict):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            cells |= in_cells({f"{name}.{key}": part for key, part in parts})
        elif value is not None:
            cells[name] = value if type(value) in (int, float) else setting_text(value)
    return cells


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
