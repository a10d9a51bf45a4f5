"""Refuse, by name and with the fix, the settings under which CLPO would be silently wrong."""

import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from clpo_trl._errors import InputError
from clpo_trl._statistics import ks_up_to

if TYPE_CHECKING:
    from clpo_trl._config import CLPOConfig

_CHOICES = {
    "restructure": ("both", "hard", "medium", "none"),
    "save_dtype": (None, "bfloat16", "float16", "float32"),
    # TRL reads these only after the first rollout has been paid for.
    "loss_type": ("dapo", "grpo", "dr_grpo", "cispo", "sapo", "luspo", "vespo"),
    "scale_rewards": ("group", "none"),
    "multi_objective_aggregation": ("sum_then_normalize",),
    "importance_sampling_level": ("token", "sequence"),
    "vllm_mode": ("colocate", "server"),
    "vllm_importance_sampling_mode": ("token_truncate", "token_mask", "sequence_truncate", "sequence_mask"),
}
_NOT_NEGATIVE = (
    *("beta", "hard_kl_scale", "non_hard_kl_scale", "max_refills"),
    *("learning_rate", "weight_decay", "epsilon", "epsilon_high", "seed"),
)
_POSITIVE = ("temperature", "rewrite_temperature", "rewrite_max_completion_length", "per_device_eval_batch_size")
_POSITIVE_OR_NONE = ("max_completion_length", "max_generated_tokens")
_WHY_NOT = {
    "bnpo": "it averages within a pass, and CLPO sorts rows into passes by length",
    "batch": "it would normalise each round apart, dropped groups included",
    "normalize_then_sum": "it would normalise each round apart, dropped groups included",
}


def check_config(config: "CLPOConfig") -> None:
    for faults in (_bad_values, _bad_templates, _bad_arithmetic, _unsupported):
        for message in faults(config):
            raise InputError(message)
    if config.beta == 0 and config.hard_kl_scale != config.non_hard_kl_scale:
        warnings.warn(
            "beta is 0, so hard_kl_scale and non_hard_kl_scale do nothing. Set beta, or make the two scales equal.",
            stacklevel=4,
        )


def _bad_values(config: "CLPOConfig") -> Iterator[str]:
    for name, choices in _CHOICES.items():
        value = getattr(config, name)
        if value not in choices:
            why = f"is not supported: {_WHY_NOT[value]}" if value in _WHY_NOT else "is not a valid value"
            yield f"{name}={value!r} {why}. Use {' or '.join(map(repr, choices))}."
    if not 0 <= config.hard_threshold <= config.medium_threshold <= 1:
        yield (
            "The thresholds must satisfy 0 <= hard_threshold <= medium_threshold <= 1, but they are "
            f"{config.hard_threshold} and {config.medium_threshold}."
        )
    for name in _NOT_NEGATIVE:
        if not 0 <= (getattr(config, name) or 0) < math.inf:
            yield f"{name} must be 0 or more, not {getattr(config, name)}."
    for name in (*_POSITIVE, *(name for name in _POSITIVE_OR_NONE if getattr(config, name) is not None)):
        if not 0 < (getattr(config, name) or 0) < math.inf:
            yield f"{name} must be above 0, not {getattr(config, name)}."
    for name in ("top_p", "vllm_gpu_memory_utilization"):
        if not 0 < getattr(config, name) <= 1:
            yield f"{name} must be above 0 and at most 1, not {getattr(config, name)}."
    if (config.top_k or 0) < (-1 if config.use_vllm else 0):
        yield f"top_k must be 0, for no limit, or more, not {config.top_k}."
    if config.save_strategy == "steps" and not config.save_steps:
        yield 'save_steps must be above 0. For no checkpoints, set save_strategy to "no".'
    if config.max_refills and not config.filter_groups:
        yield "max_refills replaces the groups that the filter drops, but filter_groups is false. Remove one."
    metric = (config.metric_for_best_model or "").rpartition("_")[2]
    offered = [f"pass@{k}" for k in ks_up_to(config.num_generations_eval or config.num_generations)]
    if metric.startswith("pass@") and metric not in offered:
        yield f"metric_for_best_model is {metric}, but validation gives {', '.join(offered)}. See num_generations_eval."


