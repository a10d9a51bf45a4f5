"""What an evaluation is asked to do, and the settings that follow from that and from the model."""

from dataclasses import dataclass, field
from typing import Any

from clpo_trl._evaluation.benchmarks import SourceOptions
from clpo_trl._prompts import DEFAULT_INSTRUCTION
from clpo_trl._runs.model_settings import ModelSettings

DEFAULT_SAMPLES = 8
DEFAULT_LENGTH = 8192


@dataclass(frozen=True)
class EngineOptions:
    """Where and how fast the samples are drawn. Only `backend` and `dtype` have to stay the same on a resume."""

    backend: str = "auto"
    dtype: str = "auto"
    data_parallel_size: int | None = None
    tensor_parallel_size: int = 1
    gpu_memory_utilization: float = 0.9
    batch_size: int = 16
    trust_remote_code: bool = False
    merge_adapter: bool = False
    """No flag: it is set where vLLM cannot apply the adapter itself."""


@dataclass(frozen=True)
class EvalOptions:
    """None leaves a choice to the model's `clpo_settings.json`, and then to the default."""

    model: str
    benchmarks: list[str]
    output_dir: str
    revision: str | None = None
    num_samples: int = DEFAULT_SAMPLES
    limit: int | None = None
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int = 0
    max_completion_length: int | None = None
    instruction: str | None = None
    system_prompt: str | None = None
    chat: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    lenient: bool | None = None
    source: SourceOptions = field(default_factory=SourceOptions)
    engine: EngineOptions = field(default_factory=EngineOptions)


@dataclass(frozen=True)
class Settings:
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


def resolve_settings(options: EvalOptions, trained: ModelSettings) -> Settings:
    template_kwargs = {**trained.chat_template_kwargs, **(options.chat_template_kwargs or {})}
    return Settings(
        instruction=_first(options.instruction, trained.instruction, DEFAULT_INSTRUCTION),
        system_prompt=_first(options.system_prompt, trained.system_prompt) or None,
        chat=_first(options.chat, trained.chat),
        chat_template_kwargs=template_kwargs,
        max_completion_length=_first(options.max_completion_length, trained.max_completion_length, DEFAULT_LENGTH),
        temperature=options.temperature,
        top_p=options.top_p,
        top_k=options.top_k,
        seed=options.seed,
    )


def _first(*choices: Any) -> Any:
    return next((choice for choice in choices if choice is not None), None)
