"""Find what would end a run, before any weights load. `clpo check` and `clpo train` share it."""

import math
import os
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from huggingface_hub import get_token
from huggingface_hub.utils import HFValidationError, validate_repo_id
from peft import get_peft_model
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, Trainer, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks
from trl import get_peft_config

from clpo_trl._commands.options import Options
from clpo_trl._commands.problems import Problems, prepare_problems
from clpo_trl._compat.hooks import check_upstream
from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._hub import is_in_reach
from clpo_trl._runs.repository import repository_name
from clpo_trl._runs.source import Source
from clpo_trl._sampling.engine import model_max_length
from clpo_trl._sampling.interruption import Interruption
from clpo_trl._sampling.reader import Reader
from clpo_trl._sampling.room import room_for
from clpo_trl._sampling.teacher import Teacher
from clpo_trl._sampling.verdicts import verifiers
from clpo_trl._training.arguments import require_columns
from clpo_trl._training.loading import launched_with_fsdp2


@dataclass(frozen=True)
class ModelFacts:
    tokenizer: Any
    config: Any
    parameters: int
    trainable: int
    stored_dtype: Any
    """As config.json names it."""
    is_adapter: bool
    experts: int = 0
    """Of a mixture, the weights that are stacked, and so in no linear layer."""

    def size(self, name: str) -> int:
        """Of the text model's config, and of its largest layer where they differ. 0 if it has none by that name."""
        text = self.config.get_text_config()
        layers = text.per_layer_config if name in (text.per_layer_attributes or ()) else [text]
        return int(np.max([getattr(layer, name, None) or 0 for layer in layers]))

    @property
    def table(self) -> int:
        """The weights of the embedding, and as many of the head."""
        return self.size("vocab_size") * self.size("hidden_size")

    @property
    def tables(self) -> int:
        return self.table * (1 if self.size("tie_word_embeddings") else 2)


@dataclass(frozen=True)
class Preflight:
    model: ModelFacts
    problems: Problems
    engine_length: int
    """The context that the run needs of vLLM."""


def preflight(options: Options, report_overlap: bool = False) -> Preflight:
    config = options.config
    check_upstream()
    if not config.output_dir:
        raise InputError("output_dir is empty. Name a folder.")
    _check_output_folder(Path(config.output_dir))
    check_settings(options)
    needs = options.needs
    _check_trainer_parts(config, named_sets=bool(options.run.validation_sets))
    model = _model_facts(options)
    problems = prepare_problems(options, model.tokenizer, report_overlap)
    if "trace" in needs.columns:
        _check_traces(config, model.tokenizer, problems)
    require_columns(needs, config, problems.train)
    options.method.prepare(config, problems.train[0], dry_run=True)
    return Preflight(model, problems, _check_lengths(options, model, problems))


def machine_faults(options: Options) -> list[str]:
    """What this machine lacks. Another machine may have it."""
    config, faults = options.config, []
    if config.use_vllm and find_spec("vllm") is None:
        faults.append("use_vllm is set, but vLLM is not installed. Install the vllm extra, or pass --use_vllm false.")
    if config.push_to_hub and not (config.hub_token or get_token()) and is_in_reach():
        faults.append(
            "push_to_hub is set, but there is no Hub token. Run `hf auth login`, or pass --push_to_hub false."
        )
    if config.n_gpu > 1:
        faults.append(
            f"One process sees several GPUs. Pass --num_processes {config.n_gpu}, or set CUDA_VISIBLE_DEVICES to one."
        )
    if (options.model.load_in_4bit or options.model.load_in_8bit) and find_spec("bitsandbytes") is None:
        faults.append("load_in_4bit and load_in_8bit need bitsandbytes. Run `pip install bitsandbytes`.")
    for name in {"wandb", "trackio", "mlflow", "tensorboard"} & set(config.report_to):
        if find_spec(name) is None:
            faults.append(f"report_to names {name}, which is not installed. Run `pip install {name}`.")
    if "flash" in (options.model.attn_implementation or "") and not torch.accelerator.is_available():
        faults.append(f"attn_implementation={options.model.attn_implementation} needs a GPU. Use sdpa.")
    if config.optim == "adafactor" and launched_with_fsdp2(config):
        faults.append("optim=adafactor cannot step FSDP2's sharded weights. Pass --optim adamw_torch, or use DDP.")
    try:
        with suppress(ValueError):  # some optimizers ask for the model
            Trainer.get_optimizer_cls_and_kwargs(config)
    except ImportError as error:
        faults.append(f"optim={config.optim.value} cannot be used: {error}")
    return faults


def teacher_faults(options: Options, patient: bool = True) -> list[str]:
    try:
        if options.needs.teacher:
            Teacher(options.config).require_answer(patient)
    except InputError as error:
        return [str(error)]
    return []


def _check_output_folder(folder: Path) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to output_dir {folder}: {existing}: {error.strerror}. Choose another."
        ) from None


