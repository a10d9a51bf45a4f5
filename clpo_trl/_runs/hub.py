"""Send a model to the Hub: its own files alone, and again after a passing failure."""

import glob
import shlex
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from huggingface_hub.errors import HfHubHTTPError

from clpo_trl._runs.log import FILE_NAME as RUN_LOG

T = TypeVar("T")

WAITS = (2, 10, 30, 60, 120, 300)
"""Seconds before each further try. The Hub's rate limits have a window of five minutes."""
_LOGS = (RUN_LOG, "completions/completions_*.parquet", "runs/*/events.out.tfevents.*")


def pushed_patterns(model_files: Iterable[str], include_logs: bool) -> list[str]:
    return sorted({*map(glob.escape, model_files), "README.md", *(_LOGS if include_logs else ())})


def push_command(repository: str, folder: str, patterns: list[str]) -> str:
    included = [word for pattern in patterns for word in ("--include", pattern)]
    return shlex.join(["hf", "upload", repository, folder, ".", *included])


def with_retries(call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    for seconds in WAITS:
        try:
            return call(*args, **kwargs)
        except HfHubHTTPError as error:
            status = error.response.status_code
            if status != 429 and status < 500:
                raise
            warnings.warn(f"The Hub answered {status}. Trying again in {seconds} s.", stacklevel=2)
            time.sleep(seconds)
    return call(*args, **kwargs)
