"""Grade saved samples, ours or another tool's. An evaluation ends with this too, so regrading gives its figures."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from clpo_trl._data import SourceRow, bare_problem, read_gold, read_rows
from clpo_trl._data.names import fold_name
from clpo_trl._errors import InputError
from clpo_trl._evaluation import results, samples
from clpo_trl._evaluation.options import EvalOptions
from clpo_trl._evaluation.problems import Rule
from clpo_trl._evaluation.results import Judgement, Verdict
from clpo_trl._evaluation.rewards import Rewards
from clpo_trl._evaluation.rules import judge
from clpo_trl._evaluation.samples import BenchmarkPlan, Header, SavedSample, claim
from clpo_trl._files import replacing
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._text import problem_id

logger = logging.getLogger(__name__)


class _Mark(NamedTuple):
    """What the results need of a graded sample."""

    verdict: Verdict
    reward: float | None
    truncated: bool
    forced: bool


def regrade(options: EvalOptions, given: Sequence[Any] = ()) -> dict[str, Any]:
    """The results of a file of samples, or of an evaluation's folder. Without `output_dir` nothing is written."""
    path = Path(options.samples or "").expanduser()
    path = path / samples.FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give --samples an evaluation's {samples.FILE_NAME}, or its folder.")
    ours = samples.read_header(path)
    header, saved = (ours, samples.read_samples(path)) if ours else _read_foreign(path)
    header = header if options.lenient is None else replace(header, lenient=options.lenient)
    rewards = {}
    for name, plan in header.benchmarks.items():
        if (grader := plan.grader) and given:
            judges = list(range(len(grader.reward_funcs))) if grader.settled else []
            before = ModelSettings(
                reward_funcs=grader.reward_funcs, judges=judges, accuracy_threshold=grader.accuracy_threshold
            )
            rewards[name] = Rewards.named(given, options, before, header.lenient).able(name, plan.rows)
        elif grader:
            stored = Rewards.stored(grader, path.parent, grader.reward_funcs, header.lenient)
            rewards[name] = stored.with_threshold(options.accuracy_threshold).able(name, plan.rows)
    if given and not rewards:
        raise InputError(
            f"{path} lacks the columns and tokens that reward functions get. Evaluate the model with them."
        )
    with claim(options.output_dir) if options.output_dir else nullcontext() as folder:
        if folder and (own := folder / samples.FILE_NAME).exists() and not own.samefile(path):
            raise InputError(f"{folder} holds another evaluation, whose results would be lost. Change --output_dir.")
        return score(header, saved, folder, rewards)


def score(
    header: Header, saved: Iterable[SavedSample], folder: Path | None, rewards: Mapping[str, Rewards]
) -> dict[str, Any]:
    """Grade the samples that `header` plans. In `folder`, write the results and the grade of each sample.

    The verifier grades the benchmarks that have no `rewards`.
    """
    marks: dict[tuple[str, str], list[_Mark]] = defaultdict(list)
    with replacing(folder / samples.GRADES_FILE_NAME) if folder else nullcontext() as grades:
        for sample, (verdict, answer, reward) in _judged(header, saved, rewards):
            marks[sample.benchmark, sample.problem_id].append(_Mark(verdict, reward, sample.truncated, sample.forced))
            if grades:
                where = {"benchmark": sample.benchmark, "problem_id": sample.problem_id, "sample": sample.sample}
                found = {"answer": answer} if reward is None else {"reward": reward}
                samples.append(grades, {**where, "gold": sample.gold, **found, "verdict": verdict.value})
    benchmarks = {}
    for name, plan in header.benchmarks.items():
        whole = {key: its for key in plan.problem_ids if len(its := marks[name, key]) == plan.samples}
        if unfinished := len(plan.problem_ids) - len(whole):
            logger.warning(
                "%s: %d of %d problems lack samples and are left out. Short completions finish first, so the rest may "
                "flatter the model. Run the evaluation again to finish it.",
                *(name, unfinished, len(plan.problem_ids)),
            )
        if whole:
            benchmarks[name] = _entry(plan, whole, rewards.get(name), bool(header.settings.get("interrupt_at")))
    if not benchmarks:
        raise InputError("No problem has all of its samples yet. Run the evaluation again to go on with it.")
    settings = {**header.settings, "lenient": header.lenient}
    settings |= {"dataset_as_is": True} if any(plan.as_is for plan in header.benchmarks.values()) else {}
    written = results.make_results(header.model, settings, benchmarks)
    if folder:
        results.write_results(written, folder)
    return written


def _judged(
    header: Header, saved: Iterable[SavedSample], rewards: Mapping[str, Rewards]
) -> Iterator[tuple[SavedSample, Judgement]]:
    waiting = {key for name, plan in header.benchmarks.items() for key in plan.keys(name)}
    held: dict[str, dict[str, list[SavedSample]]] = {name: defaultdict(list) for name in rewards}
    for one in saved:
        if one.key not in waiting:
            continue
        waiting.remove(one.key)
        if one.benchmark in rewards:
            held[one.benchmark][one.problem_id].append(one)
        else:
            how: dict[str, Any] = {"problem": one.problem, "truncated": one.truncated, "lenient": header.lenient}
            yield one, judge(one.completion, one.gold, one.rule, **how)
    for name, groups in held.items():
        plan = header.benchmarks[name]
        if whole := [group for group in groups.values() if len(group) == plan.samples]:
            yield from rewards[name].judge(name, plan.rows, whole)


def _entry(
    plan: BenchmarkPlan, whole: Mapping[str, list[_Mark]], rewards: Rewards | None, interrupted: bool
) -> dict[str, Any]:
    """As in a run's validation, a problem that no reward function has scored is left out."""
    scored = {key: its for key, its in whole.items() if not rewards or any(mark.reward is not None for mark in its)}
    lost = {"unfinished": len(plan.problem_ids) - len(whole), "unscored": len(whole) - len(scored)}
    entry = {
        "source": plan.source,
        "grader": str(rewards.grader) if rewards else results.BY_VERIFIER,
        "left_out": plan.left_out | {reason: count for reason, count in lost.items() if count},
        **results.summarise({key: [mark.verdict for mark in its] for key, its in scored.items()}),
    }
    every = [mark for its in scored.values() for mark in its]
    if rewards:  # They judge a completion that was cut off too.
        entry["cut_off"] = fmean(mark.truncated for mark in every)
        entry["reward"] = fmean(mark.reward for mark in every if mark.reward is not None)
    if interrupted:
        forced = [mark.verdict for mark in every if mark.forced]
        entry |= {"forced": len(forced), "forced_right": forced.count(Verdict.RIGHT)}
    return entry | ({"unscreened": True} if plan.unscreened else {})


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
