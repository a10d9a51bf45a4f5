"""`clpo report` and `clpo export`, which read runs. Their work is imported only once --help has had its turn."""

import argparse

import clpo_trl


def report(argv: list[str]) -> None:
    about = (
        "Draw one HTML page that needs no network, or write the table of results. Runs that differ only in their "
        "seed count as one setup."
    )
    parser = argparse.ArgumentParser(prog="clpo report", description=about)
    runs = (
        "the output_dir of a run, finished or not, or of `clpo eval` or `clpo probe`, or a folder of those. "
        "NAME=PATH makes the runs there one setup, as in clpo=runs/clpo-*"
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help=runs)
    formats = "a .html page, or the table of results as .csv, .md or .tex (default: report.html in the first RUN)"
    parser.add_argument("--output", metavar="FILE", help=formats)
    parser.add_argument("--baseline", metavar="NAME", help="the setup to compare the others with (default: the first)")
    parser.add_argument("--single_runs", action="store_true", help="keep each run by itself, and average no seeds")
    args = parser.parse_intermixed_args(argv)
    print(clpo_trl.report(*args.runs, output=args.output, baseline=args.baseline, single_runs=args.single_runs).path)


def export(argv: list[str]) -> None:
    about = "Write the accepted rewrites, without repeats, as a data set that `clpo train` reads."
    parser = argparse.ArgumentParser(prog="clpo export", description=about)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="the output_dir of a run, finished or not")
    parser.add_argument("--output", metavar="FILE", required=True, help="a .jsonl, .json or .parquet file")
    args = parser.parse_intermixed_args(argv)
    counts = clpo_trl.export(*args.runs, output=args.output)
    total = f"{sum(counts.values()):,}"
    print(f"{total} rewrites read")
    for outcome, count in counts.items():
        print(f"{count:>{len(total)},} {outcome}")
    print(args.output)
