"""An evaluation's folder: one run at a time, and only samples that were made alike."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._evaluation import samples
from clpo_trl._evaluation.benchmarks import Benchmark
from clpo_trl._evaluation.samples import Header

SampleKey = tuple[str, str, int]


@contextmanager
def claim(output_dir: str) -> Iterator[Path]:
    """Create the folder and lock it. The system drops the lock when the process dies, however it dies."""
    folder = Path(output_dir).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError(f"{folder} cannot be written to: {error.strerror}. Change --output_dir.") from None
    with lock:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another evaluation is running in {folder}. Wait, or change --output_dir.") from None
            except OSError:
                pass  # Some cluster file systems have no locks.
        yield folder


def earlier_work(path: Path, benchmarks: Sequence[Benchmark]) -> tuple[Header | None, set[SampleKey]]:
    """The header and the samples that `path` already has. A file with no samples binds nothing."""
    if not path.exists():
        return None, set()
    header = samples.read_header(path)
    if header is None:
        raise InputError(f"{path} was not written by clpo eval. Move it away, or change --output_dir.")
    problems = {(benchmark.name, problem.id): problem for benchmark in benchmarks for problem in benchmark.problems}
    done = set()
    for sample in samples.read_samples(path):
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
    before = {"adapter": "merged", **earlier.settings}  # Before this was recorded, vLLM's always was.
    changes = [
        f"  the model's files are not those of {earlier.model} when it was sampled"
        if key == "model_fingerprint"
        else f"  {key} was {before.get(key)!r}, and is now {value!r}"
        for key, value in settings.items()
        if before.get(key) != value
    ]
    if changes:
        advice = "Go back to the earlier settings to resume, or change --output_dir."
        raise InputError("\n".join([f"{path} holds samples made with different settings:", *changes, advice]))
