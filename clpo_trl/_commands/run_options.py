"""The options that only the command has: its functions, and which problems it holds back."""

from dataclasses import dataclass
from typing import Any, Self

from clpo_trl._options import built, option
from clpo_trl._runs.reward_names import REWARDS_OF_FORM, VERIFIER_NAMES


@dataclass
class RunOptions:
    reward_funcs: list[str] = option(
        ["math_reward"], "math_reward, TRL's names, or import paths such as my_rewards.is_right."
    )
    lenient_grading: bool = option(False, "math_reward takes the last number when no answer is declared.")
    overlong_buffer: int = option(
        0, "DAPO's length penalty: a further reward that falls to -1 over this many last tokens."
    )
    rewrite_func: str | None = option(None, "Import path of a function that rewrites in place of the policy.")
    rewrite_checks: list[str] = option([], "Import paths of further checks on each rewrite.")
    validation_size: float = option(0, "Problems held out for validation: a number, or below 1 a share.")
    validation_sets: list[str] = option(
        [], "Benchmarks or your own files to validate on, each by itself. Named as for clpo eval."
    )
    benchmarks: list[str] = option(
        ["paper"], "The benchmarks in which to look for training problems, named as for clpo eval."
    )
    drop_benchmark_overlap: bool = option(True, "Leave out the training problems that occur in these benchmarks.")
    reward_model_name_or_path: str | None = option(
        None, "A reward model, scored before reward_funcs. Alone, it replaces math_reward."
    )
    ignore_bias_buffers: bool = option(False, "Has no effect, as under `trl grpo`.")

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        return built(cls, {"reward_funcs": []} | options if options.get("reward_model_name_or_path") else options)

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
