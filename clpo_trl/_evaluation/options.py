"""What an evaluation is asked to do. Each field is a flag of `clpo eval` and an option of `evaluate`."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import Field, JsonValue

from clpo_trl._data.options import FORMS
from clpo_trl._errors import InputError
from clpo_trl._options import kinds_of, option, typed_options
from clpo_trl._prompts import DEFAULT_INSTRUCTION
from clpo_trl._runs.model_settings import ModelSettings
from clpo_trl._vllm_options import check_engine_kwargs

DEFAULT_LENGTH = 8192

_Count = Annotated[int, Field(gt=0)]
_Share = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Your own data"""

    dataset_config: str | None = option(None, "of a Hub data set or a folder")
    dataset_split: str | None = option(None, "of a Hub data set or a folder (default: test)")
    dataset_encoding: str = option("utf-8", "of text files that have no byte-order mark, such as cp1252")
    problem_column: str | None = option(None, "if it is not recognised")
    solution_column: str | None = option(None, "if it is not recognised")
    solution_form: str | None = option(None, "how to read a number beside options, or a list", choices=FORMS)
    dataset_as_is: bool | None = option(None, "ask each row's own `prompt` (default: as the model was trained)")


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """The engine (only the backend, the dtype and vLLM's arguments must stay the same on a resume)"""

    backend: str = option("auto", "auto is vLLM where it can run", choices=("auto", "vllm", "transformers"))
    dtype: str = option(
        "auto",
        "auto is bfloat16, float16 on a T4, float32 on a CPU",
        choices=("auto", "bfloat16", "float16", "float32"),
    )
    data_parallel_size: _Count | None = option(None, "copies of the model (default: enough for every GPU)")
    tensor_parallel_size: _Count = option(1, "GPUs for each copy, with vLLM")
    gpu_memory_utilization: _Share = option(0.9, "for vLLM")
    vllm_engine_kwargs: dict[str, JsonValue] | None = option(None, """such as '{"kv_cache_dtype": "fp8"}'""")
    batch_size: _Count = option(16, "for transformers")
    trust_remote_code: bool = option(False, "run the model's own code")
    merge_adapter: bool = False
    """No option: it is set where vLLM cannot apply the adapter itself."""


@dataclass(frozen=True, kw_only=True)
class PromptOptions:
    """Prompt and grading (default: as the model was trained)"""

    max_completion_length: _Count | None = option(
        None, f"a completion cut off here is wrong (if not recorded: {DEFAULT_LENGTH})"
    )
    interrupt_at: Annotated[int, Field(ge=0)] | None = option(
        None, "force an answer after this many tokens; 0, or a limit of your own, for never"
    )
    interrupt_text: str | None = option(None, "what is inserted there")
    stop_strings: list[Annotated[str, Field(min_length=1)]] | None = option(None, "texts that end a completion too")
    instruction: str | None = option(None, "put after each problem; '' for none")
    system_prompt: str | None = option(None, "'' for none")
    chat: bool | None = option(None, "use the chat template")
    chat_template_kwargs: dict[str, JsonValue] | None = option(None, """such as '{"enable_thinking": false}'""")
    lenient: bool | None = option(None, "grade a reply that declares no answer on its last number, or option")
    reward_funcs: list[str] | None = option(None, "grade your own data with these: math_reward, or module.function")
    accuracy_reward_func: list[str] | None = option(None, "those of them that tell right from wrong, by name")
    accuracy_threshold: Annotated[float, Field(allow_inf_nan=False)] | None = option(
        None, "the least reward that is right (if not recorded: any above 0)"
    )


