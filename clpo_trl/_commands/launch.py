"""`train`, `check` and `probe`, for Python and for the command, and their launch on several processes."""

import argparse
import json
import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import psutil
from accelerate.commands.config.config_args import default_config_file, load_config_from_file
from accelerate.commands.launch import launch_command, launch_command_parser
from accelerate.utils import patch_environment
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from clpo_trl._commands.command_line import for_other_processes
from clpo_trl._commands.launch_flags import CONFIGS, split_options
from clpo_trl._errors import InputError
from clpo_trl._processes.signals import BEGUN, OUTCOME, StopRequest
from clpo_trl._runs.probe_file import FILE_NAME

_SHARDING = ("use_fsdp", "use_deepspeed", "use_megatron_lm")
_BACK_ENDS = ("multi_gpu", "cpu", "tpu", *_SHARDING)


def train(config: str | os.PathLike[str] | None = None, **options: Any) -> None:
    """Do what `clpo train --config CONFIG` does. Each option is one of its flags, `num_processes` too.

    Raises `InputError` for bad input. A run that a signal stopped, or that failed in the processes that it launched,
    raises `SystemExit` with the command's exit code.
    """
    flags, given = split_options({"config": config, **options})
    if not _launched(flags, "train", given):
        from clpo_trl._commands.train import run_training  # takes seconds, which a launcher need not spend

        run_training(given)


def check(config: str | os.PathLike[str] | None = None, **options: Any) -> str:
    """Do what `clpo check --config CONFIG` does, and return its text. A fault raises `InputError`."""
    from clpo_trl._commands.check import run_check

    flags, given = split_options({"config": config, **options})
    asked = _parse(flags, [])
    back_end = asked.config_file or next((name for name in _SHARDING if getattr(asked, name)), None)
    if back_end and Path(back_end).parent == CONFIGS:
        back_end = Path(back_end).stem
    if any("offload" in flag and not flag.endswith(("false", "none")) for flag in flags):
        back_end = "own"
    return run_check(given | {"num_processes": processes(flags)}, back_end)


def probe(
    config: str | os.PathLike[str] | None = None, *, output_dir: str | os.PathLike[str], **options: Any
) -> dict[str, Any]:
    """Do what `clpo probe --config CONFIG` does, and return its `probe.json`. It raises as `train` does."""
    start_probe(config, output_dir=output_dir, **options)
    return dict(json.loads(Path(output_dir, FILE_NAME).expanduser().read_bytes()))


def start_probe(config: str | os.PathLike[str] | None = None, **options: Any) -> None:
    launcher_flags, given = split_options({"config": config, **options})
    # Nothing is trained, so nothing is sharded: each process samples from a whole model.
    count = processes(launcher_flags)
    kept = [flag for flag in launcher_flags if flag.startswith(("--num_machines", "--machine_rank", "--main_process_"))]
    flags = [f"--config_file={CONFIGS / 'ddp.yaml'}", "--mixed_precision=no", f"--num_processes={count}", *kept]
    if not _launched(flags if count > 1 else [], "probe", given):
        from clpo_trl._commands.probe import run_probe

        run_probe(given)


def _launched(flags: list[str], command: str, options: dict[str, Any]) -> bool:
    """Run the command on other processes, if the flags ask for that."""
    if flags in ([], ["--num_processes=1"]) or "help" in options:
        return False
    if code := launch(flags, [command, *for_other_processes(options)]):
        raise SystemExit(code)
    return True


def processes(flags: list[str]) -> int:
    """How many processes these launch flags ask for."""
    asked = _parse(flags, [])
    return int(
        asked.num_processes or (asked.config_file and load_config_from_file(asked.config_file).num_processes) or 1
    )


def launch(flags: list[str], argv: list[str]) -> int:
    """Run `clpo` with `argv` on each process. Returns the exit code."""
    if "LOCAL_RANK" in os.environ:
        raise InputError(f"{flags[0]} is for the launcher, and this process has been launched already. Remove it.")
    asked = _parse(flags, argv)
    if not (
        asked.config_file or any(getattr(asked, name) for name in _BACK_ENDS) or Path(default_config_file).exists()
    ):
        # Left to itself, accelerate would start a single process on a CPU, whatever number is asked for.
        plain = [f"--config_file={CONFIGS / 'ddp.yaml'}", "--num_processes=1", "--mixed_precision=no"]
        asked = _parse([*plain, *flags], argv)
    logging.getLogger("torch.distributed.elastic.multiprocessing.api").disabled = True  # the processes say why they end

    request = StopRequest(announce=False)
    # In a thread, the launcher installs no signal handlers. Its own would kill the processes in half a minute.
    with (
        request.listening(),
        NamedTemporaryFile() as outcome,
        patch_environment(**{OUTCOME: outcome.name}),
        ThreadPoolExecutor(1) as pool,
    ):
        launcher = pool.submit(launch_command, asked)
        told: set[psutil.Process] = set()
        try:
            while not wait([launcher], timeout=0.2).done:
                if request.signal:
                    workers = set(psutil.Process().children())
                    _send(workers - told, signal.SIGTERM)
                    told |= workers
        except KeyboardInterrupt:
            while not launcher.done():
                _send(set(psutil.Process().children(recursive=True)), signal.SIGKILL)
                wait([launcher], timeout=0.2)
            raise
        error, told_code = launcher.exception(), outcome.read()
        if error is None and told_code == BEGUN.encode():  # as when a reward calls os._exit(0)
            print("clpo: the processes ended before their work was done.", file=sys.stderr)
            return 1
        code = int(told_code) if told_code.isdigit() else 0 if error is None else _exit_code(error)
        return 128 + request.signal if request.signal and code == 128 + signal.SIGTERM else code


def _parse(flags: list[str], argv: list[str]) -> argparse.Namespace:
    asked: argparse.Namespace = launch_command_parser().parse_args([*flags, "-m", "clpo_trl"])
    asked.training_script_args = argv
    return asked


def _send(targets: set[psutil.Process], number: int) -> None:
    for process in targets:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _exit_code(error: BaseException) -> int:
    if isinstance(error, ValueError | ImportError):  # flags that accelerate refuses, or a back end that is missing
        raise InputError(str(error)) from None
    if not isinstance(error, ChildFailedError) and not hasattr(error, "returncode"):
        raise error
    rank, failure = error.get_first_failure() if isinstance(error, ChildFailedError) else (0, None)
    code = int(failure.exitcode if failure else error.returncode)
    if code < 0:
        print(f"clpo: process {rank} was ended by {signal.Signals(-code).name}.", file=sys.stderr)
    return code if code > 0 else 128 - code
