"""Say what a run is waiting for, when a user's function takes long."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE = 60.0
"""Seconds before the first message. Each later one comes after twice the wait."""


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        waited = 0.0
        while not done.wait(pause := waited or PATIENCE):
            waited += pause
            rank = os.environ.get("RANK", "0")
            print(f"warning: Process {rank} has waited {waited:g} s for {what}.", file=sys.stderr, flush=True)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
