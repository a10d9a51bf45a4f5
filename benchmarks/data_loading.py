"""Time and peak memory of loading the official DAPO-Math-17k file, which repeats 17,917 rows 100 times.

    python benchmarks/data_loading.py dapo-math-17k.parquet
    python benchmarks/data_loading.py dapo-math-17k.parquet --check MODEL --against CHECKOUT

The file may be the official one or one copy of its block, which is then repeated in a temporary folder. The naive load
reads the whole table and drops exact repeats, with no cleaning. Exits with 1 if we miss 60 seconds or 2 GB.

With --check, it measures `clpo check` on 170,000 distinct problems instead: DAPO's, in ten numbered versions.
--against runs the same command on another checkout too, and exits with 1 if we take more time or over half its memory.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from clpo_trl._data import DataOptions, load_problems

OFFICIAL_ROWS, DISTINCT = 1_791_700, 170_000
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
MAX_SECONDS, MAX_BYTES = 60, 2e9


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    result: str


def build(block: Path, path: Path) -> None:
    table = pq.read_table(block)
    # Arrow's default row groups, of a million rows, are the hard case for memory.
    pq.write_table(pa.concat_tables([table] * (OFFICIAL_ROWS // table.num_rows)), path)


def build_distinct(block: Path, path: Path) -> None:
    rows = load_problems(DataOptions(dataset_name=str(block))).rows
    with path.open("w", encoding="utf-8") as file:
        for number in range(DISTINCT):
            version, index = divmod(number, len(rows))
            problem = f"Version {version}. {rows[index]['problem']}"
            print(json.dumps({"problem": problem, "answer": rows[index]["solution"]}), file=file)


def check(checkout: Path, path: Path, model: str, benchmarks: list[str]) -> Cost:
    flags = [
        "--config",
        "demo/clpo",
        "--model_name_or_path",
        model,
        "--dataset_name",
        path,
        "--benchmarks",
        *benchmarks,
    ]
    command = [sys.executable, "-m", "clpo_trl", "check", *flags, "--output_dir", path.parent / "run"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE, text=True) as process:
        summary = process.stdout.read().partition("\n\n")[0]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"clpo check failed in {checkout}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT, summary)


def compare_checks(args: argparse.Namespace) -> int:
    checkouts = [Path(__file__).resolve().parents[1], *filter(None, [args.against])]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "problems.jsonl"
        in_new_process(build_distinct, args.file, path)
        costs = [check(checkout, path, args.check, args.benchmarks) for checkout in checkouts]
    for checkout, cost in zip(checkouts, costs, strict=True):
        report(f"clpo check in {checkout}", cost)
    if not args.against:
        return 0
    seconds, memory = costs[0].cpu_seconds / costs[1].cpu_seconds, costs[0].peak_bytes / costs[1].peak_bytes
    print(f"ours / theirs: {seconds:.2f} of the CPU time, {memory:.2f} of the memory")
    return int(seconds > 1 or memory > 0.5)


def ours(path: Path) -> str:
    return load_problems(DataOptions(dataset_name=str(path))).summary()


def naive(path: Path) -> str:
    rows = pq.read_table(path).to_pylist()
    distinct = {(row["prompt"][0]["content"], row["reward_model"]["ground_truth"]) for row in rows}
    return f"{len(distinct):,} distinct rows"


def measure(load: Callable[[Path], str], path: Path) -> Cost:
    start, cpu_start = time.perf_counter(), time.process_time()
    result = load(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
    return Cost(time.perf_counter() - start, time.process_time() - cpu_start, peak, result)


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """Peak memory belongs to a process, so each stage gets its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def report(name: str, cost: Cost) -> None:
    print(cost.result)
    print(f"{name}: {cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), peak {cost.peak_bytes / 1e9:.2f} GB\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="DAPO-Math-17k as Parquet")
    parser.add_argument("--naive", action="store_true", help="also run the naive load, which needs several GB")
    parser.add_argument("--check", metavar="MODEL", help="measure clpo check, with this model's tokenizer")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another version of this project")
    parser.add_argument("--benchmarks", nargs="+", default=["paper"], help="for clpo check; give files by full paths")
    args = parser.parse_args()
    if args.check:
        return compare_checks(args)
    with tempfile.TemporaryDirectory() as folder:
        path = args.file
        if pq.read_metadata(path).num_rows < OFFICIAL_ROWS:
            path = Path(folder) / "dapo-math-17k.parquet"
            in_new_process(build, args.file, path)
        cost = in_new_process(measure, ours, path)
        report("load_problems", cost)
        if args.naive:
            other = in_new_process(measure, naive, path)
            report("naive", other)
            print(
                f"load_problems / naive: {cost.cpu_seconds / other.cpu_seconds:.2f} of the CPU time, "
                f"{cost.peak_bytes / other.peak_bytes:.2f} of the memory"
            )
    return int(cost.seconds > MAX_SECONDS or cost.peak_bytes > MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
