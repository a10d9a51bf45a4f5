"""`samples.jsonl`: a header, then a line for each completion. One run writes it at a time, and all sample alike."""

import ast
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import TypeAdapter

from clpo_trl._errors import InputError
from clpo_trl._evaluation.problems import Benchmark, Rule
from clpo_trl._files import locked, reading, replacing, require_known_version
from clpo_trl._prompts import Prompt
from clpo_trl._runs import SAMPLES_FILE
from clpo_trl._runs.migrations import FORMER_SAMPLING
from clpo_trl._runs.reward_names import VERIFIER

FILE_NAME = SAMPLES_FILE
GRADES_FILE_NAME = "grades.jsonl"
FORMAT = "clpo-samples"
VERSION = 1
ONLY_IF_SET = ("vllm_engine_kwargs", "interrupt_at", "interrupt_text")
"""These settings are otherwise left out, so that an evaluation from before them looks the same."""
_READERS: dict[str, Any] = {f"python.{kind.__name__}": kind.fromisoformat for kind in (date, datetime, time)}
_READERS |= {"python.Decimal": Decimal, "python.bytes": ast.literal_eval}
"""Of the values in a Parquet file that JSON lacks. A reward function must get them back when it regrades."""

SampleKey = tuple[str, str, int]
Row = dict[str, Any]


@dataclass(frozen=True)
class Grader:
    """The reward functions that tell right from wrong, in place of the verifier. The first to score a problem does."""

    reward_funcs: list[str]
    settled: bool
    """Whether each of them is known to be a judge. If not, one that only scores beside the first is a bonus."""
    accuracy_threshold: float | None

    def __str__(self) -> str:
        least = "" if self.accuracy_threshold is None else f", right from {self.accuracy_threshold:g}"
        return " + ".join(name.replace(":", ".") for name in self.reward_funcs) + least


@dataclass(frozen=True)
class BenchmarkPlan:
    """The samples that one benchmark's score is made of. The file may hold more, from a run with a higher limit."""

    source: str
    samples: int
    problem_ids: list[str]
    left_out: dict[str, int] = field(default_factory=dict)
    unscreened: bool = False
    """Whether the model was trained without leaving this benchmark's problems out."""
    as_is: bool = False
    grader: Grader | None = None
    rows: dict[str, Row] = field(default_factory=dict)
    """With a grader, each problem's columns by its id, so that regrading needs no data set."""

    @classmethod
    def of(cls, benchmark: Benchmark, samples: int, unscreened: bool, grader: Grader | None) -> "BenchmarkPlan":
        rows = {problem.id: problem.row for problem in benchmark.problems}
        left_out, as_is = benchmark.left_out, benchmark.as_is
        return cls(benchmark.source, samples, list(rows), left_out, unscreened, as_is, grader, rows if grader else {})

    def keys(self, benchmark: str) -> Iterator[SampleKey]:
        return product([benchmark], self.problem_ids, range(self.samples))


Plans = dict[str, BenchmarkPlan]


@dataclass(frozen=True)
class Header:
    model: str
    settings: dict[str, Any]
    """Whatever shapes a completion. Samples made under different settings never share a file."""
    lenient: bool
    benchmarks: Plans


@dataclass(frozen=True)
class SavedSample:
    benchmark: str
    problem_id: str
    sample: int
    problem: str
    gold: str
    rule: Rule
    completion: str
    truncated: bool
    tokens: int | None = None
    forced: bool = False
    prompt: Prompt | None = None
    """None if the settings make it from the `problem`."""
    shown: dict[str, Any] = field(default_factory=dict)
    """For reward functions: the `prompt`, and the completion as TRL's `message` and as `token_ids`."""

    @property
    def key(self) -> SampleKey:
        return self.benchmark, self.problem_id, self.sample


def read_header(path: Path) -> Header | None:
    """None if the file is not one of ours."""
    with reading(path), path.open("rb") as file:
        stored = _parsed(file.readline())
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        return None
    require_known_version(stored, VERSION, path)
    try:
        return TypeAdapter(Header).validate_python(stored)
    except ValueError as error:
        raise InputError(f"{path}, line 1: the header is damaged ({error}). Restore the file.") from None


