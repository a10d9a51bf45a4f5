"""The two settings, and the methods that are tried in them."""

from dataclasses import dataclass
from typing import Any

HELD_OUT, SAMPLES = 200, 4
SETTINGS: dict[str, dict[str, Any]] = {
    "short": {"max_completion_length": 40, "max_generated_tokens": 12_000},
    "long": {
        "max_completion_length": 64,
        "max_generated_tokens": 20_000,
        "instruction": "Explain your working in one short sentence, then give the answer.",
    },
}
EVERY_RUN = {
    "bf16": False,
    "generation_batch_size": 32,
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 4,
    "max_steps": 100_000,
}
RECIPES: dict[str, dict[str, Any]] = {
    "grpo": {"config": "demo/grpo"},
    "clpo": {"config": "demo/clpo", "rewrite_show_answer": True},
}
RECOMMENDED = "grpo"
"""The recipe whose options `demo/recommended` has, and whose runs are therefore its own."""
_FILTER = RECIPES["grpo"] | {"filter_groups": True, "beta": 0.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "filter": _FILTER,
    "no_kl": RECIPES["grpo"] | {"beta": 0.0},
    "deferred": RECIPES["clpo"] | {"defer_rewrites": True},
    "paying": RECIPES["clpo"] | {"method": "benchmarks.real_model.paying.WhileItPays"},
    "scalerl": {"config": "demo/scalerl"},
    "scalerl_loss": _FILTER
    | {"loss_type": "cispo", "epsilon_high": 5.0, "scale_rewards": "batch", "average_by_prompt": True},
    "interrupt": _FILTER | {"interrupt_at": 48},
    "penalty": _FILTER | {"filter_groups": False, "overlong_buffer": 16},
    "twice": _FILTER | {"num_iterations": 2},
    "four_times": _FILTER | {"num_iterations": 4},
}


@dataclass(frozen=True)
class Run:
    phase: str
    """`sweep` or `final`, whose problems score it."""
    setting: str
    method: str | None = None
    """None is the model before training."""
    rate: float = 0.0
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.phase}-{self.setting}-" + (
            f"{self.method}-{self.rate:g}-{self.seed}" if self.method else "before"
        )

    @property
    def is_scored_halfway(self) -> bool:
        """The others are held to GRPO's final score alone."""
        return (self.phase, self.method) != ("final", "grpo")

    @property
    def options(self) -> dict[str, Any]:
        own = {"learning_rate": self.rate, "seed": self.seed}
        return EVERY_RUN | SETTINGS[self.setting] | (RECIPES | VARIANTS)[self.method or "grpo"] | own


SWEEP = [
    Run("sweep", setting, method, rate, 100)
    for setting, method, rate in (
        ("short", "grpo", 1.5e-5),
        ("short", "grpo", 3e-5),
        ("short", "grpo", 6e-5),
        ("short", "filter", 1.5e-5),
        ("short", "no_kl", 3e-5),
        ("short", "deferred", 1.5e-5),
        ("short", "paying", 1.5e-5),
        ("short", "twice", 7.5e-6),
        ("short", "four_times", 1.5e-5),
        ("short", "scalerl", 1.5e-5),
        ("short", "scalerl_loss", 1.5e-5),
        ("long", "grpo", 1.5e-5),
        ("long", "filter", 1.5e-5),
        ("long", "interrupt", 1.5e-5),
        ("long", "penalty", 1.5e-5),
    )
]
RATES = {"short": {"grpo": 3e-5, "clpo": 1.5e-5}, "long": {"grpo": 1.5e-5, "clpo": 1.5e-5}}
"""GRPO's are the best of its sweep. `clpo` has the rate at which its variants were tried."""
FINAL_SEEDS = (10, 11, 12, 13)


def finals() -> list[Run]:
    trained = [
        Run("final", setting, method, rates[method], seed)
        for seed in FINAL_SEEDS
        for setting, rates in RATES.items()
        for method in RECIPES
    ]
    return [*(Run("final", setting) for setting in RATES), *trained]
