"""`CLPOConfig`: TRL's options, the paper's defaults, and the options of the curriculum."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate.utils import parse_flag_from_env
from transformers.utils import is_torch_xla_available
from trl import GRPOConfig

from clpo_trl._config_checks import check_config
from clpo_trl._driver import driver_fault
from clpo_trl._errors import InputError


def _option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class CLPOConfig(GRPOConfig):
    """Options of `CLPOTrainer`. Takes every argument of `trl.GRPOConfig`; `docs/options.md` describes the rest."""

    hard_threshold: float = _option(0.3, "A problem is hard when its accuracy is at most this.")
    medium_threshold: float = _option(0.7, "A problem that is not hard is medium up to this accuracy, and then easy.")
    hard_kl_scale: float = _option(0.3, "Factor on beta for hard problems and their rewrites.")
    non_hard_kl_scale: float = _option(1.0, "Factor on beta for all other groups.")
    restructure: str = _option("both", "Which problems are rewritten: both, hard, medium or none.")
    restructure_unsolved: bool = _option(True, "Also rewrite problems with no right completion.")
    keep_originals: bool = _option(True, "Train on a problem even when its rewrite was accepted.")
    filter_groups: bool = _option(True, "Train only on groups with both right and wrong completions.")
    carry_back: bool = _option(
        False, "Train an unsolved problem on a right completion of its rewrite. Not the paper's."
    )
    max_refills: int = _option(
        0, "DAPO's dynamic sampling: how often a rollout may draw further problems to fill its batch with mixed groups."
    )
    max_generated_tokens: int | None = _option(
        None, "End the run with the rollout that brings the tokens generated in all rounds to this number."
    )
    accuracy_reward_func: str | None = _option(
        None, "Name of the reward function that decides accuracy: above 0 is right. The first one by default."
    )

    rewrite_max_completion_length: int = _option(512, "Most tokens that the policy may write for one rewrite.")
    rewrite_temperature: float = _option(0.7, "Sampling temperature of the rewrite round.")
    rewrite_show_answer: bool = _option(True, "Show the gold answer to the rewriter.")
    rewrite_same_numbers: bool = _option(
        False, "Reject a rewrite that changes a number, its part in the story or the question. Suits word problems."
    )
    simplify_template: str | None = _option(
        None, "Request for rewriting a hard problem, with {question} and optionally {answer}. Built in by default."
    )
    diversify_template: str | None = _option(None, "As simplify_template, for medium problems.")

    save_dtype: str | None = _option(
        None, "dtype of the final and the pushed model: bfloat16, float16 or float32. By default, that of the weights."
    )
    hub_include_logs: bool = _option(False, "Also push the logs that hold problems, answers and completions.")

    beta: float = _option(0.001, "KL coefficient, before the scale for difficulty. 0 loads no reference model.")
    use_bias_correction_kl: bool = _option(False, "Multiply the KL estimate by the ratio. The paper does not.")
    vllm_importance_sampling_mode: str = _option(
        "token_truncate",
        "How the gap between vLLM and the trainer is corrected: token_truncate, token_mask, sequence_truncate or "
        "sequence_mask. The sequence modes mute long completions.",
    )
    save_steps: float | None = _option(
        None, "Updates between checkpoints: a whole number of rollouts. By default the first such number from 500."
    )

    def __post_init__(self) -> None:
        wants_cpu = self.use_cpu or parse_flag_from_env("ACCELERATE_USE_CPU")  # type: ignore[has-type]
        if not wants_cpu and (fault := driver_fault()):
            raise InputError(fault)
        if not self.use_cpu and not _has_accelerator():  # type: ignore[has-type]
            self.use_cpu = True
            self.bf16 = bool(self.bf16) and _cpu_has_bf16()  # type: ignore[has-type]
        keeps_best = self.load_best_model_at_end or self.save_strategy == "best"
        if keeps_best and self.metric_for_best_model is None:  # type: ignore[has-type]
            self.metric_for_best_model = "pass@1"  # the Trainer's choice, the loss, says nothing under GRPO
        default_interval = self.save_steps is None
        if default_interval:
            self.save_steps = (self.eval_steps or self.logging_steps) if self.load_best_model_at_end else 500
        super().__post_init__()
        if default_interval and not keeps_best:
            steps = max(self._steps_per_rollout, 1)
            self.save_steps = math.ceil(500 / steps) * steps
        check_config(self)

    @property
    def _without_tokens(self) -> dict[str, Any]:
        """The options that can hold a Hub token, without it. Logs and saved arguments may be published."""
        kwargs = self.model_init_kwargs
        return {"hub_token": None, "model_init_kwargs": kwargs and {k: v for k, v in kwargs.items() if k != "token"}}

    @property
    def _updates_per_rollout(self) -> int:
        """Into how many updates a rollout's batch is split."""
        return int(self.steps_per_generation // self.gradient_accumulation_steps)

    @property
    def _steps_per_rollout(self) -> int:
        return int(self._updates_per_rollout * self.num_iterations)

    @property
    def _problems_per_rollout(self) -> int:
        return int(self.generation_batch_size // self.num_generations)


def _has_accelerator() -> bool:
    return bool(torch.accelerator.is_available() or is_torch_xla_available())


def _cpu_has_bf16() -> bool:
    """Without hardware support, bf16 is several times slower than fp32."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