def read_samples(path: Path) -> Iterator[SavedSample]:
    adapter = TypeAdapter(SavedSample)
    for number, line in enumerate(_sample_lines(path), start=2):
        if line.isspace():
            continue
        try:
            sample = adapter.validate_python(json.loads(line))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: not a sample ({error}). Delete the line; the evaluation will sample it again."
            ) from None
        yield sample


def open_for_samples(path: Path, header: Header) -> BinaryIO:
    """Put `header` above the samples that the file already has, and open it to take more."""
    with replacing(path) as file:
        append(file, {"format": FORMAT, "version": VERSION, **asdict(header)})
        if path.exists():
            file.writelines(_sample_lines(path))
    return path.open("ab")


def append(file: BinaryIO, record: Mapping[str, Any]) -> None:
    file.write(json.dumps(record, default=_tagged).encode() + b"\n")
    file.flush()


def _sample_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.readline()
        for line in file:
            # A kill can leave half of the last line. An editor can leave all of it but its end.
            if line.endswith(b"\n") or _parsed(line) is not None:
                yield line.rstrip() + b"\n"


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line, object_hook=_untagged)
    except ValueError:
        return None


def _tagged(value: Any) -> Any:
    return {kind: str(value)} if (kind := f"python.{type(value).__name__}") in _READERS else str(value)


def _untagged(stored: dict[str, Any]) -> Any:
    return next((_READERS[kind](text) for kind, text in stored.items() if kind in _READERS), stored)


@contextmanager
def claim(output_dir: str) -> Iterator[Path]:
    """Not a run's lock, because a running run's folder may take an evaluation too."""
    folder = Path(output_dir).expanduser()
    with locked(folder, "Another evaluation is running in", ".lock", reentrant=False):
        yield folder


def earlier_work(path: Path, benchmarks: Sequence[Benchmark], plans: Plans) -> tuple[Header | None, set[SampleKey]]:
    """The header and the samples that `path` already has. A file with no samples binds nothing."""
    if not path.exists():
        return None, set()
    header = read_header(path)
    if header is None:
        raise InputError(f"{path} was not written by clpo eval. Move it away, or change --output_dir.")
    problems = {(benchmark.name, problem.id): problem for benchmark in benchmarks for problem in benchmark.problems}
    done = set()
    for sample in read_samples(path):
        now = problems.get((sample.benchmark, sample.problem_id))
        if now and (now.text, now.gold, now.rule, now.prompt) != (
            sample.problem,
            sample.gold,
            sample.rule,
            sample.prompt,
        ):
            raise InputError(
                f"{path} has samples of {sample.benchmark}'s problem {now.id} with another wording, prompt, order of "
                "options or gold. Use the same data and --seed as before, or change --output_dir."
            )
        done.add(sample.key)
    for name in sorted({name for name, _, _ in done} & plans.keys() & header.benchmarks.keys()):
        graders = header.benchmarks[name].grader, plans[name].grader
        before, after = (" ".join(its.reward_funcs).replace(":", ".") if its else VERIFIER for its in graders)
        if before != after:
            raise InputError(
                f"{path} has samples of {name} that {before} graded, and the grader is now {after}. Change "
                "--output_dir, or go back with --reward_funcs."
            )
    return (header if done else None), done


def refuse_other_settings(path: Path, earlier: Header | None, settings: Mapping[str, Any]) -> None:
    if earlier is None:
        return
    before = FORMER_SAMPLING | earlier.settings
    changes = [
        f"  the model's files are not those of {earlier.model} when it was sampled"
        if key == "model_fingerprint"
        else f"  {key} was {before.get(key)!r}, and is now {value!r}"
        for key, value in {**dict.fromkeys(ONLY_IF_SET), **settings}.items()
        if before.get(key) != value
    ]
    if changes:
        advice = "Go back to the earlier settings to resume, or change --output_dir."
        if before["prompt_ending"] != settings.get("prompt_ending", before["prompt_ending"]):
            advice = "A base model's prompt now ends as it does in training. Change --output_dir, or use --samples."
        raise InputError("\n".join([f"{path} holds samples made with different settings:", *changes, advice]))
