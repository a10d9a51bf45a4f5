"""`samples.jsonl`: a header that says what is sampled and how, then one line for each completion."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, get_args

from clpo_trl._errors import InputError
from clpo_trl._evaluation.files import replacing
from clpo_trl._evaluation.problems import Rule, RuleKind
from clpo_trl._files import require_known_version

FILE_NAME = "samples.jsonl"
FORMAT = "clpo-samples"
VERSION = 1


@dataclass(frozen=True)
class Plan:
    """The samples that one benchmark's score is made of. The file may hold more, from a run with a higher limit."""

    source: str
    samples: int
    problem_ids: list[str]
    left_out: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Header:
    model: str
    settings: dict[str, Any]
    """Whatever shapes a completion. Samples made under different settings never share a file."""
    lenient: bool
    benchmarks: dict[str, Plan]


@dataclass(frozen=True)
class Sample:
    benchmark: str
    problem_id: str
    sample: int
    problem: str
    gold: str
    rule: Rule
    completion: str
    truncated: bool
    tokens: int | None = None

    @property
    def key(self) -> tuple[str, str, int]:
        return self.benchmark, self.problem_id, self.sample


def read_header(path: Path) -> Header | None:
    """None if the file is not one of ours."""
    with path.open("rb") as file:
        line = file.readline()
    try:
        stored = json.loads(line)
    except ValueError:
        return None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        return None
    require_known_version(stored, VERSION, path)
    try:
        plans = {name: Plan(**plan | {"samples": int(plan["samples"])}) for name, plan in stored["benchmarks"].items()}
        return Header(stored["model"], dict(stored["settings"]), stored["lenient"], plans)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}, line 1: the header is damaged ({error!r}). Restore the file.") from None


def read_samples(path: Path) -> Iterator[Sample]:
    for number, line in enumerate(_sample_lines(path), start=2):
        if line.isspace():
            continue
        try:
            stored = json.loads(line)
            sample = Sample(**{**stored, "rule": Rule(**stored["rule"])})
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
        file.write(_line({"format": FORMAT, "version": VERSION, **asdict(header)}))
        if path.exists():
            file.writelines(_sample_lines(path))
    return path.open("ab")


def append(file: BinaryIO, sample: Sample) -> None:
    file.write(_line(asdict(sample)))
    file.flush()


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _sample_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.readline()
        for line in file:
            # A kill can leave half of the last line. An editor can leave all of it but its end.
            if line.endswith(b"\n") or _is_json(line):
                yield line.rstrip() + b"\n"


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
