"""Keep a pool's workers busy with runs, where each result may call for further runs."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any


def run_missing(pool: Executor, workers: int, run: Callable[[Any], None], missing: Callable[[], Sequence[Any]]) -> None:
    """`missing` lists those that have no result and can start now, the most urgent first."""
    running: dict[Future[None], Any] = {}
    while jobs := missing():
        waiting = [job for job in jobs if job not in running.values()]
        running |= {pool.submit(run, job): job for job in waiting[: workers - len(running)]}
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            future.result()
            del running[future]
