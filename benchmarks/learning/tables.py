"""The results as the tables of docs/benchmarks.md."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from benchmarks import markdown
from benchmarks.learning import drift
from benchmarks.learning.cell import BASES
from benchmarks.learning.results import margin, share_to_match


def tables(results: dict[str, Any]) -> str:
    def by_method(cell: Callable[[str, str], str]) -> str:
        methods, regimes = results["pass@1"]["hard"], results["pass@1"]
        return markdown.table(["Method", *regimes], [[f"`{m}`", *(cell(r, m) for r in regimes)] for m in methods])

    def share(regime: str, method: str) -> str:
        low, high = map(_share, results["tokens_to_match_grpo_interval"][regime][method])
        value = _share(results["tokens_to_match_grpo"][regime][method])
        return value if low == high else f"{value} ({low} to {high})"

    def passed(regime: str, method: str) -> str:
        scores, baselines = (results["pass@1"][regime][name] for name in (method, "grpo"))
        return f"{100 * fmean(scores):.1f}" + f" ({paired_gain(scores, baselines)})" * (method != "grpo")

    def spread(regime: str, method: str) -> str:
        rate = markdown.learning_rate(results["learning_rate"][regime][method])
        any_of_four, entropy = (fmean(results[key][regime][method]) for key in ("pass@4", "entropy"))
        return f"{100 * any_of_four:.1f}, {entropy:.2f}, {rate}"

    parts = [by_method(share), by_method(passed), by_method(spread), _by_base(results), _rewriters(results)]
    if "carry_back" in results["rewrites"]:
        parts.append(drift.table(_total([q for its in results["rewrites"]["carry_back"].values() for q in its])))
    fresh = [_share(share_to_match(its["rewrite-first"], its["grpo"])) for its in results["fresh_curves"].values()]
    parts.append(markdown.table(["On fresh seeds", *results["fresh_curves"]], [["`rewrite-first`", *fresh]]))
    return "\n\n".join(parts)


def paired_gain(scores: Sequence[float], baselines: Sequence[float]) -> str:
    """In points."""
    gains = [100 * (score - baseline) for score, baseline in zip(scores, baselines, strict=True)]
    return f"{fmean(gains):+.1f} ± {margin(gains):.1f}"


def _by_base(results: dict[str, Any]) -> str:
    rows = []
    for base in range(BASES):
        rows.append([str(base)])
        for curves in results["curves"].values():
            ours, grpo = (curves[method][base::BASES] for method in ("rewrite-first", "grpo"))
            scores = [100 * fmean(curve[at] for curve in its) for its, at in ((grpo, 0), (grpo, -1), (ours, -1))]
            rows[-1].append("{:.0f}, {:.0f}, {:.0f}; ".format(*scores) + _share(share_to_match(ours, grpo)))
    return markdown.table(["Base model", *results["curves"]], rows)


def _rewriters(results: dict[str, Any]) -> str:
    signs = {"Leak, caught": "leak_caught", "Leak, missed": "leak_missed", "Drift": "solved/drifted"}
    rows = []
    for method in filter(results["rewrites"].__contains__, ("clpo", "train_rewriter")):
        quarters = [_total(its) for its in zip(*results["rewrites"][method].values(), strict=True)]
        for name, sign in (signs | {"Accepted": "solved"}).items():
            rows.append([f"`{method}`: {name}", *(f"{100 * its[sign] / its['asked']:.1f}" for its in quarters)])
    return markdown.table(["Of the rewrites asked for", "First quarter", "Second", "Third", "Last"], rows)


def _total(counts: Sequence[dict[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())


def _share(value: float | None) -> str:
    return "never" if value is None or value > 1 else f"{value:.2f}"
