"""Read the user's own data as training would, with the prompts and the columns that the model's run had."""

import inspect
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from clpo_trl._data import DataOptions, Needs, load_problems, read_gold, read_rows
from clpo_trl._data.as_is import is_prompt
from clpo_trl._data.columns import recognise
from clpo_trl._data.rows import nested
from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import CompletionSettings, EvalOptions, SourceOptions
from clpo_trl._evaluation.problems import Benchmark, BenchmarkProblem, number_repeats
from clpo_trl._evaluation.rewards import Rewards
from clpo_trl._prompts import DEFAULT_INSTRUCTION, make_prompt, plain_text, strip_instructions
from clpo_trl._questions import question_of
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._runs.reward_names import REWARDS_OF_ACCURACY, VERIFIER
from clpo_trl._text import problem_id

_LEFT_OUT = ("pictures", "repeats", "conflicting", "without_gold", "overlong")


@dataclass(frozen=True)
class Reading:
    """What the model and its grader ask of the data. By default, only the problems and their golds are wanted."""

    trained: ModelSettings = field(default_factory=ModelSettings)
    settings: CompletionSettings | None = None
    needs: Needs = field(default_factory=Needs)
    prefers_as_is: bool = False
    """Whether rows that have a `prompt` are asked with it."""

    @classmethod
    def of(
        cls, options: EvalOptions, settings: CompletionSettings, trained: ModelSettings, rewards: Rewards | None
    ) -> "Reading":
        needs = Needs()
        if rewards:
            names = {*rewards.grader.reward_funcs}
            if names <= {*trained.reward_funcs}:  # the run's other rewards decided the form of its golds too
                names = {*trained.reward_funcs}
            of_trl = not names.isdisjoint(REWARDS_OF_ACCURACY)
            read = frozenset(name for one in rewards.functions for name in inspect.signature(one).parameters)
            needs = Needs(None, own=True, verifier=VERIFIER in names, in_dollars=of_trl, parameters=read)
        as_is = trained.dataset_as_is
        if as_is is None:  # as `clpo train` would choose
            as_is = not needs.verifier and trained.instruction is None
        return cls(trained, settings, needs, as_is and options.instruction is None and options.system_prompt is None)


def load_own(name: str, source: str, options: SourceOptions, reading: Reading) -> Benchmark:
    data, settings = _data_options(source, options, reading), reading.settings
    if settings and not data.dataset_as_is and (settings.system_prompt or settings.instruction != DEFAULT_INSTRUCTION):
        data.instruction = ""  # The problems need not say what to do. The real one would change their ids.
    loaded = load_problems(data, needs=reading.needs)
    print(loaded.summary(name), file=sys.stderr)
    problems = [_problem(row, loaded.as_is, reading) for row in loaded.rows]
    left_out = {reason: count for reason in _LEFT_OUT if (count := loaded.counts[reason])}
    return Benchmark(name, source, number_repeats(problems), left_out, loaded.as_is)


def _data_options(source: str, options: SourceOptions, reading: Reading) -> DataOptions:
    """The run's columns and the rows' own prompts are used where this data has them."""
    split, config, encoding = options.dataset_split or "test", options.dataset_config, options.dataset_encoding
    data = DataOptions(
        dataset_name=source,
        dataset_config=config,
        dataset_train_split=split,
        dataset_encoding=encoding,
        problem_column=options.problem_column,
        solution_column=options.solution_column,
        solution_form=options.solution_form,
        dataset_as_is=bool(options.dataset_as_is),
    )
    trained, open_to_as_is = reading.trained, reading.prefers_as_is and options.dataset_as_is is None
    if not (open_to_as_is or trained.problem_column or trained.solution_column or trained.solution_form):
        return data
    if (first := next(read_rows(source, config=config, split=split, encoding=encoding), None)) is None:
        return data
    if open_to_as_is and not data.rebuilding and is_prompt(prompt := first.values.get("prompt")):
        with suppress(InputError):
            prompt = nested(prompt)
        # A model that is asked in chats would get a plain text without its template.
        data.dataset_as_is = not (isinstance(prompt, str) and reading.settings and reading.settings.chat)
    for column in ("problem_column", "solution_column", "solution_form") if not data.dataset_as_is else ():
        with suppress(InputError):
            tried = replace(data, **{column: getattr(data, column) or getattr(trained, column)})
            recognise(first, tried.problem_column, tried.solution_column)
            data = tried
    return data


def _problem(row: dict[str, Any], as_is: bool, reading: Reading) -> BenchmarkProblem:
    gold, columns = row.get("solution"), {name: value for name, value in row.items() if name != "prompt"}
    if as_is:
        question = text = question_of(row)
        prompt, gold = row["prompt"], read_gold(gold, question) if reading.needs.check_gold else gold
    else:
        *system, _ = row["prompt"]
        question, text = row["problem"], plain_text([*system, {"content": row["problem"]}])
        prompt = None
        if settings := reading.settings:
            columns["problem"] = strip_instructions(question, settings.instruction)
            own = strip_instructions(plain_text(system), settings.instruction)
            prompt = make_prompt(question, settings, own) if system else None
    return BenchmarkProblem(
        problem_id(text), question, text, "" if gold is None else str(gold), prompt=prompt, row=columns
    )
