"""Read a benchmark's problems from the Hub or from a local copy."""

from dataclasses import dataclass, field
from pathlib import Path

from clpo_trl._data import DataOptions, SourceRow, load_problems, read_rows
from clpo_trl._data.hub import offline_if_unreachable
from clpo_trl._errors import InputError
from clpo_trl._evaluation.catalogue import Entry, Spec
from clpo_trl._evaluation.problems import Problem, number_repeats
from clpo_trl._text import problem_id


class Unavailable(InputError):
    """The Hub did not give a named benchmark."""

    def __init__(self, entry: Entry, reason: str) -> None:
        access = f"accept its terms at https://huggingface.co/datasets/{entry.hub_id} and run `hf auth login`, or "
        super().__init__(
            f"{entry.name}: {entry.hub_id} cannot be fetched: {reason}. "
            f"{f'It is gated: {access}' if entry.gated else 'Check the network, or '}"
            f"give a local copy as {entry.name}=FILE."
        )
        self.reason = reason


@dataclass(frozen=True)
class SourceOptions:
    """How to read a source other than the catalogue's. The columns apply to the user's own data only."""

    dataset_config: str | None = None
    dataset_split: str | None = None
    problem_column: str | None = None
    solution_column: str | None = None


@dataclass(frozen=True)
class Benchmark:
    name: str
    source: str
    problems: list[Problem]
    left_out: dict[str, int] = field(default_factory=dict)


def load_benchmark(spec: Spec, options: SourceOptions | None = None, seed: int = 0) -> Benchmark:
    options = options or SourceOptions()
    try:
        return _load_named(spec, spec.entry, options, seed) if spec.entry else _load_own(spec, options)
    except Unavailable:
        raise
    except InputError as error:
        # The loader speaks of `clpo train`'s option.
        raise InputError(str(error).replace("--dataset_train_split", "--dataset_split")) from None


def _load_named(spec: Spec, entry: Entry, options: SourceOptions, seed: int) -> Benchmark:
    rows = _fetch(entry) if spec.is_default else _read_copy(spec.source, entry, options)
    problems = []
    for row in rows:
        try:
            problem = entry.read(row, seed)
        except InputError as error:
            raise row.error(str(error)) from None
        if problem:
            problems.append(problem)
    if not problems:
        raise InputError(f"{spec.source} has no problem that can be asked without a picture. Check the file.")
    pictures = len(rows) - len(problems)
    return Benchmark(spec.name, spec.source, number_repeats(problems), {"pictures": pictures} if pictures else {})


def _load_own(spec: Spec, options: SourceOptions) -> Benchmark:
    loaded = load_problems(
        DataOptions(
            dataset_name=spec.source,
            dataset_config=options.dataset_config,
            dataset_train_split=options.dataset_split or "test",
            problem_column=options.problem_column,
            solution_column=options.solution_column,
        )
    )
    problems = (Problem(problem_id(r["problem"]), r["problem"], r["problem"], r["solution"]) for r in loaded.rows)
    counts = {reason: getattr(loaded.counts, reason) for reason in ("pictures", "repeats", "conflicting")}
    return Benchmark(spec.name, spec.source, number_repeats(problems), {key: n for key, n in counts.items() if n})


def _fetch(entry: Entry) -> list[SourceRow]:
    import datasets  # noqa: F401  Imported inside the block below, it would stay offline for good.

    with offline_if_unreachable() as offline:
        try:
            return list(read_rows(f"hf://datasets/{entry.hub_id}", config=entry.config, split=entry.split))
        except InputError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
            raise Unavailable(entry, "the Hub is out of reach, and no copy is cached" if offline else cause) from None


def _read_copy(source: str, entry: Entry, options: SourceOptions) -> list[SourceRow]:
    has_config = entry.config and (Path(source).expanduser() / entry.config).is_dir()
    config = options.dataset_config or (entry.config if has_config else None)
    try:
        return list(read_rows(source, config=config, split=options.dataset_split or entry.split))
    except InputError as error:
        if options.dataset_split or entry.split == "test":
            raise
        # Some publishers call a test set "train", and copies of it often do not. The reverse would be training data.
        try:
            return list(read_rows(source, config=config, split="test"))
        except InputError:
            raise error from None
