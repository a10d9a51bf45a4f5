"""`CLPOConfig`: TRL's options, the paper's defaults, and the options of the curriculum."""

import json
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, make_dataclass, replace
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import torch
from accelerate.utils import parse_flag_from_env
from pydantic import TypeAdapter
from transformers.utils import is_torch_xla_available
from trl import GRPOConfig

from clpo_trl import _compat  # noqa: F401 (checks the version of TRL)
from clpo_trl._compat.members import add_mapping
from clpo_trl._errors import InputError
from clpo_trl._nvidia import driver_fault, lacks_bf16
from clpo_trl._options import import_path, option, require_not_negative, require_one_of, require_positive
from clpo_trl._statistics import ks_up_to
from clpo_trl._vllm_options import check_engine_kwargs
from clpo_trl.methods import Method, Needs, _choice

_METHOD_KEYS = _choice.flat_keys()
_WithMethodKeys: Any = make_dataclass(
    "_WithMethodKeys",
    [(name, key.type, option(key.default, key.metadata["help"])) for name, key in _METHOD_KEYS.items()],
    bases=(GRPOConfig,),
)
_OF_EACH_REQUEST = ("temperature", "max_new_tokens", "max_tokens")
NO_CANDIDATES = (
    "does not work with top_p, top_k or min_p under vLLM's correction, which scores each token among the candidates "
    "that it was sampled from. A guest has none. Sample from the whole vocabulary."
)
_STOPS = ("stop", "stop_strings", "stop_token_ids", "eos_token_id")
"""Keys of `generation_kwargs`, as vLLM and transformers name them. Each works on every engine."""


class BatchError(InputError):
    """The sizes do not fit one another on this number of processes."""

    def __init__(self, message: str, processes: int = 1) -> None:
        super().__init__(message)
        self.processes = processes


