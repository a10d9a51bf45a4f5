"""What each method generates and trains on for one problem: at most, and by our guess."""

from dataclasses import dataclass
from typing import Any

from clpo_trl._methods.names import REFINING

MIXED, UNSOLVED, RIGHT = 1 / 3, 1 / 3, 1 / 2
REWRITTEN = {"both": 0.6, "hard": 0.45, "medium": 0.15, "none": 0.0}


@dataclass(frozen=True)
class Round:
    most: int
    """Prompts for each problem."""
    usual: float
    samples: int
    """Of each prompt."""
    limit: int | None = None
    """Of a reply that is no solution."""


@dataclass(frozen=True)
class Workload:
    rounds: dict[str, Round]
    """The policy's."""
    chosen: float
    """The share of problems that get a second group."""
    rewritten: float
    """The share that are rewritten, or resampled."""
    rows: float
    """For each problem, before any is dropped."""
    kept: float


def workload(config: Any, own_rewriter: bool = False) -> Workload:
    size, method = config.num_generations, config.method
    rounds = {"solve": Round(1, 1, size - (method == "luffy"))}
    chosen = REWRITTEN[config.restructure] if method == "clpo" else 0.0
    rewritten = 0.5 if method == "rewrite_first" else chosen
    if config._rewrites and config.rewriter == "policy" and not own_rewriter:
        rounds["rewrite"] = Round(config.rewrite_attempts, rewritten, 1, config.rewrite_max_completion_length)
    if chosen:
        rounds["solve rewrites" if config._rewrites else "resample"] = Round(1, chosen, size)
    if method in REFINING:
        wrong = size * (UNSOLVED if method == "critique_grpo" else 1 - RIGHT)
        if config.critic == "policy":
            rounds["critique"] = Round(size, wrong, 1, config.critique_max_completion_length)
        rounds["refine"] = Round(size, wrong, 1)
    kept = 1 if method == "critique_ft" else RIGHT if config._imitates else MIXED if config.filter_groups else 1
    return Workload(rounds, chosen, rewritten, size * (1 + chosen), kept)
