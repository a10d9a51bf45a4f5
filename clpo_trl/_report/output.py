"""Write an output file whole or not at all, and never over an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clpo_trl._errors import InputError
from clpo_trl._evaluation import results, samples
from clpo_trl._runs.log import FILE_NAME as LOG_NAME


@contextmanager
def replacing(output: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """A draft to write to, which takes the place of `output` only if the block ends without an error."""
    target = Path(os.path.realpath(output))
    # The folder may be a running run's, and its pushes to the Hub leave out names that start with `_`.
    draft = target.parent / f"_clpo-{os.getpid()}.tmp"
    try:
        if target.exists():
            if not target.is_file():
                raise InputError(f"{output} is a folder or a device. Set --output to a file.")
            if any(map(target.samefile, inputs)):
                raise InputError(f"{output} is an input of this command. Set --output to another file.")
            if target.name == LOG_NAME:
                raise InputError(f"{output} is the log of a run. Set --output to another file.")
            if target.name in (results.FILE_NAME, samples.FILE_NAME):
                raise InputError(f"{output} has the name of an evaluation's file. Set --output to another file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()  # fail before the work, not after it
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror or error}. Choose another --output.") from error
