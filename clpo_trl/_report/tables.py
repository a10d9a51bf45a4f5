"""Tables as plain text, for the page to escape."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clpo_trl._report.charts import Key
from clpo_trl._report.runs import Run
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
    data: list[list[Any]] | None = None
    """What it saves as, where that is not its text."""

    @property
    def saved(self) -> list[list[Any]]:
        """Each column's details follow it, in a column of their own."""
        if self.data:
            return self.data
        head = [text for cell in self.head for text in (" ".join([cell.text, *cell.details]), "Details")]
        return [head, *([text for cell in row for text in (cell.text, "; ".join(cell.details))] for row in self.rows)]


ABSENT = Cell("–")


def method_cell(key: Key, runs: Sequence[Run], *details: str) -> Cell:
    seeds = f"{len(runs)} seeds: {', '.join(setting_text(run.settings.get('seed')) for run in runs)}"
    return Cell(key.name, [*details, seeds] if runs[1:] else details, key)


def differing_settings(table_id: str, settings: Mapping[Key, Sequence[Mapping[str, Any]]]) -> Table:
    """Where the seeds of one method differ, its cell lists each value."""
    rows = []
    for name in sorted({name for seeds in settings.values() for values in seeds for name in values}):
        texts = [dict.fromkeys(setting_text(one[name]) for one in seeds if name in one) for seeds in settings.values()]
        cells = [Cell(", ".join(its)) if its else ABSENT for its in texts]
        if len(set(cells)) > 1 and bears(name, On.RECORD):
            rows.append([Cell(name), *cells])
    return Table(table_id, [Cell("Setting"), *(Cell(key.name, key=key) for key in settings)], rows)


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
