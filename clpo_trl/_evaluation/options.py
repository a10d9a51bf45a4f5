"""What an evaluation is asked to do. Each field is a flag of `clpo eval` and an option of `evaluate`."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from clpo_trl._errors import InputError
from clpo_trl._prompts import DEFAULT_INSTRUCTION
from clpo_trl._runs.model_settings import ModelSettings

DEFAULT_LENGTH = 8192


class Takes(NamedTuple):
    """The values that an option takes, and how to `parse` one from a command line."""

    wording: str
    parse: Callable[[str], Any]
    allows: Callable[[Any], bool]
    choices: tuple[str, ...] | None = None


_TEXT = Takes("text", str, lambda value: isinstance(value, str))
WORDS = Takes("a list of names or paths", str, lambda value: type(value) is list and all(map(_TEXT.allows, value)))
SWITCH = Takes("True or False", bool, lambda value: type(value) is bool)
_WHOLE = Takes("a whole number", int, lambda value: type(value) is int)
_COUNT = Takes("a whole number above 0", int, lambda value: type(value) is int and value > 0)
_COUNT_OR_0 = Takes("a whole number, 0 or more", int, lambda value: type(value) is int and value >= 0)
_SIZE = Takes("0 or more", float, lambda value: isinstance(value, int | float) and 0 <= value < math.inf)
_SHARE = Takes("above 0 and at most 1", float, lambda value: _SIZE.allows(value) and 0 < value <= 1)
_OBJECT = Takes(
    """a JSON object such as '{"enable_thinking": false}'""",
    json.loads,
    lambda value: isinstance(value, dict) and json.loads(json.dumps(value, skipkeys=True, default=str)) == value,
)


def _option(default: Any, takes: Takes | tuple[str, ...], help: str, *aliases: str) -> Any:
    if not isinstance(takes, Takes):
        takes = Takes(f"one of {', '.join(takes)}", str, takes.__contains__, takes)
    return field(default=default, metadata={"takes": takes, "help": help, "aliases": aliases})


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Your own data"""

    dataset_config: str | None = _option(None, _TEXT, "of a Hub data set or a folder")
    dataset_split: str | None = _option(None, _TEXT, "of a Hub data set or a folder (default: test)")
    dataset_encoding: str = _option("utf-8", _TEXT, "of text files that have no byte-order mark, such as cp1252")
    problem_column: str | None = _option(None, _TEXT, "if it is not recognised")
    solution_column: str | None = _option(None, _TEXT, "if it is not recognised")


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """The engine (only the backend and the dtype must stay the same on a resume)"""

    backend: str = _option("auto", ("auto", "vllm", "transformers"), "auto is vLLM where it can run")
    dtype: str = _option("auto", ("auto", "bfloat16", "float16", "float32"), "auto is bfloat16, and float32 on a CPU")
    data_parallel_size: int | None = _option(None, _COUNT, "copies of the model (default: enough for every GPU)")
    tensor_parallel_size: int = _option(1, _COUNT, "GPUs for each copy, with vLLM")
    gpu_memory_utilization: float = _option(0.9, _SHARE, "for vLLM")
    batch_size: int = _option(16, _COUNT, "for transformers")
    trust_remote_code: bool = _option(False, SWITCH, "run the model's own code")
    merge_adapter: bool = False
    """No option: it is set where vLLM cannot apply the adapter itself."""


@dataclass(frozen=True, kw_only=True)
class PromptOptions:
    """Prompt and grading (default: as the model was trained)"""

    max_completion_length: int | None = _option(
        None, _COUNT, f"a completion cut off here is wrong (if not recorded: {DEFAULT_LENGTH})", "--max_new_tokens"
    )
    instruction: str | None = _option(None, _TEXT, "put after each problem; '' for none")
    system_prompt: str | None = _option(None, _TEXT, "'' for none")
    chat: bool | None = _option(None, SWITCH, "use the chat template")
    chat_template_kwargs: Mapping[str, Any] | None = _option(None, _OBJECT, _OBJECT.wording)
    lenient: bool | None = _option(None, SWITCH, "grade a reply that declares no answer on its last number, or option")


@dataclass(frozen=True, kw_only=True)
class EvalOptions(PromptOptions, SourceOptions, EngineOptions):
    """What to score, and how to sample"""

    model: str = _option("", _TEXT, "a Hub model, a checkpoint or a LoRA adapter", "--model_name_or_path")
    revision: str | None = _option(None, _TEXT, "a Hub model's branch, tag or commit")
    benchmarks: Sequence[str] = _option((), WORDS, "paper, a name below, NAME=FILE for a copy, or your data")
    limit: int | None = _option(None, _COUNT, "only this many problems of each benchmark, the same in every run")
    output_dir: str = _option("", _TEXT, "takes results.json, samples.jsonl and grades.jsonl")
    samples: str | None = _option(None, _TEXT, "regrade this file of saved samples, with no model")
    num_samples: int = _option(8, _COUNT, "for each problem", "-n")
    temperature: float = _option(1.0, _SIZE, "0 is greedy")
    top_p: float = _option(1.0, _SHARE, "sample from the likeliest tokens that hold this share")
    top_k: int = _option(0, _COUNT_OR_0, "sample from this many likeliest tokens; 0 for no limit")
    seed: int = _option(0, _WHOLE, "also orders GPQA's options")


OPTIONS = {option.name: option for option in fields(EvalOptions) if option.metadata}


def checked_options(options: dict[str, Any]) -> EvalOptions:
    """None stands for an option that was not given."""
    if unknown := options.keys() - OPTIONS:
        raise InputError(f"There is no option {', '.join(sorted(unknown))}. The options are: {', '.join(OPTIONS)}.")
    given = {name: _without_paths(value) for name, value in options.items() if value is not None}
    if isinstance(given.get("benchmarks"), str):
        given["benchmarks"] = [given["benchmarks"]]
    for name, value in given.items():
        if not (takes := OPTIONS[name].metadata["takes"]).allows(value):
            raise InputError(f"--{name} must be {takes.wording}, not {value!r}.")
    if "samples" in given:
        if unused := [f"--{name}" for name in given if name not in ("samples", "output_dir", "lenient")]:
            raise InputError(
                f"--samples FILE regrades saved samples, so it takes no {', '.join(unused)}. "
                "The number of samples to draw is --num_samples."
            )
    elif missing := [f"--{name}" for name in ("model", "benchmarks", "output_dir") if not given.get(name)]:
        raise InputError(f"Give {' and '.join(missing)}, or --samples FILE to regrade. See clpo eval --help.")
    if given.get("temperature") == 0 and given.setdefault("num_samples", 1) > 1:
        raise InputError("At --temperature 0 all samples of a problem are the same. Raise it, or use --num_samples 1.")
    return EvalOptions(**given)


def _without_paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@dataclass(frozen=True)
class CompletionSettings:
    """What shapes a completion, besides the model and the engine."""

    instruction: str
    system_prompt: str | None
    chat: bool
    chat_template_kwargs: dict[str, Any]
    max_completion_length: int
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
    chosen["system_prompt"] = chosen["system_prompt"] or None
    chosen["chat_template_kwargs"] = {**trained.chat_template_kwargs, **(options.chat_template_kwargs or {})}
    return CompletionSettings(**chosen)
