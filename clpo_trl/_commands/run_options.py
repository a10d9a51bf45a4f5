"""The options that only the command has: its functions, and which problems it holds back."""

from dataclasses import dataclass, field

VERIFIER_NAMES = ("math_reward", "clpo_trl.math_reward", "clpo_trl:math_reward")
REWARDS_OF_FORM = ("think_format_reward", "get_soft_overlong_punishment")


@dataclass
class RunOptions:
    reward_funcs: list[str] = field(
        default_factory=lambda: ["math_reward"],
        metadata={"help": "math_reward, TRL's names, or import paths such as my_rewards.is_right."},
    )
    lenient_grading: bool = field(
        default=False, metadata={"help": "math_reward takes the last number when no answer is declared."}
    )
    overlong_buffer: int = field(
        default=0,
        metadata={"help": "DAPO's length penalty: a further reward that falls to -1 over this many last tokens."},
    )
    rewrite_func: str | None = field(
        default=None, metadata={"help": "Import path of a function that rewrites in place of the policy."}
    )
    rewrite_checks: list[str] = field(
        default_factory=list, metadata={"help": "Import paths of further checks on each rewrite."}
    )
    validation_size: float = field(
        default=0, metadata={"help": "Problems held out for validation: a number, or below 1 a share."}
    )
    validation_sets: list[str] = field(
        default_factory=list,
        metadata={"help": "Benchmarks or your own files to validate on, each by itself. Named as for clpo eval."},
    )
    benchmarks: list[str] = field(
        default_factory=lambda: ["paper"],
        metadata={"help": "The benchmarks in which to look for training problems, named as for clpo eval."},
    )
    drop_benchmark_overlap: bool = field(
        default=True, metadata={"help": "Leave out the training problems that occur in these benchmarks."}
    )
    reward_model_name_or_path: str | None = field(
        default=None, metadata={"help": "A reward model, scored before reward_funcs. Alone, it replaces math_reward."}
    )
    ignore_bias_buffers: bool = field(default=False, metadata={"help": "Has no effect, as under `trl grpo`."})

    @property
    def uses_verifier(self) -> bool:
        return any(name in VERIFIER_NAMES for name in self.reward_funcs)

    @property
    def has_own_functions(self) -> bool:
        return bool(self.rewrite_func or self.rewrite_checks or {*self.reward_funcs} - {*VERIFIER_NAMES})

    def needs_golds(self, judges: str | list[str] | None) -> bool:
        """Whether a row without a gold could not be judged. `judges` is `accuracy_reward_func`."""
        others = {*self.reward_funcs} - {*VERIFIER_NAMES, *REWARDS_OF_FORM}
        return self.uses_verifier and (judges == "math_reward" or not others)