@dataclass
class CLPOConfig(_WithMethodKeys):
    """Options of `CLPOTrainer`. Takes every argument of `trl.GRPOConfig`, and every option of a built-in method."""

    method: str | Method = option(
        "clpo", f"What is trained on: {', '.join(_choice.built_in())}, or the import path of your own Method."
    )
    method_options: dict[str, Any] | str | None = option(None, "The fields of the method.")
    hard_threshold: float = option(0.3, "A problem is hard when its accuracy is at most this.")
    medium_threshold: float = option(0.7, "A problem that is not hard is medium up to this accuracy, and then easy.")
    hard_kl_scale: float = option(0.3, "Factor on beta for hard problems and their rewrites.")
    non_hard_kl_scale: float = option(1.0, "Factor on beta for all other groups.")
    filter_groups: bool = option(True, "Train only on groups with both right and wrong completions.")
    replay: bool = option(False, "Under cross-entropy, fill each update with right completions of earlier rollouts.")
    max_refills: int = option(
        0, "DAPO's dynamic sampling: how often a rollout may draw further problems to fill its batch with mixed groups."
    )
    max_generated_tokens: int | None = option(
        None, "End the run with the rollout that brings the tokens generated in all rounds to this number."
    )
    interrupt_at: int | None = option(
        None, "Stop a completion after this many tokens, insert interrupt_text, and let it answer within its limit."
    )
    interrupt_text: str | None = option(None, "By default it closes any thinking, and begins an `Answer:` line.")
    average_by_prompt: bool = option(False, "Average the loss over each group's tokens, and then over the groups.")
    accuracy_reward_func: list[str] | str | None = field(
        default=None,
        metadata={"help": "The reward that decides whether a completion is right, or one for each task.", "nargs": "+"},
    )
    accuracy_threshold: float | None = option(
        None, "The least reward that counts as solved. Graded rewards need it; otherwise any reward above 0 counts."
    )
    drop_validation_copies: bool = option(True, "Leave out the training problems that copy a validation problem.")

    teacher_model: str | None = option(None, "The name of a model behind an OpenAI-style endpoint.")
    teacher_base_url: str | None = option(
        None, "That endpoint, such as http://localhost:8000/v1. Its key, if it needs one, is read from TEACHER_API_KEY."
    )
    teacher_max_completion_length: int = option(4096, "Most tokens of a teacher's reply, its thinking included.")
    teacher_concurrency: int = option(32, "Most requests that wait for the teacher at one time, in the whole run.")
    teacher_timeout: float = option(
        300.0, "Seconds that one attempt may take, and for which a busy teacher is awaited."
    )
    teacher_max_retries: int = option(2, "How often a request that failed is sent again.")
    teacher_generation_kwargs: dict[str, Any] | str | None = option(
        None, "Further fields of each request, such as chat_template_kwargs. A field that is null is left out."
    )

    vllm_engine_kwargs: dict[str, Any] | str | None = option(
        None, "Further arguments of a colocated vLLM engine, such as kv_cache_dtype."
    )
    save_dtype: str | None = option(
        None, "dtype of the final and the pushed model: bfloat16, float16 or float32. By default, that of the weights."
    )
    hub_include_logs: bool = option(False, "Also push the logs that hold problems, answers and completions.")
    hub_overwrite: bool = option(False, "Push to a repository that holds another run's model, and replace it.")
    overwrite_output_dir: bool = option(False, "Delete the checkpoints and the model in output_dir, and start afresh.")

    beta: float = option(0.001, "KL coefficient, before the scale for difficulty. 0 loads no reference model.")
    disable_dropout: bool = option(True, "Turn all dropout off, LoRA's too. With it, the KL would not start at 0.")
    use_bias_correction_kl: bool = option(False, "Multiply the KL estimate by the ratio. The paper does not.")
    vllm_importance_sampling_mode: str = option(
        "token_truncate",
        "How the gap between vLLM and the trainer is corrected: token_truncate, token_mask, sequence_truncate or "
        "sequence_mask. The sequence modes mute long completions.",
    )
    old_log_probs: str = option(
        "trainer", "Who gives the old policy's log-probabilities: the trainer, in a pass, or vLLM's sampler, for free."
    )
    max_sampler_gap: float = option(
        0.2, "Stop at a checkpoint if vLLM's and the trainer's log-probabilities differ by more on average. 0: never."
    )
    save_steps: float | None = option(
        None, "Updates between checkpoints: a whole number of rollouts. By default the first such number from 500."
    )

    def __post_init__(self) -> None:
        wants_cpu = self.use_cpu or parse_flag_from_env("ACCELERATE_USE_CPU")  # type: ignore[has-type]
        if not wants_cpu and (fault := driver_fault()):
            raise InputError(fault)
        if not self.use_cpu and not _has_accelerator():  # type: ignore[has-type]
            self.use_cpu = True
            self.bf16 = bool(self.bf16) and _cpu_has_bf16()  # type: ignore[has-type]
        elif not (wants_cpu or self.fp16 or self.bf16 is False) and lacks_bf16():  # type: ignore[has-type]
            warnings.warn("This GPU has no bf16, so the run uses fp16. For fp32, set bf16 to false.", stacklevel=3)
            self.bf16, self.fp16 = False, True
        if self.use_vllm and self.top_k == -1:  # type: ignore[has-type]
            self.top_k = 0  # vLLM's older word for no limit, which TRL's checks would take for a limit
        if isinstance(judges := self.accuracy_reward_func, list | tuple):
            self.accuracy_reward_func = list(judges) if judges[1:] else next(iter(judges), None)
        self._asked_for_privacy = bool(self.hub_private_repo)  # type: ignore[has-type]
        if self.trackio_static_space_id is True:  # type: ignore[has-type]
            raise InputError("trackio_static_space_id must be false, or the name of a Space that everyone may read.")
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
        self.vllm_engine_kwargs = self.vllm_engine_kwargs or None  # so that equal runs look equal
        _check(self, self._settle_method())

    def to_dict(self) -> dict[str, Any]:
        return dict(super().to_dict() | self._named_method)

    def _new_method(self, **functions: Any) -> Method:
        """With its options, and the trainer's arguments for it. An instance is used as it is."""
        kind = _choice.kind_of(self.method)
        options = {
            name: getattr(self, name) for name, key in _METHOD_KEYS.items() if getattr(self, name) != key.default
        }
        options = {k: v for k, v in options.items() if v or _METHOD_KEYS[k].default or k in _choice.options_of(kind)}
        for name, value in _choice.typed(kind, dict(self.method_options or {})).items():  # type: ignore[arg-type]
            if options.setdefault(name, value) != value:
                raise InputError(f"{name} is set twice, once in method_options. Remove one.")
        functions = {name: value for name, value in functions.items() if value}
        if isinstance(self.method, str):
            return _choice.built(kind, options | functions)
        _choice.require_options(kind, options | functions)
        if twice := [name for name, value in options.items() if getattr(self.method, name) != value]:
            raise InputError(f"{twice[0]} is set twice, once in the {kind.__name__} that is the method. Remove one.")
        return replace(self.method, **functions) if functions else self.method

    def _settle_method(self) -> Needs:
        """However they were given, the options that have keys of their own end in those, so equal runs look equal."""
        if not isinstance(self.method_options, dict | None):
            raise InputError(f"method_options must be a mapping, not {self.method_options!r}.")
        method = self._new_method()
        name, keys = _choice.name_of(type(method)), _choice.options_of(type(method))
        for key in _choice.flat_keys(type(method)):
            setattr(self, key, getattr(method, key))
        if name in _choice.built_in():
            if others := [key for key in keys if key not in _METHOD_KEYS and getattr(method, key)]:
                raise InputError(f"Give {others[0]} to the trainer, and not to the method.")
            self.method, self.method_options = name, None
        elif method is self.method:
            keys = [key for key in keys if key not in method.state_dict()]
            self._given_options = json.loads(json.dumps({key: getattr(method, key) for key in keys}, default=_named))
        needs = method.needs(self)
        self._imitates = needs.imitates
        return needs

    @property
    def _named_method(self) -> dict[str, Any]:
        """What is stored of an instance, which could not be read back without its class."""
        if isinstance(self.method, str):
            return {}
        options = vars(self).get("_given_options", self.method_options)
        return {"method": _choice.name_of(type(self.method)), "method_options": options or None}

    def _require_teacher(self, reason: str) -> None:
        if not (self.teacher_model and self.teacher_base_url):
            raise InputError(f"{reason} needs a teacher, named by teacher_model and teacher_base_url. Set both.")

    @property
    def _stops(self) -> list[str | int]:
        given = [(self.generation_kwargs or {}).get(key) for key in _STOPS]
        return [stop for its in given if its is not None for stop in (its if isinstance(its, list | tuple) else [its])]

    @property
    def _completion_limit(self) -> int | None:
        own: Any = self.generation_kwargs or {}
        return own.get("max_new_tokens", own.get("max_tokens", self.max_completion_length))

    @property
    def _sampling_kwargs(self) -> dict[str, Any]:
        """Those of `generation_kwargs` that hold for a whole engine."""
        return {key: its for key, its in (self.generation_kwargs or {}).items() if key not in _OF_EACH_REQUEST + _STOPS}

    @property
    def _samples_as_it_trains(self) -> bool:
        """Whether the two distributions are one but for rounding. A server may report its own before any filter."""
        is_filtered, is_server = self.top_p < 1 or self.top_k or self.min_p, self.vllm_mode == "server"
        own = self._sampling_kwargs or "temperature" in (self.generation_kwargs or {})
        if own or self.repetition_penalty != 1 or self.vllm_structured_outputs_regex:
            return False
        if is_server:
            return not is_filtered and self.temperature == 1
        return not is_filtered or bool(self.vllm_importance_sampling_correction)  # which scores among the candidates

    @property
    def _without_tokens(self) -> dict[str, Any]:
        """The options that can hold a Hub token, without it. Logs and saved arguments may be published."""
        kwargs = self.model_init_kwargs
        return {"hub_token": None, "model_init_kwargs": kwargs and {k: v for k, v in kwargs.items() if k != "token"}}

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
    def _updates_per_rollout(self) -> int:
        """Into how many updates a rollout's batch is split."""
        return int(self.steps_per_generation // self.gradient_accumulation_steps)

    @property
    def _steps_per_rollout(self) -> int:
        return int(self._updates_per_rollout * self.num_iterations)

    @property
    def _rows_at_once(self) -> int:
        """Without vLLM: as many as the user has made room for. A validation or a deferred round may ask for more."""
        return int(max(self.generation_batch_size // self.world_size, self.per_device_eval_batch_size))

    @property
    def _problems_per_rollout(self) -> int:
        return int(self.generation_batch_size // self.num_generations)


def _named(value: Any) -> Any:
    """Not its `repr`, which may differ from one start to the next."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    try:
        return TypeAdapter(Any).dump_python(value, mode="json")
    except ValueError:
        return import_path(value if hasattr(value, "__qualname__") else type(value))


def _has_accelerator() -> bool:
    return bool(torch.accelerator.is_available() or is_torch_xla_available())


def _cpu_has_bf16() -> bool:
    """Without hardware support, bf16 is several times slower than fp32."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


_CHOICES = {
    "save_dtype": (None, "bfloat16", "float16", "float32"),
    # TRL reads these only after the first rollout has been paid for.
    "loss_type": ("dapo", "grpo", "bnpo", "dr_grpo", "cispo", "sapo", "luspo", "vespo"),
    "scale_rewards": ("group", "batch", "none"),
    "multi_objective_aggregation": ("sum_then_normalize", "normalize_then_sum"),
    "importance_sampling_level": ("token", "sequence"),
    "vllm_mode": ("colocate", "server"),
    "old_log_probs": ("trainer", "sampler"),
    "vllm_importance_sampling_mode": ("token_truncate", "token_mask", "sequence_truncate", "sequence_mask"),
}
_NOT_NEGATIVE = (
    *("beta", "hard_kl_scale", "non_hard_kl_scale", "max_refills", "teacher_max_retries"),
    *("learning_rate", "weight_decay", "epsilon", "epsilon_high", "seed", "max_sampler_gap"),
)
_POSITIVE = (
    *("temperature", "per_device_eval_batch_size"),
    *("teacher_max_completion_length", "teacher_concurrency", "teacher_timeout"),
)
_POSITIVE_OR_NONE = ("max_completion_length", "max_generated_tokens", "interrupt_at")


add_mapping(CLPOConfig, "teacher_generation_kwargs")
add_mapping(CLPOConfig, "method_options")
add_mapping(CLPOConfig, "vllm_engine_kwargs")


def _check(config: CLPOConfig, needs: Needs) -> None:
    """Refuse, by name and with the fix, the settings under which CLPO would be silently wrong."""
    require_one_of(config, **_CHOICES)
    require_not_negative(config, *_NOT_NEGATIVE)
    require_positive(config, *_POSITIVE, *(name for name in _POSITIVE_OR_NONE if getattr(config, name) is not None))
    require_positive(config, "top_p", "vllm_gpu_memory_utilization", at_most=1)
    check_engine_kwargs(config.vllm_engine_kwargs or {}, training=True)
    if needs.teacher:
        config._require_teacher(needs.teacher)
    for message in chain(_bad_values(config), _unmet(config, needs), _bad_teacher(config), _unsupported(config)):
        raise InputError(message)
    for message in _bad_arithmetic(config):
        raise BatchError(message, config.world_size)
    if config.use_transformers_continuous_batching:
        warnings.warn("use_transformers_continuous_batching does nothing here. For speed, use use_vllm.", stacklevel=4)
    if config.beta == 0 and config.hard_kl_scale != config.non_hard_kl_scale:
        warnings.warn(
            "beta is 0, so hard_kl_scale and non_hard_kl_scale do nothing. Set beta, or make the two scales equal.",
            stacklevel=4,
        )


def _bad_values(config: CLPOConfig) -> Iterator[str]:
    if not 0 <= config.hard_threshold <= config.medium_threshold <= 1:
        yield (
            "The thresholds must satisfy 0 <= hard_threshold <= medium_threshold <= 1, but they are "
            f"{config.hard_threshold} and {config.medium_threshold}."
        )
    if config.accuracy_threshold is not None and not math.isfinite(config.accuracy_threshold):
        yield f"accuracy_threshold must be a finite number, not {config.accuracy_threshold}."
    if (config.top_k or 0) < 0:
        yield f"top_k must be 0, for no limit, or more, not {config.top_k}."
    if config.save_strategy == "steps" and not config.save_steps:
        yield 'save_steps must be above 0. For no checkpoints, set save_strategy to "no".'
    if config.loss_type == "dr_grpo" and config.max_completion_length is None:
        yield "loss_type='dr_grpo' divides by max_completion_length, which is not set."
    if config.old_log_probs == "sampler" and not config.use_vllm:
        yield "old_log_probs='sampler' takes them from vLLM, but use_vllm is false. Remove one."
    if config.old_log_probs == "sampler" and not config._samples_as_it_trains:
        yield (
            "With a penalty, a grammar, generation_kwargs, an uncorrected filter, or a server's filter or temperature, "
            "vLLM's log-probabilities are not the policy's. Set old_log_probs to trainer."
        )
    if config.interrupt_text and not config.interrupt_at:
        yield "interrupt_text is inserted after interrupt_at tokens, which is not set."
    if config.average_by_prompt and config.loss_type not in ("dapo", "cispo", "vespo"):
        yield f"loss_type={config.loss_type!r} has an average of its own. Remove it, or average_by_prompt."
    if config.average_by_prompt and config.replay:
        yield "average_by_prompt needs whole groups, and replay keeps one row of each. Remove one."
    if config.max_refills and not config.filter_groups:
        yield "max_refills replaces the groups that the filter drops, but filter_groups is false. Remove one."
    metric = (config.metric_for_best_model or "").rpartition("_")[2]
    offered = [f"pass@{k}" for k in ks_up_to(config.num_generations_eval or config.num_generations)]
    if metric.startswith("pass@") and metric not in offered:
        yield f"metric_for_best_model is {metric}, but validation gives {', '.join(offered)}. See num_generations_eval."


def _unmet(config: CLPOConfig, needs: Needs) -> Iterator[str]:
    if config.replay and not needs.imitates:
        yield "replay needs a cross-entropy loss, which this method does not have with these options."
    filtered = config.top_p < 1 or (config.top_k or 0) > 0 or config.min_p
    if needs.guests and filtered and config.use_vllm and config.vllm_importance_sampling_correction:
        yield f"{needs.guests} {NO_CANDIDATES}"


def _bad_teacher(config: CLPOConfig) -> Iterator[str]:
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
    optimizer = config.optim.value
    if "lomo" in optimizer or "layerwise" in optimizer:
        yield f"optim={optimizer!r} steps inside each backward pass, and an update has several. Choose another."
    for key in ("seed", "n", "num_return_sequences", "num_beams"):
        if key in (config.generation_kwargs or {}):
            yield f"generation_kwargs[{key!r}] would break the groups. Remove it, and use seed or num_generations."
    if not (config.generation_kwargs or {}).get("do_sample", True):
        yield "generation_kwargs['do_sample'] would make all of a group's completions the same. Remove it."
    if not all(isinstance(stop, int) or (isinstance(stop, str) and stop) for stop in config._stops):
        yield f"The stops in generation_kwargs must be texts that are not empty, or token ids, not {config._stops}."
    if config.interrupt_at and (
        config.vllm_structured_outputs_regex or "structured_outputs" in config._sampling_kwargs
    ):
        yield "interrupt_at would break vLLM's grammar, which starts anew after the inserted text. Remove one."
    if config.vllm_engine_kwargs and not (config.use_vllm and config.vllm_mode == "colocate"):
        yield "vllm_engine_kwargs needs use_vllm and vllm_mode=colocate. Set it to {}. A server takes flags of its own."
    if config.parallelism_config is not None and config.parallelism_config.tp_enabled:
        yield "parallelism_config with tp_size > 1 is not supported: each process trains on its own rows. Use FSDP2."
    if config.deepspeed_plugin is not None and config.deepspeed_plugin.zero_stage == 0:
        yield "deepspeed with ZeRO stage 0 cannot skip an update. Use stage 2 or 3, or plain DDP."
