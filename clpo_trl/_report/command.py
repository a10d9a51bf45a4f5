"""`report`: read what the user names, and write it in the format that the output's suffix asks for."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._report.comparison import comparison_tables
from clpo_trl._report.formats import WRITERS
from clpo_trl._report.output import output_file
from clpo_trl._report.page import pack, write_page
from clpo_trl._report.results import Results
from clpo_trl._report.sources import AnyPath, as_path, find_sources, group_and_places
from clpo_trl._report.study import read_study

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    path: Path
    results: list[dict[str, Any]] = field(repr=False)
    """The table of results, with a row for each setup."""
    comparison: list[dict[str, Any]] = field(repr=False)
    """Each setup against the baseline, on each validation set."""


def report(
    *runs: AnyPath, output: AnyPath | None = None, baseline: AnyPath | None = None, single_runs: bool = False
) -> Report:
    """Write a page or a table of results, as `clpo report` does. A bad run or output raises `InputError`.

    Args:
        *runs: The `output_dir` of each run, evaluation or probe, or folders of those. As the string `NAME=PATH`, the
            runs there are seeds of the setup NAME, whatever their settings.
        output: A `.html` file for the page, or `.csv`, `.md` or `.tex` for the table. By default it is `report.html`
            in the first run's folder, or in the folder of runs.
        baseline: The name or the path of the setup with which the others are compared. By default it is the first.
        single_runs: Keep each run by itself, also where several differ only in their seed.
    """
    sources = find_sources(runs)
    first = Path(os.path.abspath(group_and_places(runs[0])[1][0]))
    folder = first if first in sources.files[0].parents else sources.files[0].parent
    path = folder / "report.html" if output is None else as_path(output)
    suffix = path.suffix.lower()
    with output_file(path, sources, [".html", *WRITERS]) as file:
        if suffix in WRITERS and not sources.results:
            raise InputError(
                f"{path} would hold the table of results, and there is no evaluation to fill it. Run `clpo eval` with "
                "an --output_dir inside each run, or end --output in .html to see the runs' validation."
            )
        name = os.fspath(baseline) if isinstance(baseline, os.PathLike) else baseline
        study = read_study(sources, None if suffix in WRITERS else pack, name)
        view = study.by_run if single_runs else study.by_setup
        results = Results(view)
        if suffix in WRITERS:
            # A folder's name may hold bytes that are no UTF-8.
            file.write(WRITERS[suffix](results).encode(errors="replace"))
        else:
            write_page(study, view, file)
    for remark in results.remarks if suffix in WRITERS else view.notes:
        logger.warning(remark)
    return Report(path, results.records(), [dict(row) for table in comparison_tables(view) for row in table.records])
