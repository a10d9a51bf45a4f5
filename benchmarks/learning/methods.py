"""The methods that the testbed runs. Its vocabulary has no words, so it cannot express those that need a critique."""

from typing import Any

_PLAIN = {"filter_groups": False, "hard_kl_scale": 1.0}

METHODS: dict[str, dict[str, Any]] = {
    "grpo": _PLAIN | {"restructure": "none"},
    "rewrite-first": {"method": "rewrite_first", "replay": True},
    "no_replay": {"method": "rewrite_first"},
    "dapo": {"restructure": "none", "beta": 0.0, "hard_kl_scale": 1.0, "epsilon_high": 0.28, "max_refills": 9},
    "raft": _PLAIN | {"method": "raft", "beta": 0.0},
    "luffy": _PLAIN
    | {"method": "luffy", "beta": 0.0, "scale_rewards": "none", "loss_type": "dr_grpo", "entropy_coef": 0.001},
    "clpo": {},
    "resample": {"resample": True},
    "train_rewriter": {"train_rewriter": True},
    "carry_back": {"carry_back": True, "restructure": "hard", "hard_threshold": 0.0},
}
VARIANTS = {
    "deferred": METHODS["clpo"] | {"defer_rewrites": True},
    "filter": METHODS["grpo"] | {"filter_groups": True, "beta": 0.0},
}
"""Outside the grid, since they are not tuned."""