def check_settings(options: Options) -> None:
    config = options.config
    rewards = options.functions["reward_funcs"]
    verifiers(rewards, config.accuracy_reward_func)
    if config.reward_weights is not None and len(config.reward_weights) != len(rewards):
        last = ", and a last one for overlong_buffer" if options.run.overlong_buffer else ""
        first = "a first one for the reward model, " if options.run.reward_model_name_or_path else ""
        raise InputError(
            f"reward_weights needs {first}one weight for each of reward_funcs {options.run.reward_funcs}{last}."
        )
    if name := options.run.reward_model_name_or_path:
        try:
            AutoConfig.from_pretrained(name, trust_remote_code=config.trust_remote_code)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read reward_model_name_or_path {name!r}: {str(error).splitlines()[0]}") from None
    if config.use_vllm and config.vllm_mode == "colocate" and config.world_size % config.vllm_tensor_parallel_size:
        raise InputError(
            f"vllm_tensor_parallel_size {config.vllm_tensor_parallel_size} must divide the "
            f"{config.world_size} process(es)."
        )
    lora = options.model.use_peft or Source(options.model.model_name_or_path, options.model.model_revision).adapter
    if config.sync_ref_model and (lora or not config.beta):
        raise InputError("sync_ref_model needs a reference model: full fine-tuning, with beta above 0.")
    if (options.model.load_in_4bit or options.model.load_in_8bit) and not lora:
        raise InputError("Quantised weights cannot be trained, but an adapter on them can. Pass --use_peft true.")
    if options.model.dtype not in ("auto", "float32", "bfloat16", "float16", None):
        raise InputError(f"dtype must be float32, bfloat16, float16 or auto, not {options.model.dtype!r}.")
    if config.push_to_hub:
        try:
            validate_repo_id(repository_name(config))
        except HFValidationError as error:
            raise InputError(f"{error} Set hub_model_id.") from None


def _check_trainer_parts(config: CLPOConfig, named_sets: bool) -> None:
    """What the Trainer looks at only once the model has loaded, or at the first validation."""
    try:
        get_reporting_integration_callbacks(config.report_to)
    except ValueError as error:
        raise InputError(f"report_to: {error}") from None
    try:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=config.learning_rate)
        get_scheduler(config.lr_scheduler_type, optimizer, 1, 1000, dict(config.lr_scheduler_kwargs or {}))
    except (ValueError, TypeError) as error:
        raise InputError(f"lr_scheduler_kwargs do not fit {config.lr_scheduler_type.value}: {error}") from None
    metric = (config.metric_for_best_model or "loss").removeprefix("eval_")
    known = metric in ("loss", "reward") or metric.startswith(("pass@", "rewards/", "completions/"))
    if not known and not named_sets:  # theirs was checked with their names
        raise InputError(f"metric_for_best_model is {metric}, which validation does not give. Use pass@1 or reward.")


def _model_facts(options: Options) -> ModelFacts:
    name = options.model.model_name_or_path
    source = Source(name, options.model.model_revision, options.config.trust_remote_code)
    try:
        config, tokenizer = source.config(), source.tokenizer()
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot read the model {name!r}: {reason}\nmodel_name_or_path must be a folder or a Hub id that this "
            "machine can reach."
        ) from None
    if config.is_encoder_decoder and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"{name} is an encoder with a decoder. Only a causal language model can be trained.")
    skeleton = source.skeleton(source.model_class(), is_trainable=True)
    parameters, experts = skeleton.num_parameters(), sum(its.numel() for its in skeleton.parameters() if its.ndim == 3)
    if options.model.use_peft and not source.adapter:
        try:
            with torch.device("meta"):
                skeleton = get_peft_model(skeleton, get_peft_config(options.model))
        except ValueError as error:
            raise InputError(f"The LoRA options do not fit {name}: {error}") from None
    trainable = sum(parameter.numel() for parameter in skeleton.parameters() if parameter.requires_grad)
    return ModelFacts(tokenizer, config, parameters, trainable, config.dtype, bool(source.adapter), experts)


def _check_traces(config: CLPOConfig, tokenizer: Any, problems: Problems) -> None:
    traces = [row["trace"] for row in problems.train if row["trace"]]
    sampled = traces[:: len(traces) // 200 + 1]
    if not sampled:
        raise InputError("None of the problems that are left to train on has a trace.")
    lengths = map(len, tokenizer(sampled, add_special_tokens=False, verbose=False)["input_ids"])
    if (share := fmean(length >= (config.max_completion_length or math.inf) for length in lengths)) > 0.25:
        warnings.warn(
            f"About {share:.0%} of the traces are longer than max_completion_length, {config.max_completion_length} "
            "tokens, and would be left out. Raise it.",
            stacklevel=1,
        )


def _check_lengths(options: Options, model: ModelFacts, problems: Problems) -> int:
    config, needs = options.config, options.needs
    limit, owner = int(min(model_max_length(model.config), 2**31)), "the model takes"
    if config.use_vllm and config.vllm_max_model_length is not None:
        if config.vllm_max_model_length > limit:
            raise InputError(
                f"vllm_max_model_length is {config.vllm_max_model_length:,}, but {owner} {limit:,} tokens."
            )
        limit, owner = config.vllm_max_model_length, "vllm_max_model_length is"
    completion = config.max_completion_length or limit - problems.longest_prompt
    if problems.longest_prompt + completion > limit or completion < 1:
        raise InputError(
            f"The longest prompt has {problems.longest_prompt:,} tokens and max_completion_length is {completion:,}, "
            f"but {owner} {limit:,} tokens. Lower max_completion_length or max_prompt_length."
        )
    # A method that does not say what it asks may lengthen a prompt, as by a hint or an earlier sample.
    doubled = not needs.rounds or (config.interrupt_at and problems.validation)  # or the final score has room
    beyond_prompt = max(2 * completion if doubled else completion, room_for(needs, config, model.tokenizer, limit))
    if config.interrupt_at:  # which refuses a place that leaves the answer no room
        Interruption(Reader(model.tokenizer, []), config.interrupt_at, config.interrupt_text, config._completion_limit)
    return int(min(limit, problems.prompt_limit + beyond_prompt))
