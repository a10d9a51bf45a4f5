"""`CLPOConfig`: TRL's options, the paper's defaults, and the options of the curriculum."""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import torch
from accelerate.utils import parse_flag_from_env
from transformers.utils import is_torch_xla_available
from trl import GRPOConfig

from clpo_trl import _compat  # noqa: F401 (checks the version of TRL)
from clpo_trl._compat.members import add_mapping
from clpo_trl._errors import InputError
from clpo_trl._methods.names import IMITATING, NAMES, REFINING
from clpo_trl._nvidia import driver_fault
from clpo_trl._statistics import ks_up_to

ENTAILMENT_MODEL = "facebook/bart-large-mnli"


def _option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def _keyword(default: Any, help: str) -> Any:
    """An option added since the first release. It takes no position, so that the released ones keep theirs."""
    return field(default=default, metadata={"help": help}, kw_only=True)


@dataclass
class CLPOConfig(GRPOConfig):
    """Options of `CLPOTrainer`. Takes every argument of `trl.GRPOConfig`; `docs/options.md` describes the rest."""

    method: str = _keyword("clpo", f"What is trained on: {', '.join(NAMES)}. GRPO and DAPO are settings of clpo.")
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
    right_only: bool = _keyword(False, "Train by cross-entropy on the right completions, and on no wrong one.")
    replay: bool = _keyword(False, "Under cross-entropy, fill each update with right completions of earlier rollouts.")
    resample: bool = _keyword(False, "The control for rewriting: sample each chosen problem again, unchanged.")
    train_rewriter: bool = _keyword(False, "Also train on the text of each rewrite, for the accuracy that it gains.")
    max_refills: int = _option(
        0, "DAPO's dynamic sampling: how often a rollout may draw further problems to fill its batch with mixed groups."
    )
    max_generated_tokens: int | None = _option(
        None, "End the run with the rollout that brings the tokens generated in all rounds to this number."
    )
    accuracy_reward_func: list[str] | str | None = field(
        default=None,
        metadata={"help": "The reward that decides whether a completion is right, or one for each task.", "nargs": "+"},
    )
    accuracy_threshold: float | None = _keyword(
        None, "The least reward that counts as solved. Graded rewards need it; otherwise any reward above 0 counts."
    )
    drop_validation_copies: bool = _keyword(True, "Leave out the training problems that copy a validation problem.")

    rewrite_max_completion_length: int = _option(512, "Most tokens that the policy may write for one rewrite.")
    rewrite_temperature: float = _option(0.7, "Sampling temperature of the rewrite round.")
    rewrite_show_answer: bool = _option(
        None, "Show the gold answer to the rewriter. By default, only if a template of yours holds {answer}."
    )
    rewrite_new_numbers: bool = _keyword(False, "Accept a rewrite that brings a number which its problem lacks.")
    rewrite_same_numbers: bool = _option(
        False, "Reject a rewrite that loses, gains or swaps a number. Suits word problems."
    )
    simplify_template: str | None = _option(
        None, "Request for rewriting a hard problem, with {question} and optionally {answer}. Built in by default."
    )
    diversify_template: str | None = _option(None, "As simplify_template, for medium problems.")
    rewrite_keep_question: bool = _keyword(
        False, "Rewrite only the story, and keep the question that ends it. Suits a small model on word problems."
    )
    rewrite_attempts: int = _keyword(1, "How often a rewrite is asked for, until one is accepted.")
    rewriter: str = _keyword("policy", "Who writes the rewrites: policy or teacher.")
    rewrite_judge: str | None = _keyword(
        None, "Who decides whether a rewrite is still the same problem: entailment, policy or teacher. Nobody if unset."
    )
    entailment_model: str = _keyword(ENTAILMENT_MODEL, "The entailment judge: a Hub id or a folder.")
    entailment_threshold: float = _keyword(0.6, "The least probability with which each text must entail the other.")
    log_rewrite_completions: bool = _keyword(False, "Store the completions of each accepted rewrite in the run log.")

    critic: str = _keyword("policy", "Who criticises a wrong sample: policy, teacher, or fixed for a set sentence.")
    critique_show_answer: bool = _keyword(True, "Tell the critic the gold answer, or state it in the fixed sentence.")
    critique_max_completion_length: int = _keyword(1024, "Most tokens of a critique, and of the attempt that it reads.")
    trace_source: str = _keyword("column", "Where LUFFY's traces come from: the `trace` column, or the teacher.")

    teacher_model: str | None = _keyword(None, "The name of a model behind an OpenAI-style endpoint.")
    teacher_base_url: str | None = _keyword(
        None, "That endpoint, such as http://localhost:8000/v1. Its key, if it needs one, is read from TEACHER_API_KEY."
    )
    teacher_max_completion_length: int = _keyword(4096, "Most tokens of a teacher's reply, its thinking included.")
    teacher_concurrency: int = _keyword(32, "Most requests that wait for the teacher at one time, in the whole run.")
    teacher_timeout: float = _keyword(
        300.0, "Seconds that one attempt may take, and for which a busy teacher is awaited."
    )
    teacher_max_retries: int = _keyword(2, "How often a request that failed is sent again.")
    teacher_generation_kwargs: dict[str, Any] | str | None = _keyword(  # noqa: RUF009 - the default is None
        None, "Further fields of each request, such as chat_template_kwargs. A field that is null is left out."
    )

    save_dtype: str | None = _keyword(
        None, "dtype of the final and the pushed model: bfloat16, float16 or float32. By default, that of the weights."
    )
    hub_include_logs: bool = _option(False, "Also push the logs that hold problems, answers and completions.")
    hub_overwrite: bool = _keyword(False, "Push to a repository that holds another run's model, and replace it.")
    overwrite_output_dir: bool = _keyword(
        False, "Delete the checkpoints and the model in output_dir, and start afresh."
    )

    beta: float = _option(0.001, "KL coefficient, before the scale for difficulty. 0 loads no reference model.")
    disable_dropout: bool = _option(True, "Turn all dropout off, LoRA's too. With it, the KL would not start at 0.")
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
        if self.use_vllm and self.top_k == -1:  # type: ignore[has-type]
            self.top_k = 0  # vLLM's older word for no limit, which TRL's checks would take for a limit
        if self.rewrite_show_answer is None:
            self.rewrite_show_answer = "{answer}" in f"{self.simplify_template} {self.diversify_template}"
        if isinstance(judges := self.accuracy_reward_func, list | tuple):
            self.accuracy_reward_func = list(judges) if judges[1:] else next(iter(judges), None)
        self._asked_for_privacy = bool(self.hub_private_repo)  # type: ignore[has-type]
        if not self.trackio_static_space_id:  # type: ignore[has-type]
            # A push would otherwise publish all the options in a static Space, which cannot be private.
            self.trackio_static_space_id = False
            self.hub_private_repo = self.hub_private_repo is not False  # type: ignore[has-type]
        if self._keeps_best and self.metric_for_best_model is None:  # type: ignore[has-type]
            self.metric_for_best_model = "pass@1"  # the Trainer's choice, the loss, says nothing under GRPO
        default_interval = self.save_steps is None
        if default_interval:
            self.save_steps = (self.eval_steps or self.logging_steps) if self.load_best_model_at_end else 500
        super().__post_init__()
        if default_interval and not self._keeps_best:
            steps = max(self._steps_per_rollout, 1)
            self.save_steps = math.ceil(500 / steps) * steps
        _check(self)

    @property
    def _without_tokens(self) -> dict[str, Any]:
        """The options that can hold a Hub token, without it. Logs and saved arguments may be published."""
        kwargs = self.model_init_kwargs
        return {"hub_token": None, "model_init_kwargs": kwargs and {k: v for k, v in kwargs.items() if k != "token"}}

    @property
    def _teacher_roles(self) -> list[str]:
        """The settings that give the teacher work in this run."""
        in_use = dict.fromkeys(("rewriter", "rewrite_judge"), self._rewrites)
        in_use |= {"critic": self.method in REFINING, "trace_source": self.method == "luffy"}
        roles = [f"{name}=teacher" for name, used in in_use.items() if used and getattr(self, name) == "teacher"]
        return ["method=critique_ft"] if self.method == "critique_ft" else roles

    @property
    def _rewrites(self) -> bool:
        in_clpo = self.method == "clpo" and self.restructure != "none" and not self.resample
        return in_clpo or self.method == "rewrite_first"

    @property
    def _longest_call(self) -> float | None:
        """Seconds that a user's function may take before the processes that wait for it would die, unsaved."""
        return 0.9 * self.ddp_timeout if self.world_size > 1 else None

    @property
    def _needs_verdicts(self) -> bool:
        """Whether right and wrong decide what is trained on, or which checkpoint the run ends on."""
        by_score = self._keeps_best and "pass@" in str(self.metric_for_best_model)
        return bool(self.filter_groups or self._imitates or by_score)

    @property
    def _keeps_best(self) -> bool:
        return bool(self.load_best_model_at_end or self.save_strategy == "best")

    @property
    def _imitates(self) -> bool:
        """Whether the loss is cross-entropy."""
        return self.right_only or self.method in IMITATING

    @property
    def _has_ratio(self) -> bool:
        """Whether a solution's loss reads the log-probabilities of the policy that sampled it."""
        return not self._imitates or bool(self.beta and self.use_bias_correction_kl)

    @property
    def _criticises(self) -> bool:
        return self.method in (*REFINING, "critique_ft")

    @property
    def _has_guests(self) -> bool:
        return self._criticises or self.method == "luffy"

    @property
    def _reads_traces(self) -> bool:
        return self.method == "luffy" and self.trace_source == "column"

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


