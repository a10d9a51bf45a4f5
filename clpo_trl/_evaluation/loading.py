"""Load the model that an evaluation scores."""

import json
import sys
from typing import Any

from safetensors import SafetensorError
from transformers import GenerationConfig
from transformers.utils.logging import disable_progress_bar

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._runs.models import ModelFiles
from clpo_trl._runs.source import Source, load_whole


def load_model(files: ModelFiles, options: EngineOptions, device: str) -> Any:
    if not sys.stderr.isatty():
        disable_progress_bar()  # In a log file the bar becomes hundreds of lines.
    source = Source(str(files.folders[0]), trust_remote_code=options.trust_remote_code)
    try:
        model = load_whole(
            source.model_class().from_pretrained,
            str(files.weights),
            dtype=options.dtype,
            device_map=device,
            trust_remote_code=options.trust_remote_code,
            use_kernels=False,  # which a GPU would fetch from the Hub
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The model in {source.name} cannot be loaded: {error}") from None
    # A model's own defaults, such as a repetition penalty, would be settings that nobody asked for or recorded.
    model.generation_config = GenerationConfig()
    return source.adapted(model, low_cpu_mem_usage=device == "meta").eval()


def require_whole(files: ModelFiles, options: EngineOptions) -> None:
    """For vLLM, which does not miss the weight of a linear layer, or any part of an adapter. No weight is kept."""
    config = json.loads((files.weights / "config.json").read_bytes())
    # vLLM has its own code for formats and models that transformers may be unable to open.
    foreign = config.get("quantization_config") or (options.trust_remote_code and "auto_map" in config)
    if files.adapter or not foreign:
        load_model(files, options, "meta")
