"""Split work over the processes and bring it back, so that all hold the same results and take the same branch."""

import atexit
import math
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from clpo_trl._errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_TOGETHER = "_raised_together"


def equal_share(items: Sequence[T]) -> list[T]:
    """This rank's slice of the items.

    TRL's gathers need the same, non-zero count on every rank, so the last item is repeated until the list divides. The
    caller drops the surplus from the end of the gathered results.
    """
    state = PartialState()
    size = math.ceil(len(items) / state.num_processes)
    return [*items, *[items[-1]] * state.num_processes][state.process_index * size :][:size]


@contextmanager
def drawing_alike(seed: str) -> Iterator[None]:
    """A block in which the global generators give every process the same numbers."""
    before = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([]):
        random.seed(seed)
        np.random.seed(random.getrandbits(32))
        torch.default_generator.manual_seed(random.getrandbits(32))
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


def map_shares(function: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """Apply a user's function to each item once, on some rank. A rank with no items does not call it."""
    state = PartialState()
    size = math.ceil(len(items) / state.num_processes)
    share = items[state.process_index * size : (state.process_index + 1) * size]
    return list(gather_object(list(on_each(lambda: function(share) if share else []))))


def on_each(function: Callable[[], R]) -> R:
    """Each process gets its own result, or all raise."""
    results, failure = [], None
    try:
        results.append(function())
    except Exception as error:
        failure = error
    raise_together(failure)
    return results[0]


def unsharded(tensor: Any) -> Any:
    """All of a tensor that FSDP2 may have spread over the processes."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def on_main(function: Callable[[], R]) -> R:
    """Run on the first process while the others wait. All get its result, or all raise."""
    return map_shares(lambda _: [function()], [None])[0]


def warn_on_main(message: str) -> None:
    if PartialState().is_main_process:
        warnings.warn(message, stacklevel=2)


def slowly_on_main(function: Callable[[], R]) -> R:
    """As `on_main`, for work that may outlast a collective's timeout."""
    pool = ThreadPool(1)  # its threads, unlike an executor's, do not hold up a second Ctrl-C
    work = pool.apply_async(lambda: [function()] if PartialState().is_main_process else [])

    def is_done() -> bool:
        work.wait(5)
        return work.ready()

    with pool:
        while not on_main(is_done):
            pass
        return on_main(work.get)[0]


def raise_together(failure: Exception | None) -> None:
    """Raise on every rank if any has failed. A rank that left alone would leave the rest waiting in a collective."""
    # As text, since not every exception can be pickled.
    reports = gather_object([failure if isinstance(failure, InputError | None) else repr(failure)])
    for rank, report in enumerate(reports):
        if failure is None and report is not None:
            stranger = RuntimeError(f"Stopping, because process {rank} failed with {report}")
            failure = report if isinstance(report, InputError) else stranger
    if failure is not None:
        vars(failure)[_TOGETHER] = True
        raise failure


@contextmanager
def together() -> Iterator[None]:
    """A block that reads only what all processes hold alike, so that a fault in it is raised by all."""
    try:
        yield
    except InputError as failure:
        vars(failure)[_TOGETHER] = True
        raise


def is_on_every_process(failure: BaseException) -> bool:
    """Whether all have left their work at the same place, so that they can still save a checkpoint."""
    return _TOGETHER in vars(failure) or PartialState().num_processes == 1


@atexit.register
def _let_gloo_finish() -> None:
    """Give gloo's threads time to free the last collective's tensors, for which they need the interpreter.

    One that comes after the interpreter's end aborts the process, and a finished run looks failed. A barrier does not
    wait for them, and neither does `destroy_process_group` while DDP or a device mesh still holds the group.
    """
    if os.environ.get("WORLD_SIZE", "1") != "1":
        time.sleep(1)
