"""Read a source, recognise its columns, clean it. Imports no torch, so that a data error comes at once."""

from clpo_trl._data.columns import SourceRow
from clpo_trl._data.problems import DataOptions, bare_problem, load_problems
from clpo_trl._data.sources import read_rows
from clpo_trl._data.table_files import read_gold

__all__ = ["DataOptions", "SourceRow", "bare_problem", "load_problems", "read_gold", "read_rows"]
