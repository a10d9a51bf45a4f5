"""One engine on each group of GPUs. Only the parent writes."""

import contextlib
import hashlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import CompletionSettings, EngineOptions
from clpo_trl._runs.models import ModelFiles
from clpo_trl._sampling.engine import Numbered, Request
from clpo_trl._sampling.interruption import Interruption


@dataclass(frozen=True)
class Job:
    """`engine` has no "auto" left in it."""

    model: ModelFiles
    settings: CompletionSettings
    engine: EngineOptions
    tokenizer: Any
    interruption: Interruption


def sample_seed(seed: int, problem_id: str, sample: int) -> int:
    """Each sample has its own, so that it does not depend on its batch, its worker or a resume."""
    return int.from_bytes(hashlib.sha256(f"{seed} {problem_id} {sample}".encode()).digest()[:7])


Start = Callable[[Job, list[Request]], Iterator[Numbered]]
"""Starts an engine, and gives what it generates."""


def generate_in_workers(
    engine: Start, job: Job, requests: list[Request], devices: list[str | None]
) -> Iterator[Numbered]:
    """`devices` has each worker's CUDA_VISIBLE_DEVICES, or None for a worker on the CPU."""
    from accelerate.utils import patch_environment  # It imports torch, which a starting worker need not wait for.

    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    workers: dict[Any, Any] = {}
    owed = {}
    try:
        for visible in devices[: len(requests)]:
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs,))
            # Set while the worker starts, because it must hold before the worker's first import.
            with patch_environment(**({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})):
                process.start()
            theirs.close()
            workers[ours] = process
        for index, pipe in enumerate(workers):
            # Dealt in turn, so each worker gets its share of the long problems.
            share = requests[index :: len(workers)]
            owed[pipe] = len(share)
            with contextlib.suppress(OSError):  # A worker that is already dead is reported below.
                pipe.send((engine, job, share, range(index, len(requests), len(workers))))
        while busy := [pipe for pipe in workers if owed[pipe]]:
            ready = wait(busy, timeout=1)
            for pipe in busy:
                # A dead worker's children may hold its pipe open, so its end is no sure sign.
                if pipe in ready or not workers[pipe].is_alive():
                    owed[pipe] -= 1
                    yield _receive(pipe, workers[pipe])
    finally:
        for pipe, process in workers.items():
            _kill_with_children(process)
            pipe.close()


def _receive(pipe: Connection, process: Any) -> Numbered:
    message = None
    with contextlib.suppress(EOFError, OSError):
        message = pipe.recv() if pipe.poll() else None
    if isinstance(message, tuple):
        return message
    process.join(timeout=5)
    cause = message or f"it ended with code {process.exitcode}"
    raise InputError(f"A sampling worker failed: {cause}\nThe samples so far are saved, and the same command resumes.")


def _work(pipe: Connection) -> None:
    # A group of its own, which vLLM's tensor-parallel processes join, so that all can be stopped at once.
    os.setsid()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        engine, job, requests, places = pipe.recv()
        for place, output in engine(job, requests):
            pipe.send((places[place], output))
    except InputError as error:
        pipe.send(str(error))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
        raise


def _die_with_parent() -> None:
    """After a SIGKILL nobody else would free the GPUs for the run that resumes."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(os.getpid(), signal.SIGKILL)


def _kill_with_children(process: Any) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()  # It may not have made its group yet.
    process.join()