@dataclass(frozen=True, kw_only=True)
class EvalOptions(PromptOptions, SourceOptions, EngineOptions):
    """What to score, and how to sample"""

    model: str = option("", "a Hub model, a checkpoint or a LoRA adapter", aliases=["--model_name_or_path"])
    checkpoints: bool = option(False, "also score each checkpoint in that run's folder, into a folder of its name")
    revision: str | None = option(None, "a Hub model's branch, tag or commit")
    benchmarks: list[str] = option([], "paper, a name below, NAME=FILE for a copy, or your data")
    limit: _Count | None = option(None, "only this many problems of each benchmark, the same in every run")
    output_dir: str = option("", "takes results.json, samples.jsonl and grades.jsonl")
    samples: str | None = option(None, "regrade this file of saved samples, with no model")
    num_samples: _Count = option(8, "for each problem", aliases=["-n"])
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = option(1.0, "0 is greedy")
    top_p: _Share = option(1.0, "sample from the likeliest tokens that hold this share")
    top_k: Annotated[int, Field(ge=0)] = option(0, "sample from this many likeliest tokens; 0 for no limit")
    seed: int = option(0, "also orders GPQA's options")


OPTIONS = {part.name: part for part in fields(EvalOptions) if part.metadata}
KINDS = {name: kind for name, kind in kinds_of(EvalOptions).items() if name in OPTIONS}
_OF_REGRADING = ("samples", "output_dir", "lenient", "reward_funcs", "accuracy_reward_func", "accuracy_threshold")


def checked_options(options: dict[str, Any]) -> EvalOptions:
    """None stands for an option that was not given."""
    given = typed_options(options, KINDS, f"The options are: {', '.join(OPTIONS)}.")
    if "samples" in given:
        if unused := [f"--{name}" for name in given if name not in _OF_REGRADING]:
            raise InputError(
                f"--samples FILE regrades saved samples, so it takes no {', '.join(unused)}. "
                "The number of samples to draw is --num_samples."
            )
    elif missing := [f"--{name}" for name in ("model", "benchmarks", "output_dir") if not given.get(name)]:
        raise InputError(f"Give {' and '.join(missing)}, or --samples FILE to regrade. See clpo eval --help.")
    if "accuracy_reward_func" in given and "reward_funcs" not in given:
        raise InputError("--accuracy_reward_func chooses among --reward_funcs. Give those too.")
    if given.get("temperature") == 0 and given.setdefault("num_samples", 1) > 1:
        raise InputError("At --temperature 0 all samples of a problem are the same. Raise it, or use --num_samples 1.")
    check_engine_kwargs(given.get("vllm_engine_kwargs", {}), training=False)
    return EvalOptions(**given)


@dataclass(frozen=True)
class CompletionSettings:
    """What shapes a completion, besides the model and the engine."""

    instruction: str
    system_prompt: str | None
    chat: bool
    chat_template_kwargs: dict[str, Any]
    max_completion_length: int
    interrupt_at: int | None
    interrupt_text: str | None
    stops: list[str | int] | None
    temperature: float
    top_p: float
    top_k: int
    seed: int


def resolve_settings(options: EvalOptions, trained: ModelSettings) -> CompletionSettings:
    """An option comes before what training recorded, and that before the default."""
    names = [setting.name for setting in fields(CompletionSettings)]
    chosen: dict[str, Any] = dict.fromkeys(names)
    chosen |= {"instruction": DEFAULT_INSTRUCTION, "max_completion_length": DEFAULT_LENGTH}
    for source in (trained, options):
        chosen |= {name: value for name in names if (value := getattr(source, name, None)) is not None}
    chosen["stops"] = options.stop_strings or chosen["stops"] or None
    if options.interrupt_at is None and options.max_completion_length not in (None, trained.max_completion_length):
        chosen["interrupt_at"] = None  # or a higher limit would give no more room
    if not chosen["interrupt_at"]:
        if options.interrupt_text:
            raise InputError("--interrupt_text is inserted after --interrupt_at tokens. Give that too.")
        chosen |= {"interrupt_at": None, "interrupt_text": None}
    chosen["system_prompt"] = chosen["system_prompt"] or None
    chosen["chat_template_kwargs"] = {**trained.chat_template_kwargs, **(options.chat_template_kwargs or {})}
    return CompletionSettings(**chosen)
