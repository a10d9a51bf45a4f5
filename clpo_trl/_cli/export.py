"""`clpo export`: the accepted rewrites as a data set."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="clpo export",
        description="Write the accepted rewrites, without repeats, as a data set that `clpo train` reads.",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="the output_dir of a run, finished or not")
    parser.add_argument("--output", type=Path, metavar="FILE", required=True, help="a .jsonl, .json or .parquet file")
    args = parser.parse_intermixed_args(argv)

    from clpo_trl._report.export import export  # not before --help has had its turn

    counts = export(*args.runs, output=args.output)
    total = f"{sum(counts.values()):,}"
    print(f"{total} rewrites read")
    for outcome, count in counts.items():
        print(f"{count:>{len(total)},} {outcome}")
    print(args.output)
