"""Grade the user's own data with reward functions, by the rules that decide in training what is solved."""

import inspect
import logging
import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import EvalOptions
from clpo_trl._evaluation.results import Judgement, Verdict
from clpo_trl._evaluation.samples import Grader, Row, SavedSample
from clpo_trl._grading import strip_thinking
from clpo_trl._runs import migrations, run_folder
from clpo_trl._runs.log import RunLog
from clpo_trl._runs.model_settings import FILE_NAME as SETTINGS_FILE
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.models import ModelFiles
from clpo_trl._runs.reward_names import BUILT_IN, VERIFIER, are_own, changed_since, function_named, name_of, short_name

logger = logging.getLogger(__name__)

_AT_ONCE = 256
"""About so many completions go into one call, and those of a problem always together."""
_OF_A_SAMPLE = ("prompts", "completions", "completion_ids", "completion_truncated", "completion_reply")
_OF_A_TRAINER = ("trainer_state", "log_metric", "log_extra")


@dataclass(frozen=True)
class Rewards:
    grader: Grader
    functions: Sequence[Callable[..., Any]]

    @classmethod
    def named(cls, given: Sequence[Any], options: EvalOptions, trained: ModelSettings, lenient: bool) -> "Rewards":
        """From the user's functions or import paths. If they are the run's, its choices about them hold too."""
        from clpo_trl._sampling.verdicts import verifiers

        names = list(map(name_of, given))
        functions = [
            one if callable(one) and name not in BUILT_IN else function_named(name, lenient)
            for one, name in zip(given, names, strict=True)
        ]
        ours, theirs = list(map(short_name, names)), list(map(short_name, trained.reward_funcs))
        places, settled = verifiers(functions, options.accuracy_reward_func), bool(options.accuracy_reward_func)
        if not settled and trained.judges and ours in (theirs, [theirs[place] for place in trained.judges]):
            places, settled = trained.judges if ours == theirs else list(range(len(ours))), True
        threshold = trained.accuracy_threshold if any(ours[place] in theirs for place in places) else None
        grader = Grader([names[place] for place in places], settled, threshold)
        return cls(grader, [functions[place] for place in places]).with_threshold(options.accuracy_threshold)

    @classmethod
    def stored(cls, grader: Grader, folder: Path, noted: Sequence[str], lenient: bool) -> "Rewards":
        """Those that a file in `folder` names. `noted` are the names that the user's note of that folder would hold."""
        names = grader.reward_funcs
        fault, fix = f"{folder} was graded by {' and '.join(names)}", "Name the reward with --reward_funcs"
        if any(name.startswith("<") for name in names):
            raise InputError(f"{fault}, to which no import path leads. {fix}, or give evaluate() the function itself.")
        if not are_own(folder, noted) and not {*names} <= {*BUILT_IN}:
            raise InputError(
                f"{fault}. It was downloaded, copied or moved here, and an import runs code, so nothing is imported on "
                f"its word. If you trust that code, add --reward_funcs {shlex.join(names)}"
            )
        try:
            functions = [function_named(name, lenient) for name in names]
        except InputError as error:
            raise InputError(f"{fault}. {fix}, or work in the folder that has its module.\n{error}") from None
        for name in changed_since(folder, noted, names):
            logger.warning("The file of %s is not as it was when it graded %s, so the scores may differ.", name, folder)
        return cls(grader, functions)

    def with_threshold(self, threshold: float | None) -> "Rewards":
        return self if threshold is None else replace(self, grader=replace(self.grader, accuracy_threshold=threshold))

    def able(self, benchmark: str, rows: Mapping[str, Row]) -> "Rewards":
        """Those that find the columns that they need. One that does not is for another of a run's tasks."""
        arguments, faults = dict.fromkeys([*_OF_A_SAMPLE, *_OF_A_TRAINER, *_columns(rows)]), []
        for name, function in zip(self.grader.reward_funcs, self.functions, strict=True):
            signature = inspect.signature(function)
            try:
                bound = signature.bind_partial(**arguments)
            except TypeError as error:
                raise InputError(f"The reward function {name} {error}. Let it take **kwargs.") from None
            bound.apply_defaults()
            lacking = [parameter for parameter in signature.parameters if parameter not in bound.arguments]
            faults.append(f"{name} needs {' and '.join(lacking)}" if lacking else "")
        found = f"{benchmark} has the columns {', '.join(_columns(rows))}, but {'; '.join(filter(None, faults))}."
        if all(faults):
            raise InputError(found)
        kept = [not fault for fault in faults]
        grader = replace(self.grader, reward_funcs=list(compress(self.grader.reward_funcs, kept)))
        if any(faults):
            logger.info("%s So it is graded by %s.", found, grader)
        return Rewards(grader, list(compress(self.functions, kept)))

    def judge(
        self, benchmark: str, rows: Mapping[str, Row], groups: Sequence[Sequence[SavedSample]]
    ) -> Iterator[tuple[SavedSample, Judgement]]:
        """`groups` holds each problem's samples."""
        from clpo_trl._sampling.verdicts import Verdicts

        names = self.grader.reward_funcs
        scored: list[list[list[float | None]]] = []  # by problem, function and sample
        step = max(1, _AT_ONCE // len(groups[0]))
        for batch in (groups[start : start + step] for start in range(0, len(groups), step)):
            asked = [sample for group in batch for sample in group]
            arguments = _arguments(asked, rows)
            returned = [iter(_called(*its, arguments)) for its in zip(self.functions, names, strict=True)]
            scored += [[list(islice(its, len(group))) for its in returned] for group in batch]
        config: Any = SimpleNamespace(
            accuracy_threshold=self.grader.accuracy_threshold,
            accuracy_reward_func=self.grader.settled,
            _needs_verdicts=True,
        )
        verdicts = Verdicts(names, range(len(names)), config)
        grades = verdicts.grades(scored)
        if all(reward is None for its in grades for reward in its):
            raise InputError(f"{' and '.join(names)} scored no problem of {benchmark}: all rewards were None or NaN.")
        verdicts.require_clear(at_the_end=True)
        for group, rewards in zip(groups, grades, strict=True):
            for sample, reward in zip(group, rewards, strict=True):
                verdict = {True: Verdict.RIGHT, False: Verdict.WRONG, None: Verdict.UNGRADED}[verdicts.is_right(reward)]
                yield sample, Judgement(verdict, reward=reward)


def rewards_for(model: ModelFiles, options: EvalOptions, given: Sequence[Any], lenient: bool) -> Rewards | None:
    """Those that grade the user's own data. None stands for the verifier."""
    home, trained = model.holding(SETTINGS_FILE), model.settings()
    is_recorded = bool(trained.reward_funcs)
    if home and not is_recorded:
        log = RunLog(run_folder(home))
        trained = replace(trained, **migrations.grading_in_log(log.header()))
    judges, rewards = [trained.reward_funcs[place] for place in trained.judges], None
    if given:
        rewards = Rewards.named(given, options, trained, lenient)
    elif home and is_recorded and judges != [VERIFIER]:
        rewards = Rewards.stored(Grader(judges, True, trained.accuracy_threshold), home, trained.reward_funcs, lenient)
        rewards = rewards.with_threshold(options.accuracy_threshold)
    now, before = rewards.grader.reward_funcs if rewards else [VERIFIER], judges or trained.reward_funcs
    if before and list(map(short_name, now)) != list(map(short_name, before)):
        fix = "" if given else " An earlier release saved it, so its reward is used only if --reward_funcs names it."
        logger.warning("The model was trained with %s, but is graded by %s.%s", ", ".join(before), ", ".join(now), fix)
    elif home and not before and not given:
        logger.warning("The model does not record its reward, so the verifier grades. --reward_funcs names another.")
    return None if now == [VERIFIER] else rewards


def _columns(rows: Mapping[str, Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows.values() for column in row))


def _arguments(samples: Sequence[SavedSample], rows: Mapping[str, Row]) -> dict[str, Any]:
    """What a reward function gets in training. One that follows a schedule finds every checkpoint at its end."""
    from transformers import TrainerState

    from clpo_trl._sampling.scorer import as_completion

    columns = {name: [deepcopy(rows[one.problem_id].get(name)) for one in samples] for name in _columns(rows)}
    of_samples = {
        "prompts": [one.shown["prompt"] for one in samples],
        "completions": [
            as_completion({**one.shown["message"]}, one.shown["prompt"], one.completion) for one in samples
        ],
        "completion_ids": [one.shown["token_ids"] for one in samples],
        "completion_truncated": [one.truncated for one in samples],
        "completion_reply": [strip_thinking(one.completion) for one in samples],
    }
    of_trainer = dict.fromkeys(_OF_A_TRAINER, lambda *args, **kwargs: None)
    return columns | of_samples | of_trainer | {"trainer_state": TrainerState(global_step=1, max_steps=1)}


def _called(function: Callable[..., Any], name: str, arguments: dict[str, Any]) -> list[float | None]:
    import numpy as np
    from accelerate.utils import patch_environment
    from trl.trainer.utils import is_async_callable

    from clpo_trl._processes.calls import call, call_async
    from clpo_trl._sampling.scorer import as_rewards

    run: Any = call_async if is_async_callable(function) else call
    # TRL grades in a `python -c`, which would import from the working folder first.
    with patch_environment(**{"PYTHONSAFEPATH": 1} if name in BUILT_IN else {}):
        returned = run(f"the reward function {name}", partial(function, **arguments))
    rewards = as_rewards(returned, len(arguments["prompts"]), name)
    if any(math.isinf(reward or 0) for reward in rewards):
        raise InputError(f"The reward function {name} returned infinity. Return a finite number, or None.")
    # In float32 as in training, or a reward could fall on the other side of the threshold.
    return [None if reward is None or math.isnan(reward) else float(np.float32(reward)) for reward in rewards]
