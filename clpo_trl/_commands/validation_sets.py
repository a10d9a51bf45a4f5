"""What a run validates on, where that is not a part of its training problems."""

from collections.abc import Sequence

from clpo_trl._commands.loader import Loader
from clpo_trl._commands.selection import Rows
from clpo_trl._data.problem_set import ProblemSet
from clpo_trl._errors import InputError
from clpo_trl._evaluation.benchmarks import Spec, load_benchmark, parse_specs
from clpo_trl._evaluation.validation_rows import validation_row
from clpo_trl._runs.log import HOLDOUT


def set_names(words: Sequence[str], holdout: bool) -> list[str]:
    names = [spec.name for spec in parse_specs(words)]
    if not names:
        raise InputError("validation_sets names nothing. Give a benchmark, a file or NAME=FILE.")
    if holdout and HOLDOUT in names:
        raise InputError(
            f"validation_sets: '{HOLDOUT}' is the name of the problems that validation_size holds out. Give your set "
            "another, as NAME=FILE."
        )
    return [HOLDOUT] * holdout + names


def metric_of_a_set(metric: str, names: Sequence[str]) -> str:
    """The Trainer puts a set's name before each of its scores. A bare pass@k means the first set's."""
    name, _, score = metric.rpartition("_")
    meant = names[0] if name in ("", "eval") else name if name in names else name.removeprefix("eval_")
    if meant not in names or not score.startswith("pass@"):
        offered = ", ".join(f"{name}_pass@1" for name in names)
        raise InputError(
            f"metric_for_best_model is {metric}, but with validation_sets it is a pass@k, such as {offered}."
        )
    return f"eval_{meant}_{score}"


def load_sets(loader: Loader, as_is: bool) -> tuple[dict[str, Rows], list[str]]:
    """Each of `validation_sets` by its name, and the lines that account for them."""
    sets, lines = {}, []
    for spec in parse_specs(loader.run.validation_sets):
        try:
            rows, summary = (_benchmark if spec.read else _own)(spec, loader, as_is)
        except InputError as error:
            raise InputError(f"validation_sets: {_about_validation(error)}") from None
        sets[spec.name] = rows
        lines.append(summary)
    return sets, lines


def _benchmark(spec: Spec, loader: Loader, as_is: bool) -> tuple[Rows, str]:
    problems = load_benchmark(spec).problems
    rows = loader.fitting([validation_row(one, loader.data, loader.run.lenient_grading) for one in problems], as_is)
    if not rows:
        raise InputError(f"every prompt of {spec.name} is longer than max_prompt_length. Raise it.")
    overlong = f", without {len(problems) - len(rows):,} that are overlong" if len(rows) < len(problems) else ""
    return rows, f"Validation on {spec.name}: {spec.source}\n  {len(rows):,} problems{overlong}"


def _own(spec: Spec, loader: Loader, as_is: bool) -> tuple[Rows, str]:
    """Read as the training data is, since the same functions score it."""
    loaded = loader.load(
        dataset_name=spec.source,
        datasets=[],
        dataset_config=None,
        dataset_streaming=False,
        dataset_train_split=loader.data.dataset_test_split,
        dataset_as_is=as_is,
        trace_column=None,
    )
    return loaded.rows, loaded.summary(f"Validation on {spec.name}")


def load_test_split(loader: Loader, train: ProblemSet) -> ProblemSet:
    split = loader.data.dataset_test_split
    fix = "Set validation_size to hold some problems out, or name a split with --dataset_test_split."
    try:
        test = loader.load(dataset_train_split=split, dataset_as_is=train.as_is, trace_column=None)
    except InputError as error:
        raise InputError(f"Validation needs the split '{split}': {_about_validation(error)}\n{fix}") from None
    if split != loader.data.dataset_train_split and test.start == train.start and test.rows[0] == train.rows[0]:
        raise InputError(f"Validation needs the split '{split}', and {train.source} has no splits. {fix}")
    return test


def _about_validation(error: InputError) -> str:
    """The loader speaks of the training data's option."""
    return str(error).replace("--dataset_train_split", "--dataset_test_split")
