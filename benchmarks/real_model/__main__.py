"""The demo's model on MAWPS: a sweep of what might beat GRPO, and then grpo and clpo on fresh seeds.

python -m benchmarks.real_model --data FOLDER    # holds mawps_*.jsonl; goes on where it stopped
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.learning.results import as_json
from benchmarks.pool import run_missing
from benchmarks.real_model import results
from benchmarks.real_model.plan import HELD_OUT, SWEEP, finals
from benchmarks.real_model.problems import split
from benchmarks.real_model.runs import Bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-real-model"))
    parser.add_argument("--record", type=Path, help="Of the runs that have ended. By default, in the folder.")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/real_model.json"))
    parser.add_argument("--workers", type=int, default=2, help="Runs at a time. Each takes one core.")
    args = parser.parse_args()
    files = sorted(args.data.glob("mawps_*.jsonl"))
    if not files:
        parser.error(f"{args.data} holds no mawps_*.jsonl")

    args.folder.mkdir(parents=True, exist_ok=True)
    for name, rows in split(files, HELD_OUT).items():
        path, text = args.folder / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows)
        if path.exists() and path.read_text() != text:
            parser.error(f"The runs in {args.folder} used another split. Choose another --folder.")
        path.write_text(text)

    bench = Bench(args.folder, args.record or args.folder / "runs.jsonl")
    # Without huge pages, a third of the time goes to mapping fresh tensors.
    os.environ |= {"OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
    with ProcessPoolExecutor(args.workers, get_context("spawn"), max_tasks_per_child=1) as pool:
        run_missing(pool, args.workers, bench.run, lambda: bench.missing([*SWEEP, *finals()]))
    args.output.write_text(as_json(summary := results.summary(bench.read())))
    print(*results.tables(summary), sep="\n\n")


if __name__ == "__main__":
    main()
