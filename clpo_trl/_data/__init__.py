"""Read a source, recognise its columns, clean it. Imports no torch, so that a data error comes at once."""

from clpo_trl._data.arrow_files import as_dataset
from clpo_trl._data.cleaning import bare_problem
from clpo_trl._data.golds import read_gold
from clpo_trl._data.options import DataOptions, Needs
from clpo_trl._data.problems import load_problems
from clpo_trl._data.rows import SourceRow
from clpo_trl._data.sources import read_rows

__all__ = ["DataOptions", "Needs", "SourceRow", "as_dataset", "bare_problem", "load_problems", "read_gold", "read_rows"]
