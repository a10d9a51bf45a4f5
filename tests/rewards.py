"""Functions for recipes to name, since a random model solves nothing."""

import asyncio
import itertools
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

_calls = itertools.count()


def coin(completion_ids, **kwargs):
    """Right for about two completions in five, by their tokens alone."""
    return [1.0 if sum(ids) % 5 < 2 else -1.0 for ids in completion_ids]


def ends_at_so(completions, **kwargs):
    return [float(its[0]["content"].endswith("So:")) for its in completions]


def coin_or_easy(solution, **kwargs):
    """Always right where the answer is even, so that most rollouts are short of mixed groups."""
    return [reward if int(gold) % 2 else 1.0 for gold, reward in zip(solution, coin(**kwargs), strict=True)]


def coin_by_column(prompts, solution, bonus, **kwargs):
    """Shows in the update whether each of these arrived as the file has it."""
    sizes = [len(str(prompt)) + len(gold) + more for prompt, gold, more in zip(prompts, solution, bonus, strict=True)]
    return [reward * (size % 7 + 1) for size, reward in zip(sizes, coin(**kwargs), strict=True)]


def passes_tests(tests, **kwargs):
    return [reward * len(its) for its, reward in zip(tests, coin(**kwargs), strict=True)]


def coin_and_signal(trainer_state, **kwargs):
    """With `SIGNAL=4 TERM launcher`, the last process signals its launcher when first called at step 4.

    `SIGNAL_AFTER` is a number of calls to let pass first, such as those of a validation.
    """
    step, *names, target = os.environ.get("SIGNAL", "-1 none").split()
    is_last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
    if trainer_state.global_step == int(step) and is_last and next(_calls) >= int(os.environ.get("SIGNAL_AFTER", 0)):
        del os.environ["SIGNAL"]
        for name in names:
            os.kill(os.getppid() if target == "launcher" else os.getpid(), getattr(signal, f"SIG{name}"))
            time.sleep(target == "launcher")
        time.sleep(600 * (target == "launcher" and len(names) > 1))  # as in a collective that never returns
    return coin(**kwargs)


def coin_with_a_fault(trainer_state, **kwargs):
    """With `FAULT=4 1 raise`, the last process fails once: in its second call at step 4."""
    step, call, kind = os.environ.get("FAULT", "-1 0 none").split()
    is_last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
    if is_last and kind == "nan":
        return [float("nan")] * len(kwargs["prompts"])
    if is_last and trainer_state.global_step == int(step):
        os.environ["FAULT"] = f"{step} {int(call) - 1} {kind}"
        if call == "0":
            return FAULTS[kind]()
    return coin(**kwargs)


async def async_coin_with_a_fault(**kwargs):
    async def in_a_task():
        return coin_with_a_fault(**kwargs)

    return await asyncio.create_task(in_a_task())


def _hang(send):
    time.sleep(0.1)  # until the main thread waits for an async reward
    send(signal.SIGTERM)
    with ThreadPoolExecutor(1) as pool, suppress(Exception):
        pool.submit(time.sleep, int(os.environ.get("HANG", 600))).result()


def _first_process():
    return next(p.pid for p in psutil.Process().parent().children() if p.pid != os.getpid())


FAULTS = {
    "raise": lambda: 1 / 0,
    "exit": lambda: sys.exit(0),
    "malformed": lambda: ["right"],
    "hang": lambda: _hang(signal.raise_signal),  # to this thread, since the system may choose any
    "hang_unsignalled": lambda: _hang(lambda number: os.kill(_first_process(), number)),
}


def politely(questions, **kwargs):
    return [f"Please tell me. {question}" for question in questions]


def mentions_cups(rewrite, **kwargs):
    return "cups" in rewrite
