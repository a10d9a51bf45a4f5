"""The problems of a source, with what became of its rows and columns."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from clpo_trl._data.rows import NoGold, SourceRow
from clpo_trl._errors import InputError

_LABELS = {
    "read": "rows read",
    "other_splits": "belong to other splits",
    "repeats": "repeats removed",
    "conflicting": "dropped for conflicting answers",
    "overlong": "dropped as overlong",
    "pictures": "dropped for needing a picture",
    "without_gold": "dropped for having no usable gold:",
    "repaired": "had broken LaTeX repaired",
    "kept": "problems kept",
    "traced": "of them have a trace",
}


@dataclass
class ProblemSet:
    source: str
    as_is: bool = False
    start: str = ""  # where the first row is
    rows: list[dict[str, Any]] = field(default_factory=list)
    """In the source's order. Each has `prompt` and `problem`, and `solution` if the source has golds."""
    counts: Counter[str] = field(default_factory=Counter)
    columns: list[str] = field(default_factory=list)
    without_gold: str = ""  # a line for each of the first few such rows

    @contextmanager
    def reading(self, row: SourceRow, copies: int = 1) -> Iterator[None]:
        try:
            yield
        except NoGold as error:
            self.without_gold += f"\n    {row.location}: {error}" if self.without_gold.count("\n") < 5 else ""
            self.counts["without_gold"] += copies
        except InputError as error:
            raise row.error(str(error)) from None

    def refuse_if_needed(self, *questions: str, naming: str | None) -> None:
        """`naming` is the option that would name the gold's column, if the user has not."""
        count, rows = self.counts["without_gold"], self.counts["read"] - self.counts["pictures"]
        if count > min(rows - 1, max(1, rows * (most := 0.1 if naming else 0.5))) >= 0:
            last = f"go without them by {naming}" if naming and count <= rows / 2 else "check --solution_column"
            fix = f"Do as shown below, grade with your own --reward_funcs, or {last}:{self.without_gold}"
            questions += (f"{count:,} of {rows:,} rows have no usable gold, over {most:.0%}. {fix}",)
        if questions:
            raise InputError("\n".join(questions))

    def summary(self, title: str = "Data") -> str:
        ends = {"without_gold": self.without_gold, "kept": " as they are (dataset_as_is)" if self.as_is else ""}
        width, always = len(f"{self.counts['read']:,}"), ("repeats", "conflicting", "overlong", "repaired")
        shown = [name for name in _LABELS if self.counts[name] or (name in always and not self.as_is)]
        lines = [f"{self.counts[name]:>{width},} {_LABELS[name]}{ends.get(name, '')}" for name in shown]
        return "\n  ".join([f"{title}: {self.source}", *self.columns, *lines])
