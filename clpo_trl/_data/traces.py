"""An expert's solution in a row."""

from clpo_trl._data.chats import text_of, turns_of
from clpo_trl._data.cleaning import require_whole_characters
from clpo_trl._data.names import path_of
from clpo_trl._data.rows import LONGEST_TEXT, SourceRow, cell_at, nested
from clpo_trl._errors import InputError
from clpo_trl._text import excerpt, repair_latex, tidy


def with_trace(row: SourceRow, column: str) -> SourceRow:
    """The row with the column's text, or its chat's last reply, as `trace`. That is None where the row has neither."""
    try:
        cell = nested(cell_at(row, path_of(row.values, column)))
        if (turns := turns_of(cell)) is not None:
            cell = next((text_of(turn.content) for turn in turns[::-1] if turn.role == "assistant"), None)
        if not isinstance(cell, str | None):
            fix = f"Set --trace_column to a column or a part that is, such as {column}.0."
            raise InputError(f"the trace {excerpt(cell)} is not a text or a chat. {fix}")
        if len(cell or "") > LONGEST_TEXT:
            raise InputError(f"the trace is over {LONGEST_TEXT:,} characters long. Remove it.")
        trace = tidy(repair_latex(cell or ""))
        require_whole_characters(trace)
    except InputError as error:
        raise row.error(str(error)) from None
    return row._replace(values=row.values | {"trace": trace or None})