_CHOICES = {
    "restructure": ("both", "hard", "medium", "none"),
    "method": NAMES,
    "critic": ("policy", "teacher", "fixed"),
    "trace_source": ("column", "teacher"),
    "rewriter": ("policy", "teacher"),
    "rewrite_judge": (None, "entailment", "policy", "teacher"),
    "save_dtype": (None, "bfloat16", "float16", "float32"),
    # TRL reads these only after the first rollout has been paid for.
    "loss_type": ("dapo", "grpo", "bnpo", "dr_grpo", "cispo", "sapo", "luspo", "vespo"),
    "scale_rewards": ("group", "batch", "none"),
    "multi_objective_aggregation": ("sum_then_normalize", "normalize_then_sum"),
    "importance_sampling_level": ("token", "sequence"),
    "vllm_mode": ("colocate", "server"),
    "vllm_importance_sampling_mode": ("token_truncate", "token_mask", "sequence_truncate", "sequence_mask"),
}
OF_SOME_METHODS = dict.fromkeys(("carry_back", "right_only", "resample", "train_rewriter"), ("clpo",)) | {
    "critic": (*REFINING, "critique_ft"),
    "trace_source": ("luffy",),
}
_NOT_NEGATIVE = (
    *("beta", "hard_kl_scale", "non_hard_kl_scale", "max_refills", "teacher_max_retries"),
    *("learning_rate", "weight_decay", "epsilon", "epsilon_high", "seed"),
)
_POSITIVE = (
    *("temperature", "rewrite_temperature", "rewrite_max_completion_length", "per_device_eval_batch_size"),
    *("rewrite_attempts", "teacher_max_completion_length", "teacher_concurrency", "teacher_timeout"),
    "critique_max_completion_length",
)
_POSITIVE_OR_NONE = ("max_completion_length", "max_generated_tokens")


