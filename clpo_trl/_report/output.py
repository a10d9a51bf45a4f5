"""Write a command's output whole or not at all, and never over what a run or an evaluation has stored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from clpo_trl._errors import InputError
from clpo_trl._evaluation import results, samples
from clpo_trl._files import replacing
from clpo_trl._report.sources import Inputs, format_of
from clpo_trl._runs import log
from clpo_trl._runs import probe_file as probe

_HEADER_BYTES = 4096


@contextmanager
def output_file(output: Path, sources: Inputs, suffixes: Sequence[str]) -> Iterator[BinaryIO]:
    """Opened before the work, so that a bad place is refused at once."""
    target = Path(os.path.realpath(output))
    try:
        if reason := _why_not(target, sources):
            raise InputError(f"{output} {reason}. Set --output to another file.")
        if output.suffix.lower() not in suffixes:
            raise InputError(f"{output} has no format that this command writes. End --output in {', '.join(suffixes)}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            yield file
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror or error}. Choose another --output.") from error


def _why_not(target: Path, sources: Inputs) -> str | None:
    # Also one that does not exist yet: a run would take it for its log.
    of_a_log = Path(target.name.lower()).match(log.ANY_NAME)
    if not target.exists():
        return "has the name of a run's log" if of_a_log else None
    if not target.is_file():
        return "is a folder or a device"
    if any(map(target.samefile, sources.files)):
        return "is an input of this command"
    stated = format_of(target, _HEADER_BYTES)
    if of_a_log or stated == log.FORMAT:
        return "is the log of a run"
    if target.name == probe.FILE_NAME or stated == probe.FORMAT:
        return "is a probe's file"
    if stated or target.name in (results.FILE_NAME, samples.FILE_NAME, samples.GRADES_FILE_NAME):
        return "is an evaluation's file"
    return None
