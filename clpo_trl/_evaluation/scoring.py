"""Grade saved samples, ours or another tool's. An evaluation ends with this too, so regrading gives its figures."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from clpo_trl._data import SourceRow, bare_problem, read_gold, read_rows
from clpo_trl._data.names import fold_name
from clpo_trl._errors import InputError
from clpo_trl._evaluation import results, samples
from clpo_trl._evaluation.problems import Rule
from clpo_trl._evaluation.results import Verdict
from clpo_trl._evaluation.rules import judge
from clpo_trl._evaluation.samples import BenchmarkPlan, Header, SavedSample, claim
from clpo_trl._files import replacing
from clpo_trl._text import problem_id

logger = logging.getLogger(__name__)

_Verdicts = dict[str, dict[str, list[Verdict]]]  # By benchmark and problem.
_Forced = dict[tuple[str, str], list[Verdict]]  # Those of forced answers.


def regrade(source: str, output_dir: str | None, lenient: bool | None) -> dict[str, Any]:
    """The results of a file of samples, or of an evaluation's folder. Without `output_dir` nothing is written."""
    path = Path(source).expanduser()
    path = path / samples.FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give --samples an evaluation's {samples.FILE_NAME}, or its folder.")
    ours = samples.read_header(path)
    header, saved = (ours, samples.read_samples(path)) if ours else _read_foreign(path)
    header = header if lenient is None else replace(header, lenient=lenient)
    with claim(output_dir) if output_dir else nullcontext() as folder:
        if folder and (own := folder / samples.FILE_NAME).exists() and not own.samefile(path):
            raise InputError(f"{folder} holds another evaluation, whose results would be lost. Change --output_dir.")
        return score(header, saved, folder)


def score(header: Header, saved: Iterable[SavedSample], folder: Path | None) -> dict[str, Any]:
    """Grade the samples that `header` plans. In `folder`, write the results and the grade of each sample."""
    with replacing(folder / samples.GRADES_FILE_NAME) if folder else nullcontext() as grades:
        verdicts, forced = _grade(header, saved, grades)
    benchmarks = {}
    for name, plan in header.benchmarks.items():
        whole = {key: group for key, group in verdicts[name].items() if len(group) == plan.samples}
        unfinished = len(plan.problem_ids) - len(whole)
        if unfinished:
            logger.warning(
                "%s: %d of %d problems lack samples and are left out. Short completions finish first, so the rest may "
                "flatter the model. Run the evaluation again to finish it.",
                *(name, unfinished, len(plan.problem_ids)),
            )
        if whole:
            left_out = {**plan.left_out, **({"unfinished": unfinished} if unfinished else {})}
            benchmarks[name] = {"source": plan.source, "left_out": left_out, **results.summarise(whole)}
            if header.settings.get("interrupt_at"):
                its = [verdict for key in whole for verdict in forced[name, key]]
                benchmarks[name] |= {"forced": len(its), "forced_right": its.count(Verdict.RIGHT)}
            benchmarks[name] |= {"unscreened": True} if plan.unscreened else {}
    if not benchmarks:
        raise InputError("No problem has all of its samples yet. Run the evaluation again to go on with it.")
    found = results.make_results(header.model, {**header.settings, "lenient": header.lenient}, benchmarks)
    if folder:
        results.write_results(found, folder)
    return found


def _grade(header: Header, saved: Iterable[SavedSample], grades: BinaryIO | None) -> tuple[_Verdicts, _Forced]:
    forced: _Forced = defaultdict(list)
    verdicts: _Verdicts = {name: {key: [] for key in plan.problem_ids} for name, plan in header.benchmarks.items()}
    waiting = {key for name in header.benchmarks for key in header.planned(name)}
    for sample in saved:
        if sample.key not in waiting:
            continue
        waiting.remove(sample.key)
        verdict, answer = judge(
            sample.completion,
            sample.gold,
            sample.rule,
            problem=sample.problem,
            truncated=sample.truncated,
            lenient=header.lenient,
        )
        verdicts[sample.benchmark][sample.problem_id].append(verdict)
        forced[sample.benchmark, sample.problem_id] += [verdict] * sample.forced
        if grades:
            where = {"benchmark": sample.benchmark, "problem_id": sample.problem_id, "sample": sample.sample}
            samples.append(grades, {**where, "gold": sample.gold, "answer": answer, "verdict": verdict.value})
    return verdicts, forced


def _read_foreign(path: Path) -> tuple[Header, list[SavedSample]]:
    """Another tool's completions: one row each, with `completion`, `gold`, and `problem` or `problem_id`."""
    rows = [row._replace(values={fold_name(k): v for k, v in row.values.items()}) for row in read_rows(path)]
    if not rows:
        raise InputError(f"{path} has no rows. Give a file with a completion and its gold in each row.")
    models = {str(row.values.get("model") or "") for row in rows}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    golds: dict[tuple[str, str], str] = {}
    saved = []
    for row in rows:
        completion, gold, text, identity = _fields(row)
        name = str(row.values.get("benchmark") or path.stem)
        if len(models) > 1:  # Several models' completions are not samples of one policy.
            name = f"{name}/{row.values.get('model')}"
        if golds.setdefault((name, identity), gold) != gold:
            raise row.error(f"an earlier row gives this problem the gold {golds[name, identity]!r}. Make them agree.")
        flagged = str(row.values.get("truncated")).strip().lower() in ("true", "yes", "1", "1.0")
        truncated = flagged or row.values.get("finish_reason") == "length"
        saved.append(SavedSample(name, identity, counts[name][identity], text, gold, Rule(), completion, truncated))
        counts[name][identity] += 1
    plans = {name: BenchmarkPlan(str(path), min(found.values()), list(found)) for name, found in counts.items()}
    for name, plan in plans.items():
        if max(counts[name].values()) > plan.samples:
            logger.warning(
                "%s: problems have unequal numbers of samples. The first %d of each count.", name, plan.samples
            )
    return Header((len(models) == 1 and models.pop()) or path.stem, {}, False, plans), saved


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
