"""The demo's model on MAWPS: GRPO, the resampling control, and `recommended` with and without replay.

python -m benchmarks.real_model --data FOLDER    # holds mawps_*.jsonl; goes on where it stopped
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.pool import run_missing
from benchmarks.real_model import results
from benchmarks.real_model.problems import split
from benchmarks.real_model.runs import Bench
from clpo_trl._commands.recipes import read_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=read_recipe("demo/clpo")["model_name_or_path"])
    parser.add_argument("--folder", type=Path, default=Path("runs/bench-real-model"))
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/real_model.json"))
    parser.add_argument("--tokens", type=int, default=12_000, help="Each run's budget.")
    parser.add_argument("--held_out", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2, help="Runs at a time. Each takes one core and 11 GB.")
    args = parser.parse_args()
    files = sorted(args.data.glob("mawps_*.jsonl"))
    if not files:
        parser.error(f"{args.data} holds no mawps_*.jsonl")

    args.folder.mkdir(parents=True, exist_ok=True)
    parts = split(files, args.held_out) | {"settings": [args.tokens, args.model]}
    for name, rows in parts.items():
        path, text = args.folder / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows)
        if path.exists() and path.read_text() != text:
            parser.error(f"The runs in {args.folder} used another split, budget or model. Choose another --folder.")
        path.write_text(text)

    bench = Bench(args.folder, args.model, args.tokens)
    # Without huge pages, a third of the time goes to mapping fresh tensors.
    os.environ |= {"OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
    with ProcessPoolExecutor(args.workers, get_context("spawn"), max_tasks_per_child=1) as pool:
        run_missing(pool, args.workers, bench.run, lambda: results.missing(bench))
    summary = results.summary(bench) | {"problems": {name: len(parts[name]) for name in ("train", "sweep", "final")}}
    args.output.write_text(json.dumps(summary, indent=2) + "\n")
    print(results.tables(summary))


if __name__ == "__main__":
    main()