add_mapping(CLPOConfig, "teacher_generation_kwargs")


def _check(config: CLPOConfig) -> None:
    """Refuse, by name and with the fix, the settings under which CLPO would be silently wrong."""
    for faults in (_bad_values, _bad_method, _bad_templates, _bad_teacher, _bad_arithmetic, _unsupported):
        for message in faults(config):
            raise InputError(message)
    if config.beta == 0 and config.hard_kl_scale != config.non_hard_kl_scale:
        warnings.warn(
            "beta is 0, so hard_kl_scale and non_hard_kl_scale do nothing. Set beta, or make the two scales equal.",
            stacklevel=4,
        )


def _bad_values(config: CLPOConfig) -> Iterator[str]:
    for name, choices in _CHOICES.items():
        value = getattr(config, name)
        if value not in choices:
            yield f"{name}={value!r} is not a valid value. Use {' or '.join(map(repr, choices))}."
    if not 0 <= config.hard_threshold <= config.medium_threshold <= 1:
        yield (
            "The thresholds must satisfy 0 <= hard_threshold <= medium_threshold <= 1, but they are "
            f"{config.hard_threshold} and {config.medium_threshold}."
        )
    if config.accuracy_threshold is not None and not math.isfinite(config.accuracy_threshold):
        yield f"accuracy_threshold must be a finite number, not {config.accuracy_threshold}."
    for name in _NOT_NEGATIVE:
        if not 0 <= (getattr(config, name) or 0) < math.inf:
            yield f"{name} must be 0 or more, not {getattr(config, name)}."
    for name in (*_POSITIVE, *(name for name in _POSITIVE_OR_NONE if getattr(config, name) is not None)):
        if not 0 < (getattr(config, name) or 0) < math.inf:
            yield f"{name} must be above 0, not {getattr(config, name)}."
    for name in ("top_p", "vllm_gpu_memory_utilization", "entailment_threshold"):
        if not 0 < getattr(config, name) <= 1:
            yield f"{name} must be above 0 and at most 1, not {getattr(config, name)}."
    if (config.top_k or 0) < 0:
        yield f"top_k must be 0, for no limit, or more, not {config.top_k}."
    if config.save_strategy == "steps" and not config.save_steps:
        yield 'save_steps must be above 0. For no checkpoints, set save_strategy to "no".'
    if config.loss_type == "dr_grpo" and config.max_completion_length is None:
        yield "loss_type='dr_grpo' divides by max_completion_length, which is not set."
    if config.max_refills and not config.filter_groups:
        yield "max_refills replaces the groups that the filter drops, but filter_groups is false. Remove one."
    metric = (config.metric_for_best_model or "").rpartition("_")[2]
    offered = [f"pass@{k}" for k in ks_up_to(config.num_generations_eval or config.num_generations)]
    if metric.startswith("pass@") and metric not in offered:
        yield f"metric_for_best_model is {metric}, but validation gives {', '.join(offered)}. See num_generations_eval."


