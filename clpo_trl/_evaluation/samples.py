"""`samples.jsonl`: a header, then a line for each completion. One run writes it at a time, and all sample alike."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO, get_args

from clpo_trl._errors import InputError
from clpo_trl._evaluation.benchmarks import Benchmark
from clpo_trl._evaluation.problems import Rule, RuleKind
from clpo_trl._files import locked, reading, replacing, require_known_version
from clpo_trl._runs import SAMPLES_FILE
from clpo_trl._runs.migrations import FORMER_SAMPLING

FILE_NAME = SAMPLES_FILE
GRADES_FILE_NAME = "grades.jsonl"
FORMAT = "clpo-samples"
VERSION = 1
ONLY_IF_SET = ("vllm_engine_kwargs", "interrupt_at", "interrupt_text")
"""These settings are otherwise left out, so that an evaluation from before them looks the same."""

SampleKey = tuple[str, str, int]


@dataclass(frozen=True)
class BenchmarkPlan:
    """The samples that one benchmark's score is made of. The file may hold more, from a run with a higher limit."""

    source: str
    samples: int
    problem_ids: list[str]
    left_out: dict[str, int] = field(default_factory=dict)
    unscreened: bool = False
    """Whether the model was trained without leaving this benchmark's problems out."""


@dataclass(frozen=True)
class Header:
    model: str
    settings: dict[str, Any]
    """Whatever shapes a completion. Samples made under different settings never share a file."""
    lenient: bool
    benchmarks: dict[str, BenchmarkPlan]

    def planned(self, name: str) -> Iterator[SampleKey]:
        plan = self.benchmarks[name]
        return product([name], plan.problem_ids, range(plan.samples))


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
        plans = {
            name: BenchmarkPlan(**plan | {"samples": int(plan["samples"])})
            for name, plan in stored["benchmarks"].items()
        }
        return Header(stored["model"], dict(stored["settings"]), stored["lenient"], plans)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}, line 1: the header is damaged ({error!r}). Restore the file.") from None


def read_samples(path: Path) -> Iterator[SavedSample]:
    for number, line in enumerate(_sample_lines(path), start=2):
        if line.isspace():
            continue
        try:
            stored = json.loads(line)
            sample = SavedSample(**{**stored, "rule": Rule(**stored["rule"])})
            texts = (sample.benchmark, sample.problem_id, sample.problem, sample.gold, sample.completion)
            if sample.rule.kind not in get_args(RuleKind) or not all(isinstance(text, str) for text in texts):
                raise ValueError("a field has the wrong type")
        except (KeyError, TypeError, ValueError) as error:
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
    file.write(json.dumps(record).encode() + b"\n")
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
        return json.loads(line)
    except ValueError:
        return None


@contextmanager
def claim(output_dir: str) -> Iterator[Path]:
    """Not a run's lock, because a running run's folder may take an evaluation too."""
    folder = Path(output_dir).expanduser()
    with locked(folder, "Another evaluation is running in", ".lock", reentrant=False):
        yield folder


def earlier_work(path: Path, benchmarks: Sequence[Benchmark]) -> tuple[Header | None, set[SampleKey]]:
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
        if now and (now.text, now.gold, now.rule) != (sample.problem, sample.gold, sample.rule):
            raise InputError(
                f"{path} has samples of {sample.benchmark}'s problem {now.id} with another wording, order of options "
                "or gold. Use the same data and --seed as before, or change --output_dir."
            )
        done.add(sample.key)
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