def _bad_templates(config: "CLPOConfig") -> Iterator[str]:
    for name in ("simplify_template", "diversify_template"):
        template = getattr(config, name)
        if template is not None and "{question}" not in template:
            yield f"{name} must contain {{question}}, where the problem goes."
        if template is not None and "{answer}" in template and not config.rewrite_show_answer:
            yield f"{name} contains {{answer}}, but rewrite_show_answer is false. Remove one of the two."


def _bad_arithmetic(config: "CLPOConfig") -> Iterator[str]:
    for name in ("generation_batch_size", "gradient_accumulation_steps", "num_iterations"):
        if getattr(config, name) < 1:
            yield f"{name} must be at least 1, not {getattr(config, name)}."
    passes, accumulation = config.steps_per_generation, config.gradient_accumulation_steps
    if passes % accumulation:
        divisors = ", ".join(str(n) for n in range(1, passes + 1) if passes % n == 0)
        yield (
            f"A rollout must split into whole updates. generation_batch_size {config.generation_batch_size} over "
            f"{config.world_size} process(es) with per_device_train_batch_size {config.per_device_train_batch_size} "
            f"gives steps_per_generation {passes}, which gradient_accumulation_steps {accumulation} does not divide. "
            f"Set gradient_accumulation_steps to one of {divisors}."
        )
    if config._updates_per_rollout > config._problems_per_rollout:
        yield (
            f"An update takes whole groups, but a rollout has {config._problems_per_rollout} problem(s) for "
            f"{config._updates_per_rollout} updates. Raise gradient_accumulation_steps or "
            f"per_device_train_batch_size until an update holds num_generations ({config.num_generations}) rows."
        )

    steps = config._steps_per_rollout
    name = {"steps": "save_steps", "best": "eval_steps"}.get(config.save_strategy.value, "")
    if not name or steps == 1 or (name == "eval_steps" and config.eval_strategy != "steps"):
        return
    interval = getattr(config, name)
    if 0 < interval < 1 and config.max_steps > 0:
        interval = math.ceil(config.max_steps * interval)
    if interval % steps:
        yield (
            f"{name}={getattr(config, name):g} would save a checkpoint inside a rollout, which cannot be resumed "
            f"exactly. A rollout takes {steps} steps: use a multiple, such as {math.ceil(interval / steps) * steps}."
        )


def _unsupported(config: "CLPOConfig") -> Iterator[str]:
    if config.carry_back and not (config.restructure in ("both", "hard") and config.restructure_unsolved):
        yield "carry_back needs rewrites of unsolved problems: restructure both or hard, and restructure_unsolved."
    filtered = config.top_p < 1 or (config.top_k or 0) > 0 or config.min_p
    if config.carry_back and config.use_vllm and config.vllm_importance_sampling_correction and filtered:
        yield (
            "carry_back does not work with top_p, top_k or min_p under vLLM's correction, which would score a carried "
            "token among the candidates of another prompt. Sample from the whole vocabulary."
        )
    if config.remove_unused_columns:
        yield "remove_unused_columns=True would drop `solution` and `problem`. Set it to False."
    if config.use_transformers_continuous_batching and (config.bf16 or config.fp16):
        yield (
            "use_transformers_continuous_batching with bf16 or fp16 casts the training weights to 16 bits for good, "
            "and small updates are then rounded away. Use use_vllm, or turn mixed precision off."
        )
    optimizer = config.optim.value
    if "lomo" in optimizer or "layerwise" in optimizer:
        yield f"optim={optimizer!r} steps inside each backward pass, and an update has several. Choose another."
    for key in ("seed", "n", "num_return_sequences"):
        if key in (config.generation_kwargs or {}):
            yield f"generation_kwargs[{key!r}] would break the groups. Remove it, and use seed or num_generations."
    if config.parallelism_config is not None and config.parallelism_config.tp_enabled:
        yield "parallelism_config with tp_size > 1 is not supported: each process trains on its own rows. Use FSDP2."
    if config.deepspeed_plugin is not None and config.deepspeed_plugin.zero_stage == 0:
        yield "deepspeed with ZeRO stage 0 cannot skip an update. Use stage 2 or 3, or plain DDP."
