"""`clpo report`: one HTML page from runs and evaluations."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="clpo report",
        description="Draw one HTML page that needs no network. With several runs or evaluations, it compares them.",
    )
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="the output_dir of a run, finished or not, or of `clpo eval`; give the baseline first",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: report.html in the first run's folder")
    args = parser.parse_intermixed_args(argv)

    from clpo_trl._report.page import report  # not before --help has had its turn

    print(report(*args.runs, output=args.output).path)
