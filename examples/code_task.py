"""Train on problems with unit tests beside maths problems, score every checkpoint, and write a LaTeX table.

python examples/code_task.py [MODEL] [STEPS]

The model's code runs in bubblewrap, so this needs Linux and `apt install bubblewrap python3`.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import clpo_trl

HERE = Path(__file__).parent
# By the clock, which only ends code that sleeps. A busy machine must not fail code that is right.
SECONDS, SECONDS_TO_START = 60, 60
# Seconds of CPU and memory are counted for each process.
LIMITS = {"RLIMIT_CPU": 5, "RLIMIT_AS": 512 * 2**20, "RLIMIT_NPROC": 8, "RLIMIT_FSIZE": 0, "RLIMIT_CORE": 0}
MOST_OUTPUT = 2**16
NOBODY = 65534

# No network, no other process in sight, and no file but the system's own, which cannot be written.
SANDBOX = """--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --ro-bind-try /lib /lib
    --ro-bind-try /lib64 /lib64 --dev-bind /dev/null /dev/null --remount-ro / --chdir / /usr/bin/python3 -I -S -c"""
RUNNER = f"""
import json, os, resource
for name, limit in {LIMITS}.items():
    resource.setrlimit(getattr(resource, name), (limit, limit))
reply, nowhere = os.fdopen(os.dup(1), "w"), os.open(os.devnull, os.O_WRONLY)
os.dup2(nowhere, 1)
os.dup2(nowhere, 2)
print("ready", file=reply, flush=True)
code, calls = json.loads(input())
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or input() would wait

def plain(value):  # a Counter equals a dict, but is not written as one
    if isinstance(value, dict):
        return dict(map(plain, value.items()))
    kind = next((kind for kind in (list, tuple, set) if isinstance(value, kind)), None)
    return kind(map(plain, value)) if kind else value

exec(code, names := dict(__name__="solution"))
print([plain(eval(call, names)) for call in calls], file=reply, flush=True)
"""


def run_in_sandbox(code: str, calls: list[str]) -> list[Any] | None:
    """What each call returns, as plain data. None if the code fails or breaks a limit. A broken sandbox raises."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise clpo_trl.InputError("The model's code needs a sandbox. Install bubblewrap and python3, as with apt.")
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options["start_new_session"] = True  # or Ctrl-C would fail code that is right
    if os.geteuid() == 0:  # whom the limit on processes does not bind
        options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    with subprocess.Popen([bwrap, *SANDBOX.split(), RUNNER], env={}, cwd="/", bufsize=0, **options) as process:
        if (first := exchange(process, b"", SECONDS_TO_START)) != b"ready\n":
            process.kill()
            raise clpo_trl.InputError(f"The sandbox, bubblewrap, does not start here: {first.decode(errors='replace')}")
        line = exchange(process, json.dumps([code, calls]).encode() + b"\n", SECONDS)
        process.kill()  # which ends all processes in it
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        return ast.literal_eval(line.decode())
    return None


def exchange(process: subprocess.Popen, message: bytes, seconds: float) -> bytes:
    """Send a message and read one line. When the time is up, the process is killed."""
    timer = threading.Timer(seconds, process.kill)
    timer.start()
    try:
        process.stdin.write(message)
        return process.stdout.readline(MOST_OUTPUT)
    finally:
        timer.cancel()


def passes(reply: str | None, tests: list[str]) -> bool:
    """Each test is `assert call == value`. The values never enter the sandbox, so the code cannot fake a pass."""
    fences = re.findall(r"```(\w*)[ \r]*\n(.*?)```", reply or "", re.DOTALL)
    blocks = [code for kind, code in fences if kind.lower().startswith("py")] or [code for _, code in fences]
    calls, values = [], []
    for test in tests:
        match ast.parse(test).body:
            case [ast.Assert(test=ast.Compare(left=call, ops=[ast.Eq()], comparators=[value]))]:
                calls.append(ast.unparse(call))
                values.append(ast.literal_eval(value))
            case _:
                raise clpo_trl.InputError(f"The test {test!r} is not of the form `assert call == value`.")
    return bool(blocks) and run_in_sandbox(textwrap.dedent(blocks[-1]), calls) == values


def unit_tests(completion_reply: list[Any], completion_truncated: list[bool], tests: list[Any], **kwargs: Any) -> list:
    """+1 or -1, as from `math_reward`. None leaves a problem without tests to that function."""

    def reward(reply: str | None, cut_off: bool, its_tests: list[str] | None) -> float | None:
        return None if not its_tests else 1.0 if not cut_off and passes(reply, its_tests) else -1.0

    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
        return list(pool.map(reward, completion_reply, completion_truncated, tests))


def main(model: str = "Qwen/Qwen3-0.6B", steps: str = "20") -> None:
    if run_in_sandbox("", ["1 + 1"]) != [2]:
        raise clpo_trl.InputError("The sandbox, bubblewrap, starts but runs no code. Check /usr/bin/python3.")
    run = Path("runs", "code")
    clpo_trl.train(HERE / "code_task.yaml", model_name_or_path=model, max_steps=int(steps), output_dir=run)
    # The evaluation takes the run's prompts and both of its rewards. Of a file with splits, it reads `test`.
    sets = [f"code={HERE / 'code_problems.jsonl'}", f"maths={HERE / 'held_out.jsonl'}"]
    clpo_trl.evaluate(run, checkpoints=True, benchmarks=sets, num_samples=2, output_dir=run / "eval")
    print(clpo_trl.report(run, output=run / "table.tex").path)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except clpo_trl.InputError as error:
        sys.exit(f"error: {error}")
