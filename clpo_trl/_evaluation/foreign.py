"""Completions that another tool wrote: one row each, with `completion`, `gold`, and `problem` or `problem_id`."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

from clpo_trl._data import SourceRow, read_gold, read_rows
from clpo_trl._data.columns import fold_name
from clpo_trl._data.problems import bare_problem
from clpo_trl._errors import InputError
from clpo_trl._evaluation.problems import Rule
from clpo_trl._evaluation.samples import Header, Plan, Sample
from clpo_trl._text import problem_id

logger = logging.getLogger(__name__)


def read_foreign(path: Path) -> tuple[Header, list[Sample]]:
    rows = [row._replace(values={fold_name(k): v for k, v in row.values.items()}) for row in read_rows(path)]
    if not rows:
        raise InputError(f"{path} has no rows. Give a file with a completion and its gold in each row.")
    models = {str(row.values.get("model") or "") for row in rows}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    golds: dict[tuple[str, str], str] = {}
    samples = []
    for row in rows:
        completion, gold, text, identity = _fields(row)
        name = str(row.values.get("benchmark") or path.stem)
        if len(models) > 1:  # Several models' completions are not samples of one policy.
            name = f"{name}/{row.values.get('model')}"
        if golds.setdefault((name, identity), gold) != gold:
            raise row.error(f"an earlier row gives this problem the gold {golds[name, identity]!r}. Make them agree.")
        flagged = str(row.values.get("truncated")).strip().lower() in ("true", "yes", "1", "1.0")
        truncated = flagged or row.values.get("finish_reason") == "length"
        samples.append(Sample(name, identity, counts[name][identity], text, gold, Rule(), completion, truncated))
        counts[name][identity] += 1
    plans = {name: Plan(str(path), min(found.values()), list(found)) for name, found in counts.items()}
    for name, plan in plans.items():
        if max(counts[name].values()) > plan.samples:
            logger.warning(
                "%s: problems have unequal numbers of samples. The first %d of each count.", name, plan.samples
            )
    return Header((len(models) == 1 and models.pop()) or path.stem, {}, False, plans), samples


def _fields(row: SourceRow) -> tuple[str, str, str, str]:
    values = row.values
    text, given_id = values.get("problem"), values.get("problem_id")
    if not isinstance(values.get("completion"), str) or "gold" not in values or (not text and given_id is None):
        raise row.error(
            "a sample needs 'completion' (text), 'gold', and 'problem' or 'problem_id'. "
            f"This row has: {', '.join(values)}."
        )
    try:
        gold = read_gold(values["gold"])
        # Cleaned as a benchmark's problem is, so that it gets the same id and pairs with it in a report.
        text = bare_problem(str(text)) if text else ""
    except InputError as error:
        raise row.error(str(error)) from None
    return values["completion"], gold, text, problem_id(text) if text else str(given_id)