def _bad_method(config: CLPOConfig) -> Iterator[str]:
    for name, methods in OF_SOME_METHODS.items():
        if (value := getattr(config, name)) != getattr(CLPOConfig, name) and config.method not in methods:
            yield f"{name}={value} would do nothing under method={config.method}. It is for {', '.join(methods)}."
    if config.replay and not config._imitates:
        yield f"replay needs a cross-entropy loss: set right_only, or one of the methods {', '.join(IMITATING)}."
    if config.resample and config.restructure == "none":
        yield "resample acts on the problems that restructure chooses, and restructure is none."
    if config.method == "rewrite_first" and config._problems_per_rollout < 2:
        yield "method=rewrite_first compares two ways, so a rollout needs 2 problems. Raise generation_batch_size."
    for name in ("restructure", "restructure_unsolved", "keep_originals", "max_refills"):
        if config.method == "rewrite_first" and (value := getattr(config, name)) != getattr(CLPOConfig, name):
            yield (
                f"method=rewrite_first chooses for itself what to rewrite and to train on, so remove {name}={value}. "
                "For the same loss without rewriting, use method=raft."
            )
    if config.carry_back and not (config._rewrites and config.restructure != "medium" and config.restructure_unsolved):
        yield (
            "carry_back needs rewrites of unsolved problems: restructure both or hard, restructure_unsolved, and no "
            "resample."
        )
    if config.train_rewriter and not (config._rewrites and config.rewriter == "policy"):
        yield "train_rewriter needs rewrites by the policy: rewriter=policy, and a run that rewrites."
    filtered = config.top_p < 1 or (config.top_k or 0) > 0 or config.min_p
    inviter = f"method={config.method}" if config.method in ("luffy", "critique_grpo") else None
    inviter = "carry_back" if config.carry_back and not config.right_only else inviter
    if inviter and filtered and config.use_vllm and config.vllm_importance_sampling_correction:
        yield (
            f"{inviter} does not work with top_p, top_k or min_p under vLLM's correction, which scores each token "
            "among the candidates that it was sampled from. A guest has none. Sample from the whole vocabulary."
        )


def _bad_templates(config: CLPOConfig) -> Iterator[str]:
    for name in ("simplify_template", "diversify_template"):
        template = getattr(config, name)
        if template is not None and "{question}" not in template:
            yield f"{name} must contain {{question}}, where the problem goes."
        if template is not None and "{answer}" in template and not config.rewrite_show_answer:
            yield f"{name} contains {{answer}}, but rewrite_show_answer is false. Remove one of the two."
        if template is not None and "{answer}" in template and config.train_rewriter:
            yield f"{name} contains {{answer}}, and under train_rewriter the policy would learn to leak it. Remove it."


def _bad_teacher(config: CLPOConfig) -> Iterator[str]:
    if config._teacher_roles and not (config.teacher_model and config.teacher_base_url):
        yield f"{config._teacher_roles[0]} needs a teacher, named by teacher_model and teacher_base_url. Set both."
    address = urlsplit(config.teacher_base_url or "http://unset")
    if "@" in address.netloc or address.query:
        yield "teacher_base_url is written to the run's log, so it may hold no key or query. Set TEACHER_API_KEY."
    if address.scheme not in ("http", "https") or not re.fullmatch(r"(?:[^:\s]+|\[.+\])(?::\d{1,5})?", address.netloc):
        yield f"teacher_base_url must look like http://localhost:8000/v1, not {config.teacher_base_url!r}."


def _bad_arithmetic(config: CLPOConfig) -> Iterator[str]:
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
            f"Set gradient_accumulation_steps to one of {divisors}. Or, to keep the size of an update, set "
            f"steps_per_generation to {math.ceil(passes / accumulation) * accumulation} and leave out "
            "generation_batch_size."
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


def _unsupported(config: CLPOConfig) -> Iterator[str]:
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
